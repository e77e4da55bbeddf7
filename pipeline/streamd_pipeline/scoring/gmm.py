"""Larcher's GMM-UBM with MAP adaptation and latent factor analysis, from running statistics.

A recording's means are the UBM's, plus the speaker's offset, plus the line's offset `U x`.
Offsets, and the first-order statistics, are in units of each Gaussian's deviation.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numba import njit
from numpy.typing import NDArray

from streamd_pipeline.frontend.blocks import Block
from streamd_pipeline.frontend.mfcc import FeatureStream, Layout
from streamd_pipeline.scoring.backend import unit
from streamd_pipeline.scoring.scorer import Scores, fingerprint
from streamd_pipeline.units import Arrays, Floats

RELEVANCE = 8.0
_BEST_GAUSSIANS = 5


@dataclass(frozen=True)
class Aligned:
    """Frames, each with its best Gaussians and their posteriors."""

    frames: Floats
    gaussians: NDArray[np.int16]
    posteriors: Floats


class Ubm:
    """A mixture of diagonal Gaussians."""

    def __init__(self, weights: Floats, means: Floats, deviations: Floats) -> None:
        self.weights, self.means, self.deviations = weights, means, deviations
        precisions = deviations**-2
        self._linear = np.concatenate([means * precisions, -precisions / 2], axis=1).T.copy()
        spread = np.log(deviations) + means**2 * precisions / 2
        self._constant = np.log(weights) - spread.sum(1)

    def log_likelihoods(self, frames: Floats) -> Floats:
        """Of shape [frames, Gaussians], weights included, up to a constant."""
        values: Floats = np.concatenate([frames, frames**2], axis=1) @ self._linear
        values += self._constant
        return values

    def align(self, frames: Floats) -> Aligned:
        return Aligned(frames, *_best(self.log_likelihoods(frames)))

    def statistics(self, blocks: Sequence[Aligned]) -> tuple[Floats, Floats]:
        """Each Gaussian's frame count, and its summed offsets of shape [Gaussians, features]."""
        counts, sums = np.zeros_like(self.weights), np.zeros_like(self.means)
        for block in blocks:
            _accumulate(block.frames, block.gaussians, block.posteriors, counts, sums)
        return counts, (sums - counts[:, None] * self.means) / self.deviations


class LineSpace:
    """The subspace U, of shape [Gaussians, features, rank]. Rank 0 turns factor analysis off."""

    def __init__(self, basis: Floats) -> None:
        gaussians, features, self.rank = basis.shape
        self.basis = basis
        self._flat = basis.reshape(gaussians * features, self.rank)
        self._grams = (basis.transpose(0, 2, 1) @ basis).reshape(gaussians, self.rank**2)
        self._prior = np.eye(self.rank, dtype=np.float32)

    def project(self, sums: Floats) -> Floats:
        return sums.reshape(*sums.shape[:-2], len(self._flat)) @ self._flat

    def precision(self, counts: Floats) -> Floats:
        """The inverse covariance of the line's factors, given these frame counts."""
        grams = (counts @ self._grams).reshape(*counts.shape[:-1], self.rank, self.rank)
        return grams + self._prior

    def factors(self, counts: Floats, projected: Floats) -> Floats:
        factors: Floats = np.linalg.solve(self.precision(counts), projected)
        return factors


@dataclass(frozen=True)
class _Observation:
    frames: Floats
    aligned: Aligned
    """The frames that are scored."""
    sums: Floats
    """Each Gaussian's count, then the statistics projected on the line space."""


class Gmm:
    def __init__(self, model: Arrays, backend: Arrays | None = None) -> None:
        """A `backend` has what real calls share, and how one speaker's sittings differ."""
        self._backend = {name: array.astype(np.float32) for name, array in (backend or {}).items()}
        self._layout = Layout.parse(str(model["layout"]))
        self._usual, self._frame_step = model["usual"], int(model["frame_step"])
        self.ubm = Ubm(model["weights"], model["means"], model["deviations"])
        self.lines = LineSpace(model["lines"].astype(np.float32))
        self.fingerprint = fingerprint("gmm", *(model[name].tobytes() for name in sorted(model)))

    def observer(self) -> Callable[[Block], _Observation]:
        features, step, first = FeatureStream(self._layout, self._usual), self._frame_step, 0

        def observe(block: Block) -> _Observation:
            nonlocal first
            # Frames are skipped after the deltas, and only in a test (section 5.3).
            frames = features.push(block.power)
            aligned = self.ubm.align(np.ascontiguousarray(frames[first::step]))
            counts, sums = self.ubm.statistics([aligned])
            kept = frames.astype(np.float16)
            aligned = replace(aligned, frames=kept[first::step])
            first = (first - len(frames)) % step
            return _Observation(kept, aligned, np.concatenate([counts, self.lines.project(sums)]))

        return observe

    def enrol(self, observations: Sequence[_Observation]) -> Arrays:
        frames = np.concatenate([seen.frames for seen in observations], dtype=np.float32)
        counts, sums = self.ubm.statistics([self.ubm.align(frames)])
        # The line is estimated with the speaker's offset integrated out, then MAP takes the rest.
        share = RELEVANCE / (counts + RELEVANCE)
        line = self.lines.factors(counts * share, self.lines.project(sums * share[:, None]))
        clean = sums - counts[:, None] * (self.lines.basis @ line)
        return {"offsets": (clean / (counts + RELEVANCE)[:, None]).astype(np.float16)}

    def reference(self, enrolled: Arrays) -> "_Reference":
        voice = self.supervector(enrolled)
        if self._backend:
            voice = voice - self._backend["centre"]
            voice -= self._backend["nuisance"] @ voice @ self._backend["nuisance"]
        return _Reference(
            self, voice.reshape(self.ubm.means.shape) / np.sqrt(self.ubm.weights)[:, None]
        )

    def supervector(self, enrolled: Arrays) -> Floats:
        return unit((enrolled["offsets"] * np.sqrt(self.ubm.weights)[:, None]).ravel())

    def direction(self, enrolled: Arrays) -> Floats:
        return unit((enrolled["offsets"] * self.ubm.weights[:, None] ** 0.25).ravel())


class _Reference:
    """Scores the mean log-likelihood ratio of a frame to first order, with the line removed."""

    def __init__(self, gmm: Gmm, offsets: Floats) -> None:
        ubm, self._lines = gmm.ubm, gmm.lines
        # At unit length, scores compare across speakers without a cohort.
        offsets = offsets / (np.sqrt(ubm.weights @ np.square(offsets).sum(1)) + np.float32(1e-6))
        self._slopes = offsets / ubm.deviations
        self._intercepts = -(self._slopes * ubm.means).sum(1)
        self._along_lines = (offsets[:, None] @ self._lines.basis)[:, 0]

    def fold(self, observation: _Observation) -> Floats:
        block = observation.aligned
        frames = block.frames.astype(np.float32)
        return _fold(observation.sums, frames, block.gaussians, block.posteriors, self._slopes)

    def scores(self, sums: Floats) -> Scores:
        counts, projected = sums[: len(self._slopes)], sums[len(self._slopes) : -1]
        line = self._lines.factors(counts, projected)
        total = sums[-1] + counts @ self._intercepts - counts @ self._along_lines @ line
        return {"gmm": float(total / max(counts.sum(), 1))}


@njit(cache=True, nogil=True)
def _best(log_likelihoods: Floats) -> tuple[NDArray[np.int16], Floats]:
    shape = (len(log_likelihoods), _BEST_GAUSSIANS)
    gaussians, values = np.zeros(shape, np.int16), np.full(shape, -np.inf, np.float32)
    for frame, row in enumerate(log_likelihoods):
        best, kept = gaussians[frame], values[frame]
        for gaussian, value in enumerate(row):
            place = _BEST_GAUSSIANS - 1
            if value > kept[place]:
                while place and value > kept[place - 1]:
                    best[place], kept[place] = best[place - 1], kept[place - 1]
                    place -= 1
                best[place], kept[place] = gaussian, value
        kept[:] = np.exp(kept - kept[0])
        kept /= kept.sum()
    return gaussians, values


@njit(cache=True, fastmath=True, nogil=True)
def _fold(
    sums: Floats, frames: Floats, gaussians: NDArray[np.int16], posteriors: Floats, slopes: Floats
) -> Floats:
    """The sums, then the frames weighed by their Gaussians' slopes."""
    total = np.float32(0)
    for frame in range(len(frames)):
        for place in range(_BEST_GAUSSIANS):
            slope, along = slopes[gaussians[frame, place]], np.float32(0)
            for axis in range(frames.shape[1]):
                along += slope[axis] * frames[frame, axis]
            total += posteriors[frame, place] * along
    return np.append(sums, total)


@njit(cache=True, fastmath=True, nogil=True)
def _accumulate(
    frames: Floats, gaussians: NDArray[np.int16], posteriors: Floats, counts: Floats, sums: Floats
) -> None:
    for frame in range(len(frames)):
        for place in range(_BEST_GAUSSIANS):
            gaussian, posterior = gaussians[frame, place], posteriors[frame, place]
            counts[gaussian] += posterior
            for axis in range(frames.shape[1]):
                sums[gaussian, axis] += posterior * frames[frame, axis]
