"""Picks the caller's channel, where the user names it or the file leaves no doubt."""

from collections.abc import Iterator, Sequence

import numpy as np

from streamd.audio.piece import BadAudio
from streamd_pipeline.frontend.legs import Legs
from streamd_pipeline.units import SAMPLE_RATE, Floats, Pcm, to_float

_WINDOW_SAMPLES, _WINDOWS_AT_ONCE = SAMPLE_RATE // 8, 1000
# These are powers, with full scale at 1.
_SILENCE = 1e-6  # -60 dB
_LOUDEST_HISS = 3e-5  # -45 dB
_CODEC_NOISE = 0.05  # as a share: lossy codecs leave copies of one channel a little apart
_CLICK_WINDOWS = 3


def legs_of(channels: Sequence[Pcm], channel: int | None) -> Legs:
    """The agent's is the other of two channels, if the caller's is named and that is no copy."""
    if channel is None:
        return Legs(_only_sound(channels), None)
    if not 1 <= channel <= len(channels):
        raise BadAudio(f"--channel counts from 1, and the file has {len(channels)}")
    caller = channels[channel - 1]
    if len(channels) == 2:
        other = channels[2 - channel]
        if other.any() and (_adds_sound(other, caller) or _adds_sound(caller, other)):
            return Legs(caller, other)
    return Legs(caller, None)


def caller_alone(legs: Legs) -> Pcm:
    """The caller's leg, with the agent's echo cut out if the agent's leg is there to show it."""
    if legs.agent is None:
        return legs.caller
    from streamd_pipeline.frontend.echo import without_echo  # Numba is slow to load

    return without_echo(legs.caller, legs.agent)


def _only_sound(channels: Sequence[Pcm]) -> Pcm:
    if len(channels) == 1:
        return channels[0]
    powers = [sum(float(np.square(part).sum()) for part in _windows(pcm)) for pcm in channels]
    loudest = next(
        p for p, power in zip(channels, powers, strict=True) if power >= max(powers) * 0.99
    )
    if any(_adds_sound(other, loudest) for other in channels if other is not loudest):
        raise BadAudio(
            f"its {len(channels)} channels differ; name the caller's with --channel "
            "(1 is left, 2 is right)"
        )
    return loudest


def _adds_sound(other: Pcm, main: Pcm) -> bool:
    """Whether `other` holds more than silence, faint steady hiss and a copy of `main`.

    Each window is judged alone, or a few words in a long recording would be averaged away.
    """
    measured = []
    for ours, theirs in zip(_windows(main), _windows(other), strict=True):
        main_power = np.square(ours).mean(1)
        gain = np.clip((ours * theirs).mean(1) / (main_power + 1e-12), -2, 2)
        unexplained = np.square(theirs - gain[:, None] * ours).mean(1)
        measured.append([main_power, np.square(theirs).mean(1), unexplained])
    main_power, power, unexplained = np.concatenate(measured, axis=1)
    hiss = min(float(np.percentile(unexplained, 10)), _LOUDEST_HISS)
    floor = min(max(_SILENCE, 2 * hiss), main_power.max() / 100)  # a faint recording is not silence
    sounding = np.count_nonzero(unexplained > floor + _CODEC_NOISE * power)
    return bool(sounding > min(_CLICK_WINDOWS, len(power) // 10))


def _windows(pcm: Pcm) -> Iterator[Floats]:
    """Rows without their constant offset, a few minutes at a time."""
    step = _WINDOW_SAMPLES * _WINDOWS_AT_ONCE
    for start in range(0, len(pcm), step):
        part = to_float(pcm[start : start + step])
        rows = np.pad(part, (0, -len(part) % _WINDOW_SAMPLES), "edge").reshape(-1, _WINDOW_SAMPLES)
        yield rows - rows.mean(1, keepdims=True)
