"""What every scorer does.

A scorer *observes* each block of speech once, and adds the observation to a voice's *sums*, whoever
the call claims to be. A *reference*, made from a voiceprint, scores any sums.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Protocol

import numpy as np

from streamd_pipeline.frontend.blocks import Block
from streamd_pipeline.units import Arrays, Floats

Scores = dict[str, float]


class Reference(Protocol):
    def scores(self, sums: Floats, latest: Sequence[Any] = ()) -> Scores:
        """`latest` observations are for the few scores that cannot be had from sums."""


class Scorer(ABC):
    name: ClassVar[str]
    rank: ClassVar[int]
    """Of a profile's scorers, the one of the highest rank tells voices apart best."""
    match_scores: ClassVar[tuple[str, ...]] = ()
    """Those of its scores that say how well a voice matches, for a fusion of all scorers."""
    condition_scores: ClassVar[tuple[str, ...]] = ()
    """And those that say how far the first can be trusted."""
    fingerprint: str
    """Names the model. A voiceprint is only ever scored by the model that made it."""
    sums_size: int

    def prepare(self, blocks: Sequence[Block]) -> Sequence[Any]:
        """Work that keeps no state, and is cheaper for the blocks of many calls at once."""
        return blocks

    def observer(self) -> Callable[[Any], Any]:
        """A function from prepared blocks to observations. It may keep state, for one stream."""
        return lambda prepared: prepared

    def add(self, sums: Floats, observation: Any, weight: float) -> None:
        """In place. A weight of -1 takes an observation out again."""
        sums += observation if weight == 1 else weight * observation

    def sums_of(self, observations: Sequence[Any]) -> Floats:
        sums = np.zeros(self.sums_size, np.float32)
        for observation in observations:
            self.add(sums, observation, 1)
        return sums

    def enrol(self, observations: Sequence[Any]) -> Arrays:
        """This scorer's part of a voiceprint."""
        return self.enrol_sums(self.sums_of(observations))

    @abstractmethod
    def enrol_sums(self, sums: Floats) -> Arrays:
        """As much of that part as sums alone can give."""

    @abstractmethod
    def sums_from(self, enrolled: Arrays) -> Floats:
        """The reverse of `enrol_sums`, so that a voiceprint can stand in for a call."""

    @abstractmethod
    def reference(self, enrolled: Arrays) -> Reference: ...

    @abstractmethod
    def direction(self, enrolled: Arrays) -> Floats:
        """A unit vector that is near those of like voices, to search many at once."""

    def directions(self, parts: Sequence[Arrays]) -> Floats:
        return np.array([self.direction(enrolled) for enrolled in parts], np.float32)


def fingerprint(kind: str, *parts: bytes) -> str:
    return f"{kind}-{hashlib.sha256(b''.join(parts)).hexdigest()[:12]}"
