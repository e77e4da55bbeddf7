"""SIPREC's body and metadata (RFC 7865), in the dialects that vendors send."""

import email
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from streamd.wire.media import Malformed
from streamd.wire.sip import Request

_MOST_ENTRIES = 256


@dataclass
class Participant:
    addresses: list[str] = field(default_factory=list)
    sends: set[str] = field(default_factory=set)
    """The ids of streams."""
    is_calling: bool = False
    """Oracle's callingParty."""


@dataclass
class Metadata:
    """What all of a session's updates have said so far."""

    participants: dict[str, Participant] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    """By the stream's id."""
    fields: dict[str, set[str]] = field(default_factory=dict)
    """The values of every element and attribute, by its name without a namespace."""
    has_associations: bool = False

    def update(self, xml: bytes) -> None:
        try:
            root = ElementTree.fromstring(xml.strip(), forbid_dtd=True)
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise Malformed(f"the recording metadata is not plain XML: {error}") from None
        mode = next((e for e in root if _name(e.tag).lower() == "datamode"), None)
        if mode is None or _text(mode) != "partial":
            self.participants, self.labels, self.fields = {}, {}, {}
        self.fields |= _fields(root)
        for stream in _all(root, "stream"):
            for label in _all(stream, "label"):
                self.labels[_id(stream, "stream_id")] = _text(label)
        for element in (*_all(root, "participant"), *_all(root, "participantstreamassoc")):
            self._note(element)
        for element in (*_all(root, "participant"), *_all(root, "participantsessionassoc")):
            if _has_left(element):
                self.participants.pop(_id(element, "participant_id"), None)
        if max(len(self.participants), len(self.labels), len(self.fields)) > _MOST_ENTRIES:
            raise Malformed(f"the recording metadata has more than {_MOST_ENTRIES} entries")

    def senders(self, label: str) -> list[Participant]:
        streams = {stream for stream, found in self.labels.items() if found == label}
        return [party for party in self.participants.values() if party.sends & streams]

    def _note(self, element: Element) -> None:
        party = self.participants.setdefault(_id(element, "participant_id"), Participant())
        names = [name.get("aor", "") for name in _all(element, "nameID")]
        party.addresses = [
            *filter(None, names),
            *map(_text, _all(element, "aor")),
        ] or party.addresses
        sends = set()
        for send in _all(element, "send"):  # BroadWorks wraps the id in an element of its own
            sends |= {_text(send), *map(_text, send)} - {""}
        if sends or _name(element.tag) == "participantstreamassoc":
            party.sends = sends
        self.has_associations |= bool(sends)
        party.is_calling |= any(_text(flag) == "true" for flag in _all(element, "callingParty"))


def body_parts(request: Request) -> tuple[str | None, bytes | None]:
    """The SDP and the metadata, each if it is there."""
    head = f"Content-Type: {request.header('content-type')}\r\n\r\n".encode(errors="replace")
    if request.body.lower().count(b"multipart/") > 4:
        raise Malformed("the body's parts are nested too deeply")
    found = {}
    for part in email.message_from_bytes(head + request.body).walk():
        payload = part.get_payload(decode=True)
        if isinstance(payload, bytes) and payload.strip():
            found[part.get_content_type().removesuffix("+xml")] = payload
    sdp = found.get("application/sdp")
    return sdp.decode(errors="replace") if sdp else None, found.get("application/rs-metadata")


def _has_left(element: Element) -> bool:
    """A participant may join and leave several times; the last word counts."""
    times = [name for child in element if (name := _name(child.tag)).endswith("associate-time")]
    return times[-1:] == ["disassociate-time"]


def _fields(root: Element) -> dict[str, set[str]]:
    fields: dict[str, set[str]] = {}
    for element in root.iter():
        for name, value in [(element.tag, _text(element)), *element.items()]:
            if value:
                fields.setdefault(_name(name), set()).add(value)
    return fields


def _all(root: Element, name: str) -> Iterator[Element]:
    """Vendors disagree on namespaces and on nesting, so neither is looked at."""
    below = root.iter() if name in ("callingParty", "aor") else iter(root)
    return (element for element in below if _name(element.tag) == name)


def _id(element: Element, name: str) -> str:
    return element.get(name) or element.get("id") or ""


def _name(tag: str) -> str:
    return tag.rpartition("}")[2]


def _text(element: Element) -> str:
    return (element.text or "").strip()
