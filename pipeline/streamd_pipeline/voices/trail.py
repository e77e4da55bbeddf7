"""What a call keeps of speech once its blocks are gone: enough for a fingerprint."""

from collections.abc import Iterable

import numpy as np

from streamd_pipeline.frontend.fingerprint import BYTES, MARKS_PER_S, Marks

_BYTES_PER_S = 2 * BYTES * MARKS_PER_S
_FIRST_BYTES, _LATEST_BYTES = 60 * _BYTES_PER_S, 30 * _BYTES_PER_S


class Trail:
    """The marks of the first 60 s of some speech, and of the latest 30 s."""

    def __init__(self, parts: Iterable[Marks] = ()) -> None:
        self._data = bytearray()
        for marks in parts:
            self.add(marks)

    def add(self, marks: Marks) -> None:
        self._data += marks.tobytes()
        del self._data[_FIRST_BYTES:-_LATEST_BYTES]

    @property
    def marks(self) -> Marks:
        return np.array(self._data, np.uint8).reshape(-1, 2 * BYTES)
