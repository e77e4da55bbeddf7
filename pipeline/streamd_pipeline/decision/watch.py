"""When a call is held against the watchlist."""

from streamd_pipeline.decision.guest import Guest
from streamd_pipeline.decision.turn import Turn
from streamd_pipeline.gallery import Watchlist
from streamd_pipeline.scoring.networks import CHUNK_BLOCKS

_CHECKS_PER_LOOK = 6  # about as much speech as the thresholds are calibrated for
_MOST_BLOCKS_BETWEEN = 24
_SUSPECT_NATS, _SUSPECT_BLOCKS = -2.0, 18


class Watch:
    """Each new voice is checked early, then ever more seldom, and always before an accept."""

    def __init__(self) -> None:
        self.watchlist: Watchlist | None = None
        self.hit: str | None = None
        self.suspects = False
        """Whether a hit is so near, early in a turn, that an accept should wait."""
        self._guest: Guest | None = None  # each turn has its own
        self._checked_blocks = self._checks = 0

    def check(self, turn: Turn, now: bool = False) -> None:
        if self.hit or not self.watchlist:
            self.suspects = False
            return
        if turn.guest is not self._guest:
            self._guest, self._checked_blocks, self.suspects = turn.guest, 0, False
        blocks = turn.guest.blocks
        between = min(_MOST_BLOCKS_BETWEEN, max(CHUNK_BLOCKS, 2 * self._checked_blocks))
        if blocks - self._checked_blocks >= (3 if self.suspects else 1 if now else between):
            self._checked_blocks, self._checks = blocks, self._checks + (not self.suspects)
            looks = max(1, self._checks / _CHECKS_PER_LOOK)
            name, spare_nats = self.watchlist.nearest(list(turn.speech), turn.guest, looks)
            self.hit = name if spare_nats >= 0 else None
            self.suspects = spare_nats > _SUSPECT_NATS and blocks < _SUSPECT_BLOCKS

    def follow(self, watchlist: Watchlist, turn: Turn) -> None:
        """A new or changed list applies to what the present speaker has already said."""
        self.watchlist, self._guest = watchlist, None
        self.check(turn)
