"""The rule that accepts or rejects."""

import math
from dataclasses import dataclass

from streamd_pipeline.decision.state import Decision
from streamd_pipeline.decision.thresholds import Thresholds
from streamd_pipeline.tuning import Tuning


@dataclass(frozen=True, slots=True)
class Evidence:
    """What is known of the voice that has the phone."""

    llr: float
    """The log-likelihood ratio that it is the claimed person's."""
    seconds: float
    """Of the speech that the ratio rests on."""
    looks: float
    """How many chances of a wrong verdict the call has had, over all its voices and claims."""
    is_anchored: bool = False
    """Whether the ratio rests also on an earlier voice of the call that matched the claim."""
    holder: str | None = None
    """Which further holder of a joint account the voice is most like, if not the first."""


def allowance(evidence: Evidence, tuning: Tuning) -> float:
    """How much further out both thresholds are, so that the error rates hold for a whole call.

    The share of errors that is allowed is divided among the looks, and within one look it is
    saved for the later seconds, which know more.
    """
    return math.log(max(1, evidence.looks)) + tuning.early_nat_s / evidence.seconds


def decide(
    previous: Decision, evidence: Evidence | None, thresholds: Thresholds, tuning: Tuning
) -> Decision:
    """An accept stays while the evidence holds up, and a reject until it turns positive."""
    if evidence is None:
        return Decision.REJECT if previous is Decision.REJECT else Decision.UNDECIDED
    llr, margin = evidence.llr, allowance(evidence, tuning)
    if llr >= thresholds.accept + margin:
        return Decision.ACCEPT
    if llr <= (thresholds.reject_anchored if evidence.is_anchored else thresholds.reject) - margin:
        return Decision.REJECT
    if previous is Decision.ACCEPT and llr >= thresholds.accept * tuning.keep_share:
        return Decision.ACCEPT
    if previous is Decision.REJECT and llr <= 0:
        return Decision.REJECT
    return Decision.UNDECIDED
