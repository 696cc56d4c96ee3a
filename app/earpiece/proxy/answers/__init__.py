"""The ways to answer a request. Each yields findings, a stream's bytes, and a final body."""
