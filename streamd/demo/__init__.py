"""The two demonstrations."""

from streamd.shipped import VOICES

__all__ = ["VOICES"]
