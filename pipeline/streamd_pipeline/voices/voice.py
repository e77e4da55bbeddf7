"""One voice of a call: the running sums of all that it has said."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamd_pipeline.scoring.scorer import Scorer
from streamd_pipeline.scoring.speech import SpeechBlock, Sums
from streamd_pipeline.units import Floats
from streamd_pipeline.voices.trail import Trail


class Chunk(NamedTuple):
    """The large network's answer for a few blocks together."""

    embedding: Floats
    first: int
    last: int
    """The numbers of its first and last block in the call."""


@dataclass(eq=False, slots=True)
class Entry:
    """One of the call's latest blocks, which may yet turn out to be another voice's."""

    number: int
    block: SpeechBlock
    start_s: float
    traits: Floats = field(repr=False)
    voice: "Voice"
    change_nats: float
    """The prior log odds that the voice changed just before it."""
    correction_nats: float = 0.0
    """What a closer look added to the quick comparison of the speech before it and from it on."""
    chunk: Chunk | None = None


class Voice:
    def __init__(self, number: int, scorers: Mapping[str, Scorer], traits_size: int) -> None:
        self.number = number
        self.sums, self.traits = Sums(scorers), np.zeros(traits_size, np.float32)
        self.spoken_s = 0.0
        """All of its speech, of which the sums forget the oldest."""
        self.embedded_at_s = 0.0
        """What `spoken_s` was when the large network last heard it."""
        self.turns = 1
        """How often it has begun to speak."""
        self.since_s = 0.0
        """When it last took over from another caller."""
        self.echo_nats = math.inf
        """The log odds that it was echo when it last spoke."""
        self.agent_nats = -math.inf
        """The log odds that it is a known agent or prompt, for whoever knows of those to set."""
        self.trail = Trail()
        """Of its blocks that the call no longer has."""

    def add(self, entry: Entry, weight: float = 1) -> None:
        self.sums.add(entry.block, weight)
        self.traits += entry.traits if weight == 1 else weight * entry.traits
        self.spoken_s = round(self.spoken_s + weight * entry.block.seconds, 6)
        if entry.chunk:
            self.sums.add_embedding(entry.chunk.embedding, weight * entry.block.seconds)

    def absorb(self, other: "Voice", weight: float = 1) -> None:
        self.sums.add_sums(other.sums, weight)
        self.traits += weight * other.traits

    def set_chunk(self, entry: Entry, chunk: Chunk | None) -> None:
        if entry.chunk:
            self.sums.add_embedding(entry.chunk.embedding, -entry.block.seconds)
        if chunk:
            self.sums.add_embedding(chunk.embedding, entry.block.seconds)
        entry.chunk = chunk

    def forget(self, share: float, latest: Sequence[Entry]) -> None:
        """Fades all but the `latest` entries, which must stay whole to be taken out again."""
        self.absorb(self, -share)
        spoken_s = self.spoken_s
        for entry in latest:
            self.add(entry, share)
        self.spoken_s = spoken_s
