"""Fingerprints: what tells one recording from every other, on whatever line it is played.

Every 20 ms get 24 bits, after Haitsma and Kalker, "A Highly Robust Audio Fingerprinting System"
(2002). A bit says whether one band stands higher over its neighbour than it does 40 ms before and
after. The low bands are narrow enough to follow single harmonics. Neither a level nor the shape of
a spectrum is kept, so no line changes what a bit means, and a fingerprint cannot be played.
"""

import struct
import zlib
from collections.abc import Iterable
from typing import Protocol

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy.fft import rfft

from streamd_pipeline.frontend.spectrum import triangles
from streamd_pipeline.units import SAMPLE_RATE, Floats, Pcm

MARK_SAMPLES = 160
MARKS_PER_S = SAMPLE_RATE // MARK_SAMPLES
BYTES = 3

Marks = NDArray[np.uint8]
"""A row for each 20 ms: its `BYTES` of bits, then as many that say which of those are clear."""
Bits = NDArray[np.uint8]
"""The bits alone, as they are stored and searched: `BYTES` rows, and a column for each 20 ms."""
NO_MARKS: Marks = np.empty((0, 2 * BYTES), np.uint8)

_BITS = 8 * BYTES
_WINDOW_SAMPLES = 2 * MARK_SAMPLES
_WINDOW = (np.hanning(_WINDOW_SAMPLES + 2)[1:-1] / 32768).astype(np.float32)
_FIRST_BIN, _BINS = 8, 128
_BIN_HZ = (_FIRST_BIN + np.arange(_BINS)) * (SAMPLE_RATE / _WINDOW_SAMPLES)
_SPEEDS = (0.967, 1, 1.033)
_BANDS = np.mean([triangles(_BITS + 1, 250, 3200, 500, _BIN_HZ / s) for s in _SPEEDS], 0).T.copy()
"""A row for each. They are blurred, so that a harmonic stays in them at a slightly wrong speed."""
_SILENCE = 4e-7
_FLOOR_SHARE, _FLOOR_PULL = 0.5, 0.05  # of a band's recent mean, which drowns a line's noise
_CLEAR_RATIO = 6.8  # a smaller rise or fall is easily tipped by noise, and is not compared
_FORMAT = b"sfp1"
_HEADER = struct.Struct("<4sI")  # the format, and the checksum of the bits


class Audible(Protocol):
    @property
    def audio(self) -> Pcm: ...


class Marker:
    """Marks a stream of speech. The gaps between words must be left in, since timing counts."""

    def __init__(self) -> None:
        self._left: Pcm = np.empty(0, np.int16)
        self._means = np.zeros(_BITS + 1, np.float32)
        self._slopes = np.ones((4, _BITS), np.float32)

    def push(self, audio: Pcm) -> Marks:
        pcm = np.concatenate([self._left, audio])
        energies = _energies(rfft(_windowed(pcm)))
        self._left = pcm[len(energies) * MARK_SAMPLES :].copy()
        return _marks(energies, self._means, self._slopes)


def fingerprint_of(blocks: Iterable[Audible]) -> bytes:
    """It takes 150 bytes a second, and is empty if there is no speech."""
    marker = Marker()
    return pack(np.concatenate([NO_MARKS, *(marker.push(block.audio) for block in blocks)]))


def pack(marks: Marks) -> bytes:
    bits = marks[:, :BYTES].T.tobytes()
    return _HEADER.pack(_FORMAT, zlib.crc32(bits)) + bits if bits else b""


def unpack(fingerprints: Iterable[bytes]) -> Bits:
    """Their bits, end to end."""
    parts = [np.empty((BYTES, 0), np.uint8)]
    for fingerprint in filter(None, fingerprints):
        header, bits = fingerprint[: _HEADER.size], fingerprint[_HEADER.size :]
        if not header.startswith(_FORMAT):
            raise ValueError("a fingerprint is of a format that this version does not know")
        if header != _HEADER.pack(_FORMAT, zlib.crc32(bits)) or len(bits) % BYTES:
            raise ValueError("a fingerprint is damaged")
        parts.append(np.frombuffer(bits, np.uint8).reshape(BYTES, -1))
    return np.concatenate(parts, axis=1)


@njit(cache=True, fastmath=True, nogil=True)
def _windowed(pcm: Pcm) -> Floats:
    windowed = np.empty((max(0, len(pcm) // MARK_SAMPLES - 1), _WINDOW_SAMPLES), np.float32)
    for index in range(len(windowed)):
        frame, row = pcm[index * MARK_SAMPLES :], windowed[index]
        for n in range(_WINDOW_SAMPLES):
            row[n] = np.float32(frame[n]) * _WINDOW[n]
    return windowed


@njit(cache=True, fastmath=True, nogil=True)
def _energies(spectra: NDArray[np.complex64]) -> Floats:
    energies, power = np.empty((len(spectra), _BITS + 1), np.float32), np.empty(_BINS, np.float32)
    for frame in range(len(spectra)):
        values = spectra[frame, _FIRST_BIN:]
        for n in range(_BINS):
            power[n] = values[n].real ** 2 + values[n].imag ** 2
        for band in range(_BITS + 1):
            total = np.float32(_SILENCE)
            for n in range(_BINS):
                total += power[n] * _BANDS[band, n]
            energies[frame, band] = total
    return energies


@njit(cache=True, nogil=True, error_model="numpy")
def _marks(energies: Floats, means: Floats, earlier_slopes: Floats) -> Marks:
    """A slope is one band's energy over its neighbour's. The last two arguments are updated."""
    count = len(energies)
    marks = np.empty((count, 2 * BYTES), np.uint8)
    slopes = np.concatenate((earlier_slopes, np.empty((count, _BITS), np.float32)))
    floored, peaks = np.empty_like(means), np.empty(_BITS, np.float32)
    for frame in range(count):
        for band in range(_BITS + 1):
            energy = energies[frame, band]
            means[band] += np.float32(_FLOOR_PULL) * (energy - means[band])
            floored[band] = energy + np.float32(_FLOOR_SHARE) * means[band]
        before, middle, after = slopes[frame], slopes[frame + 2], slopes[frame + 4]
        for band in range(_BITS):
            after[band] = floored[band + 1] / floored[band]
            peaks[band] = (middle[band] / before[band]) ** 3 * (middle[band] / after[band])
        for byte in range(BYTES):
            bits = clear = 0
            for bit in range(8):
                peak = peaks[8 * byte + bit]
                bits |= (peak > 1) << bit
                clear |= ((peak > _CLEAR_RATIO) | (peak < 1 / _CLEAR_RATIO)) << bit
            marks[frame, byte], marks[frame, BYTES + byte] = bits, clear
    earlier_slopes[:] = slopes[count:]
    return marks
