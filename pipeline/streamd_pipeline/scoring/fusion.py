"""Turns scores, and the conditions that they were measured in, into a log-likelihood ratio."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numba import njit

from streamd_pipeline.units import Arrays, Floats


class Fusion:
    """A weighted sum, and a few tanh units that shift and scale it to suit the conditions.

    It may be the average of several such members, which is steadier for unusual voices.
    """

    def __init__(self, arrays: Arrays) -> None:
        self.names: list[str] = arrays["names"].tolist()
        low, self._high = (arrays[name].astype(float) for name in ("low", "high"))
        # Of each member's columns, the first is the sum and the others are the units.
        weights, offsets = np.ascontiguousarray(arrays["weights"]), arrays["offsets"]
        gains, scales = (np.atleast_2d(arrays[name]) for name in ("gains", "scales"))
        self._arrays = low, self._high, weights, offsets, gains, scales

    def highest(self, name: str) -> float:
        """The largest value of an input that the fusion was fitted to."""
        return float(self._high[self.names.index(name)])

    def llr(self, values: Mapping[str, float]) -> float:
        llr = float(self.llrs(np.array([[values[name] for name in self.names]]))[0])
        if not math.isfinite(llr):
            raise FloatingPointError("the evidence is not a finite number")
        return llr

    def llrs(self, rows: Floats) -> Floats:
        """For rows of inputs in the order of `names`. Each is held to the range that was fitted."""
        return _llrs(rows, *self._arrays)


@njit(cache=True, nogil=True)
def _llrs(
    rows: Floats,
    low: Floats,
    high: Floats,
    weights: Floats,
    offsets: Floats,
    gains: Floats,
    scales: Floats,
) -> Floats:
    members, units = gains.shape
    llrs, sums = np.zeros(len(rows)), np.empty(len(offsets))
    for place, row in enumerate(rows):
        sums[:] = offsets
        for index, given in enumerate(row):
            value = np.minimum(np.maximum(given, low[index]), high[index])  # NaN stays NaN
            for column in range(len(sums)):
                sums[column] += value * weights[index, column]
        for member in range(members):
            own, scale, shift = sums[member * (1 + units) :], 0.0, 0.0
            for unit in range(units):
                square = np.exp(-2 * abs(own[1 + unit]))  # tanh by way of exp is much faster
                output = math.copysign((1 - square) / (1 + square), own[1 + unit])
                scale += output * scales[member, unit]
                shift += output * gains[member, unit]
            llrs[place] += (own[0] * np.exp(scale) + shift) / members
    return llrs


def average(fusions: Sequence[Arrays]) -> Arrays:
    """Of fusions with the same inputs. The first says what range was fitted."""
    joined = {name: np.hstack([f[name] for f in fusions]) for name in ("weights", "offsets")}
    stacked = {name: np.vstack([f[name] for f in fusions]) for name in ("gains", "scales")}
    return {**fusions[0], **joined, **stacked}
