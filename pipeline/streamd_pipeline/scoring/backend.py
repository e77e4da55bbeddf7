"""Compares embeddings as a telephone needs: centred, whitened, and normalised against a cohort."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

from streamd_pipeline.scoring.scorer import Scores
from streamd_pipeline.scoring.site import SiteCohort
from streamd_pipeline.units import Arrays, Floats

_NEAREST_SHARE = 0.1
MATCH_SCORES = ("", "_cosine", "_raw_cosine", "_agreement")
CONDITION_SCORES = ("_cohort", "_novelty", "_enrolled_novelty")
"""What follows a network's name in the names of its scores."""


class _Placed(NamedTuple):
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
        sphere = whitener(centred.T @ centred / len(centred), 0.05)
        self._whiten_and_sphere = np.ascontiguousarray(np.hstack([self._whiten, sphere]))
        self._nearest = min(len(self._cohort), max(10, int(_NEAREST_SHARE * len(self._cohort))))

    def place(self, embedding: Floats) -> _Placed:
        raw, direction, novelty = _directed(embedding, self._mean, self._whiten_and_sphere)
        likenesses = self._cohort.dot(direction)
        (ranked := likenesses.copy()).partition(-self._nearest)
        mean, deviation = _centre(likenesses, ranked[-self._nearest :])
        return _Placed(raw, direction, likenesses, mean, deviation, novelty)

    def project(self, embeddings: Floats) -> Floats:
        return unit((unit(embeddings) - self._mean) @ self._whiten)


class EmbeddingReference:
    def __init__(self, backend: Backend, embedding: Floats, site: SiteCohort | None = None) -> None:
        self._backend, self._enrolled = backend, backend.place(embedding)
        self._site = site and site.without(self._enrolled.direction)
        self._enrolled_mean = self._nearest_mean(self._enrolled)
        self._names = [backend.name + end for end in MATCH_SCORES + CONDITION_SCORES]
        self._latest: tuple[bytes, Scores] = b"", {}

    def scores(self, sums: Floats, latest: Sequence[object] = ()) -> Scores:
        """The large network's sums seldom change from one time to the next."""
        if (key := sums.tobytes()) != self._latest[0]:
            self._latest = key, self._scores(self._backend.place(sums))
        return self._latest[1]

    def _scores(self, heard: _Placed) -> Scores:
        enrolled, heard_mean = self._enrolled, self._nearest_mean(heard)
        cosine = float(enrolled.direction.dot(heard.direction))
        enrolled_norm = (cosine - self._enrolled_mean) / enrolled.nearest_deviation
        values = (
            (enrolled_norm + (cosine - heard_mean) / heard.nearest_deviation) / 2,  # S-norm
            cosine,
            float(enrolled.raw.dot(heard.raw)),
            float(enrolled.likenesses.dot(heard.likenesses)),
            (self._enrolled_mean + heard_mean) / 2,
            heard.novelty,
            enrolled.novelty,
        )
        return dict(zip(self._names, values, strict=True))

    def _nearest_mean(self, placed: _Placed) -> float:
        usual = placed.nearest_mean
        return usual + self._site.gap(placed.direction, usual) if self._site else usual


@njit(cache=True, fastmath=True, nogil=True)
def _directed(embedding: Floats, mean: Floats, matrices: Floats) -> tuple[Floats, Floats, float]:
    """The `raw`, `direction` and `novelty` of `_Placed`. Two `matrices` lie side by side."""
    raw, both = embedding.copy(), np.zeros(matrices.shape[1], np.float32)
    _scale_to_unit(raw)
    for axis in range(len(mean)):
        centred, row = np.float32(raw[axis] - mean[axis]), matrices[axis]
        for column in range(len(both)):
            both[column] += centred * row[column]
    direction, sphered = both[: -len(mean)].copy(), both[-len(mean) :]
    _scale_to_unit(direction)
    return raw, direction, math.log(_squares(sphered) + 1e-9)


@njit(cache=True, fastmath=True, nogil=True)
def _centre(likenesses: Floats, nearest: Floats) -> tuple[float, float]:
    """In place, and to unit length. Returns the mean and the deviation of the `nearest`."""
    likenesses -= np.float32(likenesses.mean())
    _scale_to_unit(likenesses)
    return float(nearest.mean()), math.sqrt(max(nearest.var(), 1e-6))


@njit(cache=True, fastmath=True, nogil=True)
def _scale_to_unit(vector: Floats) -> None:
    vector *= np.float32(1 / (math.sqrt(_squares(vector)) + 1e-12))


@njit(cache=True, fastmath=True, nogil=True)
def _squares(vector: Floats) -> float:
    total = np.float32(0)
    for n in range(len(vector)):
        total += vector[n] * vector[n]
    return float(total)


def unit(vectors: Floats) -> Floats:
    lengths = np.sqrt(np.square(vectors).sum(-1, keepdims=True))
    scaled: Floats = vectors / (lengths + np.float32(1e-12))
    return scaled


def whitener(covariance: Floats, shrinkage: float) -> Floats:
    """`shrinkage` times the mean eigenvalue is added, so that rare directions are not blown up."""
    values, vectors = np.linalg.eigh(covariance)
    matrix: Floats = vectors / np.sqrt(values + shrinkage * values.mean() + 1e-12)
    return matrix.astype(np.float32)
