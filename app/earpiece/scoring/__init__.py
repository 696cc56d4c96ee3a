"""Scores a reply against its reference. No I/O happens here."""
