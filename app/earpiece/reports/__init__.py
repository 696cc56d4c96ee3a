"""Summaries from records."""
