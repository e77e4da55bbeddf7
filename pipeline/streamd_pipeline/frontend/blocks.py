"""Speech is scored in blocks of 48 frames, however it arrived."""

from functools import cached_property

import numpy as np
from numba import njit

from streamd_pipeline.frontend.lpc import lpc_cepstra
from streamd_pipeline.frontend.spectrum import BIN_HZ, level_db, network_bands, power_spectra
from streamd_pipeline.units import (
    BLOCK_SAMPLES,
    FRAME_SAMPLES,
    HOP_SAMPLES,
    Floats,
    Pcm,
    seconds,
    to_float,
    to_pcm,
)

OVERLAP_SAMPLES = FRAME_SAMPLES - HOP_SAMPLES
_SHORTEST_SAMPLES = 12 * HOP_SAMPLES
_TOP_BINS, _EMPTY_SHARE = np.searchsorted(BIN_HZ, [3200, 3600]), 2e-6
_HISS = np.random.default_rng(0).normal(0, 0.02, BLOCK_SAMPLES + OVERLAP_SAMPLES)


class Block:
    """Whole frames of speech. Each feature is computed when first asked for, and once."""

    def __init__(self, pcm: Pcm) -> None:
        self.pcm = pcm
        """Ends with the `OVERLAP_SAMPLES` that start the next block."""
        self.samples = to_float(pcm)
        self.audio = pcm[:-OVERLAP_SAMPLES]
        """The stretch of the call that it came from, which the gate may have thinned."""
        self.start_sample = 0
        """Where that stretch starts in the call."""
        self.quality: Floats | None = None
        """What the detector said of it, if there is one."""

    @cached_property
    def cepstra(self) -> Floats:
        return lpc_cepstra(self.samples)

    @cached_property
    def power(self) -> Floats:
        return power_spectra(self.samples)

    @cached_property
    def bands(self) -> Floats:
        return network_bands(self.power)

    @cached_property
    def peak_db(self) -> float:
        """The level of the loudest frame."""
        return level_db(self.power)

    def with_noise_floor(self) -> "Block":
        """Where a line passes nothing at all at the top of the band, faint hiss fills it.

        Every line that the models heard had some noise there, and without it a voice is a
        stranger to them.
        """
        if _has_top(self.power):
            return self
        filled = Block(to_pcm(self.samples + self.samples.std() * _HISS[: len(self.pcm)]))
        filled.audio, filled.start_sample = self.audio, self.start_sample
        filled.quality = self.quality
        return filled

    @property
    def seconds(self) -> float:
        return seconds(len(self.pcm) - OVERLAP_SAMPLES)


@njit(cache=True, fastmath=True, nogil=True)
def _has_top(power: Floats) -> bool:
    totals = np.zeros(power.shape[1], np.float32)
    for frame in power:
        for n in range(len(totals)):
            totals[n] += frame[n]
    return bool(totals[_TOP_BINS[0] : _TOP_BINS[1]].sum() > _EMPTY_SHARE * totals.sum())


class Chunker:
    """Cuts a stream into pieces of one size, each starting `hop` samples after the last."""

    def __init__(self, hop: int, overlap: int = 0) -> None:
        self._hop, self._size = hop, hop + overlap
        self._left: Pcm = np.empty(0, np.int16)

    @property
    def waiting_samples(self) -> int:
        return len(self._left)

    def push(self, pcm: Pcm) -> list[Pcm]:
        left = np.concatenate([self._left, pcm]) if len(self._left) else pcm.copy()
        if len(left) == self._size == self._hop:  # as a live call's ticks come
            self._left = left[:0]
            return [left]
        starts = range(0, len(left) - self._size + 1, self._hop)
        self._left = left[len(starts) * self._hop :]
        return [left[start : start + self._size] for start in starts]

    def finish(self) -> Pcm:
        left, self._left = self._left, self._left[:0]
        return left


class Blocker:
    def __init__(self) -> None:
        self._chunker = Chunker(BLOCK_SAMPLES, OVERLAP_SAMPLES)

    def push(self, speech: Pcm) -> list[Block]:
        return [Block(pcm) for pcm in self._chunker.push(speech)]

    def finish(self) -> list[Block]:
        """What is left, as a short block if it is long enough to tell anything."""
        left = self._chunker.finish()
        return [Block(left)] if len(left) >= _SHORTEST_SAMPLES + OVERLAP_SAMPLES else []


def blocks_of(speech: Pcm) -> list[Block]:
    blocker = Blocker()
    return blocker.push(speech) + blocker.finish()
