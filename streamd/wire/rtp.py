"""RTP (RFC 3550): packets in any order, to audio and gaps in the right one."""

import struct
from collections.abc import Iterator, Mapping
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
_MOST_AHEAD, _MOST_BEHIND = 3000, 100  # RFC 3550, appendix A.1
_WAIT_S, _WAIT_PACKETS = 0.16, 32


@dataclass(slots=True)
class Packet:
    payload_type: int
    sequence: int
    timestamp: int
    source: int
    payload: bytes = field(repr=False)


def parse_packet(data: bytes) -> Packet | None:
    """None for RTCP."""
    if len(data) > 1 and data[0] >> 6 == 2 and data[1] in _RTCP_TYPES:
        return None
    if len(data) < _HEADER.size or data[0] >> 6 != 2:
        raise Malformed("not an RTP packet")
    flags, kind, sequence, timestamp, source = _HEADER.unpack_from(data)
    start = _HEADER.size + 4 * (flags & 0x0F)
    if flags & 0x10:
        start += 4 + 4 * int.from_bytes(data[start + 2 : start + 4])
    end = len(data) - (data[-1] if flags & 0x20 else 0)
    if start > end:
        raise Malformed("an RTP packet is shorter than its header says")
    return Packet(kind & 0x7F, sequence, timestamp, source, data[start:end])


def wrapped(difference: int, bits: int) -> int:
    """The signed distance between two counters that wrap around."""
    half = 1 << (bits - 1)
    return (difference + half) % (2 * half) - half


class Receiver:
    """A packet in order passes at once. After a hole, packets wait a little for the missing one.

    Comfort noise and telephone events have no format: they take their turn, and give nothing.
    """

    def __init__(self, formats: Mapping[int, Format]) -> None:
        self.formats = formats
        self.lost = 0
        self._source: int | None = None
        self._next = 0  # the sequence number that is due, counted on past the wrap
        self._waiting: dict[int, Packet] = {}
        self._stray: Packet | None = None
        self._decoder: Decoder | None = None
        self._due: int | None = None  # the timestamp that follows the last audio

    def push(self, packet: Packet) -> Iterator[Event]:
        if self._source is None:
            self._source, self._next = packet.source, packet.sequence
        ahead = wrapped(packet.sequence - self._next, 16)
        if packet.source != self._source or not -_MOST_BEHIND <= ahead <= _MOST_AHEAD:
            yield from self._follow(packet)
        elif not ahead and not self._waiting:
            self._next += 1
            yield from self._play(packet)
        elif ahead >= 0:  # the others are duplicates, or came too late
            self._waiting.setdefault(self._next + ahead, packet)
            yield from self._release(patient=True)

    def finish(self) -> Iterator[Event]:
        """Stops waiting for missing packets."""
        yield from self._release(patient=False)
        if self._decoder:
            yield from self._decoder.finish()

    def _follow(self, packet: Packet) -> Iterator[Event]:
        """Two packets in a row start a new stream; one alone is a stray."""
        first, self._stray = self._stray, packet
        if not first or first.source != packet.source:
            return
        if 0 < wrapped(packet.sequence - first.sequence, 16) <= _WAIT_PACKETS:
            yield from self.finish()
            yield NewSource()
            self._source = self._stray = self._decoder = self._due = None
            yield from self.push(first)
            yield from self.push(packet)

    def _release(self, patient: bool) -> Iterator[Event]:
        while self._waiting:
            if self._next not in self._waiting:
                if patient and not self._has_waited():
                    return
                self.lost += min(self._waiting) - self._next
                self._next = min(self._waiting)
            packet = self._waiting.pop(self._next)
            self._next += 1
            yield from self._play(packet)

    def _has_waited(self) -> bool:
        waited_s = sum(
            len(packet.payload) / form.frame_bytes / form.rate
            for packet in self._waiting.values()
            if (form := self.formats.get(packet.payload_type))
        )
        return len(self._waiting) > _WAIT_PACKETS or (len(self._waiting) > 2 and waited_s > _WAIT_S)

    def _play(self, packet: Packet) -> Iterator[Event]:
        if not (form := self.formats.get(packet.payload_type)) or not packet.payload:
            return
        steps, odd = divmod(len(packet.payload), form.frame_bytes)
        if odd:
            return  # damaged; the next packet's timestamp makes a gap of it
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
