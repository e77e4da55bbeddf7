"""Larcher's front end: filter-bank cepstra with deltas, selected by energy and normalised."""

import re
from dataclasses import dataclass

import numpy as np
from scipy.fft import dct

from streamd_pipeline.frontend.spectrum import log_energies, triangles
from streamd_pipeline.units import Floats

_BANDS = 32
_CEPSTRA = 19
_BANK = triangles(_BANDS, 100, 3800)
_DCT = dct(np.eye(_BANDS, dtype=np.float32), norm="ortho")[:, 1 : _CEPSTRA + 1]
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
        return self.static + self.delta + self.acceleration + self.delta_energy


class FeatureStream:
    """One call's features. The paper normalises per file; here only the past is known."""

    def __init__(self, layout: Layout, usual: Floats | None) -> None:
        """Normalisation starts from the `usual` mean and mean square; without them it is off."""
        self._layout = layout
        self._tail: Floats | None = None
        self._level = _Moments(0, np.zeros((2, 1)))
        self._moments = None if usual is None else _Moments(_USUAL_FRAMES, usual)

    def push(self, power: Floats) -> Floats:
        """The selected frames, of shape [frames, layout.size], from one block's power spectra."""
        bands = log_energies(power, _BANK)
        static = np.column_stack([bands @ _DCT, np.log(np.exp(bands).sum(1))])
        tail = static[:1].repeat(2 * _CONTEXT, 0) if self._tail is None else self._tail
        static = np.concatenate([tail, static])
        self._tail = static[-2 * _CONTEXT :]

        features, energy = self._with_deltas(static), static[_CONTEXT:-_CONTEXT, -1]
        level = self._level.add(energy.max(keepdims=True).repeat(len(energy)))[0]
        features = features[energy >= min(level - _SELECTION_NATS, energy.max())]
        mean, deviation = self._moments.add(features) if self._moments else (0, 1)
        return ((features - mean) / deviation).astype(np.float32)

    def _with_deltas(self, static: Floats) -> Floats:
        layout = self._layout
        delta = static[3:-1] - static[1:-3] + 2 * (static[4:] - static[:-4])
        parts = [
            static[_CONTEXT:-_CONTEXT, : layout.static],
            delta[1:-1, : layout.delta],
            (delta[2:] - delta[:-2])[:, : layout.acceleration],
            delta[1:-1, _CEPSTRA : _CEPSTRA + layout.delta_energy],
        ]
        return np.concatenate(parts, axis=1)


class _Moments:
    """A running mean and deviation that forget what is older than about `_MEMORY_FRAMES`."""

    def __init__(self, count: float, start: Floats) -> None:
        self._count = count
        self._sum, self._squares = count * start

    def add(self, values: Floats) -> tuple[Floats, Floats]:
        kept = 1 - len(values) / _MEMORY_FRAMES
        self._count = kept * self._count + len(values)
        self._sum = kept * self._sum + values.sum(0)
        self._squares = kept * self._squares + np.square(values).sum(0)
        mean = self._sum / self._count
        return mean, np.sqrt(np.maximum(self._squares / self._count - mean**2, 1e-3))
