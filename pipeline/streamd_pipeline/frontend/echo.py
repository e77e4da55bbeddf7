"""Finds the frames of the caller's leg that hold little but the echo of the agent's.

Codecs and loudspeakers ruin the echo's waveform, so nothing is subtracted. The echo's energy in
each band is predicted from the agent's, and a frame has to stand above that prediction.

At first the echo is taken to be loud and to come at any delay. Delays are ruled out when the
caller's leg stays quieter than they predict. The true one shows when the fine detail of the two
spectra changes alike, which one tick is enough to see, so a path that changes is soon found again.
"""

import numpy as np
from numba import njit

from streamd_pipeline.frontend.gate import Marks, tick_spectra
from streamd_pipeline.frontend.spectrum import BIN_HZ, FULL_SCALE, VOICE_BIN, power_spectra
from streamd_pipeline.units import (
    FRAME_SAMPLES,
    HOP_SAMPLES,
    TICK_FRAMES,
    TICK_SAMPLES,
    Floats,
    Pcm,
)

_HOPS = FRAME_SAMPLES // HOP_SAMPLES  # the agent has this many frames for each of the caller's
_DELAYS = 72  # in hops of 10 ms: a delay of 500 ms, and the skew of legs that travel apart
_HISTORY = _DELAYS + _HOPS * TICK_FRAMES
_BANDS, _BAND_BINS = 16, 7
_DETAIL_BIN, _DETAIL_BINS = 8, 96  # 250 to 3250 Hz, which every line carries
_TINY = 1e-7
_OVERLAP = FRAME_SAMPLES - HOP_SAMPLES
_SILENT_PEAK = 32  # -60 dB, of which the gate would pass no echo
_SILENCE = np.zeros((_HOPS * TICK_FRAMES, len(BIN_HZ)), np.float32)

# Likeness is a correlation, which unrelated voices seldom raise above 0.15 for a whole tick.
_ALIKE_FRAME, _ALIKE_TICK, _ALIKE_LATELY = 0.3, 0.17, 0.35
"""What shows a path. The last is for a sum in which each tick counts half as much as the next."""
_UNLIKE = 0.08
_MARGIN = 3.5
"""How far an echo may stray from its prediction, either way, as a ratio of powers."""
_EXPLAINED = 0.55
"""The share of a frame's power that makes it echo."""
_TAIL = 0.7
"""The share of an echo's power that a room may still hold one hop later."""
_KEPT = 0.8
"""The weight that earlier knowledge keeps whenever a tick tells of a path."""
_NOISE_RISE = 1.02  # for each frame, which is 3 dB a second


class EchoFinder:
    """One call's knowledge of how the agent's voice comes back."""

    def __init__(self) -> None:
        self._samples = np.zeros(_OVERLAP + TICK_SAMPLES, np.float32)
        self._silent_frames = _HISTORY
        self._agent, self._caller = _no_frames(_HISTORY), _no_frames(TICK_FRAMES + 1)
        self._shares = np.ones(_DELAYS, np.float32)  # how much of the echo may come at each delay
        self._likeness = np.zeros(_DELAYS, np.float32)
        self._gains = np.zeros((2, _BANDS), np.float32)  # a mean log gain, and its weight
        self._noise = np.full(1, FULL_SCALE, np.float32)

    @property
    def has_found_path(self) -> bool:
        return bool(self._gains[1].any())

    def push(self, power: Floats, agent: Pcm) -> Marks | None:
        """Which frames are echo, or None if none is. `power` is the caller's `tick_spectra`."""
        count = _HOPS * len(power)
        if _take(self._samples, agent[: count * HOP_SAMPLES]):
            self._silent_frames = 0
            said = power_spectra(self._samples[: _OVERLAP + count * HOP_SAMPLES])
        elif self._silent_frames < _HISTORY:
            self._silent_frames += count
            said = _SILENCE[:count]
        else:
            return None
        path = self._shares, self._likeness, self._gains, self._noise
        echo = _echo_frames(self._caller, power, self._agent, said, *path)
        return echo if len(echo) else None


def without_echo(caller: Pcm, agent: Pcm) -> Pcm:
    """A whole recording with its frames of echo cut out. One that has no echo stays as it is."""
    finder, kept = EchoFinder(), [caller[:0]]
    for start in range(0, len(caller), TICK_SAMPLES):
        tick, said = (leg[start : start + TICK_SAMPLES] for leg in (caller, agent))
        kept.append(without_frames(tick, finder.push(tick_spectra([tick])[0], said)))
    return np.concatenate(kept) if finder.has_found_path else caller


def without_frames(tick: Pcm, echo: Marks | None) -> Pcm:
    if echo is None:
        return tick
    return np.delete(tick, np.flatnonzero(echo.repeat(FRAME_SAMPLES)))


Frames = tuple[Floats, Floats, Floats]
"""A leg's latest frames, newest first: band powers, log spectra, and how those have changed."""


def _no_frames(count: int) -> Frames:
    bands, logs, changes = (
        np.zeros((count, width), np.float32) for width in (_BANDS, _DETAIL_BINS, _DETAIL_BINS)
    )
    return bands, logs, changes


@njit(cache=True, fastmath=True, nogil=True)
def _take(samples: Floats, tick: Pcm) -> bool:
    """Puts the tick in `samples`, after the end of the last one. Returns whether it has sound."""
    end, new, peak = samples[TICK_SAMPLES:], samples[_OVERLAP:], 0
    for n in range(_OVERLAP):
        samples[n] = end[n]
    for n in range(len(tick)):
        new[n] = np.float32(tick[n]) * np.float32(1 / 32768)
        peak = max(peak, abs(int(tick[n])))
    return peak > _SILENT_PEAK


@njit(cache=True, fastmath=True, nogil=True)
def _append(frames: Frames, power: Floats, hops: int) -> None:
    """A change is over `hops` rows and has unit length. A line's colour and level cancel in it."""
    bands, logs, changes = frames
    count = len(power)
    _make_room(bands, count)
    _make_room(logs[: count + hops], count)
    _make_room(changes, count)
    floored = np.empty(_DETAIL_BINS, np.float32)
    bits = floored.view(np.int32)  # a float's bits are close to a multiple of its logarithm
    for index in range(count):
        row, total = count - 1 - index, np.float32(0)
        for band in range(_BANDS):
            bins, energy = power[index, VOICE_BIN + band * _BAND_BINS :], np.float32(0)
            for n in range(_BAND_BINS):
                energy += bins[n]
            bands[row, band] = energy
            total += energy
        # The weakest bins of an echo are lost in noise, so they count on neither leg.
        floor, detail = np.float32(1e-4 * total + _TINY), power[index, _DETAIL_BIN:]
        for n in range(_DETAIL_BINS):
            floored[n] = detail[n] + floor
        now, before, change = logs[row], logs[row + hops], changes[row]
        for n in range(_DETAIL_BINS):
            now[n] = np.float32(bits[n]) * np.float32(2**-23)
        for n in range(_DETAIL_BINS):
            floored[n] = now[n] - before[n]
        # The slope across two bins keeps the harmonics, and drops what any two syllables share.
        later = floored[2:]
        for n in range(_DETAIL_BINS - 2):
            change[n] = later[n] - floored[n]
        scale = np.float32(1 / np.sqrt(_dot(change, change) + 1))
        for n in range(_DETAIL_BINS):
            change[n] *= scale


@njit(cache=True, nogil=True)
def _make_room(rows: Floats, count: int) -> None:
    for row in range(len(rows) - 1, count - 1, -1):
        to, source = rows[row], rows[row - count]
        for n in range(len(to)):
            to[n] = source[n]


@njit(cache=True, fastmath=True, nogil=True, inline="always")
def _dot(one: Floats, other: Floats) -> np.float32:
    total = np.float32(0)
    for n in range(len(one)):
        total += one[n] * other[n]
    return total


@njit(cache=True, fastmath=True, nogil=True)
def _echo_frames(
    caller: Frames,
    caller_power: Floats,
    agent: Frames,
    agent_power: Floats,
    shares: Floats,
    likeness: Floats,
    gains: Floats,
    noise: Floats,
) -> Marks:
    """Learns from a tick, and then judges its frames. Returns no marks if none is echo."""
    _append(caller, caller_power, 1)
    _append(agent, agent_power, _HOPS)
    count, changes, agent_changes = len(caller_power), caller[2], agent[2]
    heard, said = caller[0][:count], agent[0]
    alike = np.empty((_DELAYS, count), np.float32)
    for delay in range(_DELAYS):
        total = np.float32(0)
        for row in range(count):
            alike[delay, row] = _dot(changes[row], agent_changes[_HOPS * row + delay])
            total += alike[delay, row]
        likeness[delay] = likeness[delay] / 2 + total / TICK_FRAMES
    delay = int(np.argmax(likeness))
    _rule_out(heard, said, shares, np.exp(gains[0]))
    if not gains[1].any():
        _doubt(heard, said, shares, likeness)
    if alike[delay].sum() > _ALIKE_TICK * TICK_FRAMES and likeness[delay] > _ALIKE_LATELY:
        source = said[delay::_HOPS][:count]
        if _is_copy(heard, source, delay):
            shares[max(0, delay - _HOPS) : delay + _HOPS] = 0
            return np.zeros(0, np.bool_)
        # An echo as loud as its source is plain to see, so a faint likeness is then only chance.
        if heard.sum() < source.sum() or likeness[delay] > 2 * _ALIKE_LATELY:
            _learn(heard, source, alike[delay], delay, shares, gains)
    echo = _explained(heard, said, shares, np.exp(gains[0]), noise)
    return echo if echo.any() else echo[:0]


@njit(cache=True, fastmath=True, nogil=True)
def _is_copy(heard: Floats, source: Floats, delay: int) -> bool:
    """Whether it is the caller whom both legs carry.

    An echo comes later than its source or is quieter, and a loud one has another colour.
    """
    if delay < _HOPS:
        return bool(heard.sum() > source.sum() / 2)
    return bool(np.abs(heard.sum(0) - source.sum(0)).sum() < heard.sum() / 4)


@njit(cache=True, fastmath=True, nogil=True)
def _rule_out(heard: Floats, said: Floats, shares: Floats, gains: Floats) -> None:
    """Lowers the share of each delay that predicts far more than the caller's leg holds."""
    predicted = np.empty(_HISTORY, np.float32)
    for row in range(_HISTORY):
        predicted[row] = _dot(said[row], gains) + _TINY
    for row in range(len(heard)):
        most, delayed = np.float32(_MARGIN * heard[row].sum() + _TINY), predicted[_HOPS * row :]
        for delay in range(_DELAYS):
            # A single quiet frame may be a lost packet, so no share falls all at once.
            shares[delay] = min(shares[delay], max(most / delayed[delay], shares[delay] / 4))


@njit(cache=True, fastmath=True, nogil=True)
def _doubt(heard: Floats, said: Floats, shares: Floats, likeness: Floats) -> None:
    """Lowers the share of each delay at which the agent was loud, and yet unlike what came back.

    Without this, a caller who talks over the greeting would have to pause to be fully heard.
    """
    powers, least = said.sum(1), heard.sum() / 100
    for delay in range(_DELAYS):
        if likeness[delay] < _UNLIKE and powers[delay::_HOPS][: len(heard)].sum() > least:
            shares[delay] = shares[delay] * _KEPT + _TINY


@njit(cache=True, fastmath=True, nogil=True)
def _learn(
    heard: Floats, source: Floats, alike: Floats, delay: int, shares: Floats, gains: Floats
) -> None:
    """Takes the path from those frames that are like their source."""
    means, weights = gains[0], gains[1]
    weights *= _KEPT * shares[delay]  # the gains of another delay say nothing of this one
    for row in range(len(heard)):
        if alike[row] > _ALIKE_FRAME:
            for band in range(_BANDS):
                power = source[row, band] + _TINY
                weight, gain = np.sqrt(power), np.log((heard[row, band] + _TINY) / power)
                weights[band] += weight
                means[band] += (gain - means[band]) * weight / weights[band]
    shares *= _KEPT
    shares += _TINY  # or they would end as subnormal numbers, which are slow
    share = 1.0
    for later in range(delay, _DELAYS):
        shares[later] = max(shares[later], share)
        share *= _TAIL
    if delay:
        shares[delay - 1] = max(shares[delay - 1], _TAIL)


@njit(cache=True, fastmath=True, nogil=True)
def _explained(heard: Floats, said: Floats, shares: Floats, gains: Floats, noise: Floats) -> Marks:
    """Whether echo explains most of what each frame has above the line's noise, oldest first."""
    echo, loudest = np.empty(len(heard), np.bool_), np.empty(_BANDS, np.float32)
    for index in range(len(heard)):
        row = len(heard) - 1 - index
        loudest[:], delayed = 0, said[_HOPS * row :]
        for delay in range(_DELAYS):
            for band in range(_BANDS):
                loudest[band] = max(loudest[band], shares[delay] * delayed[delay, band])
        total, explained = heard[row].sum(), 0.0
        for band in range(_BANDS):
            explained += min(heard[row, band], _MARGIN * gains[band] * loudest[band])
        noise[0] = min(total + _TINY, noise[0] * _NOISE_RISE)
        echo[index] = explained > _EXPLAINED * max(total - _MARGIN * noise[0], total / 4)
    return echo
