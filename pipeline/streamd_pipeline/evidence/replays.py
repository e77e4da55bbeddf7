"""Whether the caller is a recording of the claimed person: of an enrolment or an earlier call."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

from streamd_pipeline.evidence.weigher import Weigher
from streamd_pipeline.frontend.alignment import STEP, Paths, follow, no_paths
from streamd_pipeline.frontend.fingerprint import MARKS_PER_S, Bits, pack, unpack
from streamd_pipeline.tuning import Tuning
from streamd_pipeline.units import BLOCK_S
from streamd_pipeline.voices.trail import Trail
from streamd_pipeline.voices.voice import Voice

MESSAGE = (
    "this is a recording that was heard before, at this speaker's enrolment or in an earlier "
    "call; to try a genuine call, use other speech by the same person"
)

_SUMMED_BLOCKS = 24
"""Gains are summed over so many of a voice's latest blocks."""
_PROOF_GAIN = 160
"""People who read out digits reach 30. Their most alike takes, put in the same order, reach 130."""
_DOUBT_GAIN = 50
"""From here on an accept is withdrawn."""
_HINT, _HINT_PER_BLOCK = 14, 0.2
"""Past this gain, with what the best path has earned so far, a first accept waits."""
_SHORTEST_S = 3.5 * BLOCK_S  # in less speech, a replay on a bad line may give no hint
_THOROUGH_BLOCKS, _SAMPLE_BLOCKS = 16, 4
_UNSAMPLED_MARKS = 100 * MARKS_PER_S
"""Samples are so far apart that they cost at most what always searching this many marks would."""
_TRAIL_SHARE = 1 / 3
_RESCORED_BLOCKS = 3


@dataclass
class _Search:
    """For one voice. Blocks are known by their number in the call."""

    gains: dict[int, int] = field(default_factory=dict)
    lead: int = 0
    """What the best path has earned short of a gain."""
    is_cleared: bool = False
    """Whether the voice has been accepted with no hint of a replay."""
    sample_at: int | None = None
    """The block at which the next sample is due, if not every block is searched for."""
    match_llr: float = 0.0
    """Of the blocks that match, alone."""
    rescore_at: int = 0

    @property
    def gain(self) -> int:
        return sum(self.gains.values())

    @property
    def has_hint(self) -> bool:
        return self.gain + self.lead > _HINT + _HINT_PER_BLOCK * len(self.gains)


class Replays:
    """Searches for a voice that could pass: all of its speech until an accept, then samples."""

    def __init__(self, weigher: Weigher, tuning: Tuning) -> None:
        self._weigher, self._tracker, self._tuning = weigher, weigher.tracker, tuning
        self.is_found = False
        self.look_for(unpack(()))

    def look_for(self, stored: Bits) -> None:
        """The search starts again, with what has been said already."""
        self._stored = stored
        self.suspects = False
        """Whether an accept has to wait."""
        self._paths: Paths | None = None
        self._searches: WeakKeyDictionary[Voice, _Search] = WeakKeyDictionary()
        self._with_trail = WeakSet(v for v in self._tracker.voices if v.trail.marks.size)

    def check(self, is_accepted: bool) -> None:
        """After each verdict of the judge on the caller's voice."""
        self.suspects, voice = False, self._weigher.floor.caller
        if self.is_found or not self._stored.size or not voice:
            return
        if not (search := self._searches.get(voice)):
            evidence = self._weigher.evidence
            if not evidence or (evidence.llr < self._tuning.even_nats and not is_accepted):
                return
            search = self._searches[voice] = self._start(voice)
        latest = self._tracker.entries[-1].number
        if not is_accepted:
            search.sample_at = None
        elif search.sample_at and latest < search.sample_at:
            return
        self._go_on(search, voice)
        self._weigh(search, voice)
        search.is_cleared |= is_accepted and not self.suspects
        search.sample_at = None
        if is_accepted and not search.has_hint and len(search.gains) >= _THOROUGH_BLOCKS:
            rarity = max(2, self._stored.shape[1] / _UNSAMPLED_MARKS)
            search.sample_at, self._paths = latest + round(rarity * _SAMPLE_BLOCKS), None

    def fingerprint(self) -> bytes:
        """Of the voices that may be the claimed person's, in the order in which they began."""
        voices = filter(self._weigher.may_be_claimed, self._tracker.voices)
        in_order = sorted(voices, key=lambda voice: voice.number)
        return pack(Trail(map(self._tracker.marks_of, in_order)).marks)

    def _start(self, voice: Voice) -> _Search:
        """When fingerprints come late, some blocks are gone and cannot be scored alone.

        What matches of them must instead be too large a share of the voice to be a prompt.
        """
        if voice not in self._with_trail:
            return _Search()
        marks, paths = voice.trail.marks, no_paths(self._stored)
        blocks = np.split(marks, range(2 * STEP, len(marks), 2 * STEP))
        gains = [follow(block, self._stored, paths) for block in blocks]
        share = np.count_nonzero(gains) / (len(gains) + len(self._tracker.entries_of(voice)))
        self.is_found = sum(gains) >= _PROOF_GAIN and bool(share >= _TRAIL_SHARE)
        return _Search(dict(enumerate(gains, -len(gains))), int(paths.max()))

    def _go_on(self, search: _Search, voice: Voice) -> None:
        """Gives each new block its gain, which is 0 for those between samples."""
        new = []
        for entry in self._tracker.entries:
            if entry.voice is not voice:
                search.gains.pop(entry.number, None)
            elif entry.number not in search.gains:
                search.gains[entry.number] = 0
                new.append(entry)
        for entry in new[-_SAMPLE_BLOCKS:] if search.sample_at else new:
            if self._paths is None:
                self._paths = no_paths(self._stored)
            search.gains[entry.number] = follow(entry.block.marks, self._stored, self._paths)
            search.lead = int(self._paths[self._paths.argmax()])  # much quicker than `max`
        search.gains = dict(sorted(search.gains.items())[-_SUMMED_BLOCKS:])

    def _weigh(self, search: _Search, voice: Voice) -> None:
        """A prompt can be taken for a part of the caller, so what matches is scored alone."""
        if search.gain < _DOUBT_GAIN:
            # The accepted caller may come back as a new voice, and should not wait again.
            is_cleared = any(each.is_cleared for each in self._searches.values())
            self.suspects = (search.has_hint or voice.spoken_s < _SHORTEST_S) and not is_cleared
            return
        matched = [e for e in self._tracker.entries_of(voice) if search.gains.get(e.number)]
        if matched and matched[-1].number >= search.rescore_at:
            search.match_llr = self._weigher.llr_alone([entry.block for entry in matched])
            search.rescore_at = matched[-1].number + _RESCORED_BLOCKS
        self.is_found |= search.gain >= _PROOF_GAIN and search.match_llr >= self._tuning.sure_nats
        self.suspects = search.match_llr > -self._tuning.even_nats
