"""Reads audio files as people have them, into 8 kHz channels.

`pieces` finds the recordings in a file's bytes, `decode` turns each into samples, and `channels`
picks the caller's.
"""

from streamd.audio.files import (
    SUFFIXES,
    declared_seconds,
    is_audio_file,
    read_audio,
    read_legs,
    useful_audio,
)

__all__ = [
    "SUFFIXES",
    "declared_seconds",
    "is_audio_file",
    "read_audio",
    "read_legs",
    "useful_audio",
]
