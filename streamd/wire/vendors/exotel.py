"""Exotel's Stream and Voicebot applets."""

from typing import Any

import msgspec

from streamd.wire.tracks import MediaFormat, Start, TrackStream
from streamd.wire.websocket import Frame, parse_json, require_one_party

_SIXTEEN_BITS = "base64", "raw", "slin", "raw/slin", "audio/x-raw"  # Exotel's names for one format


class _MediaFormat(msgspec.Struct):
    sample_rate: int
    encoding: str = "raw/slin"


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
        encoding = "SLIN" if form.encoding.lower() in _SIXTEEN_BITS else form.encoding
        parsed = MediaFormat(encoding, form.sample_rate).parse()
        return Start(start.call_sid, given, parsed, start.tracks or ("inbound",))


VENDOR = ExotelStream
