"""What a call keeps of its features takes a byte for each value."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from streamd_pipeline.units import Floats

Bytes = NDArray[np.int8]


@njit(cache=True, fastmath=True, nogil=True)
def in_bytes(frames: Floats, step: float) -> Bytes:
    kept = np.empty(frames.shape, np.int8)
    flat, values, scale = kept.ravel(), frames.ravel(), np.float32(1 / step)
    for n in range(len(flat)):
        flat[n] = np.rint(min(max(values[n] * scale, np.float32(-127)), np.float32(127)))
    return kept
