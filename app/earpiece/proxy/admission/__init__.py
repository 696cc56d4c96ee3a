"""Keeps one request's size from harming the others: in memory, and on the event loop."""
