"""Trains the network that tells speech from other sound, and from echo and unusable speech."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from streamd_pipeline.frontend.blocks import Blocker
from streamd_pipeline.frontend.detector import OUTPUTS, Fault
from streamd_pipeline.frontend.gate import gated
from streamd_pipeline.frontend.spectrum import BANDS
from streamd_pipeline.training import sounds
from streamd_pipeline.training.corpus import Track
from streamd_pipeline.training.faults import at_speed, band_passed, echo_of, faulty_speech
from streamd_pipeline.training.layers import Conv, Optimiser, TwoViews, export, mixed_precision
from streamd_pipeline.training.lines import Simulator, excerpt
from streamd_pipeline.units import BLOCK_FRAMES, SAMPLE_RATE, Floats, Pcm, to_float, to_pcm

_CLIP_SAMPLES = 4 * SAMPLE_RATE
_USABLE, _ECHO, _NOT_SPEECH = range(len(Fault), len(Fault) + 3)
_KINDS = (*Fault, Fault.DISTORTED, Fault.CROWD, *[_USABLE] * 6, *[_ECHO] * 3, *[_NOT_SPEECH] * 5)
"""Clips and batches are made up in these proportions."""
_BLOCKS_OF_A_KIND = 13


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
        self.decide = nn.Linear(64, OUTPUTS)

    def forward(self, bands: Tensor) -> Tensor:
        logits: Tensor = self.decide(self.frames(bands).mean((2, 3)))
        return logits


def train_speech_detector(
    voices: Sequence[Pcm],
    music: Sequence[Pcm],
    simulator: Simulator,
    *,
    steps: int,
    seed: int,
    track: Track,
) -> bytes:
    """ONNX for a `Detector`. It learns only from what the gate lets through."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    examples: dict[int, list[Floats]] = {kind: [] for kind in _KINDS}
    for clip in track(range(max(3 * steps, 4 * len(_KINDS))), "speech and other sounds"):
        kind = _KINDS[clip % len(_KINDS)]
        blocks = Blocker().push(gated(_clip(kind, voices, music, simulator, rng)))
        examples[kind].extend(block.bands.astype(np.float16) for block in blocks)

    arrays = {kind: torch.from_numpy(np.array(blocks)) for kind, blocks in examples.items()}
    pools = [arrays[kind] for kind in _KINDS]
    kinds = torch.tensor(_KINDS).repeat_interleave(_BLOCKS_OF_A_KIND)
    detector = _Detector()
    optimiser = Optimiser(detector, rate=4e-3, decay=0.1)
    for step in track(range(steps), "speech detector"):
        bands = torch.cat([pool[torch.randint(len(pool), (_BLOCKS_OF_A_KIND,))] for pool in pools])
        # Blocks before a pause are short.
        frames = BLOCK_FRAMES if step % 4 else int(rng.integers(12, BLOCK_FRAMES))
        with mixed_precision(torch.device("cpu")):
            logits = detector(bands[:, :frames].float())
        optimiser.step(_loss(logits.float(), kinds), step / steps)
    return export(detector)


def _loss(logits: Tensor, kinds: Tensor) -> Tensor:
    is_speech, is_faulty = kinds != _NOT_SPEECH, kinds < _USABLE
    is_caller, is_voice = is_speech & (kinds != _ECHO), is_speech & ~is_faulty
    yes_or_no = functional.binary_cross_entropy_with_logits
    # Speech and other sounds weigh the same, so that the first output is a likelihood ratio.
    balance = (~is_speech).sum() / is_speech.sum()
    return (
        2 * yes_or_no(logits[:, 0], is_speech.float(), pos_weight=balance)
        + yes_or_no(logits[is_caller, 1], is_faulty[is_caller].float())
        + yes_or_no(logits[is_voice, 2], (kinds[is_voice] == _ECHO).float())
        + 0.2 * functional.cross_entropy(logits[is_faulty, 3:], kinds[is_faulty])
    )


def _clip(
    kind: int,
    voices: Sequence[Pcm],
    music: Sequence[Pcm],
    simulator: Simulator,
    rng: np.random.Generator,
) -> Pcm:
    """Most go through a line, and on some of those nothing at all passes above 2.4 to 3.4 kHz."""
    if kind in (_USABLE, _ECHO):
        sound = at_speed(excerpt(voices, _CLIP_SAMPLES, rng), rng.uniform(0.9, 1.12))
    elif kind == _NOT_SPEECH:
        sound = _other(music, simulator.noises, rng)
    else:
        sound = faulty_speech(Fault(kind), voices, _CLIP_SAMPLES, rng)
    pcm = to_pcm(0.05 * sound / (sound.std() + 1e-9))
    if rng.random() < (0.45 if kind < _USABLE else 0.7):
        pcm = simulator.send(pcm, rng)
    if kind == _ECHO:  # it is faint, so the noise of the caller's line is near
        echo = echo_of(to_float(pcm), rng)
        line = simulator.draw(rng)
        gain = line.gain if rng.random() < 0.4 else np.ones_like(line.gain)
        line = replace(line, gain=gain, room=None, snr_db=rng.uniform(4, 35))
        pcm = simulator.send(to_pcm(0.05 * echo / (echo.std() + 1e-9)), rng, line)
    if rng.random() < 0.25:
        pcm = to_pcm(band_passed(to_float(pcm), rng.uniform(0, 450), rng.uniform(2400, 3400)))
    return pcm


def _other(music: Sequence[Pcm], noises: Sequence[Pcm], rng: np.random.Generator) -> Floats:
    kind = rng.random()
    if kind < 0.35 and music:
        return at_speed(excerpt(music, _CLIP_SAMPLES, rng), 2 ** rng.uniform(-0.7, 0.7))
    if 0.35 <= kind < 0.5 and noises:
        return at_speed(excerpt(noises, _CLIP_SAMPLES, rng), 2 ** rng.uniform(-0.4, 0.4))
    make = sounds.music if kind < 0.78 else sounds.bleeps if kind < 0.9 else sounds.gusts
    return make(_CLIP_SAMPLES, rng)
