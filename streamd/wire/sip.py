"""SIP requests and responses (RFC 3261), as far as a server that only answers needs them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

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
    486: "Busy Here",
    488: "Not Acceptable Here",
    500: "Server Internal Error",
    503: "Service Unavailable",
}
_END_OF_HEAD = re.compile(rb"\r?\n\r?\n")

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

    def options(self, name: str) -> set[str]:
        words = ",".join(self.every(name)).lower().split(",")
        return {word.strip() for word in words} - {""}

    def tag(self, name: str) -> str:
        match = re.search(r";\s*tag\s*=\s*([^;\s]+)", self.header(name).rpartition(">")[2], re.I)
        return match[1] if match else ""

    @property
    def sequence(self) -> int:
        return int(self.header("cseq").split()[0])


class Splitter:
    """Cuts a TCP stream into messages by their Content-Length."""

    def __init__(self) -> None:
        self._buffer = b""

    def push(self, data: bytes) -> Iterator[bytes]:
        self._buffer += data
        while True:
            self._buffer = self._buffer.lstrip(b"\r\n")  # keep-alives
            head = _END_OF_HEAD.search(self._buffer)
            size = len(self._buffer)
            if head:
                size = head.end() + (_length(_head(self._buffer[: head.start()])[1]) or 0)
            if size > MOST_BYTES:
                raise Malformed(f"a SIP message is longer than {MOST_BYTES} bytes")
            if not head or len(self._buffer) < size:
                return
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
        if not request.header(name):
            raise Malformed(f"a SIP request has no {name}")
    if not re.fullmatch(rf"[0-9]{{1,10}}\s+{request.method}", request.header("cseq"), re.A):
        raise Malformed("a SIP request's CSeq does not fit it")
    return request


def response(
    request: Request, status: int, tag: str, headers: Headers = (), body: bytes = b""
) -> bytes:
    to = request.header("to") + ("" if request.tag("to") else f";tag={tag}")
    lines = [
        *(("Via", via) for via in request.every("via")),
        *(("Record-Route", route) for route in request.every("record-route")),
        ("From", request.header("from")),
        ("To", to),
        ("Call-ID", request.header("call-id")),
        ("CSeq", request.header("cseq")),
        *headers,
        ("Content-Length", str(len(body))),
    ]
    head = "".join(f"{name}: {value}\r\n" for name, value in lines)
    return (
        f"SIP/2.0 {status} {_REASONS[status]}\r\n{head}\r\n".encode(errors="surrogateescape") + body
    )


def warning(cause: str) -> tuple[str, str]:
    """A header that tells the switch's operator why."""
    return "Warning", '399 streamd "{}"'.format(re.sub(r'[^ -~]|["\\]', "'", cause[:300]))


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
