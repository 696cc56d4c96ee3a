"""`earpiece check`: finds out whether each model is reachable and hears audio."""
