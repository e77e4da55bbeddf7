"""The site's rules for a recording session: which stream is the caller's, and what it is called.

SIPREC has no role for the caller, so nothing is guessed: a rule picks one stream, or none.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from streamd.errors import StreamdError
from streamd.wire.media import Malformed
from streamd.wire.metadata import Metadata, Participant, body_parts
from streamd.wire.sdp import Stream, parse_offer
from streamd.wire.sip import Request


class NoCaller(StreamdError):
    pass


@dataclass
class Recording:
    """What a session's requests have said so far."""

    streams: Sequence[Stream] = ()
    metadata: Metadata = field(default_factory=Metadata)
    headers: dict[str, str] = field(default_factory=dict)

    def update(self, request: Request) -> bool:
        """Whether the request made an offer."""
        sdp, xml = body_parts(request)
        if xml:
            self.metadata.update(xml)
        if sdp:
            self.streams = parse_offer(sdp)
        elif not self.streams:
            raise Malformed("the INVITE has no SDP")
        self.headers = dict(list((self.headers | dict(reversed(request.headers))).items())[-200:])
        return bool(sdp)

    def value(self, source: str) -> str | None:
        """Of `header:NAME` or `metadata:NAME`."""
        kind, _, name = source.partition(":")
        if kind == "header":
            return self.headers.get(name.lower()) or None
        values = self.metadata.fields.get(name, set())
        if len(values) > 1:
            raise Malformed(f"the metadata has {len(values)} different values for {name}")
        return next(iter(values), None)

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
            raise NoCaller("the caller's stream is not RTP/AVP with PCMU, PCMA, G722 or L16")
        return chosen[0]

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
