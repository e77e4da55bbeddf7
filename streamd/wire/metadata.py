"""SIPREC's body and metadata (RFC 7865), in the dialects that vendors send."""

import email
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from streamd.wire.media import Malformed
from streamd.wire.sip import Request

_MOST_ENTRIES = 256
_MOST_CONTAINERS = 8  # the MIME parser recurses into each
_MOST_SEMICOLONS = 2000  # its time grows with their square, if they are in a quoted parameter
_STARTS, _ENDS = ("associate-time", "start-time"), ("disassociate-time", "stop-time", "end-time")


@dataclass
class Participant:
    id: str
    addresses: list[str] = field(default_factory=list)
    sends: set[str] = field(default_factory=set)
    """The ids of streams."""
    sessions: list[str] = field(default_factory=list)
    """The ids of the communication sessions that it is in."""
    is_calling: bool = False
    """Oracle's callingParty."""


@dataclass
class Metadata:
    """What all of a recording session's updates have said so far."""

    sessions: dict[str, str] = field(default_factory=dict)
    """The communication sessions (telephone calls) in progress, each with the id of its group."""
    participants: dict[str, Participant] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    """By the stream's id."""
    sessions_by_label: dict[str, str] = field(default_factory=dict)
    """The communication session that each stream was last said to belong to."""
    fields: dict[str, set[str]] = field(default_factory=dict)
    """The values of every element and attribute, by its name without a namespace."""
    has_associations: bool = False
    """Whether the client has ever said who sends which stream."""
    is_idle: bool = False
    """Whether the client says that there is no call to record just now."""

    def update(self, xml: bytes) -> dict[str, set[str]]:
        """Takes a complete or partial document, and returns that document's own fields."""
        try:
            root = ElementTree.fromstring(xml.strip(), forbid_dtd=True)
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise Malformed(f"the recording metadata is not plain XML: {error}") from None
        mode = next((e for e in root if _name(e.tag).lower() == "datamode"), None)
        if mode is None or _text(mode) != "partial":
            self.sessions, self.participants, self.labels, self.fields = {}, {}, {}, {}
            self.sessions_by_label = {}
        self._read_streams(root)
        self._read_participants(root)
        ended = self._read_sessions(root)
        ended |= self._remove_departed(root, ended)
        # What is said of a call that has ended must not name or claim the next one.
        current = (child for child in root if ended.isdisjoint(child.attrib.values()))
        fields = _fields([root, *(element for child in current for element in child.iter())])
        self.fields |= fields
        self.is_idle = not self.sessions and not self.participants
        sizes = len(self.sessions), len(self.participants), len(self.labels), len(self.fields)
        if max(sizes) > _MOST_ENTRIES:
            raise Malformed(f"the recording metadata has more than {_MOST_ENTRIES} entries")
        return fields

    def senders(self, label: str) -> list[Participant]:
        streams = {stream for stream, found in self.labels.items() if found == label}
        return [party for party in self.participants.values() if party.sends & streams]

    def _read_streams(self, root: Element) -> None:
        if len(self.labels) > _MOST_ENTRIES // 2:  # a persistent session adds some for every call
            in_use = {stream for party in self.participants.values() for stream in party.sends}
            self.labels = {s: label for s, label in self.labels.items() if s in in_use}
        for stream in _all(root, "stream"):
            for label in _all(stream, "label"):
                self.labels[_id(stream, "stream_id")] = _text(label)
                self.sessions_by_label[_text(label)] = _session_of(stream)
        labels = set(self.labels.values())
        self.sessions_by_label = {k: v for k, v in self.sessions_by_label.items() if k in labels}

    def _read_participants(self, root: Element) -> None:
        sends: dict[str, set[str]] = {}
        for element in (*_all(root, "participant"), *_all(root, "participantstreamassoc")):
            party = self._participant(element)
            names = [name.get("aor", "") for name in _all(element, "nameID")]
            addresses = [*filter(None, names), *map(_text, _all(element, "aor"))]
            party.addresses = addresses or party.addresses
            party.is_calling |= any(_text(flag) == "true" for flag in _all(element, "callingParty"))
            # BroadWorks wraps a stream's id in an element of its own.
            streams = {_text(e) for send in _all(element, "send") for e in (send, *send)} - {""}
            self.has_associations |= bool(streams)
            if streams or _name(element.tag) == "participantstreamassoc":
                sends.setdefault(party.id, set()).update(() if _has_ended(element) else streams)
        for party_id, streams in sends.items():
            self.participants[party_id].sends = streams

    def _read_sessions(self, root: Element) -> set[str]:
        """Returns the ids of those that have ended."""
        ended = set()
        for element in root:
            if not (session := _session_of(element)):
                continue
            if _name(element.tag) not in ("session", "sessionrecordingassoc"):
                if not _has_ended(element):  # some clients only ever refer to a session
                    self.sessions.setdefault(session, "")
            elif _has_ended(element):
                ended.add(session)
            else:
                group = next(map(_text, _all(element, "group-ref")), "")
                self.sessions[session] = group or self.sessions.get(session, "")
        self.sessions = {s: group for s, group in self.sessions.items() if s not in ended}
        return ended

    def _remove_departed(self, root: Element, ended_sessions: set[str]) -> set[str]:
        """Removes the participants who are no longer in any session, and returns their ids."""
        leaving = set(self.participants) if ended_sessions and not self.sessions else set()
        for element in (*_all(root, "participant"), *_all(root, "participantsessionassoc")):
            party, session = self._participant(element), _session_of(element)
            if _has_ended(element):
                leaving.add(party.id)
                party.sessions = [s for s in party.sessions if session and s != session]
            elif session and session not in party.sessions:
                party.sessions.append(session)
        for party in self.participants.values():
            if party.sessions:
                leaving.add(party.id)
            party.sessions = [session for session in party.sessions if session in self.sessions]
        departed = {party_id for party_id in leaving if not self.participants[party_id].sessions}
        self.participants = {
            i: party for i, party in self.participants.items() if i not in departed
        }
        return departed

    def _participant(self, element: Element) -> Participant:
        party_id = _id(element, "participant_id")
        return self.participants.setdefault(party_id, Participant(party_id))


def body_parts(request: Request) -> tuple[str | None, bytes | None]:
    """The SDP and the metadata, each if it is there."""
    head = f"Content-Type: {request.header('content-type')}\r\n\r\n".encode(errors="replace")
    whole = head + request.body
    if whole.count(b";") > _MOST_SEMICOLONS:
        raise Malformed(f"the body has more than {_MOST_SEMICOLONS} semicolons")
    if sum(map(request.body.lower().count, (b"multipart/", b"message/"))) > _MOST_CONTAINERS:
        raise Malformed("the body's parts are nested too deeply")
    try:
        parts = list(email.message_from_bytes(whole).walk())
    except (TypeError, ValueError) as error:  # how the library fails on broken RFC 2231 parameters
        raise Malformed(f"a Content-Type's parameters cannot be read: {error}") from None
    found = {}
    for part in parts:
        payload = part.get_payload(decode=True)
        if isinstance(payload, bytes) and payload.strip():
            found[part.get_content_type().removesuffix("+xml")] = payload
    sdp = found.get("application/sdp")
    return sdp.decode(errors="replace") if sdp else None, found.get("application/rs-metadata")


def has_sdp(request: Request) -> bool:
    return body_parts(request)[0] is not None


def _has_ended(element: Element) -> bool:
    """An association may start and end several times; the last time given counts."""
    times = [name for child in element if (name := _name(child.tag)) in _STARTS + _ENDS]
    return bool(times) and times[-1] in _ENDS


def _session_of(element: Element) -> str:
    """The id of the communication session that an element is, or belongs to."""
    if _name(element.tag) == "session":
        return _id(element, "session_id")
    return element.get("session_id") or element.get("session") or ""


def _fields(elements: Iterable[Element]) -> dict[str, set[str]]:
    fields: dict[str, set[str]] = {}
    for element in elements:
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
