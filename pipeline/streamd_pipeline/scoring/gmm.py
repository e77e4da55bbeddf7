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
from streamd_pipeline.scoring.scorer import Scorer, Scores, fingerprint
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


class Gmm(Scorer):
    """Its sums have a row for each Gaussian: the count of frames, then their summed offsets."""

    name, rank, match_scores = "gmm", 1, ("gmm",)

    def __init__(self, model: Arrays, backend: Arrays | None = None) -> None:
        """A `backend` has what real calls share, and how one speaker's sittings differ."""
        self._backend = {name: array.astype(np.float32) for name, array in (backend or {}).items()}
        self._layout = Layout.parse(str(model["layout"]))
        self._usual, self._frame_step = model["usual"], int(model["frame_step"])
        self.ubm = Ubm(*(model[name] for name in ("weights", "means", "deviations", "centres")))
        self.lines = LineSpace(model["lines"].astype(np.float32))
        self.fingerprint = fingerprint("gmm", *(model[name].tobytes() for name in sorted(model)))
        self.sums_size = self.ubm.means.size + len(self.ubm.means)

    def observer(self) -> Callable[[Block], _Observation]:
        features, step, first = FeatureStream(self._layout, self._usual), self._frame_step, 0

        def observe(block: Block) -> _Observation:
            nonlocal first
            # Frames are skipped after the deltas, and only in a test (section 5.3).
            frames = features.push(block.power)
            aligned = self.ubm.align(np.ascontiguousarray(frames[first::step]))
            kept = in_bytes(frames, _KEPT_STEP)
            scored, first = np.ascontiguousarray(kept[first::step]), (first - len(frames)) % step
            return _Observation(kept, scored, aligned.gaussians, aligned.posteriors)

        return observe

    def add(self, sums: Floats, observation: _Observation, weight: float) -> None:
        seen, ubm = observation, self.ubm
        rows = sums.reshape(len(ubm.means), -1)
        _add(
            rows,
            seen.scored,
            seen.gaussians,
            seen.posteriors,
            ubm.centres,
            ubm.scales,
            float(weight),
        )

    def enrol(self, observations: Sequence[_Observation]) -> Arrays:
        frames = np.concatenate([seen.frames for seen in observations]) * np.float32(_KEPT_STEP)
        return self._adapted(*self.ubm.statistics(self.ubm.align(frames)))

    def enrol_sums(self, sums: Floats) -> Arrays:
        rows = sums.reshape(len(self.ubm.means), -1)
        return self._adapted(np.maximum(rows[:, 0], 0), rows[:, 1:])

    def sums_from(self, enrolled: Arrays) -> Floats:
        counts = enrolled["counts"].astype(np.float32)[:, None]
        return np.hstack([counts, enrolled["offsets"] * (counts + RELEVANCE)]).ravel()

    def _adapted(self, counts: Floats, sums: Floats) -> Arrays:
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
        self._lines, self._voice = gmm.lines, voice
        self._intercepts = -(voice * shift).sum(1)
        self._along_lines = (voice[:, None] @ self._lines.basis)[:, 0]

    def scores(self, sums: Floats, latest: Sequence[object] = ()) -> Scores:
        rows = sums.reshape(len(self._voice), -1)
        counts = np.maximum(rows[:, 0], 0)  # taking blocks out can round to just under zero
        line = self._lines.factors(counts, self._lines.project(rows[:, 1:]))
        return {
            "gmm": _score(counts, rows, self._voice, self._intercepts - self._along_lines @ line)
        }


@njit(cache=True, fastmath=True, nogil=True)
def _add(
    rows: Floats,
    frames: Bytes,
    gaussians: NDArray[np.int16],
    posteriors: Floats,
    centres: Floats,
    scales: Floats,
    weight: float,
) -> None:
    step = np.float32(_KEPT_STEP)
    for index in range(len(frames)):
        frame = frames[index]
        for place in range(gaussians.shape[1]):
            gaussian, share = gaussians[index, place], np.float32(weight * posteriors[index, place])
            rows[gaussian, 0] += share
            sums, centre, scale = rows[gaussian, 1:], centres[gaussian], scales[gaussian]
            for axis in range(len(frame)):
                sums[axis] += share * (np.float32(frame[axis]) * step - centre[axis]) * scale[axis]


@njit(cache=True, fastmath=True, nogil=True)
def _score(counts: Floats, rows: Floats, voice: Floats, intercepts: Floats) -> float:
    total = 0.0
    for n, count in enumerate(counts):
        along, sums, offsets = np.float32(0), rows[n, 1:], voice[n]
        for axis in range(len(offsets)):
            along += sums[axis] * offsets[axis]
        total += (along + count * intercepts[n]) / np.sqrt(count + _FEW_FRAMES)
    return float(total / np.sqrt(max(counts.sum(), 1)))
