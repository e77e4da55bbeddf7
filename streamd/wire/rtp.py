"""RTP (RFC 3550): packets in any order, to audio and gaps in the right one."""

import struct
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from streamd.wire.media import (
    LONGEST_GAP_SAMPLES,
    Decoder,
    Event,
    Format,
    Gap,
    Malformed,
    NewSource,
)
from streamd_pipeline.units import SAMPLE_RATE

STATIC_FORMATS = {0: Format("PCMU"), 8: Format("PCMA"), 9: Format("G722")}
ASTERISK_FORMATS = {10: Format("L16"), 11: Format("L16"), 118: Format("L16", 16000)}
"""What externalMedia sends for slin and slin16, contrary to RFC 3551."""

_HEADER = struct.Struct(">BBHII")
_RTCP_TYPES = range(192, 224)  # RFC 5761
_RTCP_BYE = 203
_MOST_AHEAD, _MOST_BEHIND = 3000, 100  # RFC 3550, appendix A.1
_WAIT_S, _WAIT_PACKETS = 0.16, 32  # of later audio, before a missing packet counts as lost
_TAKEOVER_S, _TAKEOVER_PACKETS = 1.0, 200  # that a new stream must send while the old one is silent


@dataclass(slots=True)
class Packet:
    payload_type: int
    sequence: int
    timestamp: int
    source: int
    """The SSRC."""
    payload: bytes = field(repr=False)
    contributors: bytes = b""
    """The CSRC list, in which a mixer names the sources that it is passing on."""


def parse_packet(data: bytes) -> Packet | None:
    """None for RTCP."""
    if is_rtcp(data):
        return None
    if len(data) < _HEADER.size or data[0] >> 6 != 2:
        raise Malformed("not an RTP packet")
    flags, kind, sequence, timestamp, source = _HEADER.unpack_from(data)
    start = _HEADER.size + 4 * (flags & 0x0F)
    contributors = data[_HEADER.size : start]
    if flags & 0x10:
        start += 4 + 4 * int.from_bytes(data[start + 2 : start + 4])
    end = len(data) - (data[-1] if flags & 0x20 else 0)
    if start > end:
        raise Malformed("an RTP packet is shorter than its header says")
    return Packet(kind & 0x7F, sequence, timestamp, source, data[start:end], contributors)


def is_sign_of_life(data: bytes) -> bool:
    """Whether a datagram is RTCP from a sender that is staying: none of its parts is a BYE."""
    at = 0
    while is_rtcp(data[at : at + 2]) and data[at + 1] != _RTCP_BYE:
        at += 4 + 4 * int.from_bytes(data[at + 2 : at + 4])
        if at == len(data):
            return True
    return False


def is_in_sequence(due: int, sequence: int) -> bool:
    """Whether a sequence number is near enough to the one due to be of the same stream."""
    return -_MOST_BEHIND <= wrapped(sequence - due, 16) <= _MOST_AHEAD


def is_rtcp(data: bytes) -> bool:
    return len(data) > 1 and data[0] >> 6 == 2 and data[1] in _RTCP_TYPES


def wrapped(difference: int, bits: int) -> int:
    """The signed distance between two counters that wrap around."""
    half = 1 << (bits - 1)
    return (difference + half) % (2 * half) - half


class Receiver:
    """A packet in order passes at once. After a hole, packets wait a little for the missing one.

    One stream is played at a time. Packets of another (a new SSRC, or a jump in the sequence
    numbers) are set aside: they are dropped if the present stream goes on, and played if it stops.
    Comfort noise and telephone events use up sequence numbers, but give no audio.
    """

    def __init__(self, formats: Mapping[int, Format]) -> None:
        self.formats = formats
        self.lost = 0
        self.dropped = 0
        """Packets of a second stream that came while the first was still sending."""
        self._source: int | None = None
        self._contributors = b""
        self._next = 0  # the sequence number that is due, counted on past the wrap
        self._waiting: dict[int, Packet] = {}
        self._set_aside: list[Packet] = []
        self._other_sources: Counter[int] = Counter()  # their packets, since this stream began
        self._decoder: Decoder | None = None
        self._due: int | None = None  # the timestamp that follows the last audio

    def push(self, packet: Packet) -> Iterator[Event]:
        is_audio = packet.payload_type in self.formats
        if self._source is None and is_audio:
            self._source, self._next = packet.source, packet.sequence
        if packet.source != self._source or not is_in_sequence(self._next, packet.sequence):
            yield from self._put_aside(packet) if is_audio else ()
            return
        ahead = wrapped(packet.sequence - self._next, 16)
        if ahead < 0:  # a duplicate, or too late
            return
        if is_audio and self._set_aside:
            self.dropped += len(self._set_aside)
            self._set_aside = []
        if not ahead and not self._waiting:
            self._next += 1
            yield from self._play(packet)
        else:
            self._waiting.setdefault(self._next + ahead, packet)
            yield from self._release(may_wait=True)

    def finish(self) -> Iterator[Event]:
        """Stops waiting, both for missing packets and to see whether a new stream takes over."""
        if 1 < len(self._set_aside) == self._other_sources.total():  # it never overlapped the old
            yield from self._take_over()
        yield from self._flush()

    def _flush(self) -> Iterator[Event]:
        yield from self._release(may_wait=False)
        if self._decoder:
            yield from self._decoder.finish()

    def _put_aside(self, packet: Packet) -> Iterator[Event]:
        self._set_aside.append(packet)
        if len(self._other_sources) > _TAKEOVER_PACKETS:
            self._other_sources.clear()
        self._other_sources[packet.source] += 1
        if self._other_sources[packet.source] == 2:  # one packet alone is only a stray
            yield from self._flush()
            yield from self._new_source()
        waited_s = self._seconds(self._set_aside)
        if waited_s >= _TAKEOVER_S or len(self._set_aside) >= _TAKEOVER_PACKETS:
            yield from self._take_over()

    def _take_over(self) -> Iterator[Event]:
        """Starts afresh with the stream that has sent most of the packets set aside."""
        yield from self._flush()
        yield from self._new_source()
        source = Counter(packet.source for packet in self._set_aside).most_common(1)[0][0]
        packets = [packet for packet in self._set_aside if packet.source == source]
        latest = packets[-1].sequence
        packets = [packet for packet in packets if is_in_sequence(packet.sequence, latest)]
        packets.sort(key=lambda packet: wrapped(packet.sequence - latest, 16))
        self.dropped += len(self._set_aside) - len(packets)
        self._source, self._next, self._contributors = source, packets[0].sequence, b""
        self._set_aside, self._other_sources = [], Counter()
        for packet in packets:
            self._waiting.setdefault(self._next + wrapped(packet.sequence - self._next, 16), packet)
        yield from self._release(may_wait=True)

    def _new_source(self) -> Iterator[Event]:
        """Says so, unless no audio has been played since it was last said."""
        if self._decoder:
            yield from self._decoder.finish()
            self._decoder = None
            yield NewSource()

    def _release(self, may_wait: bool) -> Iterator[Event]:
        while self._waiting:
            if self._next not in self._waiting:
                if may_wait and not self._has_waited():
                    return
                self.lost += min(self._waiting) - self._next
                self._next = min(self._waiting)
            packet = self._waiting.pop(self._next)
            self._next += 1
            yield from self._play(packet)

    def _has_waited(self) -> bool:
        count = len(self._waiting)
        waited_s = self._seconds(self._waiting.values())
        return count > _WAIT_PACKETS or (count > 2 and waited_s > _WAIT_S)

    def _seconds(self, packets: Iterable[Packet]) -> float:
        return sum(
            len(packet.payload) / form.frame_bytes / form.rate
            for packet in packets
            if (form := self.formats.get(packet.payload_type))
        )

    def _play(self, packet: Packet) -> Iterator[Event]:
        if not (form := self.formats.get(packet.payload_type)) or not packet.payload:
            return
        steps, odd = divmod(len(packet.payload), form.frame_bytes)
        if odd:
            return  # damaged; the next packet's timestamp makes a gap of it
        if packet.contributors and packet.contributors != self._contributors:
            self._contributors = packet.contributors
            yield from self._new_source()
        if not self._decoder or (self._decoder.format is not form and self._decoder.format != form):
            yield from self._decoder.finish() if self._decoder else ()
            self._decoder, self._due = Decoder(form), None
        if self._due is not None:
            missing = wrapped(packet.timestamp - self._due, 32) * SAMPLE_RATE // form.rate
            if 0 < missing <= LONGEST_GAP_SAMPLES:
                yield from self._decoder.finish()
                yield Gap(missing)
        self._due = packet.timestamp + steps
        yield self._decoder(packet.payload)
