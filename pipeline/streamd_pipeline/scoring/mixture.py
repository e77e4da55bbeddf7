"""The universal background model, and the subspace of lines."""

from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy.linalg.lapack import sposv

from streamd_pipeline.units import Floats

_BEST_GAUSSIANS = 5
_SOFTNESS = 0.5  # a line moves a frame to a neighbouring Gaussian, so the posteriors are flattened
_MOST_NATS, _STEPS_PER_NAT, _NO_KEY = 2000, 32, -(2**31)


@dataclass(slots=True)
class Aligned:
    """Frames, each with its best Gaussians and their posteriors."""

    frames: Floats
    gaussians: NDArray[np.int16]
    posteriors: Floats


class Ubm:
    """A mixture of diagonal Gaussians."""

    def __init__(
        self, weights: Floats, means: Floats, deviations: Floats, centres: Floats | None = None
    ) -> None:
        """Offsets are from the `centres`: the means of the frames as `align` shares them out."""
        self.weights, self.means, self.deviations = weights, means, deviations
        self.centres = means if centres is None else centres
        self.scales, precisions = 1 / deviations, deviations**-2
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

    def statistics(self, block: Aligned) -> tuple[Floats, Floats]:
        """Each Gaussian's frame count, and its summed offsets of shape [Gaussians, features]."""
        return _statistics(
            block.frames, block.gaussians, block.posteriors, self.centres, self.scales
        )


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
        factors: Floats = sposv(self.precision(counts), projected)[1] if self.rank else projected
        return factors


@njit(cache=True, nogil=True)
def _best(log_likelihoods: Floats) -> tuple[NDArray[np.int16], Floats]:
    count, size = log_likelihoods.shape
    gaussians = np.empty((count, _BEST_GAUSSIANS), np.int16)
    posteriors = np.zeros((count, _BEST_GAUSSIANS), np.float32)
    # Each value becomes an integer that ends in its Gaussian, as an integer maximum vectorises.
    keys, bits = np.empty(size, np.int32), int(np.log2(size)) + 1
    for frame in range(count):
        row = log_likelihoods[frame]
        for n in range(size):
            value = min(max(row[n], np.float32(-_MOST_NATS)), np.float32(_MOST_NATS))
            keys[n] = np.int32(value * np.float32(_STEPS_PER_NAT)) << bits | n
        total = np.float32(0)
        for place in range(_BEST_GAUSSIANS):
            top = keys[0]
            for n in range(size):
                top = max(top, keys[n])
            gaussians[frame, place] = best = top & (1 << bits) - 1
            nats = min(row[best] - row[gaussians[frame, 0]], np.float32(1))
            posteriors[frame, place] = np.exp(np.float32(_SOFTNESS) * nats)
            total += posteriors[frame, place]
            keys[best] = _NO_KEY | best
        for place in range(_BEST_GAUSSIANS):
            posteriors[frame, place] /= total
    return gaussians, posteriors


@njit(cache=True, fastmath=True, nogil=True)
def _statistics(
    frames: Floats,
    gaussians: NDArray[np.int16],
    posteriors: Floats,
    centres: Floats,
    scales: Floats,
) -> tuple[Floats, Floats]:
    counts, sums = np.zeros(len(centres), np.float32), np.zeros_like(centres)
    for index in range(len(frames)):
        for place in range(_BEST_GAUSSIANS):
            gaussian, posterior = gaussians[index, place], posteriors[index, place]
            counts[gaussian] += posterior
            for axis in range(frames.shape[1]):
                sums[gaussian, axis] += posterior * frames[index, axis]
    for gaussian, count in enumerate(counts):
        for axis in range(frames.shape[1] if count else 0):
            offset = sums[gaussian, axis] - count * centres[gaussian, axis]
            sums[gaussian, axis] = offset * scales[gaussian, axis]
    return counts, sums
