"""Fits every model. The daemon imports nothing from here."""
