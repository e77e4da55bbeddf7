"""Trains the small network that tells a block of speech from music, tones and noise."""

from collections.abc import Sequence

import numpy as np
import soxr
import torch
from torch import Tensor, nn
from torch.nn import functional

from streamd_pipeline.frontend.blocks import Blocker
from streamd_pipeline.frontend.gate import gated
from streamd_pipeline.frontend.spectrum import BANDS
from streamd_pipeline.training import sounds
from streamd_pipeline.training.corpus import Track
from streamd_pipeline.training.layers import Conv, Optimiser, TwoViews, export, mixed_precision
from streamd_pipeline.training.lines import Simulator, excerpt
from streamd_pipeline.units import BLOCK_FRAMES, SAMPLE_RATE, Floats, Pcm, to_pcm

_CLIP_SAMPLES = 4 * SAMPLE_RATE
_BATCH = 256


class _Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        relu = nn.ReLU(inplace=True)
        self.frames = nn.Sequential(
            TwoViews(),
            *(Conv(2, 16, (5, 5), stride=(2, 2)), relu),
            *(Conv(16, 32, stride=(2, 2)), relu),
            *(Conv(32, 32, stride=(2, 2)), relu),
            *(Conv(32, 64, (1, BANDS // 8)), relu),
            *(Conv(64, 64, (3, 1)), relu),
        )
        self.decide = nn.Linear(64, 1)

    def forward(self, bands: Tensor) -> Tensor:
        logit: Tensor = self.decide(self.frames(bands).mean((2, 3)))
        return logit


def train_speech_detector(
    voices: Sequence[Pcm],
    music: Sequence[Pcm],
    simulator: Simulator,
    *,
    steps: int,
    seed: int,
    track: Track,
) -> bytes:
    """ONNX that gives the log odds of speech. It learns only from what the gate lets through."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    examples: tuple[list[Floats], list[Floats]] = [], []
    for clip in track(range(4 * steps), "speech and other sounds"):
        is_speech = clip % 5 < 2
        sound = _speech(voices, rng) if is_speech else _other(music, simulator.noises, rng)
        pcm = to_pcm(0.05 * sound / (sound.std() + 1e-9))
        if rng.random() < 0.7:
            pcm = simulator.send(pcm, rng)
        examples[is_speech].extend(b.bands.astype(np.float16) for b in Blocker().push(gated(pcm)))

    pools = [torch.from_numpy(np.array(blocks)) for blocks in examples]
    truth = torch.arange(2.0).repeat_interleave(_BATCH // 2)[:, None]
    detector = _Detector()
    optimiser = Optimiser(detector, rate=4e-3, decay=0.1)
    for step in track(range(steps), "speech detector"):
        bands = torch.cat([pool[torch.randint(len(pool), (_BATCH // 2,))] for pool in pools])
        # Blocks before a pause are short.
        frames = BLOCK_FRAMES if step % 4 else int(rng.integers(12, BLOCK_FRAMES))
        with mixed_precision(torch.device("cpu")):
            logits = detector(bands[:, :frames].float())
        loss = functional.binary_cross_entropy_with_logits(logits.float(), truth)
        optimiser.step(loss, step / steps)
    return export(detector)


def _speech(voices: Sequence[Pcm], rng: np.random.Generator) -> Floats:
    return _at_speed(excerpt(voices, _CLIP_SAMPLES, rng), rng.uniform(0.88, 1.15))


def _other(music: Sequence[Pcm], noises: Sequence[Pcm], rng: np.random.Generator) -> Floats:
    kind = rng.random()
    if kind < 0.35 and music:
        return _at_speed(excerpt(music, _CLIP_SAMPLES, rng), 2 ** rng.uniform(-0.7, 0.7))
    if 0.35 <= kind < 0.5 and noises:
        return _at_speed(excerpt(noises, _CLIP_SAMPLES, rng), 2 ** rng.uniform(-0.4, 0.4))
    make = sounds.music if kind < 0.78 else sounds.bleeps if kind < 0.9 else sounds.gusts
    return make(_CLIP_SAMPLES, rng)


def _at_speed(samples: Floats, speed: float) -> Floats:
    changed: Floats = soxr.resample(samples, SAMPLE_RATE * speed, SAMPLE_RATE)
    return changed
