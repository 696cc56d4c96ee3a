"""Live transcription, in OpenAI's Realtime dialect. Start reading at `session.py`."""
