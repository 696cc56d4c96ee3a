"""An OpenAI-compatible gateway for sending audio to models and measuring the results."""

__version__ = "0.1.0"
