"""Asterisk's chan_websocket: MEDIA_START, as words or as JSON, and then the channel's audio."""

import re
from typing import Any

from streamd.wire.media import Format, Malformed, Opened
from streamd.wire.websocket import Frame, RawStream, json_object, opened, require_one_party, text_of

_FORMATS = {
    "ulaw": Format("PCMU"),
    "alaw": Format("PCMA"),
    "g722": Format("G722"),
    "slin": Format("SLIN"),
    "slin44": Format("SLIN", 44100),
    **{f"slin{khz}": Format("SLIN", 1000 * khz) for khz in (12, 16, 24, 32, 48, 96, 192)},
}


class AsteriskStream(RawStream):
    def describe(self, first: Frame) -> tuple[Opened, Format]:
        start = json_object(first) or _words(first)
        if start.get("event") != "MEDIA_START":
            raise Malformed("a stream from Asterisk must start with MEDIA_START")
        variables = start.get("channel_variables")
        given = (variables if isinstance(variables, dict) else {}) | self.handshake.query
        require_one_party(given, by_default=True)
        call, name = opened(given, text_of(start, "channel_id")), text_of(start, "format")
        if not name and (rate := text_of(given, "sampleRate")):  # early releases name no format
            return call, Format.parse(f"SLIN/{rate.replace('k', '000')}")
        if name not in _FORMATS:
            raise Malformed(
                f"the format {name[:20]!r} is not ulaw, alaw, g722 or slin; dial c(slin)"
            )
        return call, _FORMATS[name]


def _words(frame: Frame) -> dict[str, Any]:
    """From `EVENT key:value key:value`."""
    event, *pairs = re.split(r"\s+", frame if isinstance(frame, str) else "")
    return {key: value for key, _, value in (p.partition(":") for p in pairs)} | {"event": event}


VENDOR = AsteriskStream
