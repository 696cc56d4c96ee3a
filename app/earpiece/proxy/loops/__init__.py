"""The option `guard`: flags or repairs a transcript that loops."""
