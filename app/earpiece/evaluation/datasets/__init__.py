"""Reads a data set into tasks."""
