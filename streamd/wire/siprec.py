"""The site's rules for a recording session: which stream is the caller's, and what it is called.

SIPREC has no role for the caller, so nothing is guessed: a rule picks one stream, or none.
"""

import re
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field

from streamd.base.errors import StreamdError
from streamd.wire.media import Malformed
from streamd.wire.metadata import Metadata, Participant, body_parts
from streamd.wire.sdp import Stream, parse_answer, parse_offer
from streamd.wire.sip import Request

_MOST_HEADERS = 200


class NoCaller(StreamdError):
    """The site's rule picks no stream that can be scored."""


@dataclass(frozen=True)
class Sender:
    """Whose audio a stream carries. Without metadata, only the label tells senders apart."""

    label: str
    participant_id: str = ""
    addresses: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Conversation:
    """One telephone call, which RFC 7865 calls a communication session.

    A persistent recording session carries one after another. The id is empty if none was given.
    """

    id: str = ""
    group: str = ""
    """Shared by the parts of a call that was transferred."""
    caller: Sender | None = None

    def continues(self, earlier: "Conversation") -> bool:
        """Whether it is the same call, as far as the metadata tells."""
        if self.id == earlier.id:
            return True
        if self.id and earlier.id and not (self.group and self.group == earlier.group):
            return False
        return self.may_have_caller_of(earlier)

    def may_have_caller_of(self, earlier: "Conversation") -> bool:
        """False if both callers' addresses are known, and differ."""
        now, before = (c.addresses if c else None for c in (self.caller, earlier.caller))
        return not now or not before or now == before


@dataclass
class Values:
    """The headers and metadata fields from which settings read ids and addresses."""

    headers: dict[str, str] = field(default_factory=dict)
    fields: dict[str, set[str]] = field(default_factory=dict)

    def get(self, source: str) -> str | None:
        """The value of `header:NAME` or `metadata:NAME`."""
        kind, _, name = source.partition(":")
        if kind == "header":
            return self.headers.get(name.lower()) or None
        values = self.fields.get(name, set())
        if len(values) > 1:
            raise Malformed(f"the metadata has {len(values)} different values for {name}")
        return next(iter(values), None)


@dataclass
class Recording:
    """What a recording session's requests have said so far."""

    streams: Sequence[Stream] = ()
    metadata: Metadata = field(default_factory=Metadata)
    headers: dict[str, str] = field(default_factory=dict)
    latest: Values = field(default_factory=Values)
    """What the last request said by itself."""

    def update(self, request: Request) -> bool:
        """Returns whether the request has SDP, which in an ACK is the answer to our offer.

        The metadata and the SDP are each taken whole or not at all, and into new objects.
        """
        self.latest = Values(dict(reversed(request.headers)))
        self.headers = dict(list((self.headers | self.latest.headers).items())[-_MOST_HEADERS:])
        sdp, xml = body_parts(request)
        if xml:
            metadata = deepcopy(self.metadata)
            self.latest.fields, self.metadata = metadata.update(xml), metadata
        if sdp:
            is_answer = request.method == "ACK"
            self.streams = parse_answer(sdp, self.streams) if is_answer else parse_offer(sdp)
        elif not self.streams:
            raise Malformed("the INVITE has no SDP")
        return bool(sdp)

    def value(self, source: str) -> str | None:
        """The last value that any request gave for `header:NAME` or `metadata:NAME`."""
        return Values(self.headers, self.metadata.fields).get(source)

    def sender(self, index: int) -> Sender:
        label = self.streams[index].label
        for party in self.metadata.senders(label):
            return Sender(label, party.id, frozenset(party.addresses))
        return Sender(label)

    def conversation(self, caller: Sender | None, present: Conversation) -> Conversation | None:
        """The newest that the caller is in, or else the newest of all. None between calls.

        While no stream is the caller's, the `present` one is kept for as long as it lasts.
        """
        metadata, sessions = self.metadata, self.metadata.sessions
        if not sessions:
            return None if metadata.is_idle else Conversation(caller=caller)
        fitting = {present.id}
        if caller:
            party = metadata.participants.get(caller.participant_id)
            fitting = {metadata.sessions_by_label.get(caller.label, "")}
            fitting.update(party.sessions if party else ())
        chosen = ([session for session in sessions if session in fitting] or list(sessions))[-1]
        return Conversation(chosen, sessions[chosen], caller)

    def caller(self, rule: str) -> int:
        """The index of the caller's stream."""
        kind, _, wanted = rule.partition(":")
        chosen = [
            index
            for index, stream in enumerate(self.streams)
            if stream.kind == "audio"
            and not stream.is_removed
            and self._fits(kind, wanted, index, stream)
        ]
        if len(chosen) != 1:
            raise NoCaller(f"siprec_caller picks {len(chosen)} streams, and must pick one")
        stream = self.streams[chosen[0]]
        senders = self.metadata.senders(stream.label)
        if len(senders) > 1:
            raise NoCaller("the caller's stream is a mix of several participants")
        if not senders and self.metadata.has_associations:
            raise NoCaller("no participant sends on the caller's stream")
        if not stream.formats:
            raise NoCaller(
                "the caller's stream must be PCMU, PCMA, G722 or L16, over RTP/AVP, or over "
                "RTP/SAVP with an a=crypto line for AES_CM_128 or AES_GCM"
            )
        return chosen[0]

    def agent(self, caller: int) -> int | None:
        """The index of the other party's stream. Of several, the last is the newest."""
        own = self.sender(caller).participant_id
        others = [
            index
            for index, stream in enumerate(self.streams)
            if index != caller
            and stream.formats
            and stream.is_sending
            and not (own and self.sender(index).participant_id == own)
        ]
        return others[-1] if others else None

    def _fits(self, kind: str, wanted: str, index: int, stream: Stream) -> bool:
        if kind == "label":
            return stream.label == wanted
        if kind == "position":
            return index + 1 == int(wanted)
        return any(map(self._is_caller(kind, wanted), self.metadata.senders(stream.label)))

    def _is_caller(self, kind: str, wanted: str) -> Callable[[Participant], bool]:
        if kind in ("address", "not-address"):
            return lambda party: (
                bool(party.addresses)
                and any(re.search(wanted, a) for a in party.addresses) == (kind == "address")
            )
        if kind == "calling-party":
            return lambda party: party.is_calling
        named = _user(self.value(f"{kind}:{wanted}") or "")
        return lambda party: bool(named) and named in map(_user, party.addresses)


def _user(address: str) -> str:
    """The number or name in `"Ann" <sip:+4420@host>;tag=1`, `tel:+4420` or `+4420@host`."""
    uri = address.rpartition("<")[2].partition(">")[0]
    return re.split("[@;]", re.sub("(?i)^(sips?|tel):", "", uri.strip()))[0]
