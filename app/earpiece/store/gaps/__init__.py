"""Tracks every reason why a report may lack records, so that the report can say so."""
