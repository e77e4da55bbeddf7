"""The HTTP port: health, metrics, the API under /v1/ and the console."""
