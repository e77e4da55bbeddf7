"""A telephone-line simulator: room, noise, handset, band, level, codec and loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from streamd_pipeline.units import SAMPLE_RATE, Floats, Pcm, to_float, to_pcm

Codec = Callable[[Pcm], Pcm]
"""Encodes and decodes, keeping the length."""

_PACKET_SAMPLES = 160
_GRID_HZ = np.linspace(0, SAMPLE_RATE / 2, 257)


@dataclass(frozen=True)
class Line:
    """What stays the same throughout a call. Two voices may share one."""

    gain: Floats
    """Handset response and band, as an amplitude at each of `_GRID_HZ`."""
    room: Floats | None
    noise: str
    noise_slope: float
    snr_db: float
    level_db: float
    codec: Codec
    loss: float


@dataclass(frozen=True)
class Simulator:
    """Draws lines and sends audio through them. All chance comes from the generator passed in."""

    codecs: Sequence[tuple[Codec, float]]
    """Each codec with its relative share of lines."""
    voices: Sequence[Pcm]
    """Speech to make babble from."""
    noises: Sequence[Pcm] = ()
    narrow_share: float = 0
    """Of the lines, so many pass nothing above 3 kHz."""

    def draw(self, rng: np.random.Generator) -> Line:
        shares = np.array([share for _, share in self.codecs])
        return Line(
            gain=_handset(rng) * _band(rng, self.narrow_share)
            if rng.random() < 0.88
            else np.ones_like(_GRID_HZ),
            room=_room(rng) if rng.random() < 0.22 else None,
            noise=("coloured", "babble", "recorded", "recorded")[rng.integers(4)],
            noise_slope=rng.uniform(-0.3, 2),
            snr_db=rng.uniform(9, 36) if rng.random() < 0.78 else rng.uniform(36, 65),
            level_db=rng.uniform(-36, -16),
            codec=self.codecs[rng.choice(len(shares), p=shares / shares.sum())][0],
            loss=rng.uniform(0.01, 0.06) if rng.random() < 0.15 else 0,
        )

    def perfect(self) -> Line:
        """A studio microphone and the first codec. Some callers really sound like that."""
        return Line(np.ones_like(_GRID_HZ), None, "coloured", 0, 70, -24, self.codecs[0][0], 0)

    def send(self, speech: Pcm, rng: np.random.Generator, line: Line | None = None) -> Pcm:
        """The audio as the far end of `line` hears it, or of a newly drawn line."""
        line = line or self.draw(rng)
        count = len(speech)
        size = next_fast_len(count + (256 if line.room is None else len(line.room)), real=True)
        hz = np.fft.rfftfreq(size, 1 / SAMPLE_RATE).astype(np.float32)
        gain = np.interp(hz, _GRID_HZ, line.gain).astype(np.float32)
        voice = rfft(to_float(speech), size) * gain
        if line.room is not None:
            voice *= rfft(line.room, size)
        noise = rfft(self._noise(line, size, rng)) * gain
        if line.noise == "coloured":
            noise *= (hz + 300) ** np.float32(-line.noise_slope / 2)
        noise *= _rms(voice) / _rms(noise) * 10 ** (-line.snr_db / 20)
        heard = irfft(voice + noise, size)[:count]
        coded = line.codec(to_pcm(heard * (10 ** (line.level_db / 20) / _rms(heard))))
        return _lose_packets(coded, line.loss, rng) if line.loss else coded

    def _noise(self, line: Line, count: int, rng: np.random.Generator) -> Floats:
        if line.noise == "babble":
            talkers = [excerpt(self.voices, count, rng) for _ in range(rng.integers(3, 8))]
            babble: Floats = np.sum([talker / _rms(talker) for talker in talkers], axis=0)
            return babble
        hiss = rng.standard_normal(count, dtype=np.float32)
        if line.noise == "recorded" and self.noises:
            recorded = excerpt(self.noises, count, rng)
            return recorded / _rms(recorded) + 0.1 * hiss
        return hiss


def excerpt(clips: Sequence[Pcm], count: int, rng: np.random.Generator) -> Floats:
    """`count` samples from a random place in a random clip, which repeats if it is too short."""
    clip = clips[int(rng.integers(len(clips)))]
    start = rng.integers(max(1, len(clip) - count))
    return to_float(np.resize(clip[start : start + count], count))


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.vdot(values, values).real / len(values))) + 1e-9


def _handset(rng: np.random.Generator) -> Floats:
    """A tilt, a few resonances and a little ripple."""
    octaves = np.log2((_GRID_HZ + 100) / 1100)
    gain_db = rng.normal(0.5, 2) * octaves
    for _ in range(rng.integers(2, 6)):
        offset = (_GRID_HZ - rng.uniform(200, 3600)) / rng.uniform(120, 700)
        gain_db += rng.normal(0, 3.5) * np.exp(-0.5 * offset**2)
    gain_db += np.interp(_GRID_HZ, np.linspace(0, 4000, 24), rng.normal(0, 1, 24))
    gain: Floats = 10 ** (gain_db / 20)
    return gain


def _band(rng: np.random.Generator, narrow_share: float) -> Floats:
    low_hz, high_hz = rng.uniform(80, 380), rng.uniform(3100, 3900)
    if narrow_share and rng.random() < narrow_share:
        high_hz -= 700
    below = (low_hz / (_GRID_HZ + 1)) ** (2 * rng.integers(2, 7))
    above = (_GRID_HZ / high_hz) ** (2 * rng.integers(6, 30))
    gain: Floats = ((1 + below) * (1 + above)) ** -0.5
    return gain


def _room(rng: np.random.Generator) -> Floats:
    """An impulse response: the direct sound, then a tail that falls by 60 dB."""
    count = int(rng.uniform(0.12, 0.6) * SAMPLE_RATE)
    tail = rng.standard_normal(count) * np.logspace(0, -3, count)
    tail[: rng.integers(8, 60)] = 0
    tail *= 10 ** (-rng.uniform(0, 14) / 20) / np.linalg.norm(tail)
    tail[0] = 1
    return tail.astype(np.float32)


def _lose_packets(pcm: Pcm, loss: float, rng: np.random.Generator) -> Pcm:
    """Lost packets are silent, or concealed by a fading repeat, as gateways do."""
    heard, fade = pcm.copy(), rng.choice([0, 0.6])
    for packet in np.flatnonzero(rng.random(len(pcm) // _PACKET_SAMPLES) < loss):
        start = packet * _PACKET_SAMPLES
        if start:
            heard[start : start + _PACKET_SAMPLES] = fade * heard[start - _PACKET_SAMPLES : start]
    return heard
