"""What the speaker network learns from: voices at several speeds, through simulated lines.

It learns to ignore a line only if it meets each voice on many. So clips are short, and several
voices take turns on each line.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import soxr
import torch
from scipy.fft import dct
from scipy.interpolate import CubicSpline
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from streamd_pipeline.frontend.gate import gated_ticks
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
    TICK_SAMPLES,
    Floats,
    Pcm,
    to_float,
    to_pcm,
)

SPEEDS = (0.8, 0.86, 0.93, 1.0, 1.07, 1.15, 1.23)
"""A voice at another speed counts as another speaker."""
FRESH_LINES = 8
"""For each step of training."""

_CLIPS_PER_LINE, _TICKS, _FRAMES = 8, 5, 100
_FRESH_CLIPS = FRESH_LINES * _CLIPS_PER_LINE
_SAMPLES = (_FRAMES - 1) * HOP_SAMPLES + FRAME_SAMPLES
_FLOOR_NATS, _STEP_NATS = -18.5, 0.1  # a band is kept in one byte
_WORTH_WORKERS = 1000
_MOST_CLIPS = 8000 * _FRESH_CLIPS  # 3.3 GB; then new ones replace the oldest
_PITCH_DEVIATION, _PITCHES = 0.06, 256
_LEVEL = 0.04


class Clips(Dataset[tuple[Tensor, Tensor]]):
    """Each number stands for one line: the bands of its clips, and their classes."""

    def __init__(self, voices: Sequence[Pcm], simulator: Simulator, seed: int) -> None:
        self._voices, self._seed = voices, seed
        self._simulator = replace(simulator, narrow_share=0.08)
        weights = np.array([len(voice) for voice in voices]) ** 0.7
        self._shares = weights / weights.sum()
        self._levels = [float(to_float(voice).std()) + 1e-6 for voice in voices]

    def __getitem__(self, number: int) -> tuple[Tensor, Tensor]:
        rng = np.random.default_rng([self._seed, number])
        speakers = rng.choice(len(self._voices), _CLIPS_PER_LINE, p=self._shares)
        choices = rng.integers(len(SPEEDS), size=_CLIPS_PER_LINE)
        turns = [self._turn(s, SPEEDS[c], rng) for s, c in zip(speakers, choices, strict=True)]
        ticks = gated_ticks(self._simulator.send(to_pcm(np.concatenate(turns)), rng))
        clips = (np.concatenate(ticks[at : at + _TICKS]) for at in range(0, len(ticks), _TICKS))
        bands = [network_bands(power_spectra(to_float(np.resize(c, _SAMPLES)))) for c in clips]
        steps = torch.tensor((np.array(bands) - _FLOOR_NATS) / _STEP_NATS)
        return steps.round().clamp(0, 255).byte(), torch.tensor(speakers * len(SPEEDS) + choices)

    def _turn(self, speaker: int, speed: float, rng: np.random.Generator) -> Floats:
        """Every voice is about as loud, so that none is lost in the line's noise."""
        count, voice = _TICKS * TICK_SAMPLES, self._voices[speaker]
        turn = soxr.resample(excerpt([voice], int(count * speed), rng), speed, 1)
        scaled: Floats = np.resize(turn, count) * (_LEVEL / self._levels[speaker])
        return scaled


class Pool:
    """Codecs are slow, so the clips are made on every core, and each serves many times."""

    def __init__(self, clips: Clips, numbers: range, device: torch.device) -> None:
        threads, size = torch.get_num_threads(), min(len(numbers) * _CLIPS_PER_LINE, _MOST_CLIPS)
        workers = threads if threads > 1 and len(numbers) > _WORTH_WORKERS else 0
        self._new = iter(DataLoader(clips, FRESH_LINES, sampler=numbers, num_workers=workers))
        self._bands = torch.empty(size, _FRAMES, BANDS, dtype=torch.uint8, device=device)
        self._classes = torch.empty(size, dtype=torch.int64, device=device)
        self._device, self._made = device, 0
        factors = (_PITCH_DEVIATION * torch.randn(_PITCHES)).exp().tolist()
        self._pitches = torch.tensor(np.array([*map(_repitch, factors)])).float().to(self._device)
        orders = torch.arange(1, 9)[:, None]
        ripples = torch.cos(torch.pi * orders * torch.linspace(0, 1, BANDS)) / orders**0.7
        self._ripples = ripples.to(self._device)

    def grow(self) -> None:
        slots = slice(at := self._made % _MOST_CLIPS, at + _FRESH_CLIPS)
        self._bands[slots], self._classes[slots] = (x.flatten(0, 1) for x in next(self._new))
        self._made += _FRESH_CLIPS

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
