"""Thévenaz's front end (section 2): pre-emphasis, Bartlett window, Levinson LPC and cepstra.

Section 7 adds the residual, which is what the inverse filter leaves of the speech.
"""

import numpy as np
from numba import njit

from streamd_pipeline.units import FRAME_SAMPLES, HOP_SAMPLES, Floats

ORDER = 14
PRE_EMPHASIS = 0.95

_BARTLETT = 1 - 2 * np.abs(np.arange(FRAME_SAMPLES) - FRAME_SAMPLES / 2) / FRAME_SAMPLES


@njit(cache=True, fastmath=True, nogil=True)
def lpc_cepstra(samples: Floats) -> Floats:
    """The cepstrum of every whole frame, as float32 of shape [frames, ORDER]."""
    return _cepstra(_levinson(_correlations(samples)))


@njit(cache=True, fastmath=True, nogil=True)
def lpc_residual(samples: Floats) -> Floats:
    """The middle `HOP_SAMPLES` of every whole frame through its inverse filter, end to end."""
    inverse = _levinson(_correlations(samples))
    inverse[0] = 1
    emphasised = samples[1:] - np.float32(PRE_EMPHASIS) * samples[:-1]  # starts one sample late
    residual = np.zeros((inverse.shape[1], HOP_SAMPLES), np.float32)
    for index, row in enumerate(residual):
        start = index * HOP_SAMPLES + (FRAME_SAMPLES - HOP_SAMPLES) // 2 - 1
        for k in range(ORDER + 1):
            coefficient, earlier = np.float32(inverse[k, index]), emphasised[start - k :]
            for n in range(HOP_SAMPLES):
                row[n] += coefficient * earlier[n]
    return residual.ravel()


@njit(cache=True, fastmath=True, nogil=True)
def _correlations(samples: Floats) -> Floats:
    """A row for each lag, and a column for each frame."""
    count = max(0, (len(samples) - FRAME_SAMPLES) // HOP_SAMPLES + 1)
    windowed = np.zeros(FRAME_SAMPLES + ORDER)  # the zero tail gives every lag the same loop
    correlations = np.empty((ORDER + 1, count))
    for index in range(count):
        frame = samples[index * HOP_SAMPLES :]
        for n in range(1, FRAME_SAMPLES):  # equations 5 and 6
            windowed[n] = (frame[n] - PRE_EMPHASIS * frame[n - 1]) * _BARTLETT[n]
        for lag in range(0, ORDER + 1, 3):  # equation 4, for three lags in one pass
            later, first, second, third = windowed[lag:], 0.0, 0.0, 0.0
            for n in range(FRAME_SAMPLES):
                first += windowed[n] * later[n]
                second += windowed[n] * later[n + 1]
                third += windowed[n] * later[n + 2]
            correlations[lag, index] = first
            correlations[lag + 1, index] = second
            correlations[lag + 2, index] = third
    return correlations


# From here on each column is a frame. One frame's steps wait on each other, but frames do not.


@njit(cache=True, nogil=True, error_model="numpy")
def _levinson(correlations: Floats) -> Floats:
    """Equation 3, with the sign that equation 2 expects: sum a(k) R(|j-k|) = -R(j)."""
    count = correlations.shape[1]
    inverse = np.zeros((ORDER + 1, count))
    # A trace of white noise keeps silence, DC and pure tones from making the system singular.
    errors = correlations[0] * (1 + 1e-10) + 1e-20
    for order in range(1, ORDER + 1):
        reflections = inverse[order]
        for k in range(1, order):
            known, lagged = inverse[k], correlations[order - k]
            for n in range(count):
                reflections[n] += known[n] * lagged[n]
        for n in range(count):
            reflections[n] = -(reflections[n] + correlations[order, n]) / errors[n]
            errors[n] *= 1 - reflections[n] ** 2
        for k in range(1, order // 2 + 1):
            lows, highs = inverse[k], inverse[order - k]
            for n in range(count):
                low, high = lows[n], highs[n]
                lows[n], highs[n] = low + reflections[n] * high, high + reflections[n] * low
    return inverse


@njit(cache=True, nogil=True, error_model="numpy")
def _cepstra(inverse: Floats) -> Floats:
    """Equation 2, with a row for each frame again; the first column is c(1)."""
    count = inverse.shape[1]
    columns, cepstra = np.zeros((ORDER + 1, count)), np.empty((count, ORDER), np.float32)
    for order in range(1, ORDER + 1):
        column = columns[order]
        for k in range(1, order):
            known, coefficients = columns[k], inverse[order - k]
            for n in range(count):
                column[n] += k * known[n] * coefficients[n]
        for n in range(count):
            cepstra[n, order - 1] = column[n] = -inverse[order, n] - column[n] / order
    return cepstra
