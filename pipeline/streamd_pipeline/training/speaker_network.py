"""Trains our speaker network. It maps one block to a vector, and a voice is the sum of those."""

import io
from collections.abc import Callable, Sequence

import numpy as np
import soxr
import torch
from scipy.fft import dct
from scipy.interpolate import CubicSpline
from torch import Tensor, nn
from torch.nn import functional

from streamd_pipeline.frontend.gate import gated
from streamd_pipeline.frontend.spectrum import (
    BANDS,
    BIN_HZ,
    NETWORK_BANK,
    network_bands,
    power_spectra,
)
from streamd_pipeline.training.corpus import Track
from streamd_pipeline.training.layers import (
    Conv,
    Optimiser,
    Residual,
    TwoViews,
    export,
    mixed_precision,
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

_SIZE = 192
_SPEEDS = (0.86, 0.93, 1.0, 1.07, 1.15)  # a voice at another speed counts as another speaker
_BATCH, _EXAMPLE_BLOCKS = 96, 4
_CLIP_FRAMES, _POOL_CLIPS, _FRESH_CLIPS = 300, 60_000, 16
_CHECKPOINT_STEPS = 500
_PITCH_DEVIATION, _PITCHES = 0.06, 256


class _Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        relu = nn.ReLU(inplace=True)
        self.frames = nn.Sequential(
            TwoViews(),
            *(Conv(2, 32, (5, 5), stride=(2, 2)), relu),
            *(Conv(32, 32, stride=(1, 2)), relu),
            Residual(Conv(32, 32), relu, Conv(32, 32)),
            *(Conv(32, 64, stride=(2, 2)), relu),
            Residual(Conv(64, 64), relu, Conv(64, 64)),
            *(Conv(64, 256, (1, BANDS // 8)), relu),
            Residual(Conv(256, 256, (3, 1))),
            *(Conv(256, 512, (1, 1)), relu),
        )
        self.project = nn.Sequential(
            nn.BatchNorm1d(1024), nn.Linear(1024, _SIZE), nn.BatchNorm1d(_SIZE, affine=False)
        )

    def forward(self, bands: Tensor) -> Tensor:
        frames = self.frames(bands).flatten(2).float()
        mean = frames.mean(2)
        deviation = ((frames - mean[:, :, None]).square().mean(2) + 1e-4).sqrt()
        embedding: Tensor = self.project(torch.cat([mean, deviation], 1))
        return embedding


class _Pool:
    """Clips heard through simulated lines. Codecs are slow, so each clip serves a few times."""

    def __init__(self, voices: Sequence[Pcm], simulator: Simulator, seed: Sequence[int]) -> None:
        self._voices, self._simulator = voices, simulator
        self._rng = np.random.default_rng(seed)
        weights = np.array([len(voice) for voice in voices]) ** 0.7
        self._shares = weights / weights.sum()
        self._bands = torch.empty(_POOL_CLIPS, _CLIP_FRAMES, BANDS, dtype=torch.float16)
        self._classes = torch.empty(_POOL_CLIPS, dtype=torch.int64)
        self._made = 0
        factors = np.exp(self._rng.normal(0, _PITCH_DEVIATION, _PITCHES))
        self._pitches = torch.tensor(np.array([_repitch(f) for f in factors]), dtype=torch.float32)

    def refresh(self, count: int) -> None:
        samples = (_CLIP_FRAMES - 1) * HOP_SAMPLES + FRAME_SAMPLES
        for speaker in self._rng.choice(len(self._voices), count, p=self._shares):
            choice = int(self._rng.integers(len(_SPEEDS)))
            speed = _SPEEDS[choice]
            clip = excerpt([self._voices[speaker]], int(1.2 * samples * speed), self._rng)
            clip = soxr.resample(clip, SAMPLE_RATE * speed, SAMPLE_RATE)
            speech = gated(self._simulator.send(to_pcm(clip), self._rng))
            heard = to_float(np.resize(speech, samples))
            slot = self._made % _POOL_CLIPS
            self._bands[slot] = torch.from_numpy(network_bands(power_spectra(heard)))
            self._classes[slot] = int(speaker) * len(_SPEEDS) + choice
            self._made += 1

    def batch(self) -> tuple[Tensor, Tensor]:
        """Blocks of shape [examples * blocks, frames, bands], and each example's class."""
        frames = _EXAMPLE_BLOCKS * BLOCK_FRAMES
        clips = torch.randint(min(self._made, _POOL_CLIPS), (_BATCH,))
        times = torch.randint(_CLIP_FRAMES - frames, (_BATCH, 1)) + torch.arange(frames)
        bands = self._bands[clips[:, None], times].float()
        # People speak higher or lower from day to day, which one sitting does not show.
        bands = bands @ self._pitches[torch.randint(_PITCHES, (_BATCH,))]
        # One more handset response per use, so that no clip is known by its line.
        orders = torch.arange(1, 9)[:, None]
        ripples = torch.cos(torch.pi * orders * torch.linspace(0, 1, BANDS)) / orders**0.7
        bands += 0.5 * (torch.randn(_BATCH, len(orders)) @ ripples)[:, None]
        # Finer ripples hide the room that the speaker was recorded in, nearly always just one.
        fine = torch.randn(_BATCH, 1, BANDS + 2)
        bands += 0.4 * fine[..., 1:-1] + 0.2 * (fine[..., 2:] + fine[..., :-2])
        return bands.view(-1, BLOCK_FRAMES, BANDS), self._classes[clips]


def _repitch(factor: float) -> Floats:
    """A matrix that moves the harmonics in log bands, and leaves the formants where they are."""
    band_hz, same = BIN_HZ @ NETWORK_BANK / NETWORK_BANK.sum(0), np.eye(BANDS)
    cosines = dct(same, norm="ortho")
    envelope = cosines * np.clip((16 - np.arange(BANDS)) / 6, 0, 1) @ cosines.T
    stretch = CubicSpline(band_hz, same)(np.clip(band_hz / factor, band_hz[0], band_hz[-1])).T
    matrix: Floats = envelope + (same - envelope) @ stretch
    return matrix


def train_speaker_network(
    voices: Sequence[Pcm],
    simulator: Simulator,
    *,
    steps: int,
    seed: int,
    track: Track,
    checkpoint: bytes | None,
    save_checkpoint: Callable[[bytes], object],
) -> bytes:
    """The network as ONNX, trained with an additive-margin softmax on one clip per speaker."""
    torch.manual_seed(seed)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    network, head = _Network(), nn.Linear(_SIZE, len(voices) * len(_SPEEDS), bias=False)
    model = nn.ModuleList([network, head]).to(device)
    optimiser = Optimiser(model, rate=4e-3, decay=0.1)
    parts: list[nn.Module | torch.optim.Optimizer] = [model, *optimiser.parts]
    first = 0
    if checkpoint:
        first, states = torch.load(io.BytesIO(checkpoint), device, weights_only=True)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)

    pool = _Pool(voices, simulator, (seed, first))
    pool.refresh(min(steps, 300) * _FRESH_CLIPS)
    for step in track(range(first, steps), "speaker network"):
        pool.refresh(_FRESH_CLIPS)
        bands, classes = (tensor.to(device) for tensor in pool.batch())
        with mixed_precision(device):
            voice = network(bands).float().view(_BATCH, _EXAMPLE_BLOCKS, _SIZE).mean(1)
            cosines = functional.normalize(voice) @ functional.normalize(head.weight).T
        margin = torch.full((_BATCH, 1), -0.2 * min(1, 3 * step / steps), device=device)
        logits = 30 * cosines.float().scatter_add(1, classes[:, None], margin)
        optimiser.step(functional.cross_entropy(logits, classes), step / steps)
        if (step + 1) % _CHECKPOINT_STEPS == 0:
            file = io.BytesIO()
            torch.save((step + 1, [part.state_dict() for part in parts]), file)
            save_checkpoint(file.getvalue())
    return export(network)
