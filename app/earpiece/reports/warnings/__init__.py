"""The warnings of /stats. Each says why a figure could mislead."""

PARTIAL = "partial view: some records may be missing"
