"""Compares embeddings as a telephone needs: centred, whitened, and normalised against a cohort."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamd_pipeline.scoring.scorer import Scores
from streamd_pipeline.scoring.site import SiteCohort
from streamd_pipeline.units import Arrays, Floats

_NEAREST_SHARE = 0.1
MATCH_SCORES = ("", "_cosine", "_raw_cosine", "_agreement")
CONDITION_SCORES = ("_cohort", "_novelty", "_enrolled_novelty")
"""What follows a network's name in the names of its scores."""


@dataclass(frozen=True)
class _Placed:
    """An embedding among the cohort."""

    raw: Floats
    direction: Floats
    likenesses: Floats
    """To each of the cohort, centred and at unit length."""
    nearest_mean: float
    nearest_deviation: float
    novelty: float
    """The logarithm of its squared Mahalanobis distance. Unfamiliar voices all seem alike."""


class Backend:
    def __init__(self, name: str, arrays: Arrays) -> None:
        self.name, self._mean, self._whiten = name, arrays["mean"], arrays["whiten"]
        centred = unit(arrays["cohort"].astype(np.float32)) - self._mean
        self._cohort = unit(centred @ self._whiten)
        self._sphere = whitener(centred.T @ centred / len(centred), 0.05)
        self._nearest = min(len(self._cohort), max(10, int(_NEAREST_SHARE * len(self._cohort))))

    def place(self, embedding: Floats) -> _Placed:
        raw = unit(embedding)
        centred = raw - self._mean
        direction, sphered = unit(centred @ self._whiten), centred @ self._sphere
        likenesses = self._cohort @ direction
        nearest = np.partition(likenesses, -self._nearest)[-self._nearest :]
        mean = float(nearest.sum()) / len(nearest)
        variance = float(nearest @ nearest) / len(nearest) - mean**2
        likenesses -= likenesses.sum() / len(likenesses)
        novelty = math.log(sphered @ sphered + 1e-9)
        return _Placed(raw, direction, unit(likenesses), mean, max(variance, 1e-6) ** 0.5, novelty)

    def project(self, embeddings: Floats) -> Floats:
        return unit((unit(embeddings) - self._mean) @ self._whiten)


class EmbeddingReference:
    def __init__(self, backend: Backend, embedding: Floats, site: SiteCohort | None = None) -> None:
        self._backend, self._enrolled = backend, backend.place(embedding)
        self._site = site and site.without(self._enrolled.direction)
        self._enrolled_mean = self._nearest_mean(self._enrolled)

    def scores(self, sums: Floats, latest: Sequence[object] = ()) -> Scores:
        enrolled, heard = self._enrolled, self._backend.place(sums)
        cosine, heard_mean = float(enrolled.direction @ heard.direction), self._nearest_mean(heard)
        enrolled_norm = (cosine - self._enrolled_mean) / enrolled.nearest_deviation
        values = (
            (enrolled_norm + (cosine - heard_mean) / heard.nearest_deviation) / 2,  # S-norm
            cosine,
            float(enrolled.raw @ heard.raw),
            float(enrolled.likenesses @ heard.likenesses),
            (self._enrolled_mean + heard_mean) / 2,
            heard.novelty,
            enrolled.novelty,
        )
        named = zip(MATCH_SCORES + CONDITION_SCORES, values, strict=True)
        return {self._backend.name + end: value for end, value in named}

    def _nearest_mean(self, placed: _Placed) -> float:
        usual = placed.nearest_mean
        return usual + self._site.gap(placed.direction, usual) if self._site else usual


def unit(vectors: Floats) -> Floats:
    lengths = np.sqrt(np.square(vectors).sum(-1, keepdims=True))
    scaled: Floats = vectors / (lengths + np.float32(1e-12))
    return scaled


def whitener(covariance: Floats, shrinkage: float) -> Floats:
    """`shrinkage` times the mean eigenvalue is added, so that rare directions are not blown up."""
    values, vectors = np.linalg.eigh(covariance)
    matrix: Floats = vectors / np.sqrt(values + shrinkage * values.mean() + 1e-12)
    return matrix.astype(np.float32)
