"""SRTP (RFC 3711), with keys that come in the SDP (SDES, RFC 4568). No message quotes a key."""

import base64
import hashlib
import re
import struct
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import pylibsrtp
from pylibsrtp import Policy

from streamd.wire.media import Malformed
from streamd.wire.rtp import is_rtcp, wrapped


class _Suite(NamedTuple):
    profile: int
    key_bytes: int
    """With the salt."""
    tag_bytes: tuple[int, int]
    """How much of an RTP and of an RTCP packet follows its key's id."""


_SUITES = {
    "AES_CM_128_HMAC_SHA1_80": _Suite(Policy.SRTP_PROFILE_AES128_CM_SHA1_80, 30, (10, 10)),
    "AES_CM_128_HMAC_SHA1_32": _Suite(Policy.SRTP_PROFILE_AES128_CM_SHA1_32, 30, (4, 10)),
    "AEAD_AES_128_GCM": _Suite(Policy.SRTP_PROFILE_AEAD_AES_128_GCM, 28, (0, 0)),
    "AEAD_AES_256_GCM": _Suite(Policy.SRTP_PROFILE_AEAD_AES_256_GCM, 44, (0, 0)),
}
# One key, perhaps with a lifetime and an id. Of the session parameters, only those that a receiver
# may ignore: the others turn protection off, or ask for what libsrtp cannot do.
_LINE = re.compile(
    r"(?P<tag>\d{1,9})\s+(?P<suite>\w+)\s+inline:(?P<key>[A-Z0-9+/]+)=*"
    r"(\|(2\^)?\d+)?(\|\d+:(?P<id_bytes>\d{1,3}))?(\s+(WSH=\d+|-\S+))*\s*",
    re.ASCII | re.IGNORECASE,
)
_MOST_SOURCES = 1024  # under one key; libsrtp keeps state for each
_STRIDE = 30_000  # packets, under the half of the sequence numbers that a receiver can follow
_LONGEST_STREAM = 1 << 26  # packets, which is about two weeks


@dataclass(frozen=True)
class Crypto:
    """An a=crypto line."""

    tag: str = field(compare=False)
    suite: str
    key: bytes = field(repr=False)
    id_bytes: int = 0
    """The length of the key's id (MKI) in each packet."""

    @classmethod
    def parse(cls, text: str) -> "Crypto | None":
        """None if we cannot use it."""
        if (line := _LINE.fullmatch(text)) and (suite := line["suite"].upper()) in _SUITES:
            with suppress(ValueError):
                key = base64.b64decode(line["key"] + "==")
                if len(key) == _SUITES[suite].key_bytes:
                    return cls(line["tag"], suite, key, int(line["id_bytes"] or 0))
        return None

    def answer(self, seed: bytes) -> str:
        """We send no audio, but an answer must have a key of its own."""
        key = hashlib.shake_256(seed + self.suite.encode()).digest(len(self.key))
        return f"{self.tag} {self.suite} inline:{base64.b64encode(key).decode()}"

    def session(self, direction: int = Policy.SSRC_ANY_INBOUND) -> pylibsrtp.Session:
        return pylibsrtp.Session(Policy(self.key, direction, 0, _SUITES[self.suite].profile))


class _Context(NamedTuple):
    crypto: Crypto
    session: pylibsrtp.Session

    def open(self, data: bytes, is_control: bool) -> bytes:
        if id_bytes := self.crypto.id_bytes:  # there is one key, and its id is not authenticated
            tag_at = len(data) - _SUITES[self.crypto.suite].tag_bytes[is_control]
            data = data[: max(0, tag_at - id_bytes)] + data[tag_at:]
        return self.session.unprotect_rtcp(data) if is_control else self.session.unprotect(data)


class Decrypter:
    """One m-line's packets. After a new key, the old one holds until the new one has been used."""

    def __init__(self, crypto: Crypto) -> None:
        self._crypto = crypto
        self._current = _Context(crypto, crypto.session())
        self._next: list[_Context] = []
        self._sources: set[bytes] = set()
        self._source, self._index = b"", 0  # of the latest RTP, counted on past the wrap

    def rekey(self, crypto: Crypto) -> None:
        """Senders differ on whether the count of packets starts again, so both are tried."""
        if crypto != self._crypto:
            self._next = [_Context(crypto, crypto.session())]
            if 0 < self._index < _LONGEST_STREAM:
                self._next.append(_Context(crypto, self._wound_on(crypto)))
        self._crypto = crypto

    def __call__(self, data: bytes) -> bytes:
        is_control = is_rtcp(data)
        source, cause = data[4:8] if is_control else data[8:12], "it has too many sources"
        if source in self._sources or len(self._sources) < _MOST_SOURCES:
            for context in (*self._next, self._current):
                try:
                    plain = context.open(data, is_control)
                except (pylibsrtp.Error, ValueError) as error:
                    cause = str(error)
                    continue
                if not is_control:
                    self._count(context, source, int.from_bytes(data[2:4]))
                self._sources.add(source)
                return plain
        raise Malformed(f"SRTP does not open: {cause}")

    def _count(self, context: _Context, source: bytes, sequence: int) -> None:
        if context is not self._current:
            if context is self._next[0]:  # the sender has started its count again
                self._source = b""
            self._current, self._next, self._sources = context, [], set()
        if source == self._source:
            self._index += max(0, wrapped(sequence - self._index, 16))
        else:
            self._source, self._index = source, sequence

    def _wound_on(self, crypto: Crypto) -> pylibsrtp.Session:
        """A session that has got as far as the stream. pylibsrtp has no way to set the count."""
        sender, receiver = crypto.session(Policy.SSRC_ANY_OUTBOUND), crypto.session()
        for index in (*range(0, self._index, _STRIDE), self._index):
            packet = struct.pack(">BBHI4s", 0x80, 0, index & 0xFFFF, 0, self._source)
            receiver.unprotect(sender.protect(packet))
        return receiver
