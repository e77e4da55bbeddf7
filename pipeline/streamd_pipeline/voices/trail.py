"""What a call keeps of a voice's speech once its blocks are gone: enough for a fingerprint."""

from collections.abc import Iterable

import numpy as np

from streamd_pipeline.frontend.fingerprint import MARKS_PER_S, NO_MARKS, Marks

_FIRST_MARKS, _LATEST_MARKS = 60 * MARKS_PER_S, 30 * MARKS_PER_S


def joined(parts: Iterable[Marks]) -> Marks:
    """The first 60 s of these, and the latest 30 s."""
    marks = np.concatenate([NO_MARKS, *parts])
    if len(marks) <= _FIRST_MARKS + _LATEST_MARKS:
        return marks
    return np.concatenate([marks[:_FIRST_MARKS], marks[-_LATEST_MARKS:]])
