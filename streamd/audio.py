"""Reads audio files as people have them, into 8 kHz mono."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr

from streamd.errors import StreamdError
from streamd_pipeline.units import SAMPLE_RATE, Floats, Pcm, to_bytes, to_pcm

_HEADERLESS = {
    ".ul": ("ULAW", 8000),
    ".ulaw": ("ULAW", 8000),
    ".al": ("ALAW", 8000),
    ".alaw": ("ALAW", 8000),
    ".gsm": ("GSM610", 8000),
    ".sln": ("PCM_16", 8000),
    ".sln16": ("PCM_16", 16000),
}
SUFFIXES = {".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".au", *_HEADERLESS}

LONGEST_HOURS = 12
_USEFUL_SAMPLES = SAMPLE_RATE * 3600  # far more than holds the speech that a voiceprint takes
_LOWEST_RATE = 4000
_READ_FRAMES = 1 << 16
_SAME_CHANNELS = 1e-3  # a power ratio: lossy codecs leave copies of one channel a little apart
_UNKNOWN_SIZE = 0x7F000000  # programs that write to a pipe declare about 2 or 4 GiB


def read_audio(path: Path, channel: int | None = None) -> Pcm:
    """`channel` counts from 1. Without it, all of a file's channels must be the same."""
    try:
        with open_audio(path) as file:
            if channel is not None and not 1 <= channel <= file.channels:
                raise _refuse(path, f"--channel counts from 1, and the file has {file.channels}")
            resampler = soxr.ResampleStream(file.samplerate, SAMPLE_RATE, 1)
            parts = [to_pcm(resampler.resample_chunk(leg)) for leg in _leg(path, file, channel)]
            parts.append(to_pcm(resampler.resample_chunk(np.empty(0, np.float32), last=True)))
    except soundfile.LibsndfileError as error:
        raise _refuse(path, f"the audio is damaged or cut off ({error.error_string})") from None
    return np.concatenate(parts)


def useful_audio(recordings: Iterable[Pcm]) -> list[bytes]:
    """As much as is worth sending to be enrolled."""
    found, room = [], _USEFUL_SAMPLES
    for pcm in recordings:
        found.append(to_bytes(pcm[:room]))
        room -= len(found[-1]) // 2
    return found


def open_audio(path: Path) -> soundfile.SoundFile:
    """Checks all that the header can tell."""
    if not path.is_file():
        raise _refuse(path, "it is a folder" if path.is_dir() else "no such file")
    if not path.stat().st_size:
        raise _refuse(path, "the file is empty")
    layout: dict[str, Any] = {}
    if path.suffix.lower() in _HEADERLESS:
        subtype, rate = _HEADERLESS[path.suffix.lower()]
        layout = {"format": "RAW", "subtype": subtype, "samplerate": rate, "channels": 1}
    try:
        file = soundfile.SoundFile(path, **layout)
    except (soundfile.LibsndfileError, TypeError) as error:  # TypeError: .raw names no layout
        raise _refuse(
            path,
            f"not audio that can be read ({getattr(error, 'error_string', 'it has no header')}); "
            f"use WAV, FLAC, MP3 or Ogg, or a headerless {', '.join(_HEADERLESS)} file",
        ) from None
    if problem := _header_problem(file):
        file.close()
        raise _refuse(path, problem)
    return file


def _header_problem(file: soundfile.SoundFile) -> str | None:
    # libsndfile reads what there is of a cut-off file, and says so only in its log.
    size = re.search(r"(?:data|SSND|Data Size) *: (\d+) \(should be (\d+)\)", file.extra_info)
    if (size and int(size[2]) + 1 < int(size[1]) < _UNKNOWN_SIZE) or re.search(
        r"lacks an end-of-stream|[Jj]unk after the last page", file.extra_info
    ):
        return "the file is cut off before its end"
    if not file.frames:
        return "the file holds no audio"
    if file.samplerate < _LOWEST_RATE:
        return f"a rate of {file.samplerate} Hz is too low for speech"
    if LONGEST_HOURS * 3600 * file.samplerate < file.frames < np.iinfo(np.int64).max:
        return f"longer than the limit of {LONGEST_HOURS} hours"
    return None


def _leg(path: Path, file: soundfile.SoundFile, channel: int | None) -> Iterator[Floats]:
    frames, power, difference = 0, 0.0, 0.0
    while len(block := file.read(_READ_FRAMES, "float32", always_2d=True)):
        if not np.isfinite(block).all():
            raise _refuse(path, "some samples are not finite numbers")
        leg = np.ascontiguousarray(block[:, (channel or 1) - 1])
        frames += len(leg)
        if channel is None and file.channels > 1:
            power += float(leg @ leg)
            difference += float(np.square(block[:, 1:] - leg[:, None]).sum())
        yield leg
    if file.format == "FLAC" and frames < file.frames < np.iinfo(np.int64).max:
        raise _refuse(path, "the file is cut off before its end")
    if file.format == "MP3" and frames < 0.9 * file.frames:  # an MP3's length may be an estimate
        raise _refuse(path, "the file is cut off before its end")
    if difference > _SAME_CHANNELS * power:
        raise _refuse(
            path,
            f"its {file.channels} channels differ; name the caller's with --channel "
            "(1 is left, 2 is right)",
        )


def _refuse(path: Path, cause: str) -> StreamdError:
    return StreamdError(f"{path}: {cause}", "bad_audio")
