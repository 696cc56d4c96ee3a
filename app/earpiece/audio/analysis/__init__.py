"""Looks at samples: their level, the phase of their channels, and whether they hold speech."""
