"""Bytes to typed messages and back, with no I/O."""
