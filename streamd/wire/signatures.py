"""HTTP Message Signatures (RFC 9421) with HMAC-SHA256, as Genesys signs a handshake."""

import base64
import hmac
import re
from collections.abc import Collection

from streamd.wire.websocket import Handshake, Unauthorized, is_among, raw

_OLDEST_S = 10
_SHORTEST_NONCE = 22
_PARAMETER = r';([a-z]+)=(?:"((?:[^"\\]|\\.)*)"|([0-9]{1,15}))'
_INPUT = re.compile(rf'([\w.*-]+)=(\(((?:"[@a-z0-9-]+" ?){{1,32}})\)((?:{_PARAMETER})*))')


def verify(handshake: Handshake, key_id: str, key: bytes, required: Collection[str]) -> str:
    """Returns the nonce, which the caller must not accept twice."""
    if not (match := _INPUT.fullmatch(handshake.header("signature-input"))):
        raise Unauthorized("the request is not signed")
    label, described, names = match[1], match[2], re.findall('"(.+?)"', match[3])
    if missing := [name for name in required if name not in names]:
        raise Unauthorized(f"the signature does not cover {missing[0]}")
    derived = {
        "@request-target": handshake.target,
        "@authority": handshake.header("host").lower().removesuffix(":443"),
    }
    lines = [f'"{name}": {derived.get(name) or handshake.header(name)}' for name in names]
    text = "\n".join([*lines, f'"@signature-params": {described}'])
    right = base64.b64encode(hmac.digest(key, raw(text), "sha256")).decode()
    if not is_among(f"{label}=:{right}:", handshake.all("signature")):
        raise Unauthorized("the signature is wrong; a proxy must pass on the Host and the path")

    parameters = re.findall(_PARAMETER, match[4])
    texts = {name: re.sub(r"\\(.)", r"\1", value) for name, value, _ in parameters}
    times = {name: int(number) for name, _, number in parameters if number}
    if (texts.get("keyid"), texts.get("alg", "hmac-sha256")) != (key_id, "hmac-sha256"):
        raise Unauthorized("the signature names another key or algorithm")
    now = handshake.time
    if abs(now - times.get("created", 0)) > _OLDEST_S or times.get("expires", now) < now:
        raise Unauthorized("the signature is out of date; check this machine's clock")
    if len(nonce := texts.get("nonce", "")) < _SHORTEST_NONCE:
        raise Unauthorized(f"the signature needs a nonce of {_SHORTEST_NONCE} characters")
    return nonce
