"""Runs an evaluation: reads a data set, sends its tasks through a gateway, scores the replies."""
