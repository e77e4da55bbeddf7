"""Turns recordings made in one sitting into several telephone sessions of each speaker."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from streamd_pipeline.frontend.gate import gated
from streamd_pipeline.training.corpus import Recording, Track
from streamd_pipeline.training.faults import at_speed, band_passed
from streamd_pipeline.training.lines import Simulator, excerpt
from streamd_pipeline.units import (
    BLOCK_SAMPLES,
    SAMPLE_RATE,
    Floats,
    Pcm,
    seconds,
    to_float,
    to_pcm,
)

_MOST_SPEAKERS = 1000
_SESSION_SAMPLES = 10 * SAMPLE_RATE

_QUIRKS: Sequence[Callable[[Floats], Floats]] = (
    lambda speech: at_speed(speech, 1.27),  # as small a throat as a child's
    lambda speech: band_passed(speech, 300, 2500),
    lambda speech: speech.std() * np.tanh(2 * speech / speech.std()),  # an overdriven microphone
)
"""Too mild to make speech unusable, but voices that share one sound more alike."""


def simulate_sessions(
    voices: Sequence[Pcm], simulator: Simulator, rng: np.random.Generator, track: Track
) -> list[Recording]:
    """The longest voices, each through 2 to 8 lines, in a random order."""
    voices = sorted(voices, key=len, reverse=True)[:_MOST_SPEAKERS]
    sessions = []
    for index in track(range(len(voices)), "simulated lines"):
        voice = voices[index]
        for session in range(int(np.clip(seconds(len(voice)) / 5, 2, 8))):
            clip = to_pcm(excerpt([voice], min(_SESSION_SAMPLES, len(voice) * 2 // 3), rng))
            heard = simulator.send(clip, rng)
            if len(gated(heard)) > 2 * BLOCK_SAMPLES:
                sessions.append(Recording(str(index), str(session), heard))
    return [sessions[index] for index in rng.permutation(len(sessions))]


def simulate_calls(
    voices: Sequence[Pcm], simulator: Simulator, rng: np.random.Generator
) -> Iterator[tuple[int, Recording]]:
    """Each voice cut into 2 to 4 sittings, each heard on the voice's two lines, by number."""
    lines = [simulator.perfect(), *(simulator.draw(rng) for _ in range(max(2, len(voices) // 16)))]
    for index, voice in enumerate(voices):
        sittings = np.array_split(voice, int(np.clip(seconds(len(voice)) // 20, 2, 4)))
        for number in rng.choice(len(lines), 2, replace=False).tolist():
            for sitting, clip in enumerate(sittings):
                heard = simulator.send(clip[: 60 * SAMPLE_RATE], rng, lines[number])
                yield number, Recording(str(index), str(sitting), heard)


def with_quirks(calls: Sequence[tuple[int, Recording]]) -> list[list[tuple[int, Recording]]]:
    """The speakers are shared out among the quirks, and each group's calls all get its own."""
    return [
        [
            (line, replace(call, pcm=to_pcm(quirk(to_float(call.pcm)))))
            for line, call in calls
            if int(call.speaker) % len(_QUIRKS) == number
        ]
        for number, quirk in enumerate(_QUIRKS)
    ]
