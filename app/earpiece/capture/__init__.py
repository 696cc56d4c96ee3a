"""Keeps the prompts, replies and audio of the requests that ask for it, apart from the records."""
