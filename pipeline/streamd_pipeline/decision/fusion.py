"""Turns scores, and the conditions that they were measured in, into a log-likelihood ratio."""

from collections.abc import Mapping

import numpy as np

from streamd_pipeline.units import Arrays, Floats


class Fusion:
    """A weighted sum, plus a few tanh units through which the inputs change each other's weight."""

    def __init__(self, arrays: Arrays) -> None:
        self.names: list[str] = arrays["names"].tolist()
        self._low, self._high = arrays["low"], arrays["high"]
        # The first column is the sum, and the others are the units.
        self._weights, self._offsets = arrays["weights"], arrays["offsets"]
        self._gains = arrays["gains"]

    def llr(self, values: Mapping[str, float]) -> float:
        return float(self.llrs(np.array([[values[name] for name in self.names]]))[0])

    def llrs(self, rows: Floats) -> Floats:
        """For rows of inputs in the order of `names`. Each is held to the range that was fitted."""
        sums = np.minimum(np.maximum(rows, self._low), self._high) @ self._weights + self._offsets
        llrs: Floats = sums[:, 0] + np.tanh(sums[:, 1:]) @ self._gains
        return llrs
