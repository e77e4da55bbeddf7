"""The body and the signature of a Standard Webhook. docs/webhooks.md is the reference."""

import base64
import hmac
import secrets
import time
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import msgspec

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.wire.events import DecisionEvent, EnrolmentEvent, timestamp
from streamd.wire.history import outcome_for
from streamd.wire.requests import Enroll, Reply


@dataclass(frozen=True)
class Webhook:
    """The names are apart from `data`, so that an erasure can replace them while it waits."""

    type: str
    call_id: str | None
    speaker_id: str | None
    holder: str | None
    data: dict[str, Any]
    time: float = field(default_factory=time.time)
    id: str = field(default_factory=lambda: f"msg_{secrets.token_hex(12)}")

    def body(self, is_latest: bool) -> bytes:
        """As of now: an accept that has run out, or has been overtaken, is no longer one."""
        data = {"call_id": self.call_id, "speaker_id": self.speaker_id, "holder": self.holder}
        data |= self.data
        if "valid_for_s" in data:
            expiry = self.time + self.data["valid_for_s"]
            data |= {"valid_until": timestamp(expiry), "decided": data["decision"]}
            is_current = is_latest and time.time() < expiry
            if data["decision"] == "accept" and not data["final"] and not is_current:
                data |= {"decision": "undecided", "reason": "stale"}
        body = {"type": self.type, "timestamp": timestamp(self.time), "data": data}
        return msgspec.json.encode(body)


def about_call(kind: str, event: DecisionEvent, record: str) -> Webhook:
    data = msgspec.to_builtins(event) | {"record": record}
    if event.summary:
        data |= {"valid_for_s": 0, "outcome": outcome_for(event.decision, event.summary.ended_by)}
    del data["v"], data["type"]
    return Webhook(kind, data.pop("call_id"), data.pop("speaker_id"), data.pop("holder"), data)


def about_enrolment(request: Enroll, result: Reply | EnrolmentEvent) -> Webhook:
    """It leaves out messages and warnings, which may name other people."""
    kind = "enrolment.refused" if result.error else "enrolment.enrolled"
    data = {name: getattr(result, name) for name in ("speech_s", "voice_changed", "error")}
    return Webhook(kind, request.call_id, request.speaker_id, request.holder, data)


@dataclass(frozen=True)
class Receiver:
    url: str = field(repr=False)
    keys: tuple[bytes, ...] = field(repr=False)

    @classmethod
    def of(cls, settings: Settings) -> "Receiver | None":
        keys = tuple(map(_key, settings.webhook_secret.split()))
        if not settings.webhook_url:
            return None
        if not keys:
            raise StreamdError("webhook_url needs a webhook_secret; see docs/webhooks.md")
        try:
            parts = urlsplit(settings.webhook_url)
            is_whole = bool(parts.hostname) and parts.port != 0
        except ValueError:
            is_whole = False
        if not is_whole:
            raise StreamdError("webhook_url must have a host, and any port must be a number")
        return cls(settings.webhook_url, keys)

    def headers(self, message_id: str, body: bytes) -> dict[str, str]:
        now = str(int(time.time()))
        signed = b".".join([message_id.encode(), now.encode(), body])
        digests = (base64.b64encode(hmac.digest(key, signed, "sha256")) for key in self.keys)
        return {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": now,
            "webhook-signature": " ".join(f"v1,{digest.decode()}" for digest in digests),
        }


def _key(secret: str) -> bytes:
    text = secret.removeprefix("whsec_").rstrip("=")
    try:
        key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        key = b""
    if not 24 <= len(key) <= 64:
        raise StreamdError("webhook_secret must be whsec_ and then 24 to 64 bytes in base64")
    return key
