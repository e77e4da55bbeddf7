"""What switches send over a WebSocket: Twilio's JSON messages, or metadata and raw audio."""

import base64
import hmac
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from streamd.wire.media import (
    LONGEST_GAP_SAMPLES,
    AgentSound,
    Closed,
    Decoder,
    Event,
    Format,
    Gap,
    Malformed,
    Opened,
)
from streamd_pipeline.units import SAMPLE_RATE

_CLOCK_SLACK_SAMPLES = 80  # timestamps are whole milliseconds, and wander a little


def twilio_signatures(auth_token: str, public_url: str) -> list[bytes]:
    """Twilio signs the URL alone, and may or may not end it with a slash."""
    urls = (public_url.rstrip("/") + end for end in ("", "/"))
    digests = (hmac.digest(auth_token.encode(), url.encode(), "sha1") for url in urls)
    return [base64.b64encode(digest) for digest in digests]


class _MediaFormat(msgspec.Struct, rename="camel"):
    encoding: str = "audio/x-mulaw"
    sample_rate: int = SAMPLE_RATE
    channels: int = 1


class _Start(msgspec.Struct, rename="camel"):
    call_sid: str
    tracks: tuple[str, ...] = ("inbound",)
    custom_parameters: dict[str, str] | None = None
    media_format: _MediaFormat = msgspec.field(default_factory=_MediaFormat)


class _Media(msgspec.Struct):
    payload: bytes
    track: str = "inbound"
    timestamp: int | None = None


class _Message(msgspec.Struct):
    event: str
    start: _Start | None = None
    media: _Media | None = None


_MESSAGES = msgspec.json.Decoder(_Message, strict=False)


class TwilioStream:
    """Twilio Media Streams, and SignalWire's variant."""

    def __init__(self) -> None:
        self._decoder: Decoder | None = None
        self._agent_decoder: Decoder | None = None
        self._track = "inbound"
        self._due: int | None = None

    def push(self, frame: str | bytes) -> Iterator[Event]:
        try:
            message = _MESSAGES.decode(frame)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise Malformed(f"not a Twilio message: {error}") from None
        if message.event == "media":
            if not self._decoder or not message.media:
                raise Malformed("a media message before start, or without its media")
            if message.media.track.removesuffix("_track") == self._track:
                yield from self._play(message.media, self._decoder)
            else:
                yield self._agent_sound(message.media, self._decoder.format)
        elif message.event == "start":
            if self._decoder or not message.start:
                raise Malformed("a second start message, or one without its start")
            yield self._open(message.start)
        elif message.event == "stop":
            yield from self.finish()

    def finish(self) -> Iterator[Event]:
        yield from self._decoder.finish() if self._decoder else ()
        yield Closed()

    def _open(self, start: _Start) -> Opened:
        given, form = start.custom_parameters or {}, start.media_format
        self._track = given.get("caller_track", "inbound")
        if self._track not in [track.removesuffix("_track") for track in start.tracks]:
            raise Malformed(f"the stream lacks the caller's track, {self._track[:20]!r}")
        codecs = {"audio/x-mulaw": "PCMU", "audio/x-alaw": "PCMA", "audio/x-l16": "SLIN"}
        codec = codecs.get(form.encoding.lower(), form.encoding)
        self._decoder = Decoder(Format.parse(f"{codec}/{form.sample_rate}/{form.channels}"))
        return Opened(given.get("call_id") or start.call_sid, given.get("speaker_id") or None)

    def _play(self, media: _Media, decoder: Decoder) -> Iterator[Event]:
        if media.timestamp is not None:
            at, form = media.timestamp * SAMPLE_RATE // 1000, decoder.format
            if (
                self._due is not None
                and _CLOCK_SLACK_SAMPLES < at - self._due < LONGEST_GAP_SAMPLES
            ):
                yield from decoder.finish()
                yield Gap(at - self._due)
            self._due = at + _samples(media, form)
        yield decoder(media.payload)

    def _agent_sound(self, media: _Media, form: Format) -> AgentSound:
        """The tracks' timestamps count from the same moment."""
        self._agent_decoder, lead = self._agent_decoder or Decoder(form), None
        if media.timestamp is not None and self._due is not None:
            lead = media.timestamp * SAMPLE_RATE // 1000 + _samples(media, form) - self._due
        return AgentSound(self._agent_decoder(media.payload).pcm, lead)


def _samples(media: _Media, form: Format) -> int:
    return len(media.payload) // form.frame_bytes * SAMPLE_RATE // form.rate


class BinaryStream:
    """FreeSWITCH's mod_audio_stream and jambonz: perhaps a text frame, then 16-bit audio."""

    def __init__(self, query: Mapping[str, str]) -> None:
        self._query = query
        self._decoder: Decoder | None = None

    def push(self, frame: str | bytes) -> Iterator[Event]:
        if not self._decoder:
            given = {**self._query, **_json_object(frame)}
            self._decoder = Decoder(_format(given))
            call_id = _text(given, "call_id") or _text(given, "callSid")
            if not call_id:
                raise Malformed("neither the metadata nor the URL gives call_id or callSid")
            yield Opened(call_id, _text(given, "speaker_id") or None)
        if isinstance(frame, bytes):  # later text, such as key presses, is not looked at
            yield self._decoder(frame)

    def finish(self) -> Iterator[Event]:
        yield from self._decoder.finish() if self._decoder else ()
        yield Closed()


class AnyStream:
    """The first frame tells which of the two protocols it is."""

    def __init__(self, query: Mapping[str, str]) -> None:
        self._parser: TwilioStream | BinaryStream = BinaryStream(query)
        self._is_first = True

    def push(self, frame: str | bytes) -> Iterator[Event]:
        if self._is_first and _json_object(frame).get("event") in ("connected", "start", "media"):
            self._parser = TwilioStream()
        self._is_first = False
        return self._parser.push(frame)

    def finish(self) -> Iterator[Event]:
        return self._parser.finish()


def _json_object(frame: str | bytes) -> dict[str, Any]:
    """Metadata is free text, so it need not be JSON."""
    if isinstance(frame, str):
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            return msgspec.json.decode(frame, type=dict[str, Any])
    return {}


def _text(given: Mapping[str, Any], name: str) -> str:
    value = given.get(name)
    if value is not None and type(value) not in (str, int):
        raise Malformed(f"{name} must be text")
    return "" if value is None else str(value)


def _format(given: Mapping[str, Any]) -> Format:
    """Nothing in raw audio tells its rate or whose it is, so the sender has to."""
    mix, rate = _text(given, "mixType"), _text(given, "sampleRate")
    if mix not in ("mono", "stereo"):
        raise Malformed("mixType must be given as mono or stereo; mixed audio includes the agent")
    if not rate:
        raise Malformed("neither the metadata nor the URL gives sampleRate")
    rate = rate.replace("k", "000")
    return Format("SLIN", Format.parse(f"SLIN/{rate}").rate, 2 if mix == "stereo" else 1)
