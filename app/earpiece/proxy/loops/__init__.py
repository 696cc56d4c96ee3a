"""The option `guard`: flags a transcript that loops, and repairs it on request."""
