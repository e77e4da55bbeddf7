"""The two demonstrations, and the voices that are bundled for them."""

from pathlib import Path

VOICES = Path(__file__).with_name("voices")
