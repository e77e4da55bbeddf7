"""From numbers to a verdict. Nothing here knows of audio or of models."""
