"""Twilio Media Streams, and SignalWire's variant, which sends a token and no signature."""

import base64
import hmac

import msgspec

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.wire.tracks import MediaFormat, Start, TrackStream
from streamd.wire.websocket import Frame, Handshake, is_among, parse_json


class _Start(msgspec.Struct, rename="camel"):
    call_sid: str
    tracks: tuple[str, ...] = ("inbound",)
    custom_parameters: dict[str, str] | None = None
    media_format: MediaFormat = msgspec.field(default_factory=MediaFormat)


class _Message(msgspec.Struct):
    start: _Start


class TwilioStream(TrackStream):
    CREDENTIALS = "websocket_token", "twilio_auth_token"

    @classmethod
    def check(cls, settings: Settings) -> None:
        if bool(settings.twilio_auth_token) != bool(settings.twilio_url):
            raise StreamdError("twilio_auth_token and twilio_url are needed together")

    @classmethod
    def authenticate(cls, handshake: Handshake, settings: Settings) -> str | None:
        token, given = settings.twilio_auth_token, handshake.all("x-twilio-signature")
        if token and any(is_among(s, given) for s in signatures(token, settings.twilio_url)):
            return None
        return super().authenticate(handshake, settings)

    def read_start(self, frame: Frame) -> Start:
        start = parse_json(frame, _Message, "Twilio's start message").start
        given = start.custom_parameters or {}
        return Start(start.call_sid, given, start.media_format.parse(), start.tracks)


def signatures(auth_token: str, public_url: str) -> list[bytes]:
    """Twilio signs the URL alone, and may or may not end it with a slash."""
    urls = (public_url.rstrip("/") + end for end in ("", "/"))
    digests = (hmac.digest(auth_token.encode(), url.encode(), "sha1") for url in urls)
    return [base64.b64encode(digest) for digest in digests]


VENDOR = TwilioStream
