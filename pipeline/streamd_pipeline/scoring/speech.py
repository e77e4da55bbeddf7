"""What is kept of a block of speech, and the running sums of many blocks."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from streamd_pipeline.frontend.detector import ORDINARY, OUTPUTS, Fault
from streamd_pipeline.frontend.fingerprint import NO_MARKS, Marks
from streamd_pipeline.scoring.networks import LargeNetwork
from streamd_pipeline.scoring.scorer import Scorer
from streamd_pipeline.units import CHUNK_BLOCKS, Floats, Pcm

_SECONDS, _NEW_SECONDS, _CONTRAST, _PEAK_DB, _UNUSABLE, _ECHO, _FAULTS = range(7)
_USABLE_NATS = 1.5  # ordinary calls, of every accent and line tried, seldom pass 0; crowds pass 3


@dataclass(eq=False, slots=True)
class SpeechBlock:
    seconds: float
    """Of frames that passed the gate."""
    audio: Pcm = field(repr=False)
    start_s: float
    """Where it starts in the audio that the extractor was given."""
    peak_db: float
    contrast: float
    """How far the bands rise and fall, in nats. Noise and echoing rooms flatten them."""
    spectrum: Floats = field(repr=False)
    quality: Floats = field(repr=False)
    """As in `Detection`."""
    is_repeat: bool
    """Whether the very same speech was heard a little earlier, as in a loop."""
    observations: Mapping[str, Any] = field(repr=False)
    """By the name of the scorer."""
    marks: Marks = field(default_factory=NO_MARKS.copy, repr=False)
    """Its part of a fingerprint."""


class Sums:
    """All that scoring needs of any amount of one voice's speech, in a fixed size."""

    def __init__(self, scorers: Mapping[str, Scorer], speech: Iterable[SpeechBlock] = ()) -> None:
        self._scorers = scorers
        self.parts = {name: scorer.sums_of(()) for name, scorer in scorers.items()}
        self._conditions = [0.0] * (_UNUSABLE + OUTPUTS - 1)
        self.seconds = 0.0
        self.new_seconds = 0.0
        """Without repeats, which are no further evidence."""
        self.fault: Fault | None = None
        """The likeliest cause, if the speech is unusable."""
        self.embedded_s = 0.0
        """How much of the speech the large network has heard."""
        for block in speech:
            self.add(block)

    @classmethod
    def from_parts(
        cls,
        scorers: Mapping[str, Scorer],
        parts: dict[str, Floats],
        seconds: float,
        contrast: float,
    ) -> Self:
        """Of so much ordinary speech, all of which the large network has heard."""
        sums = cls(scorers)
        sums.parts, sums.embedded_s = parts, seconds * (LargeNetwork.name in scorers)
        sums._add_conditions([1, 1, contrast, 0, *ORDINARY.tolist()], seconds)
        return sums

    def add(self, block: SpeechBlock, weight: float = 1) -> None:
        for name, scorer in self._scorers.items():
            scorer.add(self.parts[name], block.observations[name], weight)
        values = [1, not block.is_repeat, block.contrast, block.peak_db, *block.quality.tolist()]
        self._add_conditions(values, weight * block.seconds)

    def add_embedding(self, embedding: Floats, seconds: float) -> None:
        """The large network's answer for so many seconds of the speech."""
        self.parts[LargeNetwork.name] += seconds * embedding
        self.embedded_s = round(self.embedded_s + seconds, 6)

    def add_sums(self, other: Self, weight: float = 1) -> None:
        for name, part in self.parts.items():
            part += weight * other.parts[name]
        self._add_conditions(other._conditions, weight)
        self.embedded_s = round(self.embedded_s + weight * other.embedded_s, 6)

    def copy(self) -> Self:
        twin = copy(self)
        twin.parts = {name: part.copy() for name, part in self.parts.items()}
        return twin

    @property
    def contrast(self) -> float:
        return self._mean(_CONTRAST)

    @property
    def peak_db(self) -> float:
        return self._mean(_PEAK_DB)

    @property
    def unusable_nats(self) -> float:
        """The detector's log odds for the average block."""
        return self._mean(_UNUSABLE)

    @property
    def echo_nats(self) -> float:
        """The same for sounding like echo, whatever its level."""
        return self._mean(_ECHO)

    @property
    def is_scorable(self) -> bool:
        """Whether every scorer has heard some of the speech."""
        return self.new_seconds > 0 and (self.embedded_s > 0 or LargeNetwork.name not in self.parts)

    def _add_conditions(self, values: Sequence[float], weight: float) -> None:
        totals = [old + weight * new for old, new in zip(self._conditions, values, strict=True)]
        self._conditions = totals
        self.seconds, self.new_seconds = round(totals[_SECONDS], 6), round(totals[_NEW_SECONDS], 6)
        is_usable = self.unusable_nats < _USABLE_NATS
        self.fault = None if is_usable else Fault(int(np.argmax(totals[_FAULTS:])))

    def _mean(self, index: int) -> float:
        return self._conditions[index] / max(self._conditions[_SECONDS], 1e-6)


def sums_of(scorers: Mapping[str, Scorer], speech: Iterable[SpeechBlock]) -> Sums:
    """Of speech that is complete, so the large network hears all of it."""
    blocks = list(speech)
    sums = Sums(scorers, blocks)
    if isinstance(large := scorers.get(LargeNetwork.name), LargeNetwork):
        for start in range(0, len(blocks), CHUNK_BLOCKS):
            fresh = blocks[start : start + CHUNK_BLOCKS]
            chunk = blocks[: start + len(fresh)][-CHUNK_BLOCKS:]
            embedding = large.embed([block.observations[large.name] for block in chunk])
            sums.add_embedding(embedding, sum(block.seconds for block in fresh))
    return sums
