"""What training code is given: labelled audio, and a way to show progress."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from streamd_pipeline.frontend.spectrum import frames
from streamd_pipeline.units import SAMPLE_RATE, Pcm, to_float

Track = Callable[[range, str], Iterable[int]]
"""Yields the steps of a named task, showing progress as it likes."""


@dataclass(frozen=True)
class Recording:
    speaker: str
    session: str
    pcm: Pcm = field(repr=False)


def pitch_hz(pcm: Pcm) -> float:
    """The median over the loudest frames, between 70 and 360 Hz."""
    framed = frames(to_float(pcm), 400, 400)
    loud = framed[np.argsort(framed.std(1))[-max(10, len(framed) // 4) :]]
    correlations = np.fft.irfft(np.abs(np.fft.rfft(loud, 1024)))
    return SAMPLE_RATE / float(np.median(22 + correlations[:, 22:114].argmax(1)))


def by_speaker(recordings: Iterable[Recording]) -> list[Pcm]:
    """Each speaker's recordings, joined end to end."""
    clips: dict[str, list[Pcm]] = {}
    for recording in recordings:
        clips.setdefault(recording.speaker, []).append(recording.pcm)
    return [np.concatenate(parts) for parts in clips.values()]
