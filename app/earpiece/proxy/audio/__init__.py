"""The audio steps of a request: read the clips, prepare them for a backend, run the chunks."""
