"""Thévenaz's four distances (section 3) as running sums."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray

from streamd_pipeline.frontend.blocks import Block
from streamd_pipeline.frontend.lpc import ORDER
from streamd_pipeline.scoring.backend import unit
from streamd_pipeline.scoring.scorer import Reference, Scorer, Scores, fingerprint
from streamd_pipeline.scoring.vq import common_start, hmeans, quantise
from streamd_pipeline.units import Arrays, Floats

PERSONAL_WORDS = 32
UNIVERSAL_WORDS = 256

FUSED = ("mean_cepstrum", "vq_error", "histogram")
"""The differential method is left out of the fusion, as in section 6.3."""
NEEDS_FRAMES = ("vq_error", "log_vq_error")
"""These depend on the voiceprint's own codebook, so they are taken over the latest frames."""


@dataclass(slots=True)
class Cepstra:
    frames: Floats
    differences: Floats
    """Equation 19. Empty unless the differential method is on."""
    sums: Floats
    """The frame count, the summed cepstrum and the count of each universal word."""


class Thevenaz(Scorer):
    """Given a `differential_start` among its codebooks, it runs the third method too."""

    name, rank, sums_size = "lpc", 0, 1 + ORDER + UNIVERSAL_WORDS
    condition_scores = ("log_mean_cepstrum", "log_histogram")  # they tell how alike two lines are

    def __init__(self, codebooks: Arrays) -> None:
        self._universal, self._start = np.asfortranarray(codebooks["universal"]), codebooks["start"]
        self._differential_start = codebooks.get("differential_start")
        self.fingerprint = fingerprint(
            self.name, *(codebooks[k].tobytes() for k in sorted(codebooks))
        )

    def observer(self) -> Callable[[Block], Cepstra]:
        tail: Floats = np.empty((0, ORDER), np.float32)

        def observe(block: Block) -> Cepstra:
            nonlocal tail
            frames, differences = block.cepstra, tail
            if self._differential_start is not None:
                joined = np.concatenate([tail, frames])
                differences, tail = differential(joined), joined[-2:]
            return Cepstra(frames, differences, _sums(frames, quantise(frames, self._universal)[0]))

        return observe

    def add(self, sums: Floats, observation: Cepstra, weight: float) -> None:
        super().add(sums, observation.sums, weight)

    def enrol_sums(self, sums: Floats) -> Arrays:
        return {"sums": sums.copy()}

    def sums_from(self, enrolled: Arrays) -> Floats:
        return enrolled["sums"].copy()

    def enrol(self, observations: Sequence[Cepstra]) -> Arrays:
        enrolled = {
            **self.enrol_sums(self.sums_of(observations)),
            "words": hmeans(np.concatenate([seen.frames for seen in observations]), self._start),
        }
        if self._differential_start is not None:
            differences = np.concatenate([seen.differences for seen in observations])
            enrolled["differential_words"] = hmeans(differences, self._differential_start)
        return enrolled

    def reference(self, enrolled: Arrays) -> Reference:
        return _Reference(enrolled)

    def direction(self, enrolled: Arrays) -> Floats:
        return unit(np.sqrt(enrolled["sums"][1 + ORDER :]))


@dataclass(frozen=True)
class _Reference:
    enrolled: Arrays

    def scores(self, sums: Floats, latest: Sequence[Cepstra] = ()) -> Scores:
        mean, histogram = _distances(sums, self.enrolled["sums"])
        scores = {"mean_cepstrum": mean, "histogram": histogram}
        if latest:
            frames = np.concatenate([seen.frames for seen in latest])
            scores["vq_error"] = _mean_error(frames, self.enrolled["words"])  # equation 18
        scores |= {f"log_{name}": math.log(score + 1e-3) for name, score in scores.items()}
        if latest and "differential_words" in self.enrolled:
            frames = np.concatenate([seen.differences for seen in latest])
            words = self.enrolled["differential_words"]
            scores["differential_vq_error"] = _mean_error(frames, words)  # equation 20
        return scores


def _mean_error(frames: Floats, words: Floats) -> float:
    return float(quantise(frames, np.asfortranarray(words))[1].mean())


@njit(cache=True, fastmath=True, nogil=True)
def _sums(frames: Floats, words: NDArray[np.int64]) -> Floats:
    sums = np.zeros(1 + ORDER + UNIVERSAL_WORDS, np.float32)
    sums[0] = len(frames)
    for index, word in enumerate(words):
        sums[1 + ORDER + word] += 1
        for axis in range(ORDER):
            sums[1 + axis] += frames[index, axis]
    return sums


@njit(cache=True, fastmath=True, nogil=True)
def _distances(first: Floats, second: Floats) -> tuple[float, float]:
    """Equations 11 and 23, between two sums of `Cepstra.sums`."""
    squares = np.square(first[1:] / first[0] - second[1:] / second[0])
    return float(np.sqrt(squares[:ORDER].sum())), float(np.sqrt(squares[ORDER:].sum()))


def differential(cepstra: Floats) -> Floats:
    return cepstra[2:] - cepstra[:-2]


def fit_codebooks(utterances: Sequence[Floats], *, with_differential: bool = False) -> Arrays:
    """The universal codebook of section 3.4, and the start of every personal one."""
    codebooks = {
        "start": common_start(utterances, PERSONAL_WORDS),
        "universal": hmeans(np.concatenate(utterances), common_start(utterances, UNIVERSAL_WORDS)),
    }
    if with_differential:
        differences = [differential(cepstra) for cepstra in utterances]
        codebooks["differential_start"] = common_start(differences, PERSONAL_WORDS)
    return codebooks
