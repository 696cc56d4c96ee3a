"""Reads audio containers without decoding them: headers, and checks for damage."""
