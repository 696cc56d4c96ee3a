"""Reading, decoding and cutting audio."""
