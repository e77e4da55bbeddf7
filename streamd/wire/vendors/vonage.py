"""Vonage's WebSocket endpoints: a text frame, then 16-bit audio of all that the endpoint hears."""

import base64
import hmac
import re

import msgspec

from streamd.base.settings import Settings
from streamd.wire.media import Format, Malformed, Opened
from streamd.wire.websocket import (
    Frame,
    Handshake,
    RawStream,
    Unauthorized,
    is_among,
    json_object,
    opened,
    require_one_party,
    text_of,
)

_OLDEST_TOKEN_S = 300


class _Claims(msgspec.Struct):
    iat: float
    exp: float | None = None


class VonageStream(RawStream):
    CREDENTIALS = "websocket_token", "vonage_signature_secret"

    @classmethod
    def authenticate(cls, handshake: Handshake, settings: Settings) -> str | None:
        """Vonage signs a JSON Web Token with HS256, whatever the token's own header may say."""
        secret = settings.vonage_signature_secret.encode()
        for token in handshake.tokens() if secret else ():
            signed, _, signature = token.rpartition(b".")
            right = base64.urlsafe_b64encode(hmac.digest(secret, signed, "sha256")).rstrip(b"=")
            if is_among(right, [signature]):
                _check_age(signed.partition(b".")[2], handshake.time)
                return right.decode()
        return super().authenticate(handshake, settings)

    def describe(self, first: Frame) -> tuple[Opened, Format]:
        given = self.handshake.query | json_object(first)
        kind = text_of(given, "content-type").lower().replace(" ", "")
        if not (match := re.fullmatch(r"audio/l16;rate=(\d+)", kind)):
            raise Malformed("Vonage's first message must give a content-type of audio/l16;rate=N")
        require_one_party(given)
        return opened(given), Format.parse(f"SLIN/{match[1]}")


def _check_age(payload: bytes, now: float) -> None:
    try:
        claims = msgspec.json.decode(base64.urlsafe_b64decode(payload + b"=="), type=_Claims)
    except ValueError:
        raise Unauthorized("the token lacks iat, the time when it was made") from None
    is_recent = now - _OLDEST_TOKEN_S <= claims.iat <= now + _OLDEST_TOKEN_S
    if not is_recent or (claims.exp is not None and claims.exp < now):
        raise Unauthorized("the token is out of date; check this machine's clock")


VENDOR = VonageStream
