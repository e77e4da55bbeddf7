"""Holds the voices of a call against its claim. The result is the same whatever the thresholds."""
