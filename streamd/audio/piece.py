"""One recording within a file's bytes. A file holds several if they were joined end to end."""

import io
import mmap
from dataclasses import dataclass, field

Data = bytes | mmap.mmap

STRAY_BYTES = 256
"""So many unexplained bytes at the very end are ignored: they are too few to hold a word."""


class BadAudio(Exception):
    """The message is the cause, without the file's name."""


def cut_off() -> BadAudio:
    return BadAudio("the file is cut off before its end")


def damaged_at(offset: int) -> BadAudio:
    return BadAudio(f"the audio is damaged or cut off at about byte {offset}")


@dataclass(frozen=True)
class Piece:
    start: int
    end: int
    format: str | None
    """FFmpeg's name for it, or None to let FFmpeg tell."""
    header: bytes = b""
    """A corrected copy of the first bytes, to be read in their place."""
    options: dict[str, str] = field(default_factory=dict)


class PieceFile:
    """A piece as a file of its own, which is all that the decoder can see."""

    def __init__(self, data: Data, piece: Piece) -> None:
        self._data, self._piece, self._at = data, piece, 0

    def read(self, size: int) -> bytes:
        piece = self._piece
        found = piece.header[self._at : self._at + size]
        start = piece.start + self._at
        found = found or self._data[start : min(start + size, piece.end)]
        self._at += len(found)
        return found

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        size = self._piece.end - self._piece.start
        self._at = max(0, offset + (0, self._at, size)[whence])
        return self._at

    def tell(self) -> int:
        return self._at
