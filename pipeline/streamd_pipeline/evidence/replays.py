"""Whether the caller is a recording of the claimed person: of an enrolment or an earlier call."""

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

from streamd_pipeline.evidence.weigher import Weigher
from streamd_pipeline.frontend.alignment import STEP, Paths, follow, no_paths
from streamd_pipeline.frontend.fingerprint import MARKS_PER_S, Bits, pack, unpack
from streamd_pipeline.tuning import Tuning
from streamd_pipeline.units import BLOCK_S
from streamd_pipeline.voices.trail import Trail
from streamd_pipeline.voices.voice import Entry, Voice

MESSAGE = (
    "this is a recording that was heard before, at this speaker's enrolment or in an earlier "
    "call; to try a genuine call, use other speech by the same person"
)

# Gains are summed over the blocks that the call still has, about 12 s. People who read out digits
# reach 30, and their most alike takes, picked out and put in the same order, 130.
_PROOF_GAIN = 160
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
class _Progress:
    """Of the search for one voice."""

    blocks: int = 0
    is_cleared: bool = False
    """Whether it has been accepted with no hint of a replay."""
    next_block: int = 0
    """The number of the block at which its next sample is due."""
    match_llr: float = 0.0
    rescore_block: int = 0
    """The number of the matching block at which `match_llr` is worked out again."""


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
        self._gains: dict[int, int] = {}  # by the number of the block
        self._progress: WeakKeyDictionary[Voice, _Progress] = WeakKeyDictionary()
        self._with_trail = WeakSet(v for v in self._tracker.voices if v.trail.marks.size)

    def look_also_for(self, stored: Bits) -> None:
        self.look_for(np.concatenate([self._stored, stored], axis=1))

    def check(self, is_accepted: bool) -> None:
        """After each verdict of the judge on the caller's voice."""
        voice = self._weigher.floor.caller
        if self.is_found or not self._stored.size or not voice:
            return
        self.suspects = False
        if not (progress := self._progress.get(voice)):
            evidence = self._weigher.evidence
            if not evidence or (evidence.llr < self._tuning.even_nats and not is_accepted):
                return
            progress = self._progress[voice] = _Progress()
            self.is_found = voice in self._with_trail and self._is_trail_replayed(voice)
        latest = self._tracker.entries[-1].number
        if is_accepted and latest < progress.next_block:
            return
        entries = self._tracker.entries_of(voice)
        lead = self._search(entries, progress, is_sample=is_accepted and progress.next_block > 0)
        matched = [entry for entry in entries if self._gains[entry.number]]
        gain = sum(self._gains[entry.number] for entry in matched)
        has_hint = gain + lead > _HINT + _HINT_PER_BLOCK * len(entries)
        if gain >= _DOUBT_GAIN:
            llr = self._llr_of(matched, progress)
            self.is_found |= gain >= _PROOF_GAIN and llr >= self._tuning.sure_nats
            self.suspects = llr > -self._tuning.even_nats
        elif not progress.is_cleared:
            self.suspects = has_hint or voice.spoken_s < _SHORTEST_S
        progress.is_cleared |= is_accepted and not self.suspects
        progress.next_block = 0
        if is_accepted and not has_hint and progress.blocks >= _THOROUGH_BLOCKS:
            rarity = max(2, self._stored.shape[1] / _UNSAMPLED_MARKS)
            progress.next_block, self._paths = latest + round(rarity * _SAMPLE_BLOCKS), None

    def fingerprint(self) -> bytes:
        """Of the voices that may be the claimed person's, in the order in which they began."""
        voices = filter(self._weigher.may_be_claimed, self._tracker.voices)
        in_order = sorted(voices, key=lambda voice: voice.number)
        return pack(Trail(map(self._tracker.marks_of, in_order)).marks)

    def _is_trail_replayed(self, voice: Voice) -> bool:
        """For a late claim. The blocks are gone, so what matches cannot be scored alone.

        It must instead be too large a share of the voice to be a prompt.
        """
        marks, paths = voice.trail.marks, no_paths(self._stored)
        starts = range(0, len(marks), STEP)
        gains = [follow(marks[start : start + STEP], self._stored, paths) for start in starts]
        steps = len(self._tracker.marks_of(voice)) / STEP
        return sum(gains) >= _PROOF_GAIN and sum(map(bool, gains)) >= _TRAIL_SHARE * steps

    def _search(self, entries: Sequence[Entry], progress: _Progress, is_sample: bool) -> int:
        """Gives a gain to each block that has none. Returns what the best path has earned."""
        if self._paths is None:
            self._paths = no_paths(self._stored)
        new = [entry for entry in entries if entry.number not in self._gains]
        oldest = self._tracker.entries[0].number
        self._gains = {number: gain for number, gain in self._gains.items() if number >= oldest}
        self._gains |= {entry.number: 0 for entry in new}
        for entry in new[-_SAMPLE_BLOCKS:] if is_sample else new:
            self._gains[entry.number] = follow(entry.block.marks, self._stored, self._paths)
            progress.blocks += 1
        return int(self._paths.max())

    def _llr_of(self, matched: Sequence[Entry], progress: _Progress) -> float:
        """A prompt can be taken for a part of the caller, so what matches is scored alone."""
        if matched[-1].number >= progress.rescore_block:
            progress.match_llr = self._weigher.llr_alone([entry.block for entry in matched])
            progress.rescore_block = matched[-1].number + _RESCORED_BLOCKS
        return progress.match_llr
