"""What a call has come to, and what the operator asks of it."""

from dataclasses import dataclass
from enum import StrEnum


class Decision(StrEnum):
    ACCEPT = "accept"
    REJECT = "reject"
    UNDECIDED = "undecided"


class Reason(StrEnum):
    MATCH = "match"
    MISMATCH = "mismatch"
    SPEAKER_CHANGED = "speaker_changed"
    NOT_ENOUGH_SPEECH = "not_enough_speech"
    INCONCLUSIVE = "inconclusive"
    STALE = "stale"
    NO_CLAIM = "no_claim"
    NOT_ENROLLED = "not_enrolled"
    ON_HOLD = "on_hold"
    OVERLOADED = "overloaded"


@dataclass(frozen=True)
class Policy:
    false_accept: float = 0.01
    """The share of impostor calls that may ever be accepted."""
    false_reject: float = 0.02
    """The share of genuine calls that may ever be rejected."""
    stale_after_s: float = 30.0
    speech_gate: bool = True


@dataclass(frozen=True)
class Alarms:
    """What a call keeps when it is transferred. Its accept is not among them."""

    ever_rejected: bool
    speaker_changes: int
    looks: int
    """How many tries at an accept it has had."""


@dataclass(frozen=True)
class State:
    audio_s: float
    speech_s: float
    decision: Decision
    reason: Reason
    llr: float
    false_accept: float
    ever_rejected: bool
    speaker_changes: int
    first_accept_s: float | None
    accepted_s: float
    rejected_s: float
