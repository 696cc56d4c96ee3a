"""The data-set runner."""
