"""The child process that answers queries, so that reports never block the event loop."""
