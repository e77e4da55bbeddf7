"""The present speaker's turn: their latest speech, and whether someone else has taken over."""

from collections import deque
from collections.abc import Callable

import numpy as np

from streamd_pipeline.decision.guest import Guest
from streamd_pipeline.listener import Heard
from streamd_pipeline.profile import Profile
from streamd_pipeline.units import MEMORY_BLOCKS, Floats

# Evidence of a change, in nats.
_CERTAIN, _SUSPECTED, _HINTED, _SAME_VOICE = 8.0, 4.0, 1.0, -2.0
_HINT_BLOCKS, _DOUBT_BLOCKS = 4, 10
_KEPT_BLOCKS = 24  # for a late claim or a fresh start; they are most of a call's memory
_FADING = 1 - 1 / (MEMORY_BLOCKS - _KEPT_BLOCKS)


class Turn:
    def __init__(self, profile: Profile) -> None:
        self.speech: deque[Heard] = deque(maxlen=_KEPT_BLOCKS)
        self.guest = Guest(profile)
        self._profile, self._detector = profile, profile.changes
        self._room = np.empty((2 * _KEPT_BLOCKS, self._detector.width), np.float32)
        self._first = self._end = 0  # of its rows that are in use
        self._blocks_in_doubt: int | None = None

    @property
    def in_doubt(self) -> bool:
        """Whether someone else may have taken the phone during a silence or a hold."""
        return self._blocks_in_doubt is not None

    def doubt(self) -> None:
        if self.speech:
            self._blocks_in_doubt = self._blocks_in_doubt or 0

    def add(self, heard: Heard) -> None:
        self.speech.append(heard)
        self.guest.add(heard)
        self._keep(self._detector.row(heard))
        if self._blocks_in_doubt is not None:
            self._blocks_in_doubt += 1

    def change(self, at_stake: bool, fails_alone: Callable[[int], bool]) -> int:
        """How many of the latest blocks seem to be a new voice.

        Until a verdict is `at_stake`, a change has to be certain, since it costs the evidence so
        far. A look-alike on the same line gives only a hint, and then `fails_alone` decides.
        """
        if len(self._rows) < 2:
            return 0
        llrs: list[float] = self._detector.llrs(self._rows, _KEPT_BLOCKS).tolist()
        splits = llrs[1:-1]  # one block is too little to go by
        if splits and max(splits) > (_SUSPECTED if at_stake else _CERTAIN):
            return splits.index(max(splits)) + 2
        longer = llrs[_HINT_BLOCKS - 1 : -1]
        if longer and max(longer) > _HINTED:
            recent_blocks = longer.index(max(longer)) + _HINT_BLOCKS
            if fails_alone(recent_blocks):
                return recent_blocks
        if self._blocks_in_doubt:
            if llrs[self._blocks_in_doubt - 1] < _SAME_VOICE:
                self._blocks_in_doubt = None
            elif self._blocks_in_doubt >= _DOUBT_BLOCKS:
                return self._blocks_in_doubt
        return 0

    def cut(self, recent_blocks: int) -> list[Heard]:
        """Keeps only the latest blocks, and returns the others."""
        self._first = max(self._first, self._end - recent_blocks)
        if self._blocks_in_doubt is not None and recent_blocks <= self._blocks_in_doubt:
            self._blocks_in_doubt = None
        earlier = [self.speech.popleft() for _ in range(len(self.speech) - recent_blocks)]
        self.guest = Guest(self._profile, self.speech)
        return earlier

    @property
    def _rows(self) -> Floats:
        return self._room[self._first : self._end]

    def _keep(self, row: Floats) -> None:
        rows = self._rows
        if len(rows) > _KEPT_BLOCKS:  # no split falls among older ones, so they share a row
            rows[1] += _FADING * rows[0]
            rows, self._first = rows[1:], self._first + 1
        if self._end == len(self._room):
            self._room[: len(rows)], self._first, self._end = rows, 0, len(rows)
        self._room[self._end] = row
        self._end += 1
