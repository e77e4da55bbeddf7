"""Requests and replies, on the control socket and over HTTP. docs/protocol.md is the reference."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, TypeVar, get_args

import msgspec

from streamd.base.errors import StreamdError
from streamd.wire import history, records
from streamd.wire.events import DecisionEvent, EnrolmentEvent, Heartbeat, Moment

MOST_AUDIO_BYTES = 64 * 1024 * 1024
MOST_JSON_BYTES = 16 * 1024
_LONGEST_ID = 256
_TEXTS = (
    "call_id",
    "speaker_id",
    "holder",
    "entry_id",
    "name",
    "consent",
    "note",
    "override",
    "by",
    "record",
    "action",
    "risk",
    "group",
)

Frame = bytes | memoryview
"""A large frame stays a view of ZeroMQ's buffer until its request has been admitted."""
Share = Annotated[float, msgspec.Meta(ge=0.00001, le=0.2)]
Limit = Annotated[int, msgspec.Meta(ge=1, le=10_000)]
Fragment = Annotated[str, msgspec.Meta(pattern=r"^[^\x00]*$", max_length=_LONGEST_ID)]


def _op(name: str) -> str:
    return re.sub(r"\B([A-Z])", r"_\1", name).lower()


class _Request(msgspec.Struct, tag_field="op", tag=_op, forbid_unknown_fields=True):
    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            if name in _TEXTS and (value := getattr(self, name)) is not None:
                check_id(name, value)


_R = TypeVar("_R", bound=_Request)


class _Audited(_Request, kw_only=True):
    by: str | None = None
    """Who asked, such as the agent. The audit trail has it beside the key's name."""


class Start(_Audited):
    call_id: str
    speaker_id: str | None = None
    false_accept: Share | None = None


class Lease(_Audited):
    call_id: str
    speaker_id: str | None = None
    false_accept: Share | None = None
    peer: str | None = None
    formats: dict[Annotated[int, msgspec.Meta(ge=0, le=127)], str] = {}
    with_agent: bool = False


class AmazonConnect(_Audited):
    """Start a call whose audio is read from an Amazon Connect contact's Kinesis video stream."""

    call_id: str
    stream_arn: str
    start_fragment: str | None = None
    contact_id: str | None = None
    speaker_id: str | None = None
    false_accept: Share | None = None


class Claim(_Audited):
    """Say who a call, present or about to arrive, claims to be."""

    call_id: str
    speaker_id: str
    false_accept: Share | None = None
    wait: bool = True
    """Whether the claim may wait for a call that is not in progress."""


class Audio(_Request):
    call_id: str
    leg: Literal["caller", "agent", "both"] = "caller"


class Hold(_Request):
    """Put a call on hold, or take it off."""

    call_id: str
    held: bool = True


class AddRisk(_Audited):
    """Name a risk that another system has found on a live call. The call is then not accepted."""

    call_id: str
    risk: Annotated[str, msgspec.Meta(max_length=64)]


class Confirm(_Audited):
    """Say that a call's caller proved who they are by other means."""

    call_id: str
    record: str | None = None
    """If given, the request is refused unless this is the latest call with that id."""


class End(_Request):
    """End a call."""

    call_id: str


class State(_Request):
    """The state of one call, or of all."""

    call_id: str | None = None


class Timeline(_Request):
    """A call's states over time, in progress or ended."""

    call_id: str
    record: str | None = None


class ShowCall(_Audited):
    """A call's state and record, in progress or ended."""

    call_id: str
    record: str | None = None


class _Search(_Audited):
    speaker_id: str | None = None
    after: Fragment = ""
    limit: Limit = 100
    call_id: str | None = None
    since: str | None = None
    until: str | None = None
    risk: str | None = None


class History(_Search):
    """Search the records of calls, newest first."""

    outcome: history.Outcome | None = None


class Overview(_Request):
    """Figures for the calls of a day, or of another span."""

    since: str | None = None
    until: str | None = None


class Whoami(_Request):
    """The name and role of the sender's key."""


class Status(_Request):
    """The daemon's heartbeat."""


class Reload(_Request):
    pass


class Enroll(_Audited):
    """Enrol a speaker from recordings, or from a live call."""

    speaker_id: str
    replace: bool = False
    add: bool = False
    consent: str | None = None
    call_id: str | None = None
    override: str | None = None
    holder: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.replace and self.add:
            raise StreamdError("either replace a voiceprint or add to it, not both")


class CancelEnrolment(_Audited):
    """Stop enrolling from a live call, and store nothing."""

    call_id: str


class Speakers(_Request):
    """List speakers, in the order of their ids."""

    search: Fragment = ""
    after: Fragment = ""
    limit: Limit = 100
    whole: bool = False
    """Whether `search` is a whole id, apart from case, accents and outer spaces."""


class Show(_Audited):
    """One speaker's record, or one holder's."""

    speaker_id: str
    holder: str | None = None


class Delete(_Audited):
    """Erase an account or one of its holders, and pseudonymise their audit entries."""

    speaker_id: str
    holder: str | None = None


class OptOut(_Audited):
    """Erase a speaker's voiceprint, and block enrolment and verification."""

    speaker_id: str
    holder: str | None = None


class OptIn(_Audited):
    """End an opt-out."""

    speaker_id: str
    holder: str | None = None


class Unlearn(_Audited):
    """Undo what a voiceprint has learnt from calls, or from one call."""

    speaker_id: str
    holder: str | None = None
    call_id: str | None = None


class Export(_Audited):
    """All that is held about one person."""

    speaker_id: str
    holder: str | None = None


class Audit(_Search):
    """Search the audit trail, by default oldest first."""

    outcome: Fragment | None = None
    action: str | None = None
    newest_first: bool = False


class Watch(_Audited):
    """Put a voice on the watchlist, from recordings, from a live call or from a fraud group."""

    entry_id: str
    note: str | None = None
    call_id: str | None = None
    group: str | None = None
    add: bool = False
    """Whether it is more of the voice of an entry that is there already."""
    careful: bool = False
    """Whether to refuse a customer's voice, unless there is an `override`. A group always is."""
    override: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.call_id and self.group:
            raise StreamdError("give either a call or a group, not both")


class FraudGroups(_Request):
    """List the voices that have claimed several accounts, with their calls."""


class ForgetGroup(_Audited):
    """Erase the remembered voices of a fraud group."""

    group: str


class Unwatch(_Audited):
    """Take a voice off the watchlist."""

    entry_id: str


class Watchlist(_Request):
    """List the watchlist, in the order of its ids."""

    search: Fragment = ""
    after: Fragment = ""
    limit: Limit = 100


class AddAgent(_Audited):
    """Store a voice that is never the customer: one of the staff, or a recorded prompt."""

    name: str
    speaker_id: str | None = None
    replace: bool = False
    note: str | None = None
    call_id: str | None = None


class RemoveAgent(_Audited):
    """Erase an agent, and pseudonymise their audit entries."""

    name: str


class ExportAgent(_Audited):
    """All that is held about one agent."""

    name: str


class Agents(_Request):
    """List the agents, in the order of their names."""

    search: Fragment = ""
    after: Fragment = ""
    limit: Limit = 100


class Identify(_Audited):
    """Search the speakers for the voice in a recording or on a live call."""

    call_id: str | None = None
    speaker_id: str | None = None


HistoryRequest = ShowCall | Timeline | History | Overview
StateRequest = State | Status | Whoami | HistoryRequest
Search = History | Audit
CallRequest = Start | Claim | Lease | AmazonConnect | Audio | Hold | AddRisk | End
VoiceRequest = Enroll | Watch | AddAgent | Identify
"""These take their speech from audio frames, or else from the call that they name."""
PersonRequest = Enroll | Show | Delete | OptOut | OptIn | Unlearn | Export
ListRequest = Speakers | Watchlist | Agents
RightsRequest = Delete | OptOut | OptIn | Export | Unwatch | RemoveAgent | ExportAgent
LearningRequest = Confirm | Unlearn | ForgetGroup
ReadRequest = ListRequest | FraudGroups | Show | Audit | HistoryRequest
RecordRequest = ReadRequest | RightsRequest | LearningRequest
Request = CallRequest | StateRequest | VoiceRequest | RecordRequest | CancelEnrolment | Reload


class Reply(msgspec.Struct, frozen=True, omit_defaults=True):
    ok: bool
    error: str | None = None
    message: str | None = None
    call: DecisionEvent | None = None
    calls: list[DecisionEvent] | None = None
    timeline: list[Moment] | None = None
    status: Heartbeat | None = None
    host: str | None = None
    port: int | None = None
    agent_port: int | None = None
    speech_s: float | None = None
    warning: str | None = None
    other_ids: list[str] | None = None
    voice_changed: bool | None = None
    enrolment: EnrolmentEvent | None = None
    speaker: records.Record | None = None
    speakers: list[records.Record] | None = None
    watchlist: list[records.Record] | None = None
    agents: list[records.Record] | None = None
    groups: list[records.FraudGroup] | None = None
    audit: list[records.AuditEntry] | None = None
    export: records.Export | None = None
    identification: records.Identification | None = None
    record: history.CallRecord | None = None
    overview: history.Overview | None = None
    key: records.Key | None = None
    erased: bool | None = None
    similar: list[str] | None = None
    call_records: list[history.CallRecord] | None = None


OK = Reply(ok=True)

_DECODER = msgspec.json.Decoder(Request)
_OPS = ", ".join(_op(kind.__name__) for kind in get_args(Request))


def parse_request(frames: Sequence[Frame]) -> tuple[Request, Sequence[Frame]]:
    """The request, and its frames of audio."""
    if not frames or len(frames[0]) > MOST_JSON_BYTES:
        raise StreamdError(f"the first frame must be JSON of at most {MOST_JSON_BYTES} bytes")
    try:
        request: Request = _DECODER.decode(frames[0])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        hint = f"; op is one of {_OPS}" if "op`" in str(error) else ""
        raise StreamdError(f"{error}{hint}") from None
    check_audio(request, frames[1:])
    return request, frames[1:]


def takes_audio(request: Request) -> bool:
    if isinstance(request, Watch) and request.group:
        return False
    return isinstance(request, Audio) or (isinstance(request, VoiceRequest) and not request.call_id)


def check_audio(request: Request, audio: Sequence[Frame]) -> None:
    if takes_audio(request):
        if not audio or (len(audio) > 1 and isinstance(request, Audio | Identify)):
            raise StreamdError(
                "this op takes a frame of audio; only those that store a voice take more"
            )
    elif audio:
        raise StreamdError("this request takes no frame of audio")
    size = 0
    for frame in audio:
        size += len(frame)
        if len(frame) % 2:
            raise StreamdError("audio is 16-bit, so its length must be even", "bad_audio")
    if size > MOST_AUDIO_BYTES:
        minutes = MOST_AUDIO_BYTES // (16000 * 60)
        raise StreamdError(f"a request holds at most {minutes} minutes of audio", "bad_audio")


def built(kind: type[_R], fields: Mapping[str, object]) -> _R:
    """A request from what a person typed, with numbers and switches as text."""
    try:
        return msgspec.convert(fields, kind, strict=False)
    except (ValueError, RecursionError) as error:
        raise StreamdError(str(error)) from None


def actor_of(request: Request, sender: str) -> str:
    by = request.by if isinstance(request, _Audited) else None
    return f"{sender} for {by}" if by else sender


def check_id(name: str, value: str) -> None:
    fits = 0 < len(value) <= _LONGEST_ID and not value.isspace()
    if not fits or not (value.isprintable() or _is_text(value)):
        raise StreamdError(f"{name} must be 1 to {_LONGEST_ID} characters, with no control codes")


def _is_text(value: str) -> bool:
    """Some scripts need joiners, which `str.isprintable` refuses."""
    return not any(unicodedata.category(letter) in ("Cc", "Cs", "Zl", "Zp") for letter in value)
