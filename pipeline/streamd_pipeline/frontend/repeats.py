"""Notices speech that was already heard: a snippet in a loop is not new evidence."""

from collections import deque

import numpy as np

from streamd_pipeline.frontend.alignment import follow_and_keep, no_paths
from streamd_pipeline.frontend.fingerprint import BYTES, MARKS_PER_S, Marks

_HISTORY_MARKS = 20 * MARKS_PER_S
_LOOP_BLOCKS, _LOOP_GAIN = 5, 50


class Repeats:
    def __init__(self) -> None:
        self._history = np.zeros((BYTES, _HISTORY_MARKS), np.uint8)
        self._paths = no_paths(self._history)
        self._gains: deque[int] = deque(maxlen=_LOOP_BLOCKS)

    def push(self, marks: Marks) -> bool:
        """Whether this block goes on with a recording that was heard a little earlier."""
        self._gains.append(gain := follow_and_keep(marks, self._history, self._paths))
        return gain > 0 and sum(self._gains) >= _LOOP_GAIN
