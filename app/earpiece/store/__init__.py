"""Records at rest: the SQLite journal and Redis."""
