"""From the error rates that an operator allows to levels of evidence."""

import math
from dataclasses import dataclass

import numpy as np

from streamd_pipeline.decision.state import Policy
from streamd_pipeline.units import Arrays, Floats

SHARES = np.array([0.0025, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2])
"""The error rates at which calibration tabulates each threshold."""


@dataclass(frozen=True)
class Thresholds:
    accept: float
    reject: float
    reject_anchored: float
    """For a voice that follows one that matched. That comparison seldom wrongs a customer."""

    @classmethod
    def of(cls, tables: Arrays, policy: Policy) -> "Thresholds":
        return cls(
            level(tables["accept"], policy.false_accept),
            -level(tables["reject"], policy.false_reject),
            -level(tables["reject_anchored"], policy.false_reject),
        )


def level(table: Floats, share: float) -> float:
    """Past the table, each further nat of a calibrated ratio divides the errors by e."""
    within = float(np.interp(math.log(share), np.log(SHARES), table))
    return within + max(0.0, math.log(SHARES[0] / share))
