"""The speech gate: which 30 ms frames may hold the caller's voice.

webrtcvad has the first word. It also passes line noise, tones and faint echo, so a frame must
as well stand above the noise, not be a tone, and be about as loud as the caller.
"""

from typing import NamedTuple

import numpy as np
import webrtcvad
from numba import njit
from numpy.typing import NDArray
from scipy.fft import rfft

from streamd_pipeline.frontend.spectrum import BIN_HZ, FFT_SIZE, FULL_SCALE, VOICE_BIN, WINDOW
from streamd_pipeline.units import (
    FRAME_SAMPLES,
    SAMPLE_RATE,
    TICK_FRAMES,
    TICK_SAMPLES,
    Floats,
    Pcm,
)

_HISTORY_FRAMES = 80
_INAUDIBLE_DB = -68.0
_ABOVE_NOISE_DB = 5.0
_BELOW_PEAK_DB = 30.0
_VAD_PEAK_DB = -18.0  # webrtcvad misses quiet speech, so what it hears is raised to this level
_TONE_SHARE = 0.985
_LOWEST_TONE_BIN = int(np.searchsorted(BIN_HZ, 330))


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
        self._levels = np.full(_HISTORY_FRAMES, np.nan)

    def push(self, tick: Pcm, echo_db: float | None = None) -> Gated:
        """A sound that stays under `echo_db` is someone else's."""
        frames = tick[: len(tick) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)
        if not len(frames):
            return _NOTHING
        spectra = rfft(frames * WINDOW, FFT_SIZE)
        keep, tones, raised, peak_db = _by_level(frames, spectra, self._levels)
        if peak_db < (_INAUDIBLE_DB if echo_db is None else echo_db):
            return _NOTHING
        keep &= [self._vad.is_speech(frame.tobytes(), SAMPLE_RATE) for frame in raised]
        return Gated(frames[keep].ravel(), frames[~tones].ravel()) if keep.any() else _NOTHING


@njit(cache=True, nogil=True)
def _by_level(
    frames: Pcm, spectra: NDArray[np.complex64], history: Floats
) -> tuple[NDArray[np.bool_], NDArray[np.bool_], Pcm, float]:
    """Which frames to keep, which are tones, all at webrtcvad's level, and the recent peak."""
    count = len(frames)
    history[:-count] = history[count:].copy()
    levels, tones = history[-count:], np.zeros(count + 2, np.bool_)
    for index in range(count):
        power = spectra[index].real ** 2 + spectra[index].imag ** 2
        power[:VOICE_BIN] = 0
        levels[index] = 10 * np.log10(power.sum() / (FULL_SCALE * 32768.0**2) + 1e-12)
        tones[index + 1] = _is_tone(power)
    # A tone starts and stops inside the frames beside it.
    near_tone = tones[:-2] | tones[1:-1] | tones[2:]
    known = np.sort(history[~np.isnan(history)])
    noise = known[len(known) // 12]
    peak = float(np.nanmax(history[-2 * TICK_FRAMES :]))
    loud = history[-count - 1 :] > max(noise + _ABOVE_NOISE_DB, peak - _BELOW_PEAK_DB)
    keep = (loud[1:] | loud[:-1]) & (levels > max(_INAUDIBLE_DB, peak - 45)) & ~near_tone
    gain = 10 ** (max(0.0, _VAD_PEAK_DB - max(known[-1], _INAUDIBLE_DB)) / 20)
    raised = np.clip(frames * gain, -32768, 32767).astype(np.int16)
    return keep, near_tone, raised, peak


@njit(cache=True, nogil=True)
def _is_tone(power: Floats) -> bool:
    """Whether one or two sines hold nearly all the power, as in DTMF and ring-back."""
    total = power.sum()
    for _ in range(2):
        top = int(np.argmax(power))
        if top < _LOWEST_TONE_BIN and power[top] > total * (1 - _TONE_SHARE):
            return False  # a hummed note
        power[max(0, top - 2) : top + 3] = 0
    return bool(power.sum() < total * (1 - _TONE_SHARE))


def gated(pcm: Pcm) -> Pcm:
    """The voice in a whole recording."""
    gate = Gate()
    ticks = range(0, len(pcm), TICK_SAMPLES)
    kept = (gate.push(pcm[at : at + TICK_SAMPLES]).voice for at in ticks)
    return np.concatenate([pcm[:0], *kept])
