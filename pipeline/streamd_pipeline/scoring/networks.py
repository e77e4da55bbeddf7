"""The two neural scorers: a small one that hears every block, and a large one that is asked."""

import zlib
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from streamd_pipeline.frontend.blocks import Block
from streamd_pipeline.frontend.kaldi import KaldiBanks
from streamd_pipeline.frontend.onnx import Network
from streamd_pipeline.frontend.spectrum import BANDS
from streamd_pipeline.scoring.backend import (
    CONDITION_SCORES,
    MATCH_SCORES,
    Backend,
    EmbeddingReference,
    unit,
)
from streamd_pipeline.scoring.scorer import Scorer, fingerprint
from streamd_pipeline.scoring.site import SiteCohort
from streamd_pipeline.units import (
    BLOCK_FRAMES,
    CHUNK_BLOCKS,
    SAMPLE_RATE,
    Arrays,
    Floats,
    Pcm,
    seconds,
    to_pcm,
)

PROBE_KEY = "streamd_probe"


class Embedder(Scorer):
    """Its sums are embeddings, each weighted by its seconds."""

    backend: Backend
    _site: SiteCohort | None = None

    def using(self, backend: Backend, site: SiteCohort | None = None) -> Self:
        """The same network, and so the same voiceprints, behind another back end."""
        twin = copy(self)
        twin.backend, twin._site = backend, site
        return twin

    def enrol_sums(self, sums: Floats) -> Arrays:
        return {"embedding": sums.copy()}

    def sums_from(self, enrolled: Arrays) -> Floats:
        return enrolled["embedding"].astype(np.float32)

    def reference(self, enrolled: Arrays) -> EmbeddingReference:
        return EmbeddingReference(self.backend, enrolled["embedding"], self._site)

    def direction(self, enrolled: Arrays) -> Floats:
        return self.backend.project(enrolled["embedding"])

    def directions(self, parts: Sequence[Arrays]) -> Floats:
        embeddings = np.array([enrolled["embedding"] for enrolled in parts], np.float32)
        return self.backend.project(embeddings.reshape(-1, self.sums_size))


class SmallNetwork(Embedder):
    """The network that is shipped."""

    name, rank = "small", 2
    match_scores = tuple(f"small{end}" for end in MATCH_SCORES)
    condition_scores = tuple(f"small{end}" for end in CONDITION_SCORES)

    def __init__(self, model: bytes) -> None:
        self._network = Network(model)
        self.fingerprint = fingerprint("voice", model)  # stored voiceprints carry this name
        self.sums_size = len(self._network(np.zeros((BLOCK_FRAMES, BANDS), np.float32)))

    def prepare(self, blocks: Sequence[Block]) -> list[Floats]:
        vectors = self._network.each([block.bands for block in blocks])
        return [vector * block.seconds for vector, block in zip(vectors, blocks, strict=True)]


@dataclass(frozen=True)
class Excerpt:
    """A block's audio, kept in case the large network is asked. It errs more on thinned speech."""

    pcm: Pcm = field(repr=False)
    embedded: dict[int, Floats] = field(default_factory=dict, repr=False)
    """Of chunks that end here, by the checksum of their audio."""


class LargeNetwork(Embedder):
    """CAM++, or another speaker model exported for sherpa-onnx. It is too costly to hear it all."""

    name, rank = "large", 3
    match_scores = tuple(f"large{end}" for end in MATCH_SCORES)
    condition_scores = tuple(f"large{end}" for end in (*CONDITION_SCORES, "_shortness"))

    def __init__(self, model: bytes, known: Arrays | None = None, is_copy: bool = False) -> None:
        """Exports of one network differ in their bytes, so it is known by its answer to a probe.

        A quantised copy has its original's answer in its metadata.
        """
        self._network = Network(model)
        self.banks = KaldiBanks(self._network.metadata)
        if is_copy:
            self.probe = np.frombuffer(bytes.fromhex(self._network.metadata[PROBE_KEY]), np.float32)
        else:
            self.probe = unit(self._network(self.banks(_probe())))
        if not np.isfinite(self.probe).all() or self.probe.ndim != 1:
            raise ValueError("its output is not one vector of finite numbers")
        if (
            known
            and known["probe"].shape == self.probe.shape
            and known["probe"] @ self.probe > 0.999
        ):
            self.probe = known["probe"]
        self.fingerprint = fingerprint("guest", self.probe.tobytes())  # as stored voiceprints say
        self.sums_size = len(self.probe)

    def observer(self) -> Callable[[Block], Excerpt]:
        return lambda block: Excerpt(block.audio)

    def add(self, sums: Floats, observation: Excerpt, weight: float) -> None:
        """Nothing is known of a block until it is embedded."""

    def embed(self, chunk: Sequence[Excerpt]) -> Floats:
        pcm = np.concatenate([excerpt.pcm for excerpt in chunk])
        key, embedded = zlib.crc32(pcm.tobytes()), chunk[-1].embedded
        if key not in embedded:
            embedded[key] = self._network(self.banks(pcm))
        return embedded[key]

    def enrol(self, observations: Sequence[Excerpt]) -> Arrays:
        size = 2 * CHUNK_BLOCKS  # the network does a little better with more at once
        chunks = [
            observations[at : at + size] for at in range(0, max(1, len(observations) - 2), size)
        ]
        durations = [seconds(sum(len(excerpt.pcm) for excerpt in chunk)) for chunk in chunks]
        return {"embedding": np.array(durations, np.float32) @ [*map(self.embed, chunks)]}


def _probe() -> Pcm:
    """A second of a gliding, vowel-like buzz."""
    time = np.arange(SAMPLE_RATE) / SAMPLE_RATE
    phase = 2 * np.pi * (120 * time + 30 * time**2)
    harmonics = np.arange(1, 22)[:, None]
    strengths = (1.2 + np.sin(harmonics * 0.9 + 14 * time)) / harmonics
    return to_pcm(0.05 * (strengths * np.sin(harmonics * phase)).sum(0))
