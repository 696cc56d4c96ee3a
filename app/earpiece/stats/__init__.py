"""The mathematics, free of I/O."""
