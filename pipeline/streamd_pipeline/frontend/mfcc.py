"""Larcher's front end: filter-bank cepstra with deltas, selected by energy and normalised."""

import re
from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy.fft import dct

from streamd_pipeline.frontend.spectrum import log_energies, triangles
from streamd_pipeline.units import Floats

_BANDS = 32
_CEPSTRA = 19
_WIDTH = _CEPSTRA + 1
# The frame's energy is one more band, which passes by the cosine transform.
_TRIANGLES = triangles(_BANDS, 100, 3800)
_BANK = np.column_stack([_TRIANGLES, _TRIANGLES.sum(1)])
_DCT = np.zeros((_BANDS + 1, _WIDTH), np.float32)
_DCT[:-1, :-1], _DCT[-1, -1] = dct(np.eye(_BANDS), norm="ortho")[:, 1:_WIDTH], 1
_CONTEXT = 3  # frames on each side that a second derivative needs
_USUAL_FRAMES, _MEMORY_FRAMES = 150, 1500
_SELECTION_NATS = 5.5  # frames more than 24 dB under the running level are left out


@dataclass(frozen=True)
class Layout:
    """How many coefficients of each kind make a feature vector (table 4)."""

    static: int
    delta: int = 0
    acceleration: int = 0
    delta_energy: bool = False

    @classmethod
    def parse(cls, text: str) -> "Layout":
        match = re.fullmatch(r"(\d+)c(?:\+(\d+)d)?(?:\+(\d+)dd)?(\+de)?", text.replace(" ", ""))
        counts = [int(count or 0) for count in match.groups()[:3]] if match else [0]
        if not match or not counts[0] or max(counts) > _CEPSTRA:
            raise ValueError(
                f"{text!r} is not a feature layout such as 19c+19d+11dd+de or 10c+10d, "
                f"with 1 to {_CEPSTRA} coefficients of each kind"
            )
        return cls(counts[0], counts[1], counts[2], bool(match[4]))

    @property
    def size(self) -> int:
        return len(self.columns)

    @cached_property
    def columns(self) -> NDArray[np.int64]:
        """Its places among all the coefficients, their deltas and their second derivatives."""
        starts, counts = (0, _WIDTH, 2 * _WIDTH, _WIDTH + _CEPSTRA), astuple(self)
        return np.concatenate([at + np.arange(+n) for at, n in zip(starts, counts, strict=True)])


class FeatureStream:
    """One call's features. The paper normalises per file; here only the past is known."""

    def __init__(self, layout: Layout, usual: Floats | None) -> None:
        """Normalisation starts from the `usual` mean and mean square; without them it is off."""
        self._columns = layout.columns
        self._tail: Floats | None = None
        self._level = np.zeros(2)
        self._moments: Floats | None = None
        if usual is not None:
            self._moments = _USUAL_FRAMES * np.vstack([np.ones(layout.size), usual])

    def push(self, power: Floats) -> Floats:
        """The selected frames, of shape [frames, layout.size], from one block's power spectra."""
        static = log_energies(power, _BANK) @ _DCT
        tail = static[:1].repeat(2 * _CONTEXT, 0) if self._tail is None else self._tail
        static = np.concatenate([tail, static])
        self._tail = static[-2 * _CONTEXT :]
        features = _selected(static, self._columns, self._level)
        if self._moments is not None:
            _normalise(features, self._moments)
        return features


@njit(cache=True, fastmath=True, nogil=True)
def _selected(static: Floats, columns: NDArray[np.int64], level: Floats) -> Floats:
    """The loud frames with their deltas. `level` is a running count and sum of blocks' peaks."""
    count = len(static) - 2 * _CONTEXT
    energies = static[_CONTEXT:-_CONTEXT, -1]
    peak, kept = energies.max(), 1 - count / _MEMORY_FRAMES
    level[0], level[1] = kept * level[0] + count, kept * level[1] + count * peak
    least = min(level[1] / level[0] - _SELECTION_NATS, peak)

    flat, deltas = static.ravel(), np.empty((count + 2) * _WIDTH, np.float32)
    for n in range(len(deltas)):
        near, far = flat[n + 3 * _WIDTH] - flat[n + _WIDTH], flat[n + 4 * _WIDTH] - flat[n]
        deltas[n] = near + far + far
    features, row = np.empty((count, len(columns)), np.float32), np.empty(3 * _WIDTH, np.float32)
    selected = 0
    for frame in range(count):
        if energies[frame] >= least:
            slopes = deltas[frame * _WIDTH :]
            for n in range(_WIDTH):
                row[n], row[_WIDTH + n] = static[frame + _CONTEXT, n], slopes[_WIDTH + n]
                row[2 * _WIDTH + n] = slopes[2 * _WIDTH + n] - slopes[n]
            for n in range(len(columns)):
                features[selected, n] = row[columns[n]]
            selected += 1
    return features[:selected]


@njit(cache=True, fastmath=True, nogil=True, error_model="numpy")
def _normalise(features: Floats, moments: Floats) -> None:
    """`moments` are running counts, sums and sums of squares, of about `_MEMORY_FRAMES`."""
    counts, sums, squares, size = moments[0], moments[1], moments[2], features.shape[1]
    moments *= 1 - len(features) / _MEMORY_FRAMES
    counts += len(features)
    for frame in features:
        for n in range(size):
            sums[n] += frame[n]
            squares[n] += frame[n] * frame[n]
    means, scales = np.empty(size, np.float32), np.empty(size, np.float32)
    for n in range(size):
        mean = sums[n] / counts[n]
        means[n], scales[n] = mean, 1 / np.sqrt(max(squares[n] / counts[n] - mean**2, 1e-3))
    for frame in features:
        for n in range(size):
            frame[n] = (frame[n] - means[n]) * scales[n]
