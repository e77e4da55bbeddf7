"""Scorers: each compares running sums of a call with one part of a voiceprint."""
