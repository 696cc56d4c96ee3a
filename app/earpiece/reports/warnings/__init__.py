"""The warnings of /stats. Each says why a figure could mislead."""
