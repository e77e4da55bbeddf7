"""Plivo's audio streams, and its V3 signature."""

import base64
import hmac
import re
from urllib.parse import parse_qs, unquote

import msgspec

from streamd.base.settings import Settings
from streamd.wire.tracks import MediaFormat, Start, TrackStream
from streamd.wire.websocket import Frame, Handshake, Unauthorized, is_among, parse_json, raw


class _Start(msgspec.Struct, rename="camel"):
    call_id: str
    media_format: MediaFormat
    tracks: tuple[str, ...] = ("inbound",)


class _Message(msgspec.Struct):
    start: _Start
    extra_headers: str | None = None


class PlivoStream(TrackStream):
    CREDENTIALS = ("plivo_auth_token",)
    HAS_EXACT_TIMES = False

    @classmethod
    def authenticate(cls, handshake: Handshake, settings: Settings) -> str | None:
        """Plivo's own libraries differ on the scheme of the signed URL, so any will do."""
        nonce = handshake.header("x-plivo-signature-v3-nonce")
        given = [each.strip() for each in handshake.header("x-plivo-signature-v3").split(",")]
        values = parse_qs(handshake.target.partition("?")[2], keep_blank_values=True)
        query = "&".join(f"{name}={values[name][0]}" for name in sorted(values))
        url = handshake.header("host") + unquote(handshake.path) + (query and f"?{query}")
        is_signed_whole = all(len(each) == 1 for each in values.values())
        if settings.plivo_auth_token and nonce and is_signed_whole:
            for scheme in ("https", "http", "wss", "ws"):
                text = raw(f"{scheme}://{url}.{nonce}")
                digest = hmac.digest(settings.plivo_auth_token.encode(), text, "sha256")
                if is_among(base64.b64encode(digest), given):
                    return nonce
        raise Unauthorized

    def read_start(self, frame: Frame) -> Start:
        message = parse_json(frame, _Message, "Plivo's start message")
        pairs = (pair.partition("=") for pair in re.split("[;,]", message.extra_headers or ""))
        given = {name.strip(): value.strip() for name, _, value in pairs} | self.handshake.query
        start = message.start
        return Start(start.call_id, given, start.media_format.parse(), start.tracks)


VENDOR = PlivoStream
