"""Thévenaz's front end (section 2): pre-emphasis, Bartlett window, Levinson LPC and cepstra."""

import numpy as np
from numba import njit

from streamd_pipeline.units import FRAME_SAMPLES, HOP_SAMPLES, Floats

ORDER = 14
PRE_EMPHASIS = 0.95

_BARTLETT = 1 - 2 * np.abs(np.arange(FRAME_SAMPLES) - FRAME_SAMPLES / 2) / FRAME_SAMPLES


@njit(cache=True, fastmath=True, nogil=True)
def lpc_cepstra(samples: Floats) -> Floats:
    """The cepstrum of every whole frame, as float32 of shape [frames, ORDER]."""
    count = max(0, (len(samples) - FRAME_SAMPLES) // HOP_SAMPLES + 1)
    cepstra = np.empty((count, ORDER), np.float32)
    windowed = np.zeros(FRAME_SAMPLES + ORDER)  # the zero tail gives every lag the same loop
    correlation, inverse = np.empty(ORDER + 1), np.empty(ORDER + 1)
    for index in range(count):
        frame = samples[index * HOP_SAMPLES :]
        for n in range(1, FRAME_SAMPLES):  # equations 5 and 6
            windowed[n] = (frame[n] - PRE_EMPHASIS * frame[n - 1]) * _BARTLETT[n]
        for lag in range(ORDER + 1):  # equation 4
            later, total = windowed[lag:], 0.0
            for n in range(FRAME_SAMPLES):
                total += windowed[n] * later[n]
            correlation[lag] = total
        _levinson(correlation, inverse)
        _cepstrum(inverse, cepstra[index])
    return cepstra


@njit(cache=True, fastmath=True, nogil=True)
def _levinson(correlation: Floats, inverse: Floats) -> None:
    """Equation 3, with the sign that equation 2 expects: sum a(k) R(|j-k|) = -R(j)."""
    inverse[0] = 1.0
    # A trace of white noise keeps silence, DC and pure tones from making the system singular.
    error = correlation[0] * (1 + 1e-10) + 1e-20
    for order in range(1, ORDER + 1):
        total = 0.0
        for k in range(order):
            total += inverse[k] * correlation[order - k]
        reflection = -total / error
        for k in range(1, order // 2 + 1):
            low, high = inverse[k], inverse[order - k]
            inverse[k], inverse[order - k] = low + reflection * high, high + reflection * low
        inverse[order] = reflection
        error *= 1 - reflection * reflection


@njit(cache=True, fastmath=True, nogil=True)
def _cepstrum(inverse: Floats, cepstrum: Floats) -> None:
    """Equation 2; `cepstrum[0]` is c(1)."""
    for n in range(1, ORDER + 1):
        total = 0.0
        for k in range(1, n):
            total += k * cepstrum[k - 1] * inverse[n - k]
        cepstrum[n - 1] = -inverse[n] - total / n
