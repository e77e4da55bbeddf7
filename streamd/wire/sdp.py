"""A recording client's SDP, and ours (RFC 3264, RFC 7866)."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from streamd.wire.media import Format, Malformed
from streamd.wire.rtp import STATIC_FORMATS
from streamd.wire.srtp import Crypto

_MOST_STREAMS = 16
_PLAIN_RTP = ("RTP/AVP", "RTP/AVPF")  # AVPF only adds RTCP feedback, which a receiver need not send
_SECURE_RTP = ("RTP/SAVP", "RTP/SAVPF")


@dataclass(frozen=True)
class Stream:
    """One m-line."""

    kind: str
    transport: str
    types: Sequence[str]
    names: dict[str, str]
    """The rtpmap of each payload type that has one."""
    is_sending: bool
    label: str
    address: str
    port: int
    """With `address`, where the client would receive. Most clients also send from there."""
    crypto: Crypto | None = None
    """For SRTP, the first of the client's keys that we can use."""

    @property
    def is_removed(self) -> bool:
        return self.port == 0

    @property
    def formats(self) -> dict[int, Format]:
        """Those that we can decode. A stream that we cannot take has none."""
        found = {}
        is_readable = self.transport in _PLAIN_RTP or self.crypto
        if self.kind == "audio" and is_readable and not self.is_removed:
            for number in (int(kind) for kind in self.types if re.fullmatch("[0-9]{1,3}", kind)):
                if str(number) in self.names:
                    with suppress(Malformed):
                        found[number] = Format.parse(self.names[str(number)])
                elif number in STATIC_FORMATS:
                    found[number] = STATIC_FORMATS[number]
        return found


def parse_offer(text: str) -> list[Stream]:
    session, *sections = re.split(r"(?m)^m=", re.sub(r"\r\n?", "\n", text))
    if not 0 < len(sections) <= _MOST_STREAMS:
        raise Malformed(f"the SDP must have 1 to {_MOST_STREAMS} m-lines")
    streams = []
    for section in sections:
        words = section.partition("\n")[0].split()
        if len(words) < 4:
            raise Malformed("an SDP m-line is incomplete")
        if not (port := re.fullmatch("([0-9]{1,5})(/[0-9]+)?", words[1])):
            raise Malformed("an SDP m-line's port is not a number")
        both = section + "\n" + session  # so the stream's own lines are found first
        address = _first(r"c=IN IP[46] ([^\s/]+)", both)
        direction = _first("a=(sendonly|sendrecv|recvonly|inactive)", both)
        keys = re.findall(r"(?m)^a=crypto:(.*)", section) if words[2] in _SECURE_RTP else []
        streams.append(
            Stream(
                kind=words[0],
                transport=words[2],
                types=words[3:],
                names=dict(re.findall(r"(?m)^a=rtpmap:(\S+) +(\S+)", section)),
                is_sending=direction not in ("recvonly", "inactive"),
                label=_first(r"a=label: *(\S+)", section),
                address=address,
                port=int(port[1]),
                crypto=next(filter(None, map(Crypto.parse, keys)), None),
            )
        )
    return streams


def parse_answer(text: str, offered: Sequence[Stream]) -> list[Stream]:
    """The streams after the client's answer to our offer. Our offer's formats and labels stay."""
    answered = parse_offer(text)
    if len(answered) != len(offered):
        raise Malformed(f"the SDP answer has {len(answered)} m-lines for {len(offered)} offered")
    return [
        replace(
            old,
            is_sending=new.is_sending,
            address=new.address,
            port=old.port and new.port,
            crypto=old.crypto and new.crypto,
        )
        for old, new in zip(offered, answered, strict=True)
    ]


def answer(
    streams: Sequence[Stream], ports: Sequence[int], host: str, version: int, seed: bytes
) -> bytes:
    """Our SDP, with every m-line in order. Port 0 declines one. `seed` is random, for our keys."""
    address = f"IN IP{6 if ':' in host else 4} {host}"
    lines = ["v=0", f"o=streamd 1 {version} {address}", "s=-", f"c={address}", "t=0 0"]
    for stream, port in zip(streams, ports, strict=True):
        events = [k for k, name in stream.names.items() if name.lower().startswith("telephone-e")]
        types = [*map(str, stream.formats), *events] if port else stream.types[:1]
        lines.append(f"m={stream.kind} {port} {stream.transport} {' '.join(types)}")
        lines += [f"a=rtpmap:{kind} {stream.names[kind]}" for kind in types if kind in stream.names]
        if port and stream.crypto:
            lines.append(f"a=crypto:{stream.crypto.answer(seed + port.to_bytes(2))}")
        lines.append("a=recvonly" if port and stream.is_sending else "a=inactive")
        if stream.label:
            lines.append(f"a=label:{stream.label}")
    return "".join(f"{line}\r\n" for line in lines).encode()


def _first(pattern: str, text: str) -> str:
    match = re.search(f"(?m)^{pattern}", text)
    return match[1] if match else ""
