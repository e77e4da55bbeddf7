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
    WATCHLIST = "watchlist"
    REPLAY = "replay"
    NOT_ENOUGH_SPEECH = "not_enough_speech"
    INCONCLUSIVE = "inconclusive"
    UNUSABLE_AUDIO = "unusable_audio"
    TOO_MANY_ATTEMPTS = "too_many_attempts"
    RISK = "risk"
    STALE = "stale"
    NO_CLAIM = "no_claim"
    NOT_ENROLLED = "not_enrolled"
    OPTED_OUT = "opted_out"
    EXPIRED = "expired"
    NEEDS_ENROLMENT = "needs_enrolment"
    ENROLLED_THIS_CALL = "enrolled_this_call"
    UNAVAILABLE = "unavailable"
    ON_HOLD = "on_hold"
    OVERLOADED = "overloaded"


STILL_ACCEPTED = (Reason.MATCH, Reason.STALE, Reason.ON_HOLD)
"""The reasons of an accept, and of one that only a silence or a hold has followed."""


@dataclass(frozen=True)
class Policy:
    false_accept: float = 0.01
    """The share of impostor calls that may ever be accepted."""
    false_reject: float = 0.02
    """The share of genuine calls that may ever be rejected."""
    stale_after_s: float = 30.0
    speech_gate: bool = True
    replay_check: bool = True


@dataclass(frozen=True)
class Alarms:
    """What a call keeps when it is transferred. Its accept is not among them."""

    ever_rejected: bool = False
    speaker_changes: int = 0
    looks: float = 0.0
    """How many chances of a wrong verdict it has had."""
    watchlist_hit: str | None = None
    risks: tuple[str, ...] = ()


@dataclass(frozen=True)
class State:
    false_accept: float
    alarms: Alarms
    audio_s: float = 0.0
    speech_s: float = 0.0
    decision: Decision = Decision.UNDECIDED
    reason: Reason = Reason.NO_CLAIM
    llr: float = 0.0
    holder: str | None = None
    """The further holder of a joint account who is accepted."""
    speaker_changed_s: float | None = None
    """When the latest of the `speaker_changes` happened, which is before it was noticed."""
    fault: str | None = None
    """What is wrong with the audio, when the reason is `UNUSABLE_AUDIO` or `REPLAY`."""
    calibration: str | None = None
    """Names the profile's calibration, with what the site's speakers have added to it."""
    first_accept_s: float | None = None
    accepted_s: float = 0.0
    rejected_s: float = 0.0
