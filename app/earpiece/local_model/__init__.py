"""A real Whisper behind an OpenAI-compatible server."""
