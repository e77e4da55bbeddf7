"""Finds the end of Ogg, Matroska, MP4 and WMA files by walking their structure.

FFmpeg would skip damage in them in silence, and stop or stumble where another file begins.
"""

import re
import zlib

from streamd.audio.frames import next_file
from streamd.audio.piece import Data, Piece, cut_off, damaged_at
from streamd.audio.signatures import format_at

_OGG_HEADER_BYTES, _OGG_FIRST_PAGE = 27, 2
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))

# Matroska's elements, by their ids in RFC 9559.
_SEGMENT, _CLUSTER, _BLOCKS = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75", (b"\xa0", b"\xa3")
_ELEMENT = re.compile(
    rb"\x18\x53\x80\x67|\x1f\x43\xb6\x75|\x1a\x45\xdf\xa3|\x11\x4d\x9b\x74|\x15\x49\xa9\x66"
    rb"|\x16\x54\xae\x6b|\x1c\x53\xbb\x6b|\x19\x41\xa4\x69|\x10\x43\xa7\x70|\x12\x54\xc3\x67"
    rb"|[\xa0\xa3\xa7\xab\xbf\xe7\xec]"
)
_LONGEST_AUDIO_BLOCK = 8192

_BOX_NAME = re.compile(rb"....[a-zA-Z][\w ]{3}", re.DOTALL)

_ASF_PROPERTIES = re.compile(rb"\xa1\xdc\xab\x8c\x47\xa9\xcf\x11.{32}(.{8}).{40}(.)", re.DOTALL)
_ASF_IS_LIVE = 1


def ogg_piece(data: Data, start: int) -> Piece:
    """One link of a chain (RFC 3533). The last page need not be marked: recorders get killed."""
    at, is_opening = start, True
    expected: dict[bytes, int] = {}
    while data[at : at + 4] == b"OggS":
        header = data[at : at + _OGG_HEADER_BYTES]
        body = at + _OGG_HEADER_BYTES + header[-1]
        end = body + sum(data[at + _OGG_HEADER_BYTES : body])
        if end > len(data):
            raise cut_off()
        if header[5] & _OGG_FIRST_PAGE and not is_opening:
            break
        is_opening = bool(header[5] & _OGG_FIRST_PAGE)
        stream, number = header[14:18], int.from_bytes(header[18:22], "little")
        if expected.get(stream, number) != number or not _has_right_crc(data[at:end]):
            raise damaged_at(at)
        if any(header[6:14]):  # a capture of a live stream skips pages after the codec's headers
            expected[stream] = number + 1
        at = end
    return Piece(start, at, "ogg")


def matroska_piece(data: Data, start: int) -> Piece:
    """Browsers write WebM as they record, with the size of the whole left unknown."""
    at, declared_end = start, 0
    while (element := _ELEMENT.match(data, at)) and (at == start or not format_at(data, at)):
        head = data[element.end() : element.end() + 8].ljust(8, b"\x80")
        if (width := 9 - head[0].bit_length()) > 8:
            raise damaged_at(at)
        unknown = (1 << 7 * width) - 1
        size, body = int.from_bytes(head[:width]) & unknown, element.end() + width
        if element[0] == _SEGMENT and size != unknown:
            declared_end = body + size
        end = body if element[0] in (_SEGMENT, _CLUSTER) else body + size
        if end > len(data):
            if declared_end or element[0] not in _BLOCKS or size > _LONGEST_AUDIO_BLOCK:
                raise cut_off()
            return Piece(start, len(data), "matroska")
        at = end
    if declared_end > len(data):
        raise cut_off()
    if declared_end and at != declared_end:
        raise damaged_at(min(at, declared_end))
    return Piece(start, at, "matroska")


def mp4_piece(data: Data, start: int) -> Piece:
    at = start
    while _BOX_NAME.match(data, at) and (at == start or not format_at(data, at)):
        size = int.from_bytes(data[at : at + 4])
        if size == 1:
            size = int.from_bytes(data[at + 8 : at + 16])
        if at + size > len(data):
            if data[at + 4 : at + 8] in (b"mdat", b"moov", b"moof"):
                raise cut_off()
            break  # not a box, but the start of something else
        at = at + size if size else len(data)
    # An edit list may end before the audio does.
    return Piece(start, at, "mov", options={"advanced_editlist": "0"})


def asf_piece(data: Data, start: int) -> Piece:
    """WMA. Its header has the size of the file, unless it was written as a stream."""
    header_end = start + int.from_bytes(data[start + 16 : start + 20], "little")
    properties = _ASF_PROPERTIES.search(data, start, header_end)
    size = int.from_bytes(properties[1], "little") if properties else 0
    if not properties or not size or properties[2][0] & _ASF_IS_LIVE:
        return Piece(start, next_file(data, start + 1), "asf")
    if start + size > len(data):
        raise cut_off()
    return Piece(start, start + size, "asf")


def _has_right_crc(page: bytes) -> bool:
    """Ogg's CRC is zlib's, with the bits the other way round and no inversions."""
    blanked = page[:22] + bytes(4) + page[26:]
    crc = zlib.crc32(blanked.translate(_REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return crc.to_bytes(4).translate(_REVERSED_BITS) == page[22:26]
