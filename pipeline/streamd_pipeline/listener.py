"""All the work on a call's audio that does not depend on who it claims to be."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamd_pipeline.frontend.blocks import Block, Chunker
from streamd_pipeline.frontend.onnx import Network
from streamd_pipeline.frontend.repeats import Repeats
from streamd_pipeline.frontend.speech import SpeechFinder
from streamd_pipeline.scoring.scorer import Scorer
from streamd_pipeline.units import HOP_SAMPLES, TICK_SAMPLES, Floats, Pcm, seconds


@dataclass(frozen=True, eq=False)
class Heard:
    """What is kept of one block of speech."""

    seconds: float
    """Of frames that passed the gate."""
    audio: Pcm = field(repr=False)
    peak_db: float
    contrast: float
    """How far the bands rise and fall, in nats. Noise and echoing rooms flatten them."""
    spectrum: Floats = field(repr=False)
    repeats_s: float
    """How long ago the very same speech was heard, or 0."""
    observations: Mapping[str, Any] = field(repr=False)
    """By the name of the scorer."""


@dataclass(frozen=True)
class Tick:
    samples: int
    heard: list[Heard]


class _Observer:
    def __init__(self, scorers: Mapping[str, Scorer]) -> None:
        self._observers = {name: scorer.observer() for name, scorer in scorers.items()}
        self._repeats = Repeats()

    def __call__(self, block: Block) -> Heard:
        spectrum = block.bands.sum(0) / len(block.bands)
        return Heard(
            seconds=block.seconds,
            audio=block.audio,
            peak_db=block.peak_db,
            contrast=float(np.abs(block.bands - spectrum).sum()) / block.bands.size,
            spectrum=spectrum,
            repeats_s=seconds(self._repeats.push(block.cepstra) * HOP_SAMPLES),
            observations={name: observe(block) for name, observe in self._observers.items()},
        )


class Listener:
    """Audio is taken in ticks of fixed length, so how it was cut into packets cannot matter."""

    def __init__(self, scorers: Mapping[str, Scorer], detector: Network | None) -> None:
        self._ticks = Chunker(TICK_SAMPLES)
        self._finder, self._observe = SpeechFinder(detector), _Observer(scorers)

    def push(self, pcm: Pcm) -> Iterator[Tick]:
        for tick in self._ticks.push(pcm):
            yield Tick(len(tick), [self._observe(block) for block in self._finder.push(tick)])

    def flush(self) -> Tick:
        """What is left before a hold, a gap or the end of the call."""
        tick = self._ticks.finish()
        blocks = self._finder.push(tick) + self._finder.finish()
        return Tick(len(tick), [self._observe(block) for block in blocks])

    def ticks(self, pcm: Pcm) -> list[Tick]:
        """A whole recording, for several calls to hear."""
        return [*self.push(pcm), self.flush()]

    def whole(self, pcm: Pcm) -> Iterator[Heard]:
        """The speech in a recording that is already complete."""
        for tick in self.push(pcm):
            yield from tick.heard
        yield from self.flush().heard
