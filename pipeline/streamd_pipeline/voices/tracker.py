"""Follows the few voices of a call.

Each block first goes to the voice of the block before. Then every other reading of the latest
blocks is weighed: that the last so many were a new voice's, or an earlier voice's. If such a
reading is likelier than the present one, the blocks move.
"""

import math
from collections import deque
from collections.abc import Mapping
from itertools import count
from operator import sub
from typing import NamedTuple

import numpy as np
from numba import njit

from streamd_pipeline.frontend.fingerprint import Marks
from streamd_pipeline.scoring.claim import Claim
from streamd_pipeline.scoring.fusion import Fusion
from streamd_pipeline.scoring.networks import LargeNetwork
from streamd_pipeline.scoring.scorer import Scorer
from streamd_pipeline.scoring.speech import SpeechBlock, Sums, sums_of
from streamd_pipeline.tuning import Tuning
from streamd_pipeline.units import CHUNK_BLOCKS, MEMORY_S, Floats
from streamd_pipeline.voices.comparison import Comparer
from streamd_pipeline.voices.trail import Trail
from streamd_pipeline.voices.voice import Chunk, Entry, Voice

_MOST_VOICES = 6
_KEPT_BLOCKS = 24  # they are most of a call's memory


class Change(NamedTuple):
    """The likeliest other reading of the latest blocks."""

    nats: float
    """Its log odds against the present reading."""
    blocks: int
    to: Voice | None
    """None for a new voice."""
    quick_nats: float = 0.0
    """The quick comparison of those blocks with the rest of their present voice."""


_NO_CHANGE = Change(-math.inf, 0, None)


class Tracker:
    def __init__(
        self,
        scorers: Mapping[str, Scorer],
        comparer: Comparer,
        closer_look: Fusion | None,
        tuning: Tuning,
    ) -> None:
        self._scorers, self._comparer, self._closer_look = scorers, comparer, closer_look
        self._tuning, self._numbers, self._blocks = tuning, count(), count()
        self.voices: list[Voice] = []
        """The one that spoke last comes last."""
        self.entries: deque[Entry] = deque(maxlen=_KEPT_BLOCKS)
        self.change = _NO_CHANGE
        self.is_broken = False
        """Whether there has been a hold or a long silence since the last block."""
        self._checked = -_KEPT_BLOCKS

    def add(self, block: SpeechBlock, start_s: float) -> None:
        traits = self._comparer.row(block)
        voice = self.voices[-1] if self.voices else self._new_voice(len(traits))
        # After a break, a newcomer is as likely as not.
        prior = -self._tuning.newcomer_nats if self.is_broken else self._tuning.change_nats
        if len(self.entries) == _KEPT_BLOCKS:
            oldest = self.entries[0]
            oldest.voice.trail.add(oldest.block.marks)
        self.entries.append(Entry(next(self._blocks), block, start_s, traits, voice, prior))
        self.is_broken = False
        voice.add(self.entries[-1])
        if voice.sums.seconds > MEMORY_S:
            voice.forget(0.25, self.entries_of(voice))
        self.change = self._likeliest_change()
        if self._look_closer():
            self.change = self._likeliest_change()
        # One block is little to found a voice on, unless it is very unlike the rest.
        is_slight = self.change.blocks == 1 and self.change.to is None
        if self.change.nats > (self._tuning.sure_nats if is_slight else 0):
            self._move(self.change)
            self.change = self._likeliest_change()
        self._merge()

    def entries_of(self, voice: Voice) -> list[Entry]:
        return [entry for entry in self.entries if entry.voice is voice]

    def speech_of(self, voice: Voice) -> list[SpeechBlock]:
        """Its latest blocks."""
        return [entry.block for entry in self.entries if entry.voice is voice]

    def marks_of(self, voice: Voice) -> Marks:
        return Trail([voice.trail.marks, *(block.marks for block in self.speech_of(voice))]).marks

    @property
    def run(self) -> list[Entry]:
        """What the present voice has said since another spoke, the latest block first."""
        run, present = [], self.voices[-1]
        for entry in reversed(self.entries):
            if entry.voice is not present:
                break
            run.append(entry)
        return run

    def embed(self, voice: Voice, most_chunks: int = 1) -> bool:
        """Has the large network hear the voice's latest blocks. False if there are none new."""
        large, entries = self._scorers.get(LargeNetwork.name), self.entries_of(voice)
        embedded_s = voice.sums.embedded_s
        for end in range(len(entries), 0, -CHUNK_BLOCKS)[:most_chunks]:
            part = entries[:end][-CHUNK_BLOCKS:]
            if isinstance(large, LargeNetwork) and not part[-1].chunk:
                embedding = large.embed([entry.block.observations[large.name] for entry in part])
                chunk = Chunk(embedding, part[0].number, part[-1].number)
                for entry in part:
                    if not entry.chunk or entry.chunk.first >= chunk.first:
                        voice.set_chunk(entry, chunk)
                voice.embedded_at_s = voice.spoken_s
        return voice.sums.embedded_s > embedded_s

    def _likeliest_change(self) -> Change:
        *others, present = self.voices
        run = self.run
        rows = [entry.traits for entry in run] + [voice.traits for voice in (present, *others)]
        recent, earlier = _pairs(np.concatenate(rows).reshape(len(rows), -1), len(run))
        llrs = self._comparer.llrs(recent, earlier).tolist()
        quick = llrs[: len(run)]
        leave = [
            llr + (entry.change_nats + entry.correction_nats)
            for llr, entry in zip(quick, run, strict=True)
        ]
        if earlier[len(run) - 1, 0] < 1e-3:
            leave[-1] = -math.inf  # the run is all that the voice has said: a case for `_merge`
        elif len(run) < len(self.entries) and run[-1].change_nats < 0:
            # A change before the whole run is granted already, and only its voice is in question.
            leave[-1] -= run[-1].change_nats + math.log(max(1, present.turns - 1))

        def best(nats: list[float], prior: float, to: Voice | None) -> Change:
            last = nats.index(max(nats))
            return Change(nats[last] + prior, last + 1, to, quick[last])

        changes = [best(leave, self._tuning.newcomer_nats, None)]
        for place, other in enumerate(others, 1):
            # Its ratios are against a new voice. The more turns it has had, the likelier the next.
            nats = list(map(sub, leave, llrs[place * len(run) :]))
            changes.append(best(nats, math.log(other.turns), other))
        return max(changes, key=lambda change: change.nats)

    def _look_closer(self) -> bool:
        """A look-alike on the same line gives the traits only a hint, so all scorers are asked."""
        change, present = self.change, self.voices[-1]
        is_open = (
            self._tuning.check_nats < change.nats < -self._tuning.doubt_nats and change.blocks > 1
        )
        if not self._closer_look or not is_open or self.entries[-1].number <= self._checked + 1:
            return False
        run = self.run
        latest = run[change.blocks - 1 :: -1]
        rest = present.sums.copy()
        for entry in self.entries_of(present):
            if entry.number >= latest[0].number:
                rest.add(entry.block, -1)
            if entry.chunk and entry.chunk.last >= latest[0].number:
                rest.add_embedding(entry.chunk.embedding, -entry.block.seconds)
        if not rest.is_scorable:
            return False
        self._checked = run[0].number
        recent = sums_of(self._scorers, [entry.block for entry in latest[-CHUNK_BLOCKS:]])
        inputs = closer_inputs(self._scorers, rest, recent, change.quick_nats)
        correction = self._closer_look.llr(inputs) - change.quick_nats
        for entry in run[1:]:
            entry.correction_nats = correction
        return True

    def _move(self, change: Change) -> None:
        present, moved = self.voices[-1], self.run[: change.blocks]
        for entry in self.entries_of(present):
            entry.correction_nats = 0
            if entry.chunk and entry.chunk.first < moved[-1].number <= entry.chunk.last:
                present.set_chunk(entry, None)  # it heard both voices
        to = change.to or self._new_voice(len(present.traits))
        to.turns += to is change.to
        for entry in moved:
            present.add(entry, -1)
            to.add(entry)
            entry.voice = to
        present.embedded_at_s = min(present.embedded_at_s, present.spoken_s)
        self.voices = [v for v in self.voices if v is not to and v.spoken_s > 0] + [to]
        del self.voices[:-_MOST_VOICES]

    def _merge(self) -> None:
        """Two voices that have come to sound like one are one."""
        *others, present = self.voices
        if not others:
            return
        earlier = np.array([other.traits for other in others])
        unlike = self._comparer.llrs(np.array([present.traits] * len(others)), earlier)
        if unlike.min() < self._tuning.doubt_nats:
            kept = others[int(unlike.argmin())]
            kept.absorb(present)
            kept.trail.add(present.trail.marks)
            kept.turns += present.turns
            kept.spoken_s += present.spoken_s
            kept.embedded_at_s += present.embedded_at_s
            present.spoken_s = 0
            for entry in self.entries_of(present):
                entry.voice = kept
            self.voices = [*(other for other in others if other is not kept), kept]
            self.change = self._likeliest_change()

    def _new_voice(self, traits_size: int) -> Voice:
        self.voices.append(Voice(next(self._numbers), self._scorers, traits_size))
        return self.voices[-1]


@njit(cache=True, fastmath=True, nogil=True)
def _pairs(rows: Floats, blocks: int) -> tuple[Floats, Floats]:
    """The traits of the last block, the last two and so on, beside those of each voice in turn.

    `rows` has so many blocks, the latest first, then their own voice, then the other voices. From
    their own, they are left out.
    """
    voices, width = len(rows) - blocks, rows.shape[1]
    recent = np.empty((voices * blocks, width), np.float32)
    earlier = np.empty_like(recent)
    for voice in range(voices):
        total, whole = np.zeros(width, np.float32), rows[blocks + voice]
        own = np.float32(voice == 0)
        for back in range(blocks):
            row, pair = rows[back], voice * blocks + back
            new, old = recent[pair], earlier[pair]
            for axis in range(width):
                total[axis] += row[axis]
                new[axis], old[axis] = total[axis], whole[axis] - own * total[axis]
    return recent, earlier


def closer_inputs(
    scorers: Mapping[str, Scorer], earlier: Sums, recent: Sums, quick_nats: float
) -> dict[str, float]:
    return Claim.of_sums(scorers, earlier).inputs(recent) | {"quick": quick_nats}
