"""What the speaker network learns from: voices at several speeds, through simulated lines."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import soxr
import torch
from scipy.fft import dct
from scipy.interpolate import CubicSpline
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from streamd_pipeline.frontend.gate import gated
from streamd_pipeline.frontend.spectrum import (
    BANDS,
    BIN_HZ,
    NETWORK_BANK,
    network_bands,
    power_spectra,
)
from streamd_pipeline.training.lines import Simulator, excerpt
from streamd_pipeline.units import (
    BLOCK_FRAMES,
    FRAME_SAMPLES,
    HOP_SAMPLES,
    SAMPLE_RATE,
    Floats,
    Pcm,
    to_float,
    to_pcm,
)

SPEEDS = (0.8, 0.86, 0.93, 1.0, 1.07, 1.15, 1.23)
"""A voice at another speed counts as another speaker."""
FRESH_CLIPS = 10

_FRAMES = 300
_SAMPLES = (_FRAMES - 1) * HOP_SAMPLES + FRAME_SAMPLES
_FLOOR_NATS, _STEP_NATS = -18.5, 0.1  # a band is kept in one byte
_WORTH_WORKERS = 1000
_MOST_CLIPS = 12_000 * FRESH_CLIPS  # 2.3 GB; then new ones replace the oldest
_PITCH_DEVIATION, _PITCHES = 0.06, 256


class Clips(Dataset[tuple[Tensor, int]]):
    """Each number stands for one clip's bands and its class."""

    def __init__(self, voices: Sequence[Pcm], simulator: Simulator, seed: int) -> None:
        self._voices, self._seed = voices, seed
        self._simulator = replace(simulator, narrow_share=0.08)
        weights = np.array([len(voice) for voice in voices]) ** 0.7
        self._shares = weights / weights.sum()

    def __getitem__(self, number: int) -> tuple[Tensor, int]:
        rng = np.random.default_rng([self._seed, number])
        speaker, choice = rng.choice(len(self._voices), p=self._shares), rng.integers(len(SPEEDS))
        clip = excerpt([self._voices[speaker]], int(1.2 * _SAMPLES * SPEEDS[choice]), rng)
        clip = soxr.resample(clip, SAMPLE_RATE * SPEEDS[choice], SAMPLE_RATE)
        speech = np.resize(gated(self._simulator.send(to_pcm(clip), rng)), _SAMPLES)
        steps = (network_bands(power_spectra(to_float(speech))) - _FLOOR_NATS) / _STEP_NATS
        return torch.tensor(steps).round().clamp(0, 255).byte(), int(speaker * len(SPEEDS) + choice)


class Pool:
    """Codecs are slow, so the clips are made on every core, and each serves many times."""

    def __init__(self, clips: Clips, numbers: range, device: torch.device) -> None:
        threads, size = torch.get_num_threads(), min(len(numbers), _MOST_CLIPS)
        workers = threads if threads > 1 and len(numbers) > _WORTH_WORKERS else 0
        self._new = iter(DataLoader(clips, FRESH_CLIPS, sampler=numbers, num_workers=workers))
        self._bands = torch.empty(size, _FRAMES, BANDS, dtype=torch.uint8, device=device)
        self._classes = torch.empty(size, dtype=torch.int64, device=device)
        self._device, self._made = device, 0
        factors = (_PITCH_DEVIATION * torch.randn(_PITCHES)).exp().tolist()
        self._pitches = torch.tensor(np.array([*map(_repitch, factors)])).float().to(self._device)
        orders = torch.arange(1, 9)[:, None]
        ripples = torch.cos(torch.pi * orders * torch.linspace(0, 1, BANDS)) / orders**0.7
        self._ripples = ripples.to(self._device)

    def grow(self) -> None:
        slots = slice(at := self._made % _MOST_CLIPS, at + FRESH_CLIPS)
        self._bands[slots], self._classes[slots] = next(self._new)
        self._made += FRESH_CLIPS

    def draw(self, count: int, blocks: int) -> tuple[Tensor, Tensor]:
        """Runs of blocks, each changed anew so that none is learnt by heart, and their classes."""
        frames = blocks * BLOCK_FRAMES
        with self._device:
            clips = torch.randint(min(self._made, _MOST_CLIPS), (count,))
            times = torch.randint(_FRAMES - frames, (count, 1)) + torch.arange(frames)
            bands = self._bands[clips[:, None], times] * _STEP_NATS + _FLOOR_NATS
            # People speak higher or lower from day to day, which one sitting does not show.
            bands = bands @ self._pitches[torch.randint(_PITCHES, (count,))]
            # One more handset response per use, so that no clip is known by its line.
            bands += 0.5 * (torch.randn(count, len(self._ripples)) @ self._ripples)[:, None]
            # Finer ripples hide the room that the speaker was recorded in, nearly always just one.
            fine = torch.randn(count, 1, BANDS + 2)
            bands += 0.4 * fine[..., 1:-1] + 0.2 * (fine[..., 2:] + fine[..., :-2])
            # A few bands are flattened, so that no one of them carries a speaker.
            lowest, width = torch.randint(BANDS, (2, count, 1, 1))
            above = torch.arange(BANDS) - lowest
            bands = bands.where((above < 0) | (above >= width // 10), bands.mean(1, keepdim=True))
        return bands.view(-1, BLOCK_FRAMES, BANDS), self._classes[clips]


def _repitch(factor: float) -> Floats:
    """A matrix that moves the harmonics in log bands, and leaves the formants where they are."""
    band_hz, same = BIN_HZ @ NETWORK_BANK / NETWORK_BANK.sum(0), np.eye(BANDS)
    cosines = dct(same, norm="ortho")
    envelope = cosines * np.clip((16 - np.arange(BANDS)) / 6, 0, 1) @ cosines.T
    stretch = CubicSpline(band_hz, same)(np.clip(band_hz / factor, band_hz[0], band_hz[-1])).T
    matrix: Floats = envelope + (same - envelope) @ stretch
    return matrix
