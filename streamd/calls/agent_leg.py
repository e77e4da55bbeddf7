"""Keeps the agent's latest audio, lined up with the caller's, until the caller's is sent to work.

Positions are counts of the caller's samples. The two legs may start at different times and run on
different clocks. The search for the echo's delay makes up for an agent's leg that is placed a
little early, but not for one that is placed late, since an echo cannot come before its source.
"""

from typing import NamedTuple

from streamd_pipeline.units import SAMPLE_RATE

LATEST_S = 0.2
"""How long the caller's audio waits for the agent's."""
_LATEST_SAMPLES = int(LATEST_S * SAMPLE_RATE)
_KEPT_BYTES = 2 * 60 * SAMPLE_RATE  # only a sender that is faster than real time gets so far ahead
_JITTER_SAMPLES = SAMPLE_RATE // 25
_RESTART_SAMPLES = (
    2 * SAMPLE_RATE
)  # a leg that is further behind had stopped, and was not just slow
_WATCH_SAMPLES = SAMPLE_RATE  # for how long a leg has to be out of line before it is moved


class _Leads(NamedTuple):
    """How far the leg has been ahead of the caller's, since a position."""

    since: int
    least: int
    most: int


class AgentLeg:
    def __init__(self) -> None:
        self._pcm = bytearray()
        self.end = 0
        """The position that follows the latest audio."""
        self._has_moved = False
        self._leads: _Leads | None = None

    def place(self, pcm: bytes | memoryview, start: int) -> None:
        """Takes audio whose position is known."""
        if start < self.end:
            del self._pcm[max(0, len(self._pcm) - 2 * (self.end - start)) :]
        else:
            self._pcm += bytes(min(2 * (start - self.end), _KEPT_BYTES))
        self._pcm += pcm[-_KEPT_BYTES:]
        del self._pcm[:-_KEPT_BYTES]
        self.end = start + len(pcm) // 2

    def place_near(self, pcm: bytes | memoryview, end: int) -> None:
        """Takes audio with a timestamp. Timestamps wander, so a small step in them is ignored."""
        start = end - len(pcm) // 2
        self.place(pcm, start if abs(start - self.end) > _JITTER_SAMPLES else self.end)

    def follow(self, pcm: bytes | memoryview, heard: int, is_paced: bool) -> None:
        """Takes audio that continues the leg. `heard` is how far the caller's has come.

        Legs that are `is_paced` come in real time, so one that stays ahead is out of line too.
        """
        lead_before, is_first = self.end - heard, not self.end
        self.place(pcm, self.end)
        lead = self.end - heard
        seen = self._leads or _Leads(heard, lead_before, lead)
        seen = self._leads = _Leads(seen.since, min(seen.least, lead_before), max(seen.most, lead))
        if lead < -(_LATEST_SAMPLES if is_first else _RESTART_SAMPLES):
            self._move(-lead)
        elif heard - seen.since < _WATCH_SAMPLES:
            return
        elif seen.most < -_LATEST_SAMPLES:
            self._move(-seen.most)
        elif seen.least > _JITTER_SAMPLES and (is_paced or self._has_moved):
            self._move(-seen.least)
        self._leads = None

    def take(self, start: int, samples: int) -> bytes:
        """The audio of this stretch, with zeros where it is missing. Empty if all of it is."""
        first = self.end - len(self._pcm) // 2
        begin, stop = (max(0, 2 * (position - first)) for position in (start, start + samples))
        found = bytes(self._pcm[begin:stop])
        del self._pcm[:stop]
        if not found:
            return b""
        return (bytes(2 * max(0, first - start)) + found).ljust(2 * samples, b"\0")

    def _move(self, samples: int) -> None:
        self.end += samples
        self._has_moved = True
