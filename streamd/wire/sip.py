"""SIP requests and responses (RFC 3261), as far as a recording server needs them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from streamd.wire.media import Malformed

MOST_BYTES = 65_535

_COMPACT = {
    "c": "content-type",
    "f": "from",
    "i": "call-id",
    "k": "supported",
    "l": "content-length",
    "m": "contact",
    "t": "to",
    "v": "via",
    "x": "session-expires",
}
_REASONS = {
    200: "OK",
    400: "Bad Request",
    405: "Method Not Allowed",
    420: "Bad Extension",
    481: "Call/Transaction Does Not Exist",
    482: "Loop Detected",
    486: "Busy Here",
    488: "Not Acceptable Here",
    491: "Request Pending",
    500: "Server Internal Error",
    503: "Service Unavailable",
}
_END_OF_HEAD = re.compile(rb"\r?\n\r?\n")
_ONE_VALUE = re.compile(r'(?:"(?:\\.|[^"\\])*+"?|<[^>]*+>?|[^,"<])++')  # commas separate values
_HOST_AND_PORT = r"(\[[0-9A-Fa-f:.]+\]|[0-9A-Za-z._-]+)(?:\s*:\s*([0-9]{1,5}))?"

Headers = Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Request:
    method: str
    headers: Headers = field(repr=False)
    """With their names in full and in lower case."""
    body: bytes = field(repr=False)

    def header(self, name: str) -> str:
        """The first of that name, or nothing."""
        return next(iter(self.every(name)), "")

    def every(self, name: str) -> list[str]:
        return [value for found, value in self.headers if found == name.lower()]

    def values(self, name: str) -> list[str]:
        """The items of a list, whether they have a header each or share one."""
        found = (item.strip() for value in self.every(name) for item in _ONE_VALUE.findall(value))
        return list(filter(None, found))

    def options(self, name: str) -> set[str]:
        return {word.lower() for word in self.values(name)}

    def tag(self, name: str) -> str:
        return _parameter(self.header(name).rpartition(">")[2], "tag")

    @property
    def sequence(self) -> int:
        return int(self.header("cseq").split()[0])

    @property
    def transaction(self) -> tuple[str, str, int]:
        """What a repeated request, or its CANCEL, shares with the original (section 17.2.3)."""
        via = self.values("via")[0]
        return via.partition(";")[0].strip(), _parameter(via, "branch"), self.sequence

    def received_from(self, host: str, port: int) -> "Request":
        """With its true source noted in the top Via (section 18.2.1, and RFC 3581)."""
        top, *earlier = self.values("via")
        sent_by, *given = (part.strip() for part in top.split(";"))
        names = [part.partition("=")[0].strip().lower() for part in given]
        kept = [
            p for p, name in zip(given, names, strict=True) if name not in ("received", "rport")
        ]
        named = re.match(rf"\S+?\s*/\s*\S+?\s*/\s*\w+\s+{_HOST_AND_PORT}", sent_by[:300])
        if "rport" in names or not named or named[1].strip("[]") != host:
            kept.append(f"received={host}")
        if "rport" in names:
            kept.append(f"rport={port}")
        vias = [("via", via) for via in (";".join([sent_by, *kept]), *earlier)]
        return replace(self, headers=[*vias, *(h for h in self.headers if h[0] != "via")])


@dataclass(frozen=True)
class Hop:
    """The host and port that a SIP URI names."""

    host: str
    port: int | None


@dataclass
class ReturnPath:
    """How to address a request to the client that opened a dialog (section 12.2.1.1)."""

    invite: Request
    target: str = ""
    """The URI in the client's latest Contact."""

    def refresh(self, request: Request) -> None:
        self.target = _uri(next(iter(request.values("contact")), "")) or self.target

    @property
    def next_hop(self) -> Hop | None:
        """The nearest proxy that asked to stay on the path, or else the client itself."""
        uri = next(map(_uri, self.invite.values("record-route")), self.target)
        if not (found := re.match(rf"(?i)sips?:(?:[^@]*@)?{_HOST_AND_PORT}", uri)):
            return None
        port = int(found[2] or 0)
        return Hop(found[1].strip("[]"), port if 0 < port < 65536 else None)

    def bye(self, own_tag: str, via: str) -> bytes:
        invite, routes = self.invite, self.invite.values("record-route")
        uri = self.target or _uri(invite.header("from"))
        if routes and not re.search(r"(?i);lr\b", _uri(routes[0])):  # a strict router of RFC 2543
            uri, routes = _uri(routes[0]), [*routes[1:], f"<{uri}>"]
        headers = [
            ("Via", via),
            ("Max-Forwards", "70"),
            *(("Route", route) for route in routes),
            ("From", f"{invite.header('to')};tag={own_tag}"),
            ("To", invite.header("from")),
            ("Call-ID", invite.header("call-id")),
            ("CSeq", "1 BYE"),
        ]
        return _message(f"BYE {uri} SIP/2.0", headers)


class Splitter:
    """Cuts a TCP stream into messages by their Content-Length."""

    def __init__(self) -> None:
        self._buffer = b""
        self._awaited_bytes = 0  # of a message whose head has been read, so that is done only once

    def push(self, data: bytes) -> Iterator[bytes]:
        self._buffer += data
        while len(self._buffer) >= self._awaited_bytes:
            self._buffer = self._buffer.lstrip(b"\r\n")  # keep-alives
            head = _END_OF_HEAD.search(self._buffer)
            size = len(self._buffer)
            if head:
                size = head.end() + (_length(_head(self._buffer[: head.start()])[1]) or 0)
            if size > MOST_BYTES:
                raise Malformed(f"a SIP message is longer than {MOST_BYTES} bytes")
            if not head or len(self._buffer) < size:
                self._awaited_bytes = size
                return
            self._awaited_bytes = 0
            message, self._buffer = self._buffer[:size], self._buffer[size:]
            yield message


def parse_request(data: bytes) -> Request | None:
    """None for a response or a keep-alive."""
    data = data.lstrip(b"\r\n")
    if not data or data.startswith(b"SIP/2.0 "):
        return None
    end = _END_OF_HEAD.search(data)
    line, headers = _head(data[: end.start()] if end else b"")
    start = re.fullmatch(r"([A-Z]{1,20}) \S+ SIP/2\.0", line)
    if not end or not start:
        raise Malformed("not a SIP request")
    body, length = data[end.end() :], _length(headers)
    if length is not None and len(body) < length:
        raise Malformed("a SIP body is shorter than its Content-Length; use TCP for large ones")
    request = Request(start[1], headers, body[:length])
    for name in ("Via", "From", "To", "Call-ID"):
        if not request.header(name) or not request.values(name):
            raise Malformed(f"a SIP request has no {name}")
    if not re.fullmatch(rf"[0-9]{{1,10}}\s+{request.method}", request.header("cseq"), re.A):
        raise Malformed("a SIP request's CSeq does not fit it")
    return request


def finished_branch(data: bytes) -> str | None:
    """If this is a final response, the Via branch of the request that it answers."""
    data = data.lstrip(b"\r\n")
    if not re.match(rb"SIP/2\.0 [2-6][0-9][0-9]\b", data):
        return None
    headers = _head(_END_OF_HEAD.split(data, 1)[0])[1]
    return _parameter(next((value for name, value in headers if name == "via"), ""), "branch")


def response(
    request: Request, status: int, tag: str, headers: Headers = (), body: bytes = b""
) -> bytes:
    to = request.header("to") + ("" if request.tag("to") else f";tag={tag}")
    copied = [
        *(("Via", via) for via in request.every("via")),
        *(("Record-Route", route) for route in request.every("record-route")),
        ("From", request.header("from")),
        ("To", to),
        ("Call-ID", request.header("call-id")),
        ("CSeq", request.header("cseq")),
    ]
    return _message(f"SIP/2.0 {status} {_REASONS[status]}", [*copied, *headers], body)


def warning(cause: str) -> tuple[str, str]:
    """A header that tells the switch's operator why."""
    return "Warning", '399 streamd "{}"'.format(re.sub(r'[^ -~]|["\\]', "'", cause[:300]))


def _message(first_line: str, headers: Headers, body: bytes = b"") -> bytes:
    lines = [first_line, *(f"{name}: {value}" for name, value in headers)]
    head = "\r\n".join([*lines, f"Content-Length: {len(body)}", "", ""])
    return head.encode(errors="surrogateescape") + body


def _parameter(value: str, name: str) -> str:
    match = re.search(rf";\s*{name}\s*=\s*([^;,\s]+)", value, re.I)
    return match[1] if match else ""


def _uri(address: str) -> str:
    """Of `"Ann" <sip:a@b;lr>;tag=1`, or of `sip:a@b;tag=1`, whose parameters are the header's."""
    address = re.sub(r'^"(?:\\.|[^"\\])*+"', "", address)
    _, bracket, inside = address.partition("<")
    return "".join((inside.partition(">")[0] if bracket else address.partition(";")[0]).split())


def _head(data: bytes) -> tuple[str, Headers]:
    text = re.sub(r"\r?\n[ \t]+", " ", data.decode(errors="surrogateescape"))
    line, *lines = re.split(r"\r\n|\r|\n", text)
    fields = ((name.strip().lower(), value) for name, _, value in (x.partition(":") for x in lines))
    return line, [(_COMPACT.get(name, name), value.strip()) for name, value in fields]


def _length(headers: Headers) -> int | None:
    lengths = {value for name, value in headers if name == "content-length"}
    if len(lengths) > 1 or not all(re.fullmatch("[0-9]{1,9}", value) for value in lengths):
        raise Malformed("a SIP message's Content-Length is not one number")
    return int(lengths.pop()) if lengths else None
