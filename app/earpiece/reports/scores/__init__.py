"""Checks the rows of POST /scores."""
