"""OpenAI bodies, audio shapes, event streams and joining, free of I/O."""
