"""Made-up sounds that are not speech. A few pieces of real music cannot stand for all music."""

import numpy as np

from streamd_pipeline.units import SAMPLE_RATE, Floats


def music(count: int, rng: np.random.Generator) -> Floats:
    """One to four instruments on a scale, and perhaps drums."""
    beat = int(rng.uniform(0.09, 0.35) * SAMPLE_RATE)
    mix = np.zeros(count)
    for _ in range(rng.integers(1, 5)):
        mix += rng.uniform(0.2, 1) * _instrument(count, beat, rng)
    if rng.random() < 0.5:
        strikes = np.repeat(rng.random(count // beat + 1) ** 3, beat)[:count]
        decay = np.exp(-(np.arange(count) % beat) / rng.uniform(80, 700))
        mix += rng.uniform(0.2, 2) * strikes * decay * rng.standard_normal(count)
    return mix


def _instrument(count: int, beat: int, rng: np.random.Generator) -> Floats:
    root_hz, harmonics = 55 * 2 ** rng.uniform(0.5, 4), np.arange(1, rng.integers(2, 16))
    timbre = rng.random(len(harmonics)) * harmonics ** -rng.uniform(0, 2)
    attack, release = 10 ** rng.uniform(0.7, 2.8), 10 ** rng.uniform(2.7, 4.3)
    vibrato = rng.choice([0, 0, rng.uniform(0, 0.02)])
    rests, ring = rng.uniform(0, 0.4), rng.choice([1, 1, 2, 3])
    part, start = np.zeros(count), 0
    while start < count:
        length = beat * int(rng.choice([1, 1, 2, 2, 4, 6]))
        time = np.arange(min(length * ring, count - start))
        hz = root_hz * 2 ** (rng.choice([0, 2, 4, 5, 7, 9, 11, 12, 14, 16]) / 12)
        phase = np.cumsum(1 + vibrato * np.sin(time / 230)) * (2 * np.pi * hz / SAMPLE_RATE)
        audible = harmonics * hz < SAMPLE_RATE / 2
        note = timbre[audible] @ np.sin(np.outer(harmonics[audible], phase).astype(np.float32))
        envelope = np.minimum(1, np.minimum(time, time[::-1]) / attack) * np.exp(-time / release)
        part[start : start + len(time)] += note * envelope * (rng.random() > rests)
        start += length
    scaled: Floats = part / (part.std() + 1e-9)
    return scaled


def bleeps(count: int, rng: np.random.Generator) -> Floats:
    """Key tones, ring-back, buzzers and sirens."""
    sound, start = np.zeros(count), 0
    longest, square, sweep = 10 ** rng.uniform(2.7, 4.2), rng.random() < 0.3, rng.random() < 0.3
    while start < count:
        time = np.arange(min(int(rng.uniform(0.5, 1) * longest), count - start))
        glide = 1 + sweep * 0.3 * np.sin(time / 10 ** rng.uniform(2, 3.5))
        for hz in 100 * 2 ** rng.uniform(0, 4.5, rng.integers(1, 4)):
            wave = np.sin(np.cumsum(glide) * (2 * np.pi * hz / SAMPLE_RATE))
            sound[start : start + len(time)] += np.sign(wave) if square else wave
        start += len(time) + int(rng.uniform(0.2, 1) * longest)
    return sound


def gusts(count: int, rng: np.random.Generator) -> Floats:
    """Hiss that comes and goes: comfort noise, breath, static and clicks."""
    spectrum = np.fft.rfft(rng.standard_normal(count))
    colour = np.interp(np.linspace(0, 7, len(spectrum)), range(8), rng.normal(0, 1, 8))
    hiss = np.fft.irfft(spectrum * np.exp(colour), count)
    steps = int(10 ** rng.uniform(0.7, 2.5))
    levels = np.interp(np.linspace(0, steps, count), range(steps), rng.random(steps))
    sound: Floats = hiss * (levels > 0.6 if rng.random() < 0.4 else levels ** rng.uniform(1, 8))
    return sound
