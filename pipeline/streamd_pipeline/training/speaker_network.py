"""Trains our speaker network. It maps one block to a vector, and a voice is the sum of those."""

import io
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamd_pipeline.frontend.spectrum import BANDS
from streamd_pipeline.training.clips import FRESH_LINES, SPEEDS, Clips, Pool
from streamd_pipeline.training.corpus import Track
from streamd_pipeline.training.layers import (
    Conv,
    Optimiser,
    Residual,
    TwoViews,
    export,
    mixed_precision,
)
from streamd_pipeline.training.lines import Simulator
from streamd_pipeline.units import Pcm

_SIZE = 192
_BATCH = 768
_HEAD_START_STEPS = 1000  # for which clips are made before the first
_CHECKPOINT_STEPS = 250
_RATE, _DECAY = 4e-3, 0.6
_SCALE, _MARGIN = 30, 0.1
_LATE_SHARE, _LATE_BLOCKS, _LATE_MARGIN = 0.9, 2, 0.2


class _Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        relu = nn.ReLU(inplace=True)
        self.frames = nn.Sequential(
            TwoViews(),
            *(Conv(2, 16, (5, 5), stride=(2, 2)), relu),
            *(Conv(16, 32, stride=(1, 2)), relu),
            *(Conv(32, 80, stride=(2, 2)), relu),
            Residual(Conv(80, 80), relu, Conv(80, 80)),
            *(Conv(80, 320, (1, BANDS // 8)), relu),
            Residual(Conv(320, 320, (3, 1))),
            *(Conv(320, 512, (1, 1)), relu),
        )
        self.project = nn.Sequential(
            nn.BatchNorm1d(1024), nn.Linear(1024, _SIZE), nn.BatchNorm1d(_SIZE, affine=False)
        )

    def forward(self, bands: Tensor) -> Tensor:
        frames = self.frames(bands).flatten(2).float()
        mean = frames.mean(2)
        deviation = ((frames.square().mean(2) - mean.square()).relu() + 1e-4).sqrt()
        embedding: Tensor = self.project(torch.cat([mean, deviation], 1))
        return embedding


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
    """The network as ONNX, trained with an additive-margin softmax.

    At first each block has to name its speaker alone: given longer examples, the network learns
    the few sentences that each speaker said. Only the last steps sum blocks, as a call does.
    """
    torch.manual_seed(seed)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    network, head = _Network(), nn.Linear(_SIZE, len(voices) * len(SPEEDS), bias=False)
    model = nn.ModuleList([network, head]).to(device)
    optimiser = Optimiser(model, _RATE, _DECAY)
    parts: list[nn.Module | torch.optim.Optimizer] = [model, *optimiser.parts]
    first = 0
    if checkpoint:
        first, states = torch.load(io.BytesIO(checkpoint), device, weights_only=True)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
        torch.manual_seed(seed + first)

    ahead = min(steps, _HEAD_START_STEPS)
    numbers = range(first * FRESH_LINES, (ahead + steps) * FRESH_LINES)
    pool = Pool(Clips(voices, simulator, seed), numbers, device)
    for _ in track(range(ahead), "simulated lines"):
        pool.grow()
    for step in track(range(first, steps), "speaker network"):
        pool.grow()
        is_late = step >= _LATE_SHARE * steps
        blocks = _LATE_BLOCKS if is_late else 1
        bands, classes = pool.draw(_BATCH // blocks, blocks)
        with mixed_precision(device):
            voice = functional.normalize(network(bands).float().view(-1, blocks, _SIZE).sum(1))
            cosines = voice @ functional.normalize(head.weight).T
        wanted = _LATE_MARGIN if is_late else _MARGIN * min(1, 10 * step / steps)
        margin = torch.full((len(classes), 1), -wanted, device=device)
        logits = _SCALE * cosines.float().scatter_add(1, classes[:, None], margin)
        optimiser.step(functional.cross_entropy(logits, classes), step / steps)
        if (step + 1) % _CHECKPOINT_STEPS == 0:
            file = io.BytesIO()
            torch.save((step + 1, [part.state_dict() for part in parts]), file)
            save_checkpoint(file.getvalue())
    return export(network)
