"""Notices speech that was already heard: a snippet in a loop is not new evidence."""

from collections import deque

import numpy as np
from numba import njit

from streamd_pipeline.frontend.compact import Bytes, in_bytes
from streamd_pipeline.frontend.lpc import ORDER
from streamd_pipeline.units import BLOCK_FRAMES, Floats

_HISTORY_FRAMES, _DROPPED_FRAMES = 30 * BLOCK_FRAMES, 4 * BLOCK_FRAMES
_PROBE_FRAMES = 16
_GLANCE_AXES, _GLANCE_HOP = 6, 2
_STEP = 1 / 32
_SHORTEST_LOOP_FRAMES = 20
_SAME = 0.13
"""A repeat is this much nearer to its original, in squared distance, than speech is to speech."""


class Repeats:
    def __init__(self) -> None:
        self._history, self._frames = np.zeros((ORDER, _HISTORY_FRAMES), np.int8), 0
        self._lags: deque[int] = deque(maxlen=5)

    def push(self, cepstra: Floats) -> int:
        """How many frames ago this block was heard before, or 0 if it is new."""
        if self._frames + len(cepstra) > _HISTORY_FRAMES:
            self._history[:, :-_DROPPED_FRAMES] = self._history[:, _DROPPED_FRAMES:]
            self._frames -= _DROPPED_FRAMES
        start, self._frames = self._frames, self._frames + len(cepstra)
        self._history[:, start : self._frames] = in_bytes(cepstra, _STEP).T
        self._lags.append(_lag(self._history, self._frames, len(cepstra)))
        # People do say a word twice in just the same way, but only a loop keeps that up.
        return max(self._lags) if sum(map(bool, self._lags)) >= 4 else 0


@njit(cache=True, fastmath=True, nogil=True)
def _lag(history: Bytes, frames: int, new_frames: int) -> int:
    """The gate cuts each pass of a loop a little differently, so short probes are compared."""
    limit = _SAME * _spread(history, frames) * _PROBE_FRAMES
    for start in range(frames - new_frames, frames - _PROBE_FRAMES + 1, _PROBE_FRAMES):
        # A part of the distance, for all places at once, rules out nearly every one.
        parts = np.zeros(max(0, start - _SHORTEST_LOOP_FRAMES + 1), np.float32)
        for axis in range(_GLANCE_AXES):
            for frame in range(0, _PROBE_FRAMES, _GLANCE_HOP):
                value, row = np.float32(history[axis, start + frame]), history[axis, frame:]
                for place in range(len(parts)):
                    difference = np.float32(row[place]) - value
                    parts[place] += difference * difference
        for place in range(len(parts) - 1, -1, -1):
            if parts[place] < limit and _apart(history, start, place) < limit:
                return start - place
    return 0


@njit(cache=True, fastmath=True, nogil=True)
def _apart(history: Bytes, first: int, second: int) -> int:
    total = 0
    for row in history:
        one, other = row[first:], row[second:]
        for frame in range(_PROBE_FRAMES):
            total += (one[frame] - other[frame]) ** 2
    return total


@njit(cache=True, fastmath=True, nogil=True)
def _spread(history: Bytes, frames: int) -> float:
    """The mean squared distance between two frames."""
    variance = 0.0
    for row in history:
        total = squares = np.float32(0)
        for frame in range(frames):
            value = np.float32(row[frame])
            total += value
            squares += value * value
        variance += float(squares / frames - (total / frames) ** 2)
    return 2 * variance
