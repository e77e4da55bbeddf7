"""Notices speech that was already heard: a snippet in a loop is not new evidence."""

from collections import deque

import numpy as np
from numba import njit

from streamd_pipeline.frontend.alignment import STEP, Paths, no_paths, take_step
from streamd_pipeline.frontend.fingerprint import BYTES, MARKS_PER_S, Bits, Marks

_HISTORY_MARKS = 20 * MARKS_PER_S
_LOOP_BLOCKS, _LOOP_GAIN = 5, 50


class Repeats:
    def __init__(self) -> None:
        self._history = np.zeros((BYTES, _HISTORY_MARKS), np.uint8)
        self._paths = no_paths(self._history)
        self._gains: deque[int] = deque(maxlen=_LOOP_BLOCKS)

    def push(self, marks: Marks) -> bool:
        """Whether this block goes on with a recording that was heard a little earlier."""
        self._gains.append(gain := _follow_and_keep(marks, self._history, self._paths))
        return gain > 0 and sum(self._gains) >= _LOOP_GAIN


@njit(cache=True, nogil=True)
def _follow_and_keep(marks: Marks, history: Bits, paths: Paths) -> int:
    """The history slides along with the speech, so a path stays in its place."""
    gain = 0
    for start in range(0, len(marks), STEP):
        step = marks[start : start + STEP]
        gain += take_step(step, history, paths, 0)
        for byte in range(BYTES):
            row, kept = history[byte], history[byte, len(step) :].copy()
            for n in range(len(kept)):
                row[n] = kept[n]
            for n in range(len(step)):
                row[len(kept) + n] = step[n, byte]
    return gain
