"""Requests and replies on the control socket. docs/protocol.md is the reference."""

import unicodedata
from collections.abc import Sequence
from typing import Annotated, get_args

import msgspec

from streamd.errors import StreamdError
from streamd.wire.events import DecisionEvent, Heartbeat

MOST_AUDIO_BYTES = 64 * 1024 * 1024
_MOST_JSON_BYTES = 16 * 1024
_LONGEST_ID = 256

Share = Annotated[float, msgspec.Meta(ge=0.00001, le=0.2)]


class _Request(msgspec.Struct, tag_field="op", tag=str.lower, forbid_unknown_fields=True):
    def __post_init__(self) -> None:
        for name in ("call_id", "speaker_id"):
            if (value := getattr(self, name, None)) is not None:
                check_id(name, value)


class Start(_Request):
    call_id: str
    speaker_id: str | None = None
    false_accept: Share | None = None


class Lease(_Request):
    call_id: str
    speaker_id: str | None = None
    false_accept: Share | None = None
    peer: str | None = None
    formats: dict[Annotated[int, msgspec.Meta(ge=0, le=127)], str] = {}


class Claim(_Request):
    call_id: str
    speaker_id: str
    false_accept: Share | None = None


class Audio(_Request):
    call_id: str


class Hold(_Request):
    call_id: str
    held: bool = True


class End(_Request):
    call_id: str


class Enroll(_Request):
    speaker_id: str
    replace: bool = False


class State(_Request):
    call_id: str | None = None


class Status(_Request):
    pass


Request = Start | Claim | Lease | Audio | Hold | End | Enroll | State | Status


class Reply(msgspec.Struct, frozen=True, omit_defaults=True):
    ok: bool
    error: str | None = None
    message: str | None = None
    call: DecisionEvent | None = None
    calls: list[DecisionEvent] | None = None
    speech_s: float | None = None
    status: Heartbeat | None = None
    host: str | None = None
    port: int | None = None


_DECODER = msgspec.json.Decoder(Request)
_OPS = ", ".join(kind.__name__.lower() for kind in get_args(Request))


def parse_request(frames: Sequence[bytes]) -> tuple[Request, Sequence[bytes]]:
    """The request and its audio: one frame for `audio`, one per recording for `enroll`."""
    if not frames or len(frames[0]) > _MOST_JSON_BYTES:
        raise StreamdError(f"the first frame must be JSON of at most {_MOST_JSON_BYTES} bytes")
    try:
        request: Request = _DECODER.decode(frames[0])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        hint = f"; op is one of {_OPS}" if "op`" in str(error) else ""
        raise StreamdError(f"{error}{hint}") from None
    audio = frames[1:]
    if bool(audio) != isinstance(request, Audio | Enroll) or (
        isinstance(request, Audio) and len(audio) > 1
    ):
        raise StreamdError("audio takes one more frame, enroll one or more, and other ops none")
    if any(len(frame) % 2 for frame in audio):
        raise StreamdError("audio is 16-bit, so its length must be even", "bad_audio")
    if sum(map(len, audio)) > MOST_AUDIO_BYTES:
        raise StreamdError(f"a request holds at most {MOST_AUDIO_BYTES} bytes", "bad_audio")
    return request, audio


def check_id(name: str, value: str) -> None:
    fits = 0 < len(value) <= _LONGEST_ID and not value.isspace()
    if not fits or not (value.isprintable() or _is_text(value)):
        raise StreamdError(f"{name} must be 1 to {_LONGEST_ID} characters, with no control codes")


def _is_text(value: str) -> bool:
    """Some scripts need joiners, which `str.isprintable` refuses."""
    return not any(unicodedata.category(letter) in ("Cc", "Cs", "Zl", "Zp") for letter in value)
