"""Turns scores into a log-likelihood ratio. Their weights depend on duration and noise."""

from collections.abc import Mapping

import numpy as np

from streamd_pipeline.units import Arrays, Floats


class Fusion:
    """`[1, scores] @ weights @ [1, conditions]`, each input held to its fitted range."""

    def __init__(self, arrays: Arrays) -> None:
        self.names: list[str] = arrays["names"].tolist()
        """The scores, then the conditions."""
        self._low, self._high = arrays["low"], arrays["high"]
        weights = arrays["weights"]
        self._scores = len(weights) - 1
        self._constant, self._by_condition = weights[:, 0], weights[:, 1:].T

    def llr(self, values: Mapping[str, float]) -> float:
        return float(self.llrs(np.array([values[name] for name in self.names])))

    def llrs(self, rows: Floats) -> Floats:
        """For rows of inputs in the order of `names`."""
        rows = np.minimum(np.maximum(rows, self._low), self._high)
        weights = self._constant + rows[..., self._scores :] @ self._by_condition
        llrs: Floats = weights[..., 0] + (weights[..., 1:] * rows[..., : self._scores]).sum(-1)
        return llrs
