"""Two distances on the LPC residual, as Thévenaz proposes in section 7, as running sums.

The residual's mean real cepstrum tells voices apart on one line. The histogram of its pitch is
weaker there, but hardly changes with the line.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.fft import irfft, rfft

from streamd_pipeline.frontend.blocks import Block
from streamd_pipeline.frontend.lpc import lpc_residual
from streamd_pipeline.frontend.spectrum import frames
from streamd_pipeline.scoring.fusion import Fusion
from streamd_pipeline.scoring.scorer import Reference, Scores
from streamd_pipeline.scoring.thevenaz import Cepstra, Thevenaz
from streamd_pipeline.units import SAMPLE_RATE, Arrays, Floats

RESIDUAL_SCORES = ("residual_cepstrum", "pitch")

QUEFRENCIES = 128
PERIODS = np.arange(20, 134)
"""In samples: a pitch of 400 Hz down to 60 Hz."""
_NO_SUMS = np.zeros(1 + QUEFRENCIES + len(PERIODS), np.float32)

# A frame holds more than two of the longest periods, and no lag of them wraps round in the FFT.
_FRAME_SAMPLES, _HOP_SAMPLES, _FFT_SIZE = 320, 160, 512
_WINDOW = np.hanning(_FRAME_SAMPLES + 2)[1:-1].astype(np.float32)
_POWER_FLOOR = np.float32(1e-12)
# Harmonics stand out from the noise only in the lower band, so the pitch is sought under 1.5 kHz.
_BIN_HZ = np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE).astype(np.float32)
_LOW_PASS = np.cos(np.minimum(_BIN_HZ / 1500, 1) * np.pi / 2) ** 2
_VOICED_CORRELATION = 0.3

# Each period is spread over about a semitone, so that pitches that are near count as alike.
_SEMITONES = 12 * np.log2(PERIODS / PERIODS[0])
_SPREAD = np.exp(-((_SEMITONES[:, None] - np.arange(0, _SEMITONES[-1], 0.5)) ** 2) / 2)
_SPREAD /= _SPREAD.sum(1, keepdims=True)


@dataclass(slots=True)
class _Observation(Cepstra):
    residual: Floats
    """As `residual_sums` gives them."""


class WithResidual(Thevenaz):
    """The residual's sums are one more array in the same part of a voiceprint.

    So a voiceprint that was made without them stays valid, and gets the other scores alone.
    """

    sums_size = Thevenaz.sums_size + len(_NO_SUMS)

    def observer(self) -> Callable[[Block], _Observation]:
        observe_cepstra = super().observer()

        def observe(block: Block) -> _Observation:
            seen = observe_cepstra(block)
            residual = residual_sums(lpc_residual(block.samples))
            return _Observation(seen.frames, seen.differences, seen.sums, residual)

        return observe

    def add(self, sums: Floats, observation: Any, weight: float) -> None:
        super().add(sums[: Thevenaz.sums_size], observation, weight)
        sums[Thevenaz.sums_size :] += weight * observation.residual

    def enrol_sums(self, sums: Floats) -> Arrays:
        of_cepstra, of_residual = np.split(sums, [Thevenaz.sums_size])
        return {**super().enrol_sums(of_cepstra), "residual": of_residual.copy()}

    def sums_from(self, enrolled: Arrays) -> Floats:
        return np.concatenate([enrolled["sums"], enrolled.get("residual", _NO_SUMS)])

    def reference(self, enrolled: Arrays) -> Reference:
        return _Reference(super().reference(enrolled), enrolled.get("residual", _NO_SUMS))


class _Reference:
    def __init__(self, cepstral: Reference, enrolled: Floats) -> None:
        self._cepstral, self._enrolled = cepstral, _averages(enrolled)

    def scores(self, sums: Floats, latest: Sequence[Cepstra] = ()) -> Scores:
        scores = self._cepstral.scores(sums[: Thevenaz.sums_size], latest)
        if self._enrolled and (heard := _averages(sums[Thevenaz.sums_size :])):
            (own_cepstrum, own_shares), (cepstrum, shares) = self._enrolled, heard
            scores["residual_cepstrum"] = float(np.linalg.norm(cepstrum - own_cepstrum))
            # Hellinger's distance. Speech with no voiced frame is at 1, as far as can be.
            scores["pitch"] = float(np.sqrt(max(1 - np.sqrt(shares * own_shares).sum(), 0)))
        return scores


class ResidualFusion(Fusion):
    """Weighs these scores too, but has to share the thresholds of the fusion that does not.

    Its ratios spread more widely, so calibration gives it a margin to take off on either side of 0.
    """

    def __init__(self, arrays: Arrays) -> None:
        super().__init__(arrays)
        self._levels, self._margins = arrays.get("levels", [0.0]), arrays.get("margins", [0.0])

    def llr(self, values: Mapping[str, float]) -> float:
        llr = super().llr(values)
        return llr - float(np.interp(llr, self._levels, self._margins))


def residual_sums(residual: Floats) -> Floats:
    """The frame count, the summed real cepstrum from c(1) on, and the voiced frames by period."""
    spectra = rfft(frames(residual, _FRAME_SAMPLES, _HOP_SAMPLES) * _WINDOW, _FFT_SIZE)
    power = spectra.real**2 + spectra.imag**2
    cepstrum = irfft(np.log(power + _POWER_FLOOR).sum(0) / 2)[1 : 1 + QUEFRENCIES]
    correlations = irfft(power * _LOW_PASS)
    by_period = correlations[:, PERIODS]
    is_voiced = by_period.max(1) > _VOICED_CORRELATION * correlations[:, 0]
    counts = np.bincount(by_period.argmax(1)[is_voiced], minlength=len(PERIODS))
    return np.concatenate([[len(power)], cepstrum, counts], dtype=np.float32)


def _averages(sums: Floats) -> tuple[Floats, Floats] | None:
    """The mean cepstrum and the share of the voiced frames at each pitch, if there are frames."""
    if sums[0] < 1:
        return None
    counts = np.maximum(sums[1 + QUEFRENCIES :], 0)  # taking blocks out again leaves rounding
    return sums[1 : 1 + QUEFRENCIES] / sums[0], counts @ _SPREAD / max(1, counts.sum())
