"""Frames, power spectra and filter banks."""

import numpy as np
from numba import njit
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray
from scipy.fft import rfft

from streamd_pipeline.units import FRAME_SAMPLES, HOP_SAMPLES, SAMPLE_RATE, Floats

FFT_SIZE = 256
BIN_HZ = np.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE)
VOICE_BIN = 4
"""Lower bins hold DC and mains hum."""
BANDS = 64

_WINDOW = np.hanning(FRAME_SAMPLES + 2)[1:-1].astype(np.float32)
FULL_SCALE = float(_WINDOW @ _WINDOW) * FFT_SIZE / 2
"""The summed power spectrum of a frame at 0 dB."""
_POWER_FLOOR = np.float32(1e-8)  # about the rounding noise of 16-bit audio


def frames(samples: Floats, size: int, hop: int) -> Floats:
    """Every whole frame, as a read-only view of shape [frames, size]."""
    count = max(0, (len(samples) - size) // hop + 1)
    step = samples.strides[0]
    return as_strided(samples, (count, size), (hop * step, step), writeable=False)


def power_spectra(samples: Floats, hop: int = HOP_SAMPLES) -> Floats:
    """Of every whole frame, in the shape [frames, len(BIN_HZ)]."""
    return squared(rfft(_windowed(samples, hop)))


@njit(cache=True, fastmath=True, nogil=True)
def _windowed(samples: Floats, hop: int) -> Floats:
    count = max(0, (len(samples) - FRAME_SAMPLES) // hop + 1)
    padded = np.zeros((count, FFT_SIZE), np.float32)
    for index in range(count):
        frame, row = samples[index * hop :], padded[index]
        for n in range(FRAME_SAMPLES):
            row[n] = frame[n] * _WINDOW[n]
    return padded


@njit(cache=True, fastmath=True, nogil=True)
def squared(spectra: NDArray[np.complex64]) -> Floats:
    power = np.empty(spectra.shape, np.float32)
    flat, values = power.ravel(), spectra.ravel()
    for index in range(len(flat)):
        flat[index] = values[index].real ** 2 + values[index].imag ** 2
    return power


@njit(cache=True, fastmath=True, nogil=True)
def level_db(power: Floats) -> float:
    """Of the loudest of these frames, below full scale."""
    loudest = 0.0
    for frame in power:
        voice, total = frame[VOICE_BIN:], np.float32(0)
        for index in range(len(voice)):
            total += voice[index]
        loudest = max(loudest, float(total))
    return float(10 * np.log10(loudest / FULL_SCALE + 1e-12))


def triangles(
    bands: int, low_hz: float, high_hz: float, knee_hz: float = 700, bin_hz: Floats = BIN_HZ
) -> Floats:
    """A filter bank of shape [bins, bands], linear below the knee; 700 Hz is the mel scale."""
    edges = np.linspace(np.log1p(low_hz / knee_hz), np.log1p(high_hz / knee_hz), bands + 2)
    distance = np.abs(np.log1p(bin_hz / knee_hz)[:, None] - edges[1:-1]) / (edges[1] - edges[0])
    bank: Floats = np.maximum(0, 1 - distance).astype(np.float32)
    return bank


def log_energies(power: Floats, bank: Floats) -> Floats:
    return np.log(power @ bank + _POWER_FLOOR)


# The high knee keeps even the lowest bands as wide as one bin, and resolves pitch harmonics.
NETWORK_BANK = triangles(BANDS, 110, 3600, knee_hz=1500)


def network_bands(power: Floats) -> Floats:
    """What our own networks hear: log energies of shape [frames, BANDS]."""
    return log_energies(power, NETWORK_BANK)
