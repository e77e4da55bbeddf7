"""All the work on a call's audio that does not depend on who it claims to be."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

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
_A = TypeVar("_A")
_B = TypeVar("_B")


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
        tick, failures = self.chunker.finish(), _Failures()
        speech = [*_speech(_gated({self: tick}, failures), failures)]
        speech += _speech([(self, block) for block in self.finder.finish()], failures)
        observed = _observe(speech, failures)
        if failures:
            raise failures[self]
        return Tick(len(tick), [heard for _, heard in observed])

    def push(self, pcm: Pcm) -> Iterator[Tick]:
        for start in range(0, len(pcm), _STRIDE_SAMPLES):
            ticks = listen({self: pcm[start : start + _STRIDE_SAMPLES]})[self]
            if isinstance(ticks, Exception):
                raise ticks
            yield from ticks

    def ticks(self, pcm: Pcm) -> list[Tick]:
        """A whole recording, for several calls to hear."""
        return [*self.push(pcm), self.flush()]

    def whole(self, pcm: Pcm) -> Iterator[Heard]:
        """The speech in a recording that is already complete."""
        for tick in self.push(pcm):
            yield from tick.heard
        yield from self.flush().heard


class _Failures(dict[Listener, Exception]):
    """Runs a stage for many listeners. One that raises is noted here, and left out from then on."""

    def each(
        self, work: Callable[[Listener, _A], _B], items: Iterable[tuple[Listener, _A]]
    ) -> list[tuple[Listener, _B]]:
        results = []
        for listener, item in items:
            try:
                if listener not in self:
                    results.append((listener, work(listener, item)))
            except Exception as error:
                self[listener] = error
        return results

    def together(
        self, work: Callable[[list[_A]], Iterable[_B]], items: Sequence[tuple[Listener, _A]]
    ) -> list[tuple[Listener, tuple[_A, _B]]]:
        """`work` must change no state: after a failure it is run again on each item alone."""
        try:
            results = work([item for _, item in items]) if items else []
            return [(key, (item, got)) for (key, item), got in zip(items, results, strict=True)]
        except Exception:
            return self.each(lambda _, item: (item, next(iter(work([item])))), items)


def listen(audio: Mapping[Listener, Pcm]) -> dict[Listener, list[Tick] | Exception]:
    """For listeners that share their models. Each gets just what it would have got alone.

    They pass through each stage together, while its code and its weights are in the cache.
    A listener whose audio raised an exception gets that in place of its ticks.
    """
    failures = _Failures()
    rounds: list[dict[Listener, Pcm]] = []
    for listener, cut in failures.each(lambda to, pcm: list(to.chunker.push(pcm)), audio.items()):
        for number, piece in enumerate(cut):
            if number == len(rounds):
                rounds.append({})
            rounds[number][listener] = piece
    ticks: dict[Listener, list[Tick]] = {listener: [] for listener in audio}
    speech: list[tuple[Listener, Block]] = []
    places: dict[int, list[Heard]] = {}
    for pieces in rounds:  # what the detector says of one tick steers the gate in the next
        for listener in pieces:
            ticks[listener].append(Tick(TICK_SAMPLES, []))
        speech += (admitted := _speech(_gated(pieces, failures), failures))
        places |= {id(block): ticks[listener][-1].heard for listener, block in admitted}
    for block, heard in _observe(speech, failures):
        places[id(block)].append(heard)
    return {**ticks, **failures}


def _gated(pieces: Mapping[Listener, Pcm], failures: _Failures) -> list[tuple[Listener, Block]]:
    spectra = failures.together(tick_spectra, list(pieces.items()))
    found = failures.each(lambda listener, both: list(listener.finder.push(*both)), spectra)
    return [(listener, block) for listener, blocks in found for block in blocks]


def _speech(
    found: Sequence[tuple[Listener, Block]], failures: _Failures
) -> Sequence[tuple[Listener, Block]]:
    if not found or not (detector := found[0][0].detector):
        return found

    def admit(listener: Listener, scored: tuple[Block, Floats]) -> Block | None:
        block, (log_odds,) = scored
        return block if listener.finder.admits(block, float(log_odds)) else None

    odds = failures.together(lambda blocks: detector.each([b.bands for b in blocks]), found)
    return [(listener, block) for listener, block in failures.each(admit, odds) if block]


def _observe(
    speech: Sequence[tuple[Listener, Block]], failures: _Failures
) -> list[tuple[Block, Heard]]:
    if not speech:
        return []
    scorers = speech[0][0].scorers
    networks = {name: each for name, each in scorers.items() if isinstance(each, OwnNetwork)}

    def run_networks(blocks: list[Block]) -> list[dict[str, Any]]:
        seen = {name: network.observe_each(blocks) for name, network in networks.items()}
        return [{name: seen[name][place] for name in seen} for place in range(len(blocks))]

    def observe(listener: Listener, both: tuple[Block, dict[str, Any]]) -> tuple[Block, Heard]:
        block, seen = both
        return block, Heard(
            block.seconds,
            block.audio,
            block.peak_db,
            *_contrast_and_spectrum(block.bands),
            repeats_s=seconds(listener.repeats.push(block.cepstra) * HOP_SAMPLES),
            observations={
                name: seen[name] if name in seen else listener.observers[name](block)
                for name in scorers
            },
        )

    return [both for _, both in failures.each(observe, failures.together(run_networks, speech))]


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
