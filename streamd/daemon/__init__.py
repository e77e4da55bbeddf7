"""The daemon's main process: it starts, joins and stops the parts. It runs no model."""
