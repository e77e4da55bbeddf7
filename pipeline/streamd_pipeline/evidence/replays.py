"""Whether the caller is a recording of the claimed person: of an enrolment or an earlier call."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from streamd_pipeline.evidence.weigher import Weigher
from streamd_pipeline.frontend.alignment import STEP, Paths, follow, no_paths
from streamd_pipeline.frontend.fingerprint import MARKS_PER_S, Bits, pack, unpack
from streamd_pipeline.tuning import Tuning
from streamd_pipeline.voices.trail import joined
from streamd_pipeline.voices.voice import Entry, Voice

MESSAGE = (
    "this is a recording that was heard before, at this speaker's enrolment or in an earlier "
    "call; to try a genuine call, use other speech by the same person"
)

_PROOF_GAIN = 100
"""Within a voice's latest blocks."""
_SUSPECT_GAIN_PER_BLOCK = 1.0
_EARLIER_SHARE = 1 / 3
_THOROUGH_BLOCKS, _SAMPLE_BLOCKS = 16, 4
_UNSAMPLED_MARKS = 100 * MARKS_PER_S
"""An accepted voice is searched for in samples, whose cost is that of always searching so much."""
_JUDGED_BLOCKS = 3


class Replays:
    """Only a voice that could pass is searched for, and all that it has said before an accept."""

    def __init__(self, weigher: Weigher, tuning: Tuning) -> None:
        self._weigher, self._tracker, self._tuning = weigher, weigher.tracker, tuning
        self.is_found = False
        self.look_for(unpack(()))

    def look_for(self, stored: Bits) -> None:
        """The search starts again, with what has been said already."""
        self._stored = stored
        self.suspects = False
        """Whether so much matches that an accept should wait."""
        self._paths: Paths | None = None
        self._gains: dict[int, int] = {}  # by the number of the block
        self._searched_blocks: WeakKeyDictionary[Voice, int] = WeakKeyDictionary()
        self._next_sample = 0
        self._judged: tuple[tuple[int, int], float] | None = None

    def add(self, stored: Bits) -> None:
        self.look_for(np.concatenate([self._stored, stored], axis=1))

    def check(self, is_accepted: bool) -> None:
        voice = self._weigher.floor.caller
        if self.is_found or not self._stored.size or not voice:
            return
        if voice not in self._searched_blocks:
            self.suspects, evidence = False, self._weigher.evidence
            if not evidence or (evidence.llr < self._tuning.even_nats and not is_accepted):
                return
            self._searched_blocks[voice], self._paths = 0, None
            self.is_found = self._began_as_replay(voice)
        elif is_accepted and self._is_sampled(voice):
            if self._tracker.entries[-1].number < self._next_sample:
                self._paths = None
                return
            self._gains |= {entry.number: 0 for entry in self._unsearched(voice)[:-_SAMPLE_BLOCKS]}
        self._search(voice)
        self._weigh(voice)

    def fingerprint(self) -> bytes:
        """Of the voices that may be the claimed person's, in the order in which they began."""
        voices = sorted(filter(self._may_be_claimed, self._tracker.voices), key=lambda v: v.number)
        return pack(joined(map(self._tracker.marks_of, voices)))

    def _may_be_claimed(self, voice: Voice) -> bool:
        is_echo = voice.echo_nats > self._tuning.doubt_nats
        if is_echo or voice.agent_nats >= 0 or voice.sums.fault is not None:
            return False
        llr = self._weigher.llr_of(voice.sums, self._tracker.speech_of(voice))
        return llr > -self._tuning.even_nats

    def _is_sampled(self, voice: Voice) -> bool:
        is_known = self._searched_blocks[voice] >= _THOROUGH_BLOCKS
        return is_known and not self.suspects and not next(reversed(self._gains.values()), 0)

    def _unsearched(self, voice: Voice) -> list[Entry]:
        return [e for e in self._tracker.entries_of(voice) if e.number not in self._gains]

    def _began_as_replay(self, voice: Voice) -> bool:
        """Speech whose blocks are gone cannot be scored apart, so much of the voice must match."""
        marks, paths = voice.trail, no_paths(self._stored)
        starts = range(0, len(marks), STEP)
        gains = [follow(marks[start : start + STEP], self._stored, paths) for start in starts]
        steps = len(self._tracker.marks_of(voice)) / STEP
        return sum(gains) >= _PROOF_GAIN and sum(map(bool, gains)) >= _EARLIER_SHARE * steps

    def _search(self, voice: Voice) -> None:
        if self._paths is None:
            self._paths = no_paths(self._stored)
        for entry in self._unsearched(voice):
            self._gains[entry.number] = follow(entry.block.marks, self._stored, self._paths)
            self._searched_blocks[voice] += 1
        oldest, latest = self._tracker.entries[0].number, self._tracker.entries[-1].number
        self._gains = {number: gain for number, gain in self._gains.items() if number >= oldest}
        rarity = max(1, self._stored.shape[1] / _UNSAMPLED_MARKS)
        self._next_sample = latest + round(rarity * _SAMPLE_BLOCKS)

    def _weigh(self, voice: Voice) -> None:
        """A prompt can be taken for a part of the caller, so what matches is scored alone."""
        entries = self._tracker.entries_of(voice)
        matched = [entry for entry in entries if self._gains[entry.number]]
        gain = sum(self._gains[entry.number] for entry in matched)
        self.suspects = gain > _SUSPECT_GAIN_PER_BLOCK * len(entries)
        if gain >= _PROOF_GAIN:
            llr = self._llr_of(voice, matched)
            self.is_found |= llr >= self._tuning.even_nats
            self.suspects = llr > -self._tuning.even_nats

    def _llr_of(self, voice: Voice, matched: Sequence[Entry]) -> float:
        """The large network is costly, so it is asked again only after a few more blocks."""
        key = voice.number, matched[-1].number // _JUDGED_BLOCKS
        if not self._judged or self._judged[0] != key:
            self._judged = key, self._weigher.llr_alone([entry.block for entry in matched])
        return self._judged[1]
