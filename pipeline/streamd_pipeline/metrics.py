"""Figures of merit. A trial is accepted when its score is at or above the threshold."""

from dataclasses import dataclass

import numpy as np

from streamd_pipeline.units import Floats


@dataclass(frozen=True)
class ErrorCurve:
    """Both error rates at every threshold, from accepting everyone to accepting no one."""

    thresholds: Floats
    false_accepts: Floats
    false_rejects: Floats

    @classmethod
    def of(cls, scores: Floats, genuine_weights: Floats, impostor_weights: Floats) -> "ErrorCurve":
        """Each trial counts for its weight as a genuine trial, or as an impostor's."""
        levels, level = np.unique(scores, return_inverse=True)
        genuine, impostor = (
            np.concatenate([[0], np.bincount(level, weights).cumsum()]) / weights.sum()
            for weights in (genuine_weights, impostor_weights)
        )
        return cls(np.append(levels, np.inf), np.maximum(0, 1 - impostor), genuine)

    @classmethod
    def between(cls, genuine: Floats, impostor: Floats) -> "ErrorCurve":
        is_genuine = np.repeat([1.0, 0.0], [len(genuine), len(impostor)])
        return cls.of(np.concatenate([genuine, impostor]), is_genuine, 1 - is_genuine)

    @property
    def equal_error_rate(self) -> float:
        """Where the line through the curve's points crosses the diagonal."""
        return float(np.interp(0, self.false_rejects - self.false_accepts, self.false_rejects))

    @property
    def equal_error_threshold(self) -> float:
        """Half-way between the two scores where the error rates are nearest to equal."""
        best = int(np.argmin(np.abs(self.false_rejects - self.false_accepts)))
        return float(self.thresholds[:-1][max(0, best - 1) : best + 1].mean())

    @property
    def minimum_average_error(self) -> float:
        """Thévenaz's MAFRA (section 1.4)."""
        return float(np.min(self.false_accepts + self.false_rejects) / 2)

    def false_rejects_at(self, false_accept: float) -> float:
        """Thévenaz's CFA."""
        return float(self.false_rejects[self.false_accepts <= false_accept + 1e-12].min())

    def minimum_cost(self, prior: float = 0.01) -> float:
        """NIST's normalised minDCF, with both errors at the same cost."""
        costs = prior * self.false_rejects + (1 - prior) * self.false_accepts
        return float(costs.min() / min(prior, 1 - prior))


def cllr(llrs: Floats, genuine_weights: Floats, impostor_weights: Floats) -> float:
    """The cost of natural-log likelihood ratios, in bits: 0 is perfect, and 1 says nothing."""
    genuine = np.average(np.logaddexp(0, -llrs), weights=genuine_weights)
    impostor = np.average(np.logaddexp(0, llrs), weights=impostor_weights)
    return float((genuine + impostor) / (2 * np.log(2)))
