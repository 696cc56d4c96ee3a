"""Reads a data set into tasks: `locate` finds its files, `layouts` picks a reader for each, and
`rows` turns what the reader yields into tasks. `read` is the way in.
"""
