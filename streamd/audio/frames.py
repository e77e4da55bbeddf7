"""Finds the end of MP3, AAC and AMR streams, which are bare runs of frames.

A decoder would skip damage to find the next frame, and say nothing.
"""

import re
from typing import NamedTuple

from streamd.audio.piece import Data, Piece, damaged_at
from streamd.audio.signatures import next_signature
from streamd.audio.tags import after_tags

_MPEG_RATES = {3: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
_MPEG1_KBPS = {
    2: (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    3: (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
}
_MPEG2_KBPS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_LENGTH_FRAME = re.compile(rb"....(?:..)?\0{7,32}(?:Xing|Info)\0\0\0(.)(....)", re.DOTALL)
_SYNC = re.compile(rb"\xff(?=[\xe2-\xfd])")
_CONVINCING_FRAMES, _TAIL_BYTES = 4, 12_000
# Bytes by frame type, from RFC 4867 section 5.3. The last types are pauses.
_AMR_BYTES = dict(enumerate((13, 14, 16, 18, 20, 21, 27, 32, 6))) | {15: 1}
_AMR_WB_BYTES = dict(enumerate((18, 24, 33, 37, 41, 47, 51, 59, 61, 6))) | {14: 1, 15: 1}


class _Frame(NamedTuple):
    format: str
    settings: tuple[int, ...]
    """What stays the same throughout one recording."""
    size: int


def starts_frames(data: Data, at: int) -> bool:
    """One header could be chance, but not several in a row."""
    first = _frame(data, at)
    for _ in range(_CONVINCING_FRAMES):
        if not first or not (frame := _frame(data, at)) or frame.settings != first.settings:
            return False
        at += frame.size
    return True


def frames_piece(data: Data, start: int) -> Piece:
    """Of MP3 or AAC, where `starts_frames` has found some."""
    first, at, count = _frame(data, start), start, 0
    assert first
    while (frame := _frame(data, at)) and frame.settings == first.settings:
        if count and _LENGTH_FRAME.match(data, at):
            break  # it opens the next file
        at, count = at + frame.size, count + 1
    length = _LENGTH_FRAME.match(data, start)
    if length and length[1][0] & 1 and count < int.from_bytes(length[2]):
        raise damaged_at(min(at, len(data)))
    # FFmpeg trims the encoder's padding at the declared length, which is right only if that is.
    is_stale = length and abs(count - int.from_bytes(length[2])) > 1
    return Piece(start + first.size if is_stale else start, min(at, len(data)), first.format)


def next_file(data: Data, start: int) -> int:
    """The end of audio that does not mark its own: where another file begins, or the data ends.

    Frames have no signature to search for, so they are looked for where a run of them would end.
    """
    limit = next_signature(data, start)
    while tail := _run_to(data, _SYNC, max(start, limit - _TAIL_BYTES), limit):
        alike = re.compile(re.escape(data[tail : tail + 2]))
        if (first := _run_to(data, alike, start, limit)) == start:
            break  # the audio itself is in frames
        limit = first or tail
    return limit


def _run_to(data: Data, sync: re.Pattern[bytes], start: int, limit: int) -> int | None:
    """The start of the first run of frames that lasts until `limit`, but for tags."""
    at = start
    while found := sync.search(data, at, limit):
        at = found.start()
        if not starts_frames(data, at):
            at += 1
            continue
        while at < limit and (frame := _frame(data, at)):
            at += frame.size
        if after_tags(data, at) == limit:
            return found.start()
    return None


def amr_piece(data: Data, start: int) -> Piece:
    is_wide = data[start : start + 8] == b"#!AMR-WB"
    sizes, at = (_AMR_WB_BYTES, start + 9) if is_wide else (_AMR_BYTES, start + 6)
    while at < len(data) and data[at] and not data[at] & 0x83 and data[at] >> 3 in sizes:
        at += sizes[data[at] >> 3]
    return Piece(start, min(at, len(data)), "amr")


def _frame(data: Data, at: int) -> _Frame | None:
    head = data[at : at + 6]
    if len(head) < 6 or head[0] != 0xFF or head[1] < 0xE0:
        return None
    if head[1] & 0xF6 == 0xF0:  # ADTS, ISO/IEC 13818-7
        size = int.from_bytes(head[3:]) >> 5 & 0x1FFF
        return _Frame("aac", (head[2] & 0xFD, head[3] >> 6), size) if size > 7 else None
    version, layer = head[1] >> 3 & 3, 4 - (head[1] >> 1 & 3)  # ISO/IEC 11172-3 and 13818-3
    speed, rate, padding = head[2] >> 4, head[2] >> 2 & 3, head[2] >> 1 & 1
    if version == 1 or layer not in (2, 3) or speed in (0, 15) or rate == 3:
        return None
    kbps = (_MPEG1_KBPS[layer] if version == 3 else _MPEG2_KBPS)[speed - 1]
    samples = 576 if version != 3 and layer == 3 else 1152
    size = samples * 125 * kbps // _MPEG_RATES[version][rate] + padding
    return _Frame("mp3", (version, layer, rate), size)
