"""Reads the tables that users write: CSV, TSV, JSON and JSON Lines."""
