"""Compares embeddings as a telephone needs: centred, whitened, and normalised against a cohort."""

from dataclasses import dataclass

import numpy as np

from streamd_pipeline.scoring.scorer import Scores
from streamd_pipeline.units import Arrays, Floats

_NEAREST_SHARE = 0.1


@dataclass(frozen=True)
class _Voice:
    direction: Floats
    crowd_mean: float
    crowd_deviation: float
    """Of the scores against the cohort's nearest voices."""


class Backend:
    def __init__(self, name: str, arrays: Arrays) -> None:
        self.name, self._mean, self._whiten = name, arrays["mean"], arrays["whiten"]
        self._cohort = self.project(arrays["cohort"].astype(np.float32))
        self._nearest = min(len(self._cohort), max(10, int(_NEAREST_SHARE * len(self._cohort))))

    def voice(self, embedding: Floats) -> _Voice:
        direction = self.project(embedding)
        nearest = np.partition(self._cohort @ direction, -self._nearest)[-self._nearest :]
        mean = float(nearest.sum()) / len(nearest)
        variance = float(nearest @ nearest) / len(nearest) - mean**2
        return _Voice(direction, mean, max(variance, 1e-6) ** 0.5)

    def project(self, embeddings: Floats) -> Floats:
        return unit((unit(embeddings) - self._mean) @ self._whiten)


class EmbeddingReference:
    """Observations are embeddings weighted by their seconds, so they add up as they are."""

    def __init__(self, backend: Backend, embedding: Floats) -> None:
        self._backend, self._enrolled = backend, backend.voice(embedding)

    def fold(self, observation: Floats) -> Floats:
        return observation

    def scores(self, sums: Floats) -> Scores:
        name, enrolled, heard = self._backend.name, self._enrolled, self._backend.voice(sums)
        cosine = float(enrolled.direction @ heard.direction)
        normalised = sum((cosine - v.crowd_mean) / v.crowd_deviation for v in (enrolled, heard))
        crowd = (enrolled.crowd_mean + heard.crowd_mean) / 2  # low for voices unlike any it knows
        return {name: normalised / 2, f"{name}_cosine": cosine, f"{name}_crowd": crowd}


def unit(vectors: Floats) -> Floats:
    lengths = np.sqrt(np.square(vectors).sum(-1, keepdims=True))
    scaled: Floats = vectors / (lengths + np.float32(1e-12))
    return scaled
