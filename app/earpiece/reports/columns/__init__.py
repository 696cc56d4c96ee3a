"""A run in memory: its records and scores as NumPy columns, and the samples that they form."""
