"""What replies tell about calls that were recorded. docs/records.md is the reference."""

from datetime import UTC, datetime, timedelta
from typing import Literal

import msgspec

from streamd.base.errors import StreamdError
from streamd.wire.events import DecisionEvent, Summary

Outcome = Literal["accept", "reject", "undecided", "cut_off", "in_progress"]

_LATEST = datetime(4000, 1, 1, tzinfo=UTC).timestamp()  # a day later can still be written
CUT_OFF = "cut_off"
"""The `ended_by` of a call whose daemon died."""
INTERRUPTIONS = (CUT_OFF, "shutdown", "error", "overloaded")
"""The endings that were the daemon's doing, and not the call's."""


class CallClaim(msgspec.Struct, frozen=True):
    """Who a call claimed to be from some point on. Each holder who is accepted gets their own."""

    speaker_id: str
    time: str
    audio_s: float
    actor: str
    accepted: bool = False
    holder: str | None = None


class CallVoice(msgspec.Struct, frozen=True):
    """Whoever spoke from one change of speaker to the next, and the last verdict on them."""

    audio_s: float
    decision: str


class CallRecord(msgspec.Struct, frozen=True, kw_only=True):
    """One call. Its seconds run on through transfers."""

    record: str
    """Its own id, since a call id may be used again. These sort by `started`."""
    call_id: str
    speaker_id: str | None
    holder: str | None
    started: str
    ended: str | None
    outcome: Outcome
    ended_by: str | None
    decision: str
    reason: str
    message: str | None
    llr: float
    audio_s: float
    speech_s: float
    first_accept_s: float | None
    accepted_s: float
    rejected_s: float
    ever_rejected: bool
    speaker_changes: int
    watchlist_hit: str | None
    risks: tuple[str, ...]
    false_accept: float
    profile: str
    model: str
    calibration: str | None
    streams: int
    lost_packets: int
    dropped_packets: int
    seq: int
    claims: tuple[CallClaim, ...]
    voices: tuple[CallVoice, ...]

    def last_event(self) -> DecisionEvent:
        """It is valid for no time, and has a verdict only if the call was seen to end with it."""
        fields = msgspec.structs.asdict(self) | {
            "time": self.ended or self.started,
            "valid_for_s": 0,
            "final": bool(self.ended),
            "speaker_changed_s": self.voices[-1].audio_s if len(self.voices) > 1 else None,
            "undecided_s": round(abs(self.audio_s - self.accepted_s - self.rejected_s), 3),
        }
        if self.ended:
            fields["summary"] = msgspec.convert(fields, Summary)
        if self.ended_by in (None, CUT_OFF):
            fields |= {"decision": "undecided", "reason": "stale"}
        if fields["decision"] != "accept":
            fields["holder"] = None
        return msgspec.convert(fields, DecisionEvent)


class Hour(msgspec.Struct, frozen=True):
    start: str
    outcomes: dict[str, int]


class Overview(msgspec.Struct, frozen=True, kw_only=True):
    """The calls that started within a span of time."""

    since: str
    until: str
    calls: int
    outcomes: dict[str, int]
    claimed: int
    """Those that have ended, and claimed to be someone."""
    verified: int
    """Those of `claimed` that were accepted, and never rejected."""
    median_to_verify_s: float | None
    risks: dict[str, int]
    hours: list[Hour]


def outcome_for(decision: str, ended_by: str | None) -> Outcome:
    if ended_by is None:
        return "in_progress"
    if ended_by in INTERRUPTIONS:
        return "cut_off"
    return "accept" if decision == "accept" else "reject" if decision == "reject" else "undecided"


def concerns_of(call: CallRecord | DecisionEvent) -> set[str]:
    """What a search by risk finds: the risks, and two alarms that an outcome may not show."""
    ending = call if isinstance(call, CallRecord) else call.summary
    outcome = outcome_for(call.decision, ending.ended_by if ending else None)
    is_rejected = outcome == "reject" or (outcome == "in_progress" and call.decision == "reject")
    alarms = {
        "watchlist": call.watchlist_hit,
        "rejected_earlier": call.ever_rejected and not is_rejected,
    }
    return {*call.risks, *(name for name, is_raised in alarms.items() if is_raised)}


def seconds_of(text: str) -> float:
    """Since 1970. A time with no zone is in UTC."""
    try:
        moment = datetime.fromisoformat(text.strip())
        return min(_LATEST, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    except (ValueError, OverflowError):
        message = f"{text!r} is not a time such as 2027-01-31 or 2027-01-31T09:30+01:00"
        raise StreamdError(message) from None


def span_of(since: str | None, until: str | None) -> tuple[float, float]:
    """The first moment in a span, and the first after it. A date as `until` includes that day."""
    start = seconds_of(since) if since else 0.0
    end = seconds_of(until) if until else _LATEST
    if until and len(until.strip()) <= len("2027-01-31"):
        end += timedelta(days=1).total_seconds()
    if end <= start:
        raise StreamdError("until must be later than since")
    return max(0.0, start), max(0.0, end)
