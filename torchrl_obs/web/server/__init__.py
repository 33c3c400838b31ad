"""The dashboard's HTTP server."""
