"""What replies tell about voices and the audit trail. docs/speakers.md is the reference."""

import msgspec

from streamd.wire.events import Moment
from streamd.wire.history import CallRecord


class Lesson(msgspec.Struct, frozen=True):
    """A call that a voiceprint has learnt from."""

    call_id: str
    time: str
    speech_s: float
    confirmed: bool


class Record(msgspec.Struct, frozen=True):
    """A speaker, a further holder of their account, an agent, or a voice on the watchlist."""

    id: str
    status: str
    enrolled: str | None = None
    last_used: str | None = None
    expires: str | None = None
    speech_s: float | None = None
    consent: str | None = None
    note: str | None = None
    call_id: str | None = None
    holder: str | None = None
    holders: "list[Record]" = []
    """An account's further holders."""
    speaker_id: str | None = None
    """The account that an agent is linked to."""
    has_speech: bool | None = None
    """Whether a speaker's enrolment speech is kept."""
    learnt: list[Lesson] | None = None
    failed_attempts: int | None = None
    """On the account, in the last day. These two are given for one speaker, and not in lists."""


class GroupCall(msgspec.Struct, frozen=True):
    call_id: str
    speaker_id: str
    time: str


class FraudGroup(msgspec.Struct, frozen=True):
    """The calls in which one voice has claimed several accounts."""

    id: str
    speaker_ids: list[str]
    calls: list[GroupCall]


class AuditEntry(msgspec.Struct, frozen=True):
    entry: str
    time: str
    action: str
    actor: str
    speaker_id: str | None
    call_id: str | None
    model: str | None
    outcome: str | None
    note: str | None
    holder: str | None = None
    other_id: str | None = None
    """The agent that the entry is about; with `same_voice`, the other speaker id."""


class Export(msgspec.Struct, frozen=True):
    """All that is held about one person."""

    speaker: Record
    audit: list[AuditEntry]
    speech: bytes | None
    """FLAC."""
    voiceprint: dict[str, bytes]
    calls: list[CallRecord] = []
    timelines: dict[str, list[Moment]] = {}
    """By the `record` of each call."""


class Key(msgspec.Struct, frozen=True):
    """Who the daemon takes a request to be from."""

    name: str
    role: str


class Candidate(msgspec.Struct, frozen=True):
    speaker_id: str
    llr: float
    holder: str | None = None


class Identification(msgspec.Struct, frozen=True):
    speaker_id: str | None
    """1:(n+1): the best candidate, if the evidence is enough for so many speakers."""
    candidates: list[Candidate]
    """1:n: the best first."""
    searched: int
    unsearched: int
    """Speakers who have no voiceprint for the profile in use."""
    accepted: bool | None = None
    """Verification by rejection, if a speaker was claimed."""
    holder: str | None = None
    """Set if the voice that is named is a further holder's."""
