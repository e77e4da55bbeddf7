"""Splits what Kinesis Video's GetMedia sends into its fragments, each a Matroska document.

No library fits. ebmlite needs a file that it can seek in, and takes a fragment that is cut off for
a whole one. FFmpeg believes the codec's name, and this stream calls plain samples AAC.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from streamd.wire.media import Malformed

_EBML, _TIME_SCALE, _CLUSTER_TIME = 0x1A45DFA3, 0x2AD7B1, 0xE7
_TRACK, _TRACK_NUMBER, _TRACK_NAME = 0xAE, 0xD7, 0x536E
_TAGS, _TAG_NAME, _TAG_VALUE = 0x1254C367, 0x45A3, 0x4487
_BLOCKS = 0xA3, 0xA1
# Their children are read in turn: Segment, Info, Tracks, Cluster, BlockGroup, Tag and SimpleTag.
_PARENTS = {0x18538067, 0x1549A966, 0x1654AE6B, 0x1F43B675, 0xA0, 0x7373, 0x67C8, _TRACK, _TAGS}
_LACING = 0x06
_MOST_BYTES, _MOST_ELEMENTS = 1 << 20, 2500  # in a fragment, which lasts 20 s at the most

_END_TAG = "AWS_KINESISVIDEO_CONTINUATION_TOKEN"
CONTACT_TAG, NUMBER_TAG = "ContactId", "AWS_KINESISVIDEO_FRAGMENT_NUMBER"
ERROR_TAG = "AWS_KINESISVIDEO_ERROR_CODE"


class Block(NamedTuple):
    time_ns: int
    data: bytes


@dataclass
class Fragment:
    tags: dict[str, str] = field(default_factory=dict)
    tracks: dict[str, list[Block]] = field(default_factory=dict, repr=False)
    """By the track's name."""
    has_end_tag: bool = False
    """Whether Kinesis has said that no more audio follows. More tags may."""


class Splitter:
    """A fragment is given only when whole, since the tags after its audio may say whose it is.

    That is when the next begins, or sooner if its audio has ended and it has a contact and number.
    """

    def __init__(self) -> None:
        self._buffer, self._fragment = bytearray(), Fragment()
        self._has_begun, self._bytes, self._elements = False, 0, 0
        self._names: dict[int, str] = {}
        self._number: int | None = None
        self._name = self._tag = ""
        self._scale_ns, self._cluster_time = 1_000_000, 0

    def push(self, data: bytes) -> Iterator[Fragment]:
        self._buffer += data
        buffer, at = self._buffer, 0
        while header := _header(buffer, at):
            kind, start, size = header
            self._has_begun |= kind in (_EBML, _TAGS)  # an error's tags may come alone
            if not self._has_begun:
                raise Malformed("the stream is not Matroska")
            end = start if kind in _PARENTS else start + size
            if self._bytes + end - at > _MOST_BYTES or self._elements > _MOST_ELEMENTS:
                raise Malformed("a fragment of the stream is too large")
            if end > len(buffer):
                break
            self._bytes, self._elements = self._bytes + end - at, self._elements + 1
            at = end
            if self._read(kind, bytes(buffer[start:end])):
                yield from self._take()
        del self._buffer[:at]

    def finish(self) -> Iterator[Fragment]:
        """The last fragment, unless the stream stopped inside an element."""
        if not self._buffer:
            yield from self._take()

    def _take(self) -> Iterator[Fragment]:
        fragment, self._fragment, self._bytes, self._elements = self._fragment, Fragment(), 0, 0
        if fragment.tracks or fragment.tags:
            yield fragment

    def _read(self, kind: int, data: bytes) -> bool:
        """Returns whether the fragment so far is whole."""
        if kind in _BLOCKS:
            self._add_block(data)
        elif kind == _TAG_NAME:
            self._tag = _text(data)
        elif kind == _TAG_VALUE:
            fragment = self._fragment
            fragment.tags[self._tag] = _text(data)
            fragment.has_end_tag |= self._tag == _END_TAG and bool(fragment.tracks)
            is_known = fragment.tags.keys() >= {CONTACT_TAG, NUMBER_TAG}
            return self._tag == ERROR_TAG or (fragment.has_end_tag and is_known)
        elif kind == _TRACK:
            self._number, self._name = None, ""
        elif kind in (_TRACK_NUMBER, _TRACK_NAME):  # in either order
            if kind == _TRACK_NAME:
                self._name = _text(data)
            else:
                self._number = _integer(data)
            if self._number is not None:
                self._names[self._number] = self._name
        elif kind == _CLUSTER_TIME:
            self._cluster_time = _integer(data)
        elif kind == _TIME_SCALE:
            self._scale_ns = _integer(data)
        elif kind == _EBML:
            self._names, self._scale_ns = {}, 1_000_000
            return True
        return False

    def _add_block(self, data: bytes) -> None:
        if len(data) < 4 or data[0] < 0x80 or data[3] & _LACING:
            raise Malformed("a block of the stream is cut short, or holds several frames")
        time = self._cluster_time + int.from_bytes(data[1:3], signed=True)
        blocks = self._fragment.tracks.setdefault(self._names.get(data[0] & 0x7F, ""), [])
        blocks.append(Block(time * self._scale_ns, data[4:]))


def _header(data: bytearray, at: int) -> tuple[int, int, int] | None:
    """An element's id, where its contents start, and their size. None if more has to come first.

    The leading zeros of an id or a size say how many more bytes it has (RFC 8794, section 4).
    """
    if at >= len(data) or (size_at := at + 9 - data[at].bit_length()) >= len(data):
        return None
    length = 9 - data[size_at].bit_length()
    if size_at - at > 4 or length > 8:
        raise Malformed("the stream is not Matroska")
    if (start := size_at + length) > len(data):
        return None
    size = int.from_bytes(data[size_at:start]) & ((1 << 7 * length) - 1)
    return int.from_bytes(data[at:size_at]), start, size


def _integer(data: bytes) -> int:
    if len(data) > 8:
        raise Malformed("a number in the stream is too long")
    return int.from_bytes(data)


def _text(data: bytes) -> str:
    return data.rstrip(b"\0").decode(errors="replace")
