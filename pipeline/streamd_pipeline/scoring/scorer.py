"""What every scorer does.

A scorer *observes* each block once, whoever the call claims to be. A *reference*, made from a
voiceprint, folds each observation into statistics that add up, and scores any sum of them.
"""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from streamd_pipeline.frontend.blocks import Block
from streamd_pipeline.units import Arrays, Floats

Scores = dict[str, float]


class Reference(Protocol):
    def fold(self, observation: Any) -> Floats: ...

    def scores(self, sums: Floats) -> Scores: ...


class Scorer(Protocol):
    @property
    def fingerprint(self) -> str:
        """Names the model. A voiceprint is only ever scored by the model that made it."""

    def observer(self) -> Callable[[Block], Any]:
        """A function for one stream of blocks; it may keep state between them."""

    def enrol(self, observations: Sequence[Any]) -> Arrays: ...

    def reference(self, enrolled: Arrays) -> Reference: ...

    def direction(self, enrolled: Arrays) -> Floats:
        """A unit vector that is near those of like voices, to search many at once."""


def fingerprint(kind: str, *parts: bytes) -> str:
    return f"{kind}-{hashlib.sha256(b''.join(parts)).hexdigest()[:12]}"
