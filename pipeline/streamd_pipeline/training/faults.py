"""Spoils speech in the ways that make it unusable, or echo, as examples for the speech detector."""

from collections.abc import Callable, Sequence

import numpy as np
import soxr
from scipy.fft import irfft, rfft
from scipy.signal import fftconvolve, hilbert, lfilter

from streamd_pipeline.frontend.detector import Fault
from streamd_pipeline.training.lines import excerpt
from streamd_pipeline.units import SAMPLE_RATE, Floats, Pcm


def faulty_speech(
    fault: Fault, voices: Sequence[Pcm], count: int, rng: np.random.Generator
) -> Floats:
    """About `count` samples."""
    if fault is Fault.CROWD:
        talkers = [excerpt(voices, count, rng) for _ in range(rng.integers(3, 13))]
        crowd: Floats = np.sum([talker / (talker.std() + 1e-9) for talker in talkers], axis=0)
        return crowd
    if fault is Fault.DISTORTED:
        speech = excerpt(voices, count, rng)
        return _DISTORTIONS[int(rng.integers(len(_DISTORTIONS)))](
            speech / (speech.std() + 1e-9), rng
        )
    # The speeds at which audio of another usual rate plays, and those between.
    slow = rng.choice([1 / 2, 1 / 2, 1 / 3, 1 / 6, 8 / 11.025, rng.uniform(0.2, 0.72)])
    speed = slow if fault is Fault.TOO_SLOW else rng.choice([2, 1.4 * 2 ** rng.uniform(0, 1.2)])
    return at_speed(excerpt(voices, int(count * speed), rng), speed)


def echo_of(speech: Floats, rng: np.random.Generator) -> Floats:
    """Through a small loudspeaker, and back by the reflections of a handset, a desk or a car."""
    driven = np.tanh(speech / (speech.std() + 1e-9) * 10 ** rng.uniform(-1.2, -0.2))
    decay_samples = 10 ** rng.uniform(0.8, 2.1)
    count = int(6 * decay_samples)
    path = rng.standard_normal(count) * np.exp(-np.arange(count) / decay_samples)
    echo: Floats = fftconvolve(driven, path)[: len(speech)]
    return echo


def at_speed(samples: Floats, speed: float) -> Floats:
    changed: Floats = soxr.resample(samples, SAMPLE_RATE * speed, SAMPLE_RATE)
    return changed


def band_passed(samples: Floats, low_hz: float, high_hz: float) -> Floats:
    """With nothing at all left outside the band."""
    hz = np.fft.rfftfreq(len(samples), 1 / SAMPLE_RATE)
    gain = np.interp(hz, [low_hz - 100, low_hz, high_hz, high_hz + 100], [0, 1, 1, 0])
    passed: Floats = irfft(rfft(samples) * gain, len(samples))
    return passed


def _narrow(speech: Floats, rng: np.random.Generator) -> Floats:
    low_hz = rng.choice([0, 0, rng.uniform(300, 1500)])
    return band_passed(speech, low_hz, low_hz + rng.uniform(500, 1400))


def _thin(speech: Floats, rng: np.random.Generator) -> Floats:
    return band_passed(speech, rng.uniform(1200, 2200), SAMPLE_RATE)


def _square(speech: Floats, rng: np.random.Generator) -> Floats:
    """Clipped until little but the sign is left."""
    sound: Floats = np.clip(speech * 10 ** rng.uniform(1.5, 3), -1, 1)
    return sound


def _miscoded(speech: Floats, rng: np.random.Generator) -> Floats:
    """Companded samples, read as linear or with the bits that another law would have."""
    codes = np.log1p(255 * np.minimum(1, np.abs(speech) * rng.uniform(0.02, 0.15))) / np.log(256)
    misread = (codes * 127).astype(int) ^ rng.choice([0x7F, 0x2A, 0x55, 0x40])
    sound: Floats = np.sign(speech) * (256 ** (misread / 127) if rng.random() < 0.6 else misread)
    return sound


def _shifted(speech: Floats, rng: np.random.Generator) -> Floats:
    """As by a ring modulator, a mistuned radio or a scrambler."""
    hz = rng.choice([rng.uniform(30, 600), rng.uniform(600, 4000)])
    carrier = np.exp(2j * np.pi * hz * np.arange(len(speech)) / SAMPLE_RATE)
    sound: Floats = ((hilbert(speech) if hz > 250 else speech) * carrier).real
    return sound


def _cavernous(speech: Floats, rng: np.random.Generator) -> Floats:
    count = int(rng.uniform(1.5, 4) * SAMPLE_RATE)
    tail = rng.standard_normal(count) * np.logspace(0, -3, count)
    sound: Floats = fftconvolve(speech, tail)[: len(speech)]
    return sound


def _metallic(speech: Floats, rng: np.random.Generator) -> Floats:
    """A comb filter, which gives every voice one pitch."""
    feedback = np.r_[1, np.zeros(rng.integers(20, 160)), -rng.uniform(0.85, 0.97)]
    sound: Floats = lfilter([1], feedback, speech)
    return sound


def _choppy(speech: Floats, rng: np.random.Generator) -> Floats:
    """Half of the packets are silent or stand for their neighbours, as with a wrong frame size."""
    size = rng.choice([40, 80, 160, 160])
    packets = speech[: len(speech) // size * size].reshape(-1, size).copy()
    packets[1::2] = packets[:-1:2] * rng.choice([0, 0, 1])
    return packets.ravel()


def _drowned(speech: Floats, rng: np.random.Generator) -> Floats:
    noise = lfilter([1], [1, -rng.uniform(0, 0.9)], rng.standard_normal(len(speech)))
    sound: Floats = speech + noise / noise.std() * 10 ** (rng.uniform(1, 6) / 20)
    return sound


_DISTORTIONS: Sequence[Callable[[Floats, np.random.Generator], Floats]] = (
    *(_narrow, _thin, _square, _miscoded, _shifted),
    *(_cavernous, _metallic, _choppy, _drowned),
)
