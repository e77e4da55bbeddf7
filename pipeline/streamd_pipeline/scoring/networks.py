"""The two neural scorers: our own, which hears every block, and a costly guest that is asked."""

import zlib
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from streamd_pipeline.frontend.blocks import Block
from streamd_pipeline.frontend.kaldi import KaldiBanks
from streamd_pipeline.frontend.onnx import Network
from streamd_pipeline.scoring.backend import Backend, EmbeddingReference, unit
from streamd_pipeline.scoring.scorer import fingerprint
from streamd_pipeline.units import SAMPLE_RATE, Arrays, Floats, Pcm, seconds, to_pcm

CHUNK_BLOCKS = 6
"""How much the guest network hears of a call at once."""


class _Embedder:
    backend: Backend

    def using(self, backend: Backend) -> Self:
        """The same network, and so the same voiceprints, behind another back end."""
        twin = copy(self)
        twin.backend = backend
        return twin

    def reference(self, enrolled: Arrays) -> EmbeddingReference:
        return EmbeddingReference(self.backend, enrolled["embedding"])

    def direction(self, enrolled: Arrays) -> Floats:
        return self.backend.project(enrolled["embedding"])


class OwnNetwork(_Embedder):
    def __init__(self, model: bytes) -> None:
        self._network = Network(model)
        self.fingerprint = fingerprint("voice", model)

    def observer(self) -> Callable[[Block], Floats]:
        return lambda block: self.observe_each([block])[0]

    def observe_each(self, blocks: Sequence[Block]) -> list[Floats]:
        """It keeps no state, so the blocks may be of different calls."""
        vectors = self._network.each([block.bands for block in blocks])
        return [vector * block.seconds for vector, block in zip(vectors, blocks, strict=True)]

    def enrol(self, observations: Sequence[Floats]) -> Arrays:
        return {"embedding": np.sum(observations, axis=0)}


@dataclass(frozen=True)
class Excerpt:
    """A block's audio, kept in case the guest is asked. It errs more on thinned speech."""

    pcm: Pcm = field(repr=False)
    embedded: dict[int, Floats] = field(default_factory=dict, repr=False)
    """Of chunks that end here, by the checksum of their audio."""


class GuestNetwork(_Embedder):
    """CAM++, or another speaker model exported for sherpa-onnx."""

    def __init__(self, model: bytes, known: Arrays | None = None) -> None:
        """Exports of one network differ in their bytes, so it is known by its answer to a probe."""
        self._network = Network(model)
        self.banks = KaldiBanks(self._network.metadata)
        self.probe = unit(self._network(self.banks(_probe())))
        if not np.isfinite(self.probe).all() or self.probe.ndim != 1:
            raise ValueError("its output is not one vector of finite numbers")
        if (
            known
            and known["probe"].shape == self.probe.shape
            and known["probe"] @ self.probe > 0.999
        ):
            self.probe = known["probe"]
        self.fingerprint = fingerprint("guest", self.probe.tobytes())

    def run_as(self, faster: bytes) -> None:
        """A quantised copy does the work from now on."""
        self._network = Network(faster)

    def observer(self) -> Callable[[Block], Excerpt]:
        return lambda block: Excerpt(block.audio)

    def embed(self, chunk: Sequence[Excerpt]) -> Floats:
        """Weighted by its seconds."""
        pcm = np.concatenate([excerpt.pcm for excerpt in chunk])
        key, embedded = zlib.crc32(pcm.tobytes()), chunk[-1].embedded
        if key not in embedded:
            embedded[key] = self._network(self.banks(pcm)) * seconds(len(pcm))
        return embedded[key]

    def enrol(self, observations: Sequence[Excerpt]) -> Arrays:
        size = 2 * CHUNK_BLOCKS  # the network does a little better with more at once
        starts = range(0, max(1, len(observations) - 2), size)
        chunks = [self.embed(observations[start : start + size]) for start in starts]
        return {"embedding": np.sum(chunks, axis=0)}


def _probe() -> Pcm:
    """A second of a gliding, vowel-like buzz."""
    time = np.arange(SAMPLE_RATE) / SAMPLE_RATE
    phase = 2 * np.pi * (120 * time + 30 * time**2)
    harmonics = np.arange(1, 22)[:, None]
    strengths = (1.2 + np.sin(harmonics * 0.9 + 14 * time)) / harmonics
    return to_pcm(0.05 * (strengths * np.sin(harmonics * phase)).sum(0))
