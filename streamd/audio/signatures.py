"""The first bytes of each format. They are long enough not to occur by chance within audio."""

import re

from streamd.audio.piece import Data

_SIGNATURES = {
    "wav": rb"(?:RIFF|RIFX|RF64|BW64)....WAVE",
    "w64": rb"riff\x2e\x91\xcf\x11\xa5\xd6",
    "aiff": rb"FORM....AIF[FC]",
    "au": rb"\.snd\0\0......\0\0\0",
    "caf": rb"caff\0\x01\0\0",
    "nistsphere": rb"NIST_1A\n",
    "flac": rb"fLaC[\0\x80]\0\0\x22",
    "ogg": rb"OggS\0\x02\0{8}",
    "mov": rb"\0\0\0.ftyp[ -~]{3}",
    "matroska": rb"\x1a\x45\xdf\xa3.{1,8}\x42[\x82\x85-\x87\xf2\xf3\xf7]",
    "amr": rb"#!AMR(?:-WB)?\n",
    "asf": rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",
}
_PATTERNS = {name: re.compile(pattern, re.DOTALL) for name, pattern in _SIGNATURES.items()}
# Searching for these is many times faster than for the patterns. Each has its offset in one.
_ANCHORS = {
    b"WAVE": 8,
    b"riff\x2e": 0,
    b"AIF": 8,
    b".snd": 0,
    b"caff": 0,
    b"NIST_1A": 0,
    b"fLaC": 0,
    b"OggS": 0,
    b"ftyp": 4,
    b"\x1a\x45\xdf\xa3": 0,
    b"#!AMR": 0,
    b"\x30\x26\xb2\x75": 0,
}
_STRETCH_BYTES = 1 << 16


def format_at(data: Data, at: int) -> str | None:
    return next((name for name, pattern in _PATTERNS.items() if pattern.match(data, at)), None)


def next_signature(data: Data, start: int) -> int:
    """Where the next file begins, or else the end of the data."""
    for low in range(start, len(data), _STRETCH_BYTES):
        stretch = data[low : low + _STRETCH_BYTES + 32]
        found = [
            low + match.start() - offset
            for anchor, offset in _ANCHORS.items()
            if anchor in stretch
            for match in re.finditer(re.escape(anchor), stretch)
            if match.start() >= offset and format_at(data, low + match.start() - offset)
        ]
        if found:
            return min(found)
    return len(data)
