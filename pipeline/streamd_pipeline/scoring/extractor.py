"""From a call's audio to blocks of speech that every scorer has observed."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numba import njit

from streamd_pipeline.frontend.blocks import Block
from streamd_pipeline.frontend.detector import ORDINARY, Detection, Detector
from streamd_pipeline.frontend.fingerprint import Marker
from streamd_pipeline.frontend.gate import tick_spectra
from streamd_pipeline.frontend.legs import Legs
from streamd_pipeline.frontend.repeats import Repeats
from streamd_pipeline.frontend.spectrum import BANDS
from streamd_pipeline.frontend.speech import SpeechFinder
from streamd_pipeline.frontend.ticks import TickCutter
from streamd_pipeline.scoring.scorer import Scorer
from streamd_pipeline.scoring.speech import SpeechBlock
from streamd_pipeline.units import TICK_SAMPLES, Floats, Pcm, seconds

_STRIDE_SAMPLES = 32 * TICK_SAMPLES  # how much of a long recording is worked on at once
_A = TypeVar("_A")
_B = TypeVar("_B")


@dataclass(slots=True)
class Tick:
    samples: int
    blocks: list[SpeechBlock]


class Extractor:
    """Audio is taken in ticks of fixed length, so how it was cut into packets cannot matter."""

    def __init__(
        self, scorers: Mapping[str, Scorer], detector: Detector | None, is_call: bool = False
    ) -> None:
        """Without a detector there is no gate either.

        Only a call gets a noise floor: if voiceprints had it too, it would make strangers alike.
        """
        self.is_call = is_call
        self.scorers, self.detector = scorers, detector
        self.chunker, self.finder = TickCutter(), SpeechFinder(detector is not None)
        self.observers = {name: scorer.observer() for name, scorer in scorers.items()}
        self._marker, self._repeats = Marker(), Repeats()

    def flush(self) -> Tick:
        """What is left before a hold, a gap or the end of the call."""
        tick, failures = self.chunker.finish(), _Failures()
        speech = [*_speech(_gated({self: tick}, failures), failures)]
        speech += _speech([(self, block) for block in self.finder.finish()], failures)
        observed = _observed(speech, failures)
        if failures:
            raise failures[self]
        return Tick(len(tick.caller), [block for _, block in observed])

    def push(self, pcm: Pcm, agent: Pcm | None = None) -> Iterator[Tick]:
        """`agent` is the agent's leg, of the same length. It serves only to leave out its echo."""
        for start in range(0, len(pcm), _STRIDE_SAMPLES):
            part = slice(start, start + _STRIDE_SAMPLES)
            ticks = extract({self: Legs(pcm[part], None if agent is None else agent[part])})[self]
            if isinstance(ticks, Exception):
                raise ticks
            yield from ticks

    def ticks(self, pcm: Pcm, agent: Pcm | None = None) -> list[Tick]:
        """A whole recording, for several calls to hear."""
        return [*self.push(pcm, agent), self.flush()]

    def whole(self, pcm: Pcm, agent: Pcm | None = None) -> Iterator[SpeechBlock]:
        """The speech in a recording that is already complete."""
        for tick in self.push(pcm, agent):
            yield from tick.blocks
        yield from self.flush().blocks

    def observe(self, block: Block, observations: Mapping[str, Any]) -> SpeechBlock:
        contrast, spectrum = _contrast_and_spectrum(block.bands)
        marks = self._marker.push(block.audio)
        return SpeechBlock(
            seconds=block.seconds,
            audio=block.audio,
            start_s=seconds(block.start_sample),
            peak_db=block.peak_db,
            contrast=contrast,
            spectrum=spectrum,
            quality=ORDINARY if block.quality is None else block.quality,
            is_repeat=self._repeats.push(marks),
            observations=observations,
            marks=marks,
        )


class _Failures(dict[Extractor, Exception]):
    """Runs a stage for many calls. One that raises is noted here, and left out from then on."""

    def each(
        self, work: Callable[[Extractor, _A], _B], items: Iterable[tuple[Extractor, _A]]
    ) -> list[tuple[Extractor, _B]]:
        results = []
        for extractor, item in items:
            try:
                if extractor not in self:
                    results.append((extractor, work(extractor, item)))
            except Exception as error:
                self[extractor] = error
        return results

    def together(
        self, work: Callable[[list[_A]], Iterable[_B]], items: Sequence[tuple[Extractor, _A]]
    ) -> list[tuple[Extractor, tuple[_A, _B]]]:
        """`work` must change no state: after a failure it is run again on each item alone."""
        try:
            results = work([item for _, item in items]) if items else []
            return [(key, (item, got)) for (key, item), got in zip(items, results, strict=True)]
        except Exception:
            return self.each(lambda _, item: (item, next(iter(work([item])))), items)


def extract(audio: Mapping[Extractor, Legs]) -> dict[Extractor, list[Tick] | Exception]:
    """For extractors that share their models. Each gets just what it would have got alone.

    They pass through each stage together, while its code and its weights are in the cache.
    One whose audio raised an exception gets that in place of its ticks.
    """
    failures = _Failures()
    rounds: list[dict[Extractor, Legs]] = []
    for extractor, cut in failures.each(lambda to, legs: to.chunker.push(legs), audio.items()):
        for number, piece in enumerate(cut):
            if number == len(rounds):
                rounds.append({})
            rounds[number][extractor] = piece
    ticks: dict[Extractor, list[Tick]] = {extractor: [] for extractor in audio}
    speech: list[tuple[Extractor, Block]] = []
    places: dict[Block, list[SpeechBlock]] = {}
    for pieces in rounds:  # what the detector says of one tick steers the gate in the next
        for extractor in pieces:
            ticks[extractor].append(Tick(TICK_SAMPLES, []))
        speech += (admitted := _speech(_gated(pieces, failures), failures))
        places |= {block: ticks[extractor][-1].blocks for extractor, block in admitted}
    for block, observed in _observed(speech, failures):
        places[block].append(observed)
    return {**ticks, **failures}


def _gated(pieces: Mapping[Extractor, Legs], failures: _Failures) -> list[tuple[Extractor, Block]]:
    spectra = failures.together(
        lambda ticks: tick_spectra([tick.caller for tick in ticks]), list(pieces.items())
    )
    found = failures.each(lambda extractor, both: extractor.finder.push(*both), spectra)
    return [(extractor, block) for extractor, blocks in found for block in blocks]


def _speech(
    found: Sequence[tuple[Extractor, Block]], failures: _Failures
) -> Sequence[tuple[Extractor, Block]]:
    if not found or not (detector := found[0][0].detector):
        return found

    def admit(extractor: Extractor, detected: tuple[Block, Detection]) -> Block | None:
        block, detection = detected
        block.quality = detection.quality
        return block if extractor.finder.admits(block, detection.speech) else None

    admitted = failures.each(admit, failures.together(detector.each, found))
    return [
        (extractor, block.with_noise_floor() if extractor.is_call else block)
        for extractor, block in admitted
        if block
    ]


def _observed(
    speech: Sequence[tuple[Extractor, Block]], failures: _Failures
) -> list[tuple[Block, SpeechBlock]]:
    seen: dict[Block, dict[str, Any]] = {block: {} for _, block in speech}

    def observe(name: str, extractor: Extractor, prepared: tuple[Block, Any]) -> None:
        seen[prepared[0]][name] = extractor.observers[name](prepared[1])

    for name, scorer in speech[0][0].scorers.items() if speech else ():
        failures.each(partial(observe, name), failures.together(scorer.prepare, speech))
    observed = failures.each(lambda to, block: (block, to.observe(block, seen[block])), speech)
    return [both for _, both in observed]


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
