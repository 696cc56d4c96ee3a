"""The queries behind the report routes. Each makes the body of one reply."""
