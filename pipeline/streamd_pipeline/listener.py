"""All the work on a call's audio that does not depend on who it claims to be."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numba import njit

from streamd_pipeline.frontend.blocks import Block, Chunker
from streamd_pipeline.frontend.gate import tick_spectra
from streamd_pipeline.frontend.onnx import Network
from streamd_pipeline.frontend.repeats import Repeats
from streamd_pipeline.frontend.spectrum import BANDS
from streamd_pipeline.frontend.speech import SpeechFinder
from streamd_pipeline.scoring.networks import OwnNetwork
from streamd_pipeline.scoring.scorer import Scorer
from streamd_pipeline.units import HOP_SAMPLES, TICK_SAMPLES, Floats, Pcm, seconds

_STRIDE_SAMPLES = 32 * TICK_SAMPLES  # how much of a long recording is worked on at once


@dataclass(eq=False, slots=True)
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


@dataclass(slots=True)
class Tick:
    samples: int
    heard: list[Heard]


class Listener:
    """Audio is taken in ticks of fixed length, so how it was cut into packets cannot matter."""

    def __init__(self, scorers: Mapping[str, Scorer], detector: Network | None) -> None:
        """Without a detector there is no gate either."""
        self.scorers, self.detector = scorers, detector
        self.chunker, self.finder = Chunker(TICK_SAMPLES), SpeechFinder(detector is not None)
        self.observers = {name: scorer.observer() for name, scorer in scorers.items()}
        self.repeats = Repeats()

    def flush(self) -> Tick:
        """What is left before a hold, a gap or the end of the call."""
        tick = self.chunker.finish()
        speech = [*_speech(_gated({self: tick}))]
        speech += _speech([(self, block) for block in self.finder.finish()])
        return Tick(len(tick), _observe(speech))

    def push(self, pcm: Pcm) -> Iterator[Tick]:
        for start in range(0, len(pcm), _STRIDE_SAMPLES):
            yield from listen({self: pcm[start : start + _STRIDE_SAMPLES]})[self]

    def ticks(self, pcm: Pcm) -> list[Tick]:
        """A whole recording, for several calls to hear."""
        return [*self.push(pcm), self.flush()]

    def whole(self, pcm: Pcm) -> Iterator[Heard]:
        """The speech in a recording that is already complete."""
        for tick in self.push(pcm):
            yield from tick.heard
        yield from self.flush().heard


def listen(audio: Mapping[Listener, Pcm]) -> dict[Listener, list[Tick]]:
    """For listeners that share their models. Each gets just what it would have got alone.

    They pass through each stage together, while its code and its weights are in the cache.
    """
    rounds: list[dict[Listener, Pcm]] = []
    for listener, pcm in audio.items():
        for number, piece in enumerate(listener.chunker.push(pcm)):
            if number == len(rounds):
                rounds.append({})
            rounds[number][listener] = piece
    ticks: dict[Listener, list[Tick]] = {listener: [] for listener in audio}
    speech: list[tuple[Listener, Block]] = []
    places: list[list[Heard]] = []
    for pieces in rounds:  # what the detector says of one tick steers the gate in the next
        for listener in pieces:
            ticks[listener].append(Tick(TICK_SAMPLES, []))
        speech += (admitted := _speech(_gated(pieces)))
        places += [ticks[listener][-1].heard for listener, _ in admitted]
    for place, heard in zip(places, _observe(speech), strict=True):
        place.append(heard)
    return ticks


def _gated(pieces: Mapping[Listener, Pcm]) -> list[tuple[Listener, Block]]:
    spectra = tick_spectra(list(pieces.values()))
    return [
        (listener, block)
        for (listener, piece), power in zip(pieces.items(), spectra, strict=True)
        for block in listener.finder.push(piece, power)
    ]


def _speech(found: Sequence[tuple[Listener, Block]]) -> Sequence[tuple[Listener, Block]]:
    if not found or not (detector := found[0][0].detector):
        return found
    odds = detector.each([block.bands for _, block in found])
    return [
        (listener, block)
        for (listener, block), (log_odds,) in zip(found, odds, strict=True)
        if listener.finder.admits(block, float(log_odds))
    ]


def _observe(speech: Sequence[tuple[Listener, Block]]) -> list[Heard]:
    if not speech:
        return []
    lags = [listener.repeats.push(block.cepstra) for listener, block in speech]
    seen = {
        name: scorer.observe_each([block for _, block in speech])
        if isinstance(scorer, OwnNetwork)
        else [listener.observers[name](block) for listener, block in speech]
        for name, scorer in speech[0][0].scorers.items()
    }
    return [
        Heard(
            block.seconds,
            block.audio,
            block.peak_db,
            *_contrast_and_spectrum(block.bands),
            repeats_s=seconds(lags[place] * HOP_SAMPLES),
            observations={name: observations[place] for name, observations in seen.items()},
        )
        for place, (_, block) in enumerate(speech)
    ]


@njit(cache=True, fastmath=True, nogil=True)
def _contrast_and_spectrum(bands: Floats) -> tuple[float, Floats]:
    spectrum, total = np.zeros(BANDS, np.float32), np.float32(0)
    for frame in bands:
        for n in range(BANDS):
            spectrum[n] += frame[n]
    spectrum /= np.float32(len(bands))
    for frame in bands:
        for n in range(BANDS):
            total += abs(frame[n] - spectrum[n])
    return float(total / bands.size), spectrum
