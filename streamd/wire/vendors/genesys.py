"""Genesys Cloud AudioHook, version 2. Genesys is the client, and opens and closes the session."""

import base64
import json
import re
from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.wire import signatures
from streamd.wire.media import (
    LONGEST_GAP_SAMPLES,
    Decoder,
    Event,
    Format,
    Gap,
    Held,
    Malformed,
    Opened,
    Sound,
)
from streamd.wire.websocket import (
    Frame,
    Handshake,
    Stream,
    Unauthorized,
    is_among,
    parse_json,
    text_of,
)
from streamd_pipeline.units import SAMPLE_RATE

_SIGNED = (
    *("@request-target", "@authority", "x-api-key"),
    *("audiohook-organization-id", "audiohook-session-id", "audiohook-correlation-id"),
)
_PROBE = "00000000-0000-0000-0000-000000000000"
_CODECS = {"PCMU": "PCMU", "L16": "SLIN"}
_CHANNELS = [["external", "internal"], ["internal", "external"], ["external"]]
"""The best first. `external` is what the customer says, and `internal` what they hear."""
_DURATION = re.compile(r"PT(?:(\d{1,9})H)?(?:(\d{1,9})M)?(?:(\d{1,9}(?:\.\d*)?)S)?", re.ASCII)


class _Message(msgspec.Struct):
    version: Literal["2"]
    id: str
    type: str
    seq: int
    parameters: msgspec.Raw = msgspec.Raw(b"{}")


class _Open(msgspec.Struct, rename="camel"):
    organization_id: str
    conversation_id: str
    media: list[dict[str, Any]]
    custom_config: dict[str, Any] | None = None
    input_variables: dict[str, Any] | None = None


class _Details(msgspec.Struct):
    """The parameters that are read of every other message."""

    discarded: str = ""
    reason: str = ""
    code: int = 0


class GenesysStream(Stream):
    CREDENTIALS = ("genesys_api_key",)

    def __init__(self, handshake: Handshake) -> None:
        super().__init__(handshake)
        self._session = handshake.header("audiohook-session-id")
        self._seq = self._client_seq = self._error_code = 0
        self._is_open = self._is_closed = self._is_agent_first = False

    @classmethod
    def check(cls, settings: Settings) -> None:
        if settings.genesys_secret and not settings.genesys_api_key:
            raise StreamdError("genesys_secret needs genesys_api_key")
        try:
            base64.b64decode(settings.genesys_secret, validate=True)
        except ValueError:
            raise StreamdError("genesys_secret must be base64, as it is in Genesys") from None

    @classmethod
    def authenticate(cls, handshake: Handshake, settings: Settings) -> str | None:
        if not is_among(settings.genesys_api_key, [handshake.header("x-api-key")]):
            raise Unauthorized
        if not settings.genesys_secret:
            return None
        key = base64.b64decode(settings.genesys_secret)
        return signatures.verify(handshake, settings.genesys_api_key, key, _SIGNED)

    def push(self, frame: Frame) -> Iterator[Event]:
        if isinstance(frame, str):
            yield from self._take(parse_json(frame, _Message, "an AudioHook message"))
        elif self.decoder:
            sound = self.decoder(frame)
            yield Sound(sound.agent, sound.pcm) if self._is_agent_first else sound
        elif not self._is_open:
            raise Malformed("audio came before the session was open")

    def leave(self, cause: str | None) -> None:
        if self._session and not self._is_closed:
            self.awaits_goodbye = True
            why = {"reason": "error", "info": cause} if cause else {"reason": "completed"}
            self._send("disconnect", why)

    def _take(self, message: _Message) -> Iterator[Event]:
        self._session = self._session or message.id
        due, self._client_seq = self._client_seq + 1, message.seq
        if not self.awaits_goodbye:  # the fault that ends a session must not also block its close
            if message.id != self._session:
                raise Malformed("a message has another session's id")
            if message.seq != due:
                raise Malformed(f"message {due} was due, and another came")
        if message.type == "open":
            yield from self._open(parse_json(message.parameters, _Open, "an open message"))
            return
        details = parse_json(message.parameters, _Details, "an AudioHook message")
        match message.type:
            case "ping":
                self._send("pong", {})
            case "paused":
                yield Held(True)
            case "resumed":
                yield Gap(_samples(details.discarded or "PT0S"))
                yield Held(False)
            case "discarded":
                yield Gap(_samples(details.discarded))
            case "error":  # if it is fatal, a close follows
                self._error_code = details.code
            case "close":
                self._is_closed, self.awaits_goodbye = True, False
                self._send("closed", {})
                if details.reason == "error":
                    raise Malformed(f"Genesys closed the session for error {self._error_code}")
                yield from self.finish()

    def _open(self, request: _Open) -> Iterator[Event]:
        if self._is_open or self.awaits_goodbye:
            raise Malformed("a second open message")
        if self.handshake.header("audiohook-organization-id") not in ("", request.organization_id):
            raise Malformed("organizationId differs from the Audiohook-Organization-Id header")
        offers = [offer for offer in request.media if _is_usable(offer)]
        offers.sort(key=lambda offer: _CHANNELS.index(offer["channels"]))
        if request.conversation_id != _PROBE:
            if not offers:
                raise Malformed("no offer has the external channel as PCMU or L16 at 8000 Hz")
            given = (request.custom_config or {}) | (request.input_variables or {})
            yield Opened(request.conversation_id, text_of(given, "speaker_id") or None)
            codec, channels = _CODECS[offers[0]["format"]], offers[0]["channels"]
            self.decoder = Decoder(Format(codec, SAMPLE_RATE, len(channels)))
            self._is_agent_first = channels[0] == "internal"
        self._is_open = True
        self._send("opened", {"media": offers[:1]})

    def _send(self, kind: str, parameters: dict[str, Any]) -> None:
        self._seq += 1
        message = {"version": "2", "id": self._session, "type": kind, "seq": self._seq}
        message |= {"clientseq": self._client_seq, "parameters": parameters}
        self.replies.append(json.dumps(message))


def _is_usable(offer: dict[str, Any]) -> bool:
    is_audio = (offer.get("type"), offer.get("rate")) == ("audio", SAMPLE_RATE)
    return is_audio and offer.get("format") in list(_CODECS) and offer.get("channels") in _CHANNELS


def _samples(duration: str) -> int:
    if not (match := _DURATION.fullmatch(duration)):
        raise Malformed("discarded must be a duration such as PT1.5S")
    hours, minutes, seconds = (float(part or 0) for part in match.groups())
    return min(round((3600 * hours + 60 * minutes + seconds) * SAMPLE_RATE), LONGEST_GAP_SAMPLES)


VENDOR = GenesysStream
