"""Larcher's GMM-UBM with MAP adaptation and latent factor analysis, from running statistics.

A recording's means are the UBM's, plus the speaker's offset, plus the line's offset `U x`.
Offsets, and the first-order statistics, are in units of each Gaussian's deviation.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray

from streamd_pipeline.frontend.blocks import Block
from streamd_pipeline.frontend.compact import Bytes, in_bytes
from streamd_pipeline.frontend.mfcc import FeatureStream, Layout
from streamd_pipeline.scoring.backend import unit
from streamd_pipeline.scoring.mixture import LineSpace, Ubm
from streamd_pipeline.scoring.scorer import Scores, fingerprint
from streamd_pipeline.units import Arrays, Floats

RELEVANCE = 8.0
_FEW_FRAMES = 2.0
_KEPT_STEP = 1 / 16


@dataclass(slots=True)
class _Observation:
    frames: Bytes
    """In units of `_KEPT_STEP`."""
    scored: Bytes
    gaussians: NDArray[np.int16]
    posteriors: Floats
    sums: Floats
    """Each Gaussian's count, then the statistics projected on the line space."""


class Gmm:
    def __init__(self, model: Arrays, backend: Arrays | None = None) -> None:
        """A `backend` has what real calls share, and how one speaker's sittings differ."""
        self._backend = {name: array.astype(np.float32) for name, array in (backend or {}).items()}
        self._layout = Layout.parse(str(model["layout"]))
        self._usual, self._frame_step = model["usual"], int(model["frame_step"])
        self.ubm = Ubm(*(model[name] for name in ("weights", "means", "deviations", "centres")))
        self.lines = LineSpace(model["lines"].astype(np.float32))
        self.fingerprint = fingerprint("gmm", *(model[name].tobytes() for name in sorted(model)))

    def observer(self) -> Callable[[Block], _Observation]:
        features, step, first = FeatureStream(self._layout, self._usual), self._frame_step, 0

        def observe(block: Block) -> _Observation:
            nonlocal first
            # Frames are skipped after the deltas, and only in a test (section 5.3).
            frames = features.push(block.power)
            aligned = self.ubm.align(np.ascontiguousarray(frames[first::step]))
            counts, sums = self.ubm.statistics(aligned)
            kept = in_bytes(frames, _KEPT_STEP)
            sums = np.concatenate([counts, self.lines.project(sums)])
            scored, first = np.ascontiguousarray(kept[first::step]), (first - len(frames)) % step
            return _Observation(kept, scored, aligned.gaussians, aligned.posteriors, sums)

        return observe

    def enrol(self, observations: Sequence[_Observation]) -> Arrays:
        frames = np.concatenate([seen.frames for seen in observations]) * np.float32(_KEPT_STEP)
        counts, sums = self.ubm.statistics(self.ubm.align(frames))
        # The line is estimated with the speaker's offset integrated out, then MAP takes the rest.
        share = RELEVANCE / (counts + RELEVANCE)
        line = self.lines.factors(counts * share, self.lines.project(sums * share[:, None]))
        clean = sums - counts[:, None] * (self.lines.basis @ line)
        offsets = clean / (counts + RELEVANCE)[:, None]
        return {"offsets": offsets.astype(np.float16), "counts": counts.astype(np.float16)}

    def reference(self, enrolled: Arrays) -> "_Reference":
        voice, backend = self.direction(enrolled), self._backend
        if backend:
            voice = voice - backend["centre"]
            voice -= backend["nuisance"] @ voice @ backend["nuisance"]
        # At unit length, scores compare across speakers without a cohort.
        return _Reference(self, unit(voice).reshape(self.ubm.means.shape), backend.get("shift", 0))

    def direction(self, enrolled: Arrays) -> Floats:
        """The offsets, each weighed by how many frames it rests on."""
        counts = enrolled["counts"].astype(np.float32)[:, None]
        weights = (counts + RELEVANCE) / np.sqrt(counts + _FEW_FRAMES)
        return unit((enrolled["offsets"] * weights).ravel())


class _Reference:
    """Scores the log-likelihood ratio to first order, with the line removed.

    A Gaussian counts by the root of its frames, as neighbouring frames are far from independent.
    """

    def __init__(self, gmm: Gmm, voice: Floats, shift: Floats | float) -> None:
        ubm, self._lines = gmm.ubm, gmm.lines
        self._slopes = voice / ubm.deviations
        self._intercepts = -(self._slopes * ubm.centres + voice * shift).sum(1)
        self._along_lines = (voice[:, None] @ self._lines.basis)[:, 0]

    def fold(self, observation: _Observation) -> Floats:
        seen = observation
        return _fold(seen.sums, seen.scored, seen.gaussians, seen.posteriors, self._slopes)

    def scores(self, sums: Floats) -> Scores:
        size = len(self._slopes)
        counts = sums[:size]
        line = self._lines.factors(counts, sums[size:-size])
        return {"gmm": _score(counts, sums[-size:], self._intercepts - self._along_lines @ line)}


@njit(cache=True, fastmath=True, nogil=True)
def _fold(
    sums: Floats,
    frames: Bytes,
    gaussians: NDArray[np.int16],
    posteriors: Floats,
    slopes: Floats,
) -> Floats:
    """The sums, then each Gaussian's frames weighed by its slope."""
    folded = np.zeros(len(sums) + len(slopes), np.float32)
    for n in range(len(sums)):
        folded[n] = sums[n]
    for frame in range(len(frames)):
        for place in range(gaussians.shape[1]):
            gaussian, along = gaussians[frame, place], np.float32(0)
            for axis in range(frames.shape[1]):
                along += slopes[gaussian, axis] * np.float32(frames[frame, axis])
            folded[len(sums) + gaussian] += posteriors[frame, place] * along * _KEPT_STEP
    return folded


@njit(cache=True, fastmath=True, nogil=True)
def _score(counts: Floats, along: Floats, intercepts: Floats) -> float:
    total = 0.0
    for n, count in enumerate(counts):
        total += (along[n] + count * intercepts[n]) / np.sqrt(count + _FEW_FRAMES)
    return float(total / np.sqrt(max(counts.sum(), 1)))
