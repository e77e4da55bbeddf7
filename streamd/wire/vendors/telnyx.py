"""Telnyx's media streaming, whose messages may come out of order."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from streamd.base.settings import Settings
from streamd.wire.media import Decoder, Event, Format
from streamd.wire.tracks import Media, Start, TrackStream
from streamd.wire.websocket import Frame, Handshake, is_among, parse_json

_MOST_WAITING = 8  # chunks, usually of 20 ms, before a missing one counts as lost


class _MediaFormat(msgspec.Struct):
    encoding: str
    sample_rate: int
    channels: int = 1


class _Start(msgspec.Struct):
    call_control_id: str
    media_format: _MediaFormat
    custom_parameters: dict[str, Any] | None = None


class _Message(msgspec.Struct):
    start: _Start


@dataclass
class _Order:
    """Puts one track's chunks in order."""

    last: int | None = None
    waiting: dict[int, Media] = field(default_factory=dict)

    def add(self, number: int, media: Media) -> None:
        if self.last is None or number > self.last:  # else it is a repeat, or too late
            self.waiting[number] = media

    def release(self, most_waiting: int) -> Iterator[Media]:
        while self.waiting:
            first = min(self.waiting)
            if first > (self.last or 0) + 1 and len(self.waiting) <= most_waiting:
                return
            self.last = first
            yield self.waiting.pop(first)


class TelnyxStream(TrackStream):
    def __init__(self, handshake: Handshake) -> None:
        super().__init__(handshake)
        self._outbound, self._inbound = _Order(), _Order()

    @classmethod
    def authenticate(cls, handshake: Handshake, settings: Settings) -> str | None:
        if is_among(settings.websocket_token, handshake.all("x-telnyx-streaming-auth-token")):
            return None
        return super().authenticate(handshake, settings)

    def read_start(self, frame: Frame) -> Start:
        start = parse_json(frame, _Message, "Telnyx's start message").start
        given, form = self.handshake.query | (start.custom_parameters or {}), start.media_format
        codec = form.encoding.upper().replace("L16", "SLIN")
        parsed = Format.parse(f"{codec}/{form.sample_rate}/{form.channels}")
        return Start(start.call_control_id, given, parsed)

    def play(self, media: Media, decoder: Decoder) -> Iterator[Event]:
        if media.chunk is None:
            yield from super().play(media, decoder)
            return
        order = self._inbound if media.track.startswith("inbound") else self._outbound
        order.add(media.chunk, media)
        for due in order.release(_MOST_WAITING):
            yield from super().play(due, decoder)

    def finish(self) -> Iterator[Event]:
        if self.decoder:
            for media in (*self._outbound.release(0), *self._inbound.release(0)):
                yield from super().play(media, self.decoder)
        yield from super().finish()


VENDOR = TelnyxStream
