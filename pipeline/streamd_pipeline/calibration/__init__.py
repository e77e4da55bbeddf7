"""Fits a profile's back ends, fusions and thresholds to telephone calls."""
