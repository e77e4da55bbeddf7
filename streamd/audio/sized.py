"""Finds the true end of WAV and the other formats whose header says how much audio follows.

A recorder writes that size last, or now and then, or never if it writes to a pipe.
"""

import re
from dataclasses import dataclass
from typing import Literal

from streamd.audio.frames import next_file, starts_frames
from streamd.audio.piece import STRAY_BYTES, BadAudio, Data, Piece, cut_off
from streamd.audio.signatures import format_at, next_signature
from streamd.audio.tags import after_tags

_UNKNOWN_SIZE = 0x7F000000  # programs that write to a pipe declare about 2 or 4 GiB

_Order = Literal["little", "big"]


@dataclass(frozen=True)
class _Chunks:
    """How a format lays out its chunks, each a name, a size and contents."""

    first: int
    audio_name: bytes
    order: _Order
    name_bytes: int = 4
    size_bytes: int = 4
    alignment: int = 2
    size_counts_header: bool = False
    audio_offset: int = 0

    @property
    def header_bytes(self) -> int:
        return self.name_bytes + self.size_bytes

    def end_of(self, data: Data, at: int) -> int:
        size = int.from_bytes(data[at + self.name_bytes : at + self.header_bytes], self.order)
        size = min(size, 1 << 62)  # so that it is still an index
        return at + max(self.header_bytes, size + self.header_bytes * (not self.size_counts_header))

    def padded(self, start: int, end: int) -> int:
        return end + -(end - start) % self.alignment


_LAYOUTS = {
    b"RIFF": _Chunks(12, b"data", "little"),
    b"RF64": _Chunks(12, b"data", "little"),
    b"BW64": _Chunks(12, b"data", "little"),
    b"RIFX": _Chunks(12, b"data", "big"),
    b"riff": _Chunks(40, b"data", "little", 16, 8, 8, size_counts_header=True),
    b"FORM": _Chunks(12, b"SSND", "big", audio_offset=8),
    b"caff": _Chunks(8, b"data", "big", size_bytes=8, alignment=1, audio_offset=4),
}
_CHUNK_NAME = re.compile(rb"[ -~]{4}")


def chunked_piece(data: Data, start: int, name: str) -> tuple[Piece, int]:
    """WAV, Wave64, AIFF or CAF, and where whatever follows it starts."""
    chunks = _LAYOUTS[data[start : start + 4]]
    at = start + chunks.first
    while data[at : at + 4] != chunks.audio_name:
        if not _CHUNK_NAME.match(data, at):
            raise cut_off() if at + 4 > len(data) else BadAudio("the header is damaged")
        end = chunks.end_of(data, at)
        at = end if _CHUNK_NAME.match(data, end) else chunks.padded(start, end)
    size_at, width, declared = at + chunks.name_bytes, chunks.size_bytes, chunks.end_of(data, at)
    audio = at + chunks.header_bytes + chunks.audio_offset
    counted_from = at if chunks.size_counts_header else at + chunks.header_bytes
    if data[start + 12 : start + 16] == b"ds64":  # RF64 keeps its sizes there
        size_at, width = start + 28, 8
        declared = audio + int.from_bytes(data[size_at : size_at + 8], "little")
    end, after = _true_end(data, audio, max(audio, declared), chunks)
    if end - counted_from >= 1 << 8 * width:  # too much for the size field, which has wrapped
        return Piece(start, end, name, options={"ignore_length": "1"}), after
    size = (end - counted_from).to_bytes(width, chunks.order)
    header = data[start:size_at] + size
    if name == "aiff":  # FFmpeg also heeds the size of the whole
        header = header[:4] + min(after - start - 8, 0xFFFFFFFF).to_bytes(4) + header[8:]
    return Piece(start, after, name, header), after


def au_piece(data: Data, start: int) -> tuple[Piece, int]:
    audio = start + int.from_bytes(data[start + 4 : start + 8])
    end, after = _true_end(data, audio, audio + int.from_bytes(data[start + 8 : start + 12]))
    return Piece(start, end, "au", data[start : start + 8] + b"\xff" * 4), after


def sphere_piece(data: Data, start: int) -> tuple[Piece, int]:
    header = data[start : start + 1024]
    if b"shorten" in header:
        raise BadAudio("SPHERE files compressed with Shorten are not read; unpack it with sph2pipe")
    numbers = {name: int(n) for name, n in re.findall(rb"(\w+) -(?:i|s\d) (\d{1,18})\n", header)}
    audio = start + (int(header[8:16]) if header[8:16].strip().isdigit() else 1024)
    frame_bytes = numbers.get(b"channel_count", 1) * numbers.get(b"sample_n_bytes", 1)
    end, after = _true_end(data, audio, audio + frame_bytes * numbers.get(b"sample_count", 0))
    return Piece(start, end, "nistsphere"), after


def _true_end(
    data: Data, audio: int, declared: int, chunks: _Chunks | None = None
) -> tuple[int, int]:
    """The end of the audio, and of the chunks and tags after it."""
    limit = next_signature(data, audio)
    if audio > len(data) or (declared > limit + 1 and declared - audio < _UNKNOWN_SIZE):
        raise cut_off()
    if declared <= limit:
        for resume in (declared, chunks.padded(audio, declared) if chunks else declared):
            after = after_tags(data, _after_chunks(data, resume, chunks) if chunks else resume)
            if after + STRAY_BYTES >= limit:
                return declared, min(max(after, limit), len(data))
            if declared > audio and starts_frames(data, after):
                return declared, after
    end = next_file(data, audio)
    return end, end


def _after_chunks(data: Data, at: int, chunks: _Chunks) -> int:
    while _CHUNK_NAME.match(data, at) and not format_at(data, at):
        end = chunks.end_of(data, at)
        if end > len(data):
            break
        at = end if _CHUNK_NAME.match(data, end) else chunks.padded(at, end)
    return at
