"""HTTP in and out: routes, access and the web page."""
