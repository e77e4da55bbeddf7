"""`streamd bench`: plays calls in real time into a daemon of its own, and measures it."""
