"""What each provider accepts, as data."""
