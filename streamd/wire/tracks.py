"""The protocol that Twilio began and other carriers copy: JSON messages with base64 audio.

A `start` message describes the call. Each `media` message then holds a piece of one track.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple

import msgspec

from streamd.wire.media import (
    LONGEST_GAP_SAMPLES,
    AgentSound,
    Decoder,
    Event,
    Format,
    Gap,
    Malformed,
)
from streamd.wire.websocket import (
    JSON_ERRORS,
    Frame,
    Handshake,
    Parameters,
    Stream,
    opened,
    require_one_party,
    text_of,
)
from streamd_pipeline.units import SAMPLE_RATE

_EXACT_SLACK_SAMPLES = 80  # timestamps are whole milliseconds, and wander a little
_ROUGH_SLACK_SAMPLES = SAMPLE_RATE // 2
_CODECS = {"audio/x-mulaw": "PCMU", "audio/x-alaw": "PCMA", "audio/x-l16": "SLIN"}


class Start(NamedTuple):
    call_id: str
    """The vendor's."""
    given: Parameters
    format: Format
    tracks: Sequence[str] = ("inbound", "outbound")


class MediaFormat(msgspec.Struct, rename="camel"):
    encoding: str = "audio/x-mulaw"
    sample_rate: int = SAMPLE_RATE
    channels: int = 1

    def parse(self) -> Format:
        codec = _CODECS.get(self.encoding.lower().partition(";")[0], self.encoding)
        return Format.parse(f"{codec}/{self.sample_rate}/{self.channels}")


class Media(msgspec.Struct):
    payload: bytes
    track: str = "inbound"
    timestamp: int | None = None
    """In milliseconds."""
    chunk: int | None = None


class _Message(msgspec.Struct):
    event: str
    media: Media | None = None


_MESSAGES = msgspec.json.Decoder(_Message, strict=False)


class TrackStream(Stream):
    HAS_EXACT_TIMES: ClassVar[bool] = True
    """False if timestamps may say when audio was sent. They then show only long gaps."""

    def __init__(self, handshake: Handshake) -> None:
        super().__init__(handshake)
        self._agent_decoder: Decoder | None = None
        self._track = "inbound"
        self._due: int | None = None
        self._slack = _EXACT_SLACK_SAMPLES if self.HAS_EXACT_TIMES else _ROUGH_SLACK_SAMPLES

    @abstractmethod
    def read_start(self, frame: Frame) -> Start: ...

    def push(self, frame: Frame) -> Iterator[Event]:
        try:
            message = _MESSAGES.decode(frame)
        except JSON_ERRORS as error:
            raise Malformed(f"not a message of a media stream: {error}") from None
        if message.event == "media":
            if not self.decoder or not message.media:
                raise Malformed("a media message before start, or without its media")
            yield from self.play(message.media, self.decoder)
        elif message.event == "start":
            if self.decoder:
                raise Malformed("a second start message")
            yield self._open(self.read_start(frame))
        elif message.event == "stop":
            yield from self.finish()

    def play(self, media: Media, decoder: Decoder) -> Iterator[Event]:
        if media.track.removesuffix("_track") != self._track:
            yield self._agent_sound(media, decoder.format)
            return
        if media.timestamp is not None:
            at = media.timestamp * SAMPLE_RATE // 1000
            if self._due is not None and self._slack < at - self._due < LONGEST_GAP_SAMPLES:
                yield from decoder.finish()
                yield Gap(at - self._due)
            self._due = at + _samples(media, decoder.format)
        yield decoder(media.payload)

    def _open(self, start: Start) -> Event:
        require_one_party(start.given, by_default=True)
        self._track = text_of(start.given, "caller_track") or "inbound"
        if self._track not in [track.removesuffix("_track") for track in start.tracks]:
            raise Malformed(f"the stream lacks the caller's track, {self._track[:20]!r}")
        self.decoder = Decoder(start.format)
        return opened(start.given, start.call_id)

    def _agent_sound(self, media: Media, form: Format) -> AgentSound:
        """The tracks' timestamps count from the same moment."""
        self._agent_decoder, lead = self._agent_decoder or Decoder(form), None
        if self.HAS_EXACT_TIMES and media.timestamp is not None and self._due is not None:
            lead = media.timestamp * SAMPLE_RATE // 1000 + _samples(media, form) - self._due
        return AgentSound(self._agent_decoder(media.payload).pcm, lead)


def _samples(media: Media, form: Format) -> int:
    return len(media.payload) // form.frame_bytes * SAMPLE_RATE // form.rate
