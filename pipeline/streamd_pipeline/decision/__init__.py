"""From scores to calibrated evidence, and from evidence to accept or reject."""
