"""The daemon's calls, with their workers, their store and the requests that act on them."""
