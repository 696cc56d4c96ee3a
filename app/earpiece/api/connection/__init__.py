"""A client's connection: the HTTP protocol, the request's body, and hang-ups."""
