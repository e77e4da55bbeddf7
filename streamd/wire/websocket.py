"""What every vendor's WebSocket protocol has in common. `vendors/` has a module for each."""

import base64
import binascii
import hmac
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, TypeVar
from urllib.parse import parse_qsl

import msgspec

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.wire.media import Closed, Decoder, Event, Format, Malformed, Opened

Frame = str | bytes
Parameters = Mapping[str, Any]
"""What a site adds to a stream, such as `speaker_id`, in its URL or in its first message."""
JSON_ERRORS = msgspec.DecodeError, UnicodeError, RecursionError
_T = TypeVar("_T")


class Unauthorized(StreamdError):
    def __init__(self, cause: str = "a wrong or missing credential") -> None:
        super().__init__(cause, "forbidden")


@dataclass(frozen=True)
class Handshake:
    """The HTTP request that opens a WebSocket."""

    target: str = "/"
    """The path and the query, as they were sent."""
    headers: Sequence[tuple[str, str]] = field(default=(), repr=False)
    time: float = 0
    """When it came, in Unix seconds."""

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @cached_property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.target.partition("?")[2]))

    def all(self, name: str) -> list[str]:
        """The values of the headers with this name, which is given in lower case."""
        return [value.strip() for key, value in self.headers if key.lower() == name]

    def header(self, name: str) -> str:
        return ", ".join(self.all(name))

    def tokens(self) -> list[bytes]:
        """Bearer tokens, and the passwords of Basic authentication."""
        tokens = []
        for scheme, _, value in (given.partition(" ") for given in self.all("authorization")):
            if scheme.lower() == "bearer":
                tokens.append(raw(value.strip()))
            elif scheme.lower() == "basic":
                with suppress(binascii.Error):
                    tokens.append(base64.b64decode(raw(value)).partition(b":")[2])
        return tokens


class Stream(ABC):
    """A vendor's protocol. The class knows its authentication, and an instance parses one call."""

    CREDENTIALS: ClassVar[tuple[str, ...]] = ("websocket_token",)
    """The settings that `authenticate` checks against."""

    def __init__(self, handshake: Handshake) -> None:
        self.handshake = handshake
        self.replies: list[str] = []
        """Messages for the sender. Whoever sends one takes it out."""
        self.awaits_goodbye = False
        """Whether the sender has been asked to close the stream, and has yet to."""
        self.decoder: Decoder | None = None

    @classmethod  # noqa: B027
    def check(cls, settings: Settings) -> None:
        """Raises if the vendor's settings cannot work."""

    @classmethod
    def authenticate(cls, handshake: Handshake, settings: Settings) -> str | None:
        """Raises `Unauthorized`. Returns the handshake's nonce, if it may be used only once."""
        if not is_among(settings.websocket_token, handshake.tokens()):
            raise Unauthorized
        return None

    @abstractmethod
    def push(self, frame: Frame) -> Iterator[Event]: ...

    def finish(self) -> Iterator[Event]:
        yield from self.decoder.finish() if self.decoder else ()
        yield Closed()

    def leave(self, cause: str | None) -> None:  # noqa: B027
        """Is told that the call has ended here, with the cause if that was a fault."""


class RawStream(Stream):
    """Binary frames hold audio with no header. Only the first frame says anything else."""

    @abstractmethod
    def describe(self, first: Frame) -> tuple[Opened, Format]: ...

    def push(self, frame: Frame) -> Iterator[Event]:
        if not self.decoder:
            call, form = self.describe(frame)
            self.decoder = Decoder(form)
            yield call
        if isinstance(frame, bytes):  # later text, such as key presses, is not looked at
            yield self.decoder(frame)


def is_among(secret: str | bytes, given: Iterable[str | bytes]) -> bool:
    """Compares in constant time. An empty secret is one that is not set, and matches nothing."""
    return bool(secret) and any(hmac.compare_digest(raw(secret), raw(each)) for each in given)


def raw(text: str | bytes) -> bytes:
    """The bytes that were sent, even if they are not UTF-8."""
    return text if isinstance(text, bytes) else text.encode(errors="surrogateescape")


def parse_json(data: Frame | msgspec.Raw, kind: type[_T], what: str) -> _T:
    try:
        return msgspec.json.decode(data, type=kind, strict=False)
    except JSON_ERRORS as error:
        raise Malformed(f"not {what}: {error}") from None


def json_object(frame: Frame) -> dict[str, Any]:
    """Empty if the frame is anything else."""
    if isinstance(frame, str):
        with suppress(*JSON_ERRORS):
            return msgspec.json.decode(frame, type=dict[str, Any])
    return {}


def text_of(given: Parameters, name: str) -> str:
    value = given.get(name)
    if value is not None and type(value) not in (str, int):
        raise Malformed(f"{name} must be text")
    return "" if value is None else str(value)


def opened(given: Parameters, vendors_id: str = "") -> Opened:
    """The site's own `call_id` goes before the vendor's."""
    if not (call_id := text_of(given, "call_id") or vendors_id):
        raise Malformed("neither the first message nor the URL gives call_id")
    return Opened(call_id, text_of(given, "speaker_id") or None)


def require_one_party(given: Parameters, by_default: bool = False) -> None:
    """Nothing in one channel of audio tells whether it mixes the parties, so the site has to."""
    mix = text_of(given, "mixType")
    if mix != "mono" and (mix or not by_default):
        raise Malformed("mixType must be given as mono; mixed audio includes the agent")
