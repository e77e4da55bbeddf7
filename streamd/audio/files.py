"""Audio files on disk. Every refusal names the file and the cause."""

import mmap
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from streamd.audio.channels import caller_alone, legs_of
from streamd.audio.decode import decode, seconds_in_headers
from streamd.audio.piece import BadAudio, Data
from streamd.audio.pieces import HEADERLESS, starts_as_audio
from streamd.base.errors import StreamdError
from streamd_pipeline.frontend.legs import Legs
from streamd_pipeline.units import SAMPLE_RATE, Pcm, to_bytes

SUFFIXES = {
    *(".wav", ".wave", ".bwf", ".rf64", ".w64", ".aif", ".aiff", ".aifc", ".au", ".snd", ".caf"),
    *(".sph", ".flac", ".mp2", ".mp3", ".aac", ".m4a", ".mp4", ".mov", ".3gp", ".3ga", ".amr"),
    *(".awb", ".ogg", ".oga", ".opus", ".spx", ".webm", ".weba", ".mka", ".mkv", ".wma", ".wv"),
    *HEADERLESS,
}
"""The usual ones. A file with a header is known by that, whatever its name."""

_USEFUL_SAMPLES = SAMPLE_RATE * 3600  # far more than holds the speech that a voiceprint takes


def read_audio(path: Path, channel: int | None = None) -> Pcm:
    """The caller's leg, with the agent's echo cut out if the file has both legs."""
    return caller_alone(read_legs(path, channel))


def read_legs(path: Path, channel: int | None = None) -> Legs:
    """`channel` is the caller's. It counts from 1, and is needed if the channels differ."""
    with _contents(path) as data:
        return legs_of(decode(data, path.suffix), channel)


def declared_seconds(path: Path) -> float:
    """Checks what can be checked without decoding. The length is an estimate, and 0 if unknown."""
    with _contents(path) as data:
        return seconds_in_headers(data, path.suffix)


def is_audio_file(path: Path) -> bool:
    """By its name or its first bytes. One that cannot be opened counts, so that it is reported."""
    if path.is_dir():
        return False
    if path.suffix.lower() in SUFFIXES or not path.is_file():
        return True
    try:
        with path.open("rb") as file:
            return starts_as_audio(file.read(1 << 15))
    except OSError:
        return True


def useful_audio(recordings: Iterable[Pcm]) -> list[bytes]:
    """As much as is worth sending to be enrolled."""
    found, room = [], _USEFUL_SAMPLES
    for pcm in recordings:
        found.append(to_bytes(pcm[:room]))
        room -= len(found[-1]) // 2
    return found


def mapped(file: BinaryIO) -> Data:
    """A file's bytes, without holding them all in memory."""
    if not os.fstat(file.fileno()).st_size:
        raise BadAudio("the file is empty")
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


@contextmanager
def _contents(path: Path) -> Iterator[Data]:
    try:
        if not path.is_file():
            raise BadAudio("it is a folder" if path.is_dir() else "no such file")
        with path.open("rb") as file:
            yield mapped(file)
    except BadAudio as error:
        raise StreamdError(f"{path}: {error}", "bad_audio") from None
    except OSError as error:
        raise StreamdError(f"{path}: {error.strerror}", "bad_audio") from None
