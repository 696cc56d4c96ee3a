"""Stores records in a SQLite journal and in Redis. docs/records.md defines lane, mark and stamp."""
