"""Notices speech that was already heard: a snippet in a loop is not new evidence."""

from collections import deque

import numpy as np
from numba import njit

from streamd_pipeline.frontend.lpc import ORDER
from streamd_pipeline.units import BLOCK_FRAMES, Floats

_HISTORY_FRAMES = 26 * BLOCK_FRAMES
_PROBE_FRAMES = 16
_SHORTEST_LOOP_FRAMES = 20
_SAME = 0.13
"""A repeat is this much nearer to its original, in squared distance, than speech is to speech."""


class Repeats:
    def __init__(self) -> None:
        self._history: Floats = np.empty((0, ORDER), np.float32)
        self._lags: deque[int] = deque(maxlen=5)

    def push(self, cepstra: Floats) -> int:
        """How many frames ago this block was heard before, or 0 if it is new."""
        self._history = np.concatenate([self._history[-_HISTORY_FRAMES:], cepstra])
        self._lags.append(_lag(self._history, len(cepstra)))
        # People do say a word twice in just the same way, but only a loop keeps that up.
        return max(self._lags) if sum(map(bool, self._lags)) >= 4 else 0


@njit(cache=True, fastmath=True, nogil=True)
def _lag(cepstra: Floats, new_frames: int) -> int:
    """The gate cuts each pass of a loop a little differently, so short probes are compared."""
    frames, history, size = len(cepstra), cepstra.ravel(), _PROBE_FRAMES * ORDER
    sample = cepstra[::8]
    mean = sample.sum(0) / len(sample)
    limit = _SAME * 2 * ((sample - mean) ** 2).sum() / len(sample)
    for start in range(frames - new_frames, frames - _PROBE_FRAMES + 1, _PROBE_FRAMES):
        probe = history[start * ORDER :]
        for lag in range(_SHORTEST_LOOP_FRAMES, start + 1):
            earlier, total = history[(start - lag) * ORDER :], np.float32(0)
            for index in range(size):
                difference = probe[index] - earlier[index]
                total += difference * difference
            if total < limit * _PROBE_FRAMES:
                return lag
    return 0
