"""Kaldi's filter banks, which speaker models exported for sherpa-onnx expect."""

from collections.abc import Mapping

import numpy as np
import soxr
from numba import njit
from scipy.fft import rfft

from streamd_pipeline.frontend.spectrum import squared, triangles
from streamd_pipeline.units import SAMPLE_RATE, Floats, Pcm, to_float

_BANDS = 80
_EMPHASIS = np.float32(0.97)
_LEVEL = 0.1  # the logarithm has a floor, so a quiet caller would sound like someone else


class KaldiBanks:
    """25 ms frames every 10 ms, as the model's metadata asks for them."""

    def __init__(self, metadata: Mapping[str, str]) -> None:
        if "sample_rate" not in metadata:
            raise ValueError("it lacks the metadata of a sherpa-onnx speaker model")
        if metadata.get("framework") == "nemo":
            raise ValueError("NeMo models use other features; take a 3D-Speaker or WeSpeaker one")
        self._rate = int(metadata["sample_rate"])
        self._scale = 1 if metadata.get("normalize_samples", "1") == "1" else 32768
        self._centred = metadata.get("feature_normalize_type") == "global-mean"
        self._window = (np.hanning(self._rate // 40) ** 0.85).astype(np.float32)
        self._size = 1 << (len(self._window) - 1).bit_length()
        bin_hz = np.fft.rfftfreq(self._size, 1 / self._rate)
        self._bank = triangles(_BANDS, 20, self._rate / 2, bin_hz=bin_hz)

    def __call__(self, pcm: Pcm) -> Floats:
        """Of shape [frames, 80]."""
        samples = to_float(pcm)
        samples *= self._scale * _LEVEL / (samples.std() + 1e-6)
        banks = self.log_energies(soxr.resample(samples, SAMPLE_RATE, self._rate))
        return banks - banks.mean(0) if self._centred else banks

    def log_energies(self, samples: Floats) -> Floats:
        """Of audio at the model's own rate."""
        power = squared(rfft(_windowed(samples, self._window, self._rate // 100, self._size)))
        logarithms: Floats = np.log(np.maximum(power @ self._bank, np.finfo(np.float32).eps))
        return logarithms


@njit(cache=True, fastmath=True, nogil=True)
def _windowed(samples: Floats, window: Floats, hop: int, size: int) -> Floats:
    """Every whole frame without its mean, emphasised, and padded to `size`."""
    padded = np.zeros((max(0, (len(samples) - len(window)) // hop + 1), size), np.float32)
    for index in range(len(padded)):
        frame, total = samples[index * hop :], np.float32(0)
        for n in range(len(window)):
            total += frame[n]
        offset = (1 - _EMPHASIS) * total / np.float32(len(window))
        row, later, weights = padded[index, 1:], frame[1:], window[1:]  # it starts at zero
        for n in range(len(weights)):
            row[n] = (later[n] - _EMPHASIS * frame[n] - np.float32(offset)) * weights[n]
    return padded
