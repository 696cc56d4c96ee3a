"""Replies from upstreams: their errors, their streams, and how several are joined."""
