"""Splits a file into its recordings, and accounts for every byte.

A decoder that is handed the whole file may stop early without a word, and a call that is judged
in part can hide a takeover.
"""

import re
from collections.abc import Iterator

from streamd.audio.containers import asf_piece, matroska_piece, mp4_piece, ogg_piece
from streamd.audio.frames import amr_piece, frames_piece, next_file, starts_frames
from streamd.audio.piece import STRAY_BYTES, BadAudio, Data, Piece, damaged_at
from streamd.audio.signatures import format_at
from streamd.audio.sized import au_piece, chunked_piece, sphere_piece
from streamd.audio.tags import after_tags

HEADERLESS = {
    **dict.fromkeys((".ul", ".ulaw", ".mu", ".ulw"), ("mulaw", 8000)),
    **dict.fromkeys((".al", ".alaw", ".alw"), ("alaw", 8000)),
    ".gsm": ("gsm", 8000),
    ".g722": ("g722", 16000),
    ".sln": ("s16le", 8000),
    ".sln44": ("s16le", 44100),
    **{f".sln{khz}": ("s16le", khz * 1000) for khz in (12, 16, 24, 32, 48, 96, 192)},
}
"""Asterisk's suffixes, with the format and the rate of each."""

_MOST_PIECES = 10_000
_LONGEST_FRAME = 4096
_NOT_ZERO = re.compile(rb"[^\0]|\Z")
_TRANSPORT_STREAM = re.compile(rb"(?:G.{187}){4}", re.DOTALL)
_SELF_DELIMITED = {
    "ogg": ogg_piece,
    "matroska": matroska_piece,
    "mov": mp4_piece,
    "asf": asf_piece,
    "amr": amr_piece,
}


def starts_as_audio(data: Data) -> bool:
    return data[:3] == b"ID3" or data[:4] == b"wvpk" or _starts_piece(data, 0)


def pieces(data: Data, suffix: str) -> Iterator[Piece]:
    if suffix.lower() in HEADERLESS and not format_at(data, 0):
        name, rate = HEADERLESS[suffix.lower()]
        at = next_file(data, 0)
        yield Piece(0, at, name, options={} if name == "g722" else {"sample_rate": str(rate)})
    elif (first := _first_piece(data)) is None:
        at = next_file(data, 0)
        yield Piece(0, at, None)
    else:
        at = first
    for _ in range(_MOST_PIECES):
        if (at := _next_piece(data, at)) == len(data):
            return
        piece, at = _piece_at(data, at)
        yield piece
    raise BadAudio(f"it is joined from more than the limit of {_MOST_PIECES} recordings")


def _starts_piece(data: Data, at: int) -> bool:
    return bool(format_at(data, at)) or starts_frames(data, at)


def _first_piece(data: Data) -> int | None:
    """Tags may be padded, and a capture of a stream may begin within a frame."""
    start = after_tags(data, 0)
    if _TRANSPORT_STREAM.match(data, start):
        return None  # it has frames inside
    places = range(start, min(len(data), start + _LONGEST_FRAME))
    return next((at for at in places if _starts_piece(data, at)), None)


def _next_piece(data: Data, at: int) -> int:
    """Between recordings there may be tags, and after the last one padding."""
    if _starts_piece(data, start := after_tags(data, at)):
        return start
    nonzero = _NOT_ZERO.search(data, start)
    assert nonzero
    rest = after_tags(data, nonzero.start())
    if format_at(data, rest) or (start > at and starts_frames(data, rest)):
        return rest
    if len(data) - rest > STRAY_BYTES:
        raise damaged_at(at)
    return len(data)


def _piece_at(data: Data, at: int) -> tuple[Piece, int]:
    """With the place where whatever follows it starts."""
    match name := format_at(data, at):
        case "wav" | "w64" | "aiff" | "caf":
            return chunked_piece(data, at, name)
        case "au":
            return au_piece(data, at)
        case "nistsphere":
            return sphere_piece(data, at)
        case None:
            piece = frames_piece(data, at)
        case _ if name in _SELF_DELIMITED:
            piece = _SELF_DELIMITED[name](data, at)
        case _:
            piece = Piece(at, next_file(data, at + 1), name)
    return piece, piece.end
