"""The speech gate: which 30 ms frames may hold the caller's voice.

webrtcvad has the first word. It also passes line noise, tones and faint echo, so a frame must
as well stand above the noise, not be a tone, and be about as loud as the caller.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import webrtcvad
from numba import njit
from numpy.typing import NDArray

from streamd_pipeline.frontend.spectrum import BIN_HZ, VOICE_BIN, level_db, power_spectra
from streamd_pipeline.units import (
    FRAME_SAMPLES,
    SAMPLE_RATE,
    TICK_FRAMES,
    TICK_SAMPLES,
    Floats,
    Pcm,
    to_float,
)

_HISTORY_FRAMES = 80
_INAUDIBLE_DB = -68.0
_ABOVE_NOISE_DB = 5.0
_BELOW_PEAK_DB = 30.0
_VAD_PEAK_DB = -18.0  # webrtcvad misses quiet speech, so what it hears is raised to this level
_TONE_SHARE = 0.985
_FRAME_BYTES = 2 * FRAME_SAMPLES
_LOWEST_TONE_BIN = int(np.searchsorted(BIN_HZ, 330))

Marks = NDArray[np.bool_]
"""One for each frame of a tick."""


class Gated(NamedTuple):
    voice: Pcm
    """The frames kept, joined."""
    audio: Pcm
    """The same with the gaps between words left in."""


_NOTHING = Gated(np.empty(0, np.int16), np.empty(0, np.int16))


class Gate:
    """One call's gate. Levels are in dB below full scale."""

    def __init__(self) -> None:
        self._vad = webrtcvad.Vad(1)
        self._levels = np.full(_HISTORY_FRAMES, -np.inf)

    def push(
        self, tick: Pcm, power: Floats, echo_db: float | None = None, echo: Marks | None = None
    ) -> Gated:
        """`power` is from `tick_spectra`. A sound that stays under `echo_db` is someone else's.

        `echo` marks the frames that are known to be the agent's.
        """
        if not len(power):
            return _NOTHING
        keep, unwanted, raised, peak_db = _by_level(tick, power, self._levels)
        if peak_db < (_INAUDIBLE_DB if echo_db is None else echo_db):
            return _NOTHING
        if echo is not None:
            keep &= ~echo
            unwanted |= echo
        data, is_speech = raised.tobytes(), self._vad.is_speech
        for index in range(len(keep)):
            frame = data[index * _FRAME_BYTES : (index + 1) * _FRAME_BYTES]
            if not is_speech(frame, SAMPLE_RATE, FRAME_SAMPLES):
                keep[index] = False
        voice = _joined(tick, keep, True)
        return Gated(voice, _joined(tick, unwanted, False)) if len(voice) else _NOTHING


def tick_spectra(ticks: Sequence[Pcm]) -> list[Floats]:
    """One transform for all of them. Only the last may be short."""
    power = power_spectra(to_float(np.concatenate(ticks)), FRAME_SAMPLES)
    return [power[place * TICK_FRAMES : (place + 1) * TICK_FRAMES] for place in range(len(ticks))]


@njit(cache=True, nogil=True)
def _by_level(tick: Pcm, power: Floats, history: Floats) -> tuple[Marks, Marks, Pcm, float]:
    """Which frames to keep, which are tones, all at webrtcvad's level, and the recent peak."""
    count = len(power)
    first = _HISTORY_FRAMES - count
    for index in range(first):
        history[index] = history[index + count]
    near_tone = np.zeros(count, np.bool_)
    for index in range(count):
        history[first + index] = level_db(power[index : index + 1])
        if _is_tone(power[index, VOICE_BIN:]):  # it starts and stops inside the frames beside it
            near_tone[max(0, index - 1) : index + 2] = True
    known = history[np.argmax(history > -np.inf) :]
    noise, peak = _ranked(known, len(known) // 12), history[-2 * TICK_FRAMES :].max()
    loud, audible = max(noise + _ABOVE_NOISE_DB, peak - _BELOW_PEAK_DB), peak - 45
    keep = np.empty(count, np.bool_)
    for index in range(count):
        before, level = history[first + index - 1], history[first + index]
        is_loud = max(before, level) > loud and level > max(_INAUDIBLE_DB, audible)
        keep[index] = is_loud and not near_tone[index]
    gain = np.float32(10 ** (max(0.0, _VAD_PEAK_DB - max(known.max(), _INAUDIBLE_DB)) / 20))
    raised = np.empty_like(tick)
    for n in range(len(tick)):
        raised[n] = min(max(tick[n] * gain, np.float32(-32768)), np.float32(32767))
    return keep, near_tone, raised, peak


@njit(cache=True, nogil=True)
def _ranked(values: Floats, rank: int) -> float:
    """What `sorted(values)[rank]` is, several times faster for a low rank."""
    lowest = np.full(rank + 1, np.inf)
    for value in values:
        if value < lowest[rank]:
            place = rank
            while place and value < lowest[place - 1]:
                lowest[place] = lowest[place - 1]
                place -= 1
            lowest[place] = value
    return float(lowest[rank])


@njit(cache=True, fastmath=True, nogil=True)
def _is_tone(power: Floats) -> bool:
    """Whether one or two sines hold nearly all the power, as in DTMF and ring-back."""
    total = np.float32(0)
    for index in range(len(power)):
        total += power[index]
    left, little = total, total * (1 - _TONE_SHARE)
    for _ in range(2):
        top = int(np.argmax(power))
        if top + VOICE_BIN < _LOWEST_TONE_BIN and power[top] > little:
            return False  # a hummed note
        for index in range(max(0, top - 2), min(len(power), top + 3)):
            left -= power[index]
            power[index] = 0
    return bool(left < little)


@njit(cache=True, nogil=True)
def _joined(tick: Pcm, marks: Marks, wanted: bool) -> Pcm:
    """The frames whose mark is the one `wanted`."""
    joined, size = np.empty_like(tick), 0
    for index in range(len(marks)):
        if marks[index] == wanted:
            frame, place = tick[index * FRAME_SAMPLES :], joined[size:]
            for n in range(FRAME_SAMPLES):
                place[n] = frame[n]
            size += FRAME_SAMPLES
    return joined[:size]


def gated(pcm: Pcm) -> Pcm:
    """The voice in a whole recording."""
    return np.concatenate(gated_ticks(pcm))


def gated_ticks(pcm: Pcm) -> list[Pcm]:
    """The voice in each of a recording's ticks. Some may be empty."""
    gate, ticks = Gate(), np.split(pcm.copy(), range(TICK_SAMPLES, len(pcm), TICK_SAMPLES))
    return [voice for voice, _ in map(gate.push, ticks, tick_spectra(ticks))]
