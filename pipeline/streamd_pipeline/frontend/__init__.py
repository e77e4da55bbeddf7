"""From 8 kHz samples to blocks of speech and their features."""
