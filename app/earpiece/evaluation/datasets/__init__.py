"""Reads a data set into tasks: `locate` finds its files, `layouts` picks a reader for each,
`selection` picks the rows to score, and `rows` turns each into a task. `read` is the way in.
"""
