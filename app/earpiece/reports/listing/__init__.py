"""From a figure to the samples behind it: the queries under /samples."""
