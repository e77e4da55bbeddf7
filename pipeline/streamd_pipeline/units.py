"""The units and array types that every stage shares."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE = 8000
FRAME_SAMPLES = 240
HOP_SAMPLES = 80
TICK_FRAMES = 8
TICK_SAMPLES = TICK_FRAMES * FRAME_SAMPLES
"""A call's audio is taken in pieces of this size."""
BLOCK_FRAMES = 48
BLOCK_SAMPLES = BLOCK_FRAMES * HOP_SAMPLES
BLOCK_S = BLOCK_SAMPLES / SAMPLE_RATE
CHUNK_BLOCKS = 6
"""How much the large network hears of a call at once."""
MEMORY_S = 45.0
"""A voice's sums hold about this much speech, so that the latest always has its weight."""

Pcm = NDArray[np.int16]
"""Mono audio at `SAMPLE_RATE`, as it arrives."""

Floats = NDArray[np.floating[Any]]
"""Features and statistics; as audio, full scale is 1."""

Arrays = Mapping[str, NDArray[Any]]
"""Named plain arrays: the stored form of every model and voiceprint."""


def to_float(pcm: Pcm) -> Floats:
    return np.multiply(pcm, 1 / 32768, dtype=np.float32)


def to_pcm(samples: Floats) -> Pcm:
    return np.clip(np.rint(samples * 32768), -32768, 32767).astype(np.int16)


def to_bytes(pcm: Pcm) -> bytes:
    return pcm.astype("<i2", copy=False).tobytes()


def from_bytes(data: bytes) -> Pcm:
    return np.frombuffer(data, "<i2")


def seconds(samples: int) -> float:
    return samples / SAMPLE_RATE
