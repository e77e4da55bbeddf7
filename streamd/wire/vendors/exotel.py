"""Exotel's Stream and Voicebot applets."""

import re
from typing import Any

import msgspec

from streamd.wire.media import Format
from streamd.wire.tracks import Start, TrackStream
from streamd.wire.websocket import Frame, parse_json, require_one_party


class _MediaFormat(msgspec.Struct):
    sample_rate: int
    encoding: str = ""

    @property
    def codec(self) -> str:
        """Exotel's 16-bit audio goes by many names, even "base64", so only G.711 is looked for."""
        law = re.search("([ua])-?law|pcm([ua])", self.encoding.lower())
        return f"PCM{law[1] or law[2]}" if law else "SLIN"


class _Start(msgspec.Struct):
    call_sid: str
    media_format: _MediaFormat
    custom_parameters: dict[str, Any] | None = None
    tracks: tuple[str, ...] = ()


class _Message(msgspec.Struct):
    start: _Start


class ExotelStream(TrackStream):
    HAS_EXACT_TIMES = False

    def read_start(self, frame: Frame) -> Start:
        start = parse_json(frame, _Message, "Exotel's start message").start
        given, form = self.handshake.query | (start.custom_parameters or {}), start.media_format
        require_one_party(given)
        parsed = Format.parse(f"{form.codec}/{form.sample_rate}")
        return Start(start.call_sid, given, parsed, start.tracks or ("inbound",))


VENDOR = ExotelStream
