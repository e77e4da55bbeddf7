"""What goes out on the feed. docs/protocol.md is the reference."""

from datetime import UTC, datetime
from urllib.parse import quote

import msgspec

HEARTBEAT_TOPIC = b"heartbeat/"


class Summary(msgspec.Struct, frozen=True):
    ended_by: str
    first_accept_s: float | None
    accepted_s: float
    rejected_s: float
    undecided_s: float
    lost_packets: int
    dropped_packets: int


class DecisionEvent(msgspec.Struct, frozen=True, kw_only=True):
    """A call's whole state."""

    v: int = 1
    type: str = "decision"
    call_id: str
    speaker_id: str | None
    seq: int
    time: str
    audio_s: float
    speech_s: float
    decision: str
    reason: str
    llr: float
    valid_for_s: float
    profile: str
    ever_rejected: bool
    speaker_changes: int
    speaker_changed_s: float | None = None
    holder: str | None = None
    message: str | None = None
    watchlist_hit: str | None = None
    risks: tuple[str, ...] = ()
    calibration: str | None = None
    false_accept: float
    final: bool = False
    summary: Summary | None = None


class Moment(msgspec.Struct, frozen=True, gc=False):
    """A point of a call's timeline."""

    audio_s: float
    speech_s: float
    llr: float
    decision: str
    speaker_changes: int
    speaker_changed_s: float | None = None
    reason: str | None = None
    speaker_id: str | None = None


class EnrolmentEvent(msgspec.Struct, frozen=True, kw_only=True):
    """How far an enrolment from a live call has come."""

    v: int = 1
    type: str = "enrolment"
    call_id: str
    speaker_id: str
    time: str
    state: str
    speech_s: float
    needed_s: float
    error: str | None
    message: str | None
    holder: str | None = None
    warning: str | None = None
    other_ids: list[str] | None = None
    voice_changed: bool | None = None


class Heartbeat(msgspec.Struct, frozen=True, kw_only=True):
    v: int = 1
    type: str = "heartbeat"
    time: str
    started: str
    version: str
    state: str
    profile: str
    calls: int
    load: float
    valid_for_s: float
    feed_port: int | None
    damaged_voices: int = 0
    repaired_voices: int = 0
    site_speakers: int = 0
    site_share: float = 0.0
    calibration: str | None = None


Event = DecisionEvent | EnrolmentEvent | Heartbeat


def topic(kind: str, call_id: str | None = None) -> bytes:
    """The topic of one call, or the prefix of all."""
    return (f"{kind}/" if call_id is None else f"{kind}/{quote(call_id, safe='')}/").encode()


def topic_of(event: Event) -> bytes:
    return HEARTBEAT_TOPIC if isinstance(event, Heartbeat) else topic(event.type, event.call_id)


def timestamp(seconds: float) -> str:
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
