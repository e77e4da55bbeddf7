"""Making voiceprints, and searching many of them for one voice."""
