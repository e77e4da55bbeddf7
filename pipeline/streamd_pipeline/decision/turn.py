"""The present speaker's turn: their latest speech, and whether someone else has taken over."""

from collections import deque
from collections.abc import Callable

from streamd_pipeline.decision.guest import Guest
from streamd_pipeline.listener import Heard
from streamd_pipeline.profile import Profile
from streamd_pipeline.units import MEMORY_BLOCKS, Floats

# Evidence of a change, in nats.
_CERTAIN, _SUSPECTED, _HINTED, _SAME_VOICE = 8.0, 4.0, 1.0, -2.0
_HINT_BLOCKS, _DOUBT_BLOCKS = 4, 10
_KEPT_BLOCKS = 24  # for a late claim or a fresh start; they are most of a call's memory


class Turn:
    def __init__(self, profile: Profile) -> None:
        self.speech: deque[Heard] = deque(maxlen=_KEPT_BLOCKS)
        self.guest = Guest(profile)
        self._profile, self._detector = profile, profile.changes
        self._rows: deque[Floats] = deque(maxlen=MEMORY_BLOCKS)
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
        self._rows.append(self._detector.row(heard))
        if self._blocks_in_doubt is not None:
            self._blocks_in_doubt += 1

    def change(self, at_stake: bool, fails_alone: Callable[[int], bool]) -> int:
        """How many of the latest blocks seem to be a new voice.

        Until a verdict is `at_stake`, a change has to be certain, since it costs the evidence so
        far. A look-alike on the same line gives only a hint, and then `fails_alone` decides.
        """
        if len(self._rows) < 2:
            return 0
        llrs = self._detector.llrs(self._rows, _KEPT_BLOCKS)
        splits = llrs[1:-1]  # one block is too little to go by
        if len(splits) and splits.max() > (_SUSPECTED if at_stake else _CERTAIN):
            return int(splits.argmax()) + 2
        longer = llrs[_HINT_BLOCKS - 1 : -1]
        if len(longer) and longer.max() > _HINTED:
            recent_blocks = int(longer.argmax()) + _HINT_BLOCKS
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
        self._rows = deque(list(self._rows)[-recent_blocks:], MEMORY_BLOCKS)
        if self._blocks_in_doubt is not None and recent_blocks <= self._blocks_in_doubt:
            self._blocks_in_doubt = None
        earlier = [self.speech.popleft() for _ in range(len(self.speech) - recent_blocks)]
        self.guest = Guest(self._profile, self.speech)
        return earlier
