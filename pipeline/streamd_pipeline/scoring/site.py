"""What a site's own speakers add to a profile's calibration. `calibration/site.py` fits it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from streamd_pipeline.units import Floats

FEWEST_SPEAKERS, MOST_SPEAKERS = 20, 600
"""A site learns nothing from fewer, and takes a sample of more."""
_NEAREST_SHARE, _FEWEST_NEAREST = 0.1, 4


@dataclass(frozen=True)
class SiteCohort:
    """The site's speakers, as one network hears them.

    A voice is often nearer to them than to the profile's cohort, by a gap in cosine. A match of
    such a voice then says less, since many of the site's callers would match as well.
    """

    directions: Floats = field(repr=False)
    weight: float
    least_gap: float
    """A voice unlike the site's still gets this, or it would gain by the site's `offset_nats`."""
    left_out: tuple[int, ...] = ()
    """Rows of `directions`, which all calls share and so is never copied."""

    def without(self, direction: Floats) -> Self:
        """Less the speaker who is nearest to this, which is its own if it is one of them."""
        return replace(self, left_out=(*self.left_out, int(self._cosines(direction).argmax())))

    def gap(self, direction: Floats, usual_mean: float) -> float:
        """`usual_mean` is the voice's mean cosine to its nearest in the profile's cohort."""
        speakers, cosines = len(self.directions) - len(self.left_out), self._cosines(direction)
        count = max(_FEWEST_NEAREST, int(_NEAREST_SHARE * speakers))
        cosines.partition(-count)
        return self.weight * max(
            sum(cosines[-count:].tolist()) / count - usual_mean, self.least_gap
        )

    def _cosines(self, direction: Floats) -> Floats:
        cosines: Floats = self.directions.dot(direction)
        for row in self.left_out:
            cosines[row] = -np.inf
        return cosines


@dataclass(frozen=True)
class Site:
    name: str = ""
    """Changes with the speakers. Empty while there are too few of them to learn from."""
    speakers: int = 0
    share: float = 0.0
    """How far the cohort has moved from the profile's to the site's."""
    cohorts: Mapping[str, SiteCohort] = field(default_factory=dict)
    """By the name of the network."""
    offset_nats: float = 0.0
    """Gives back what the cohorts take from the average ratio between two like strangers."""
    accept_nats: float = 0.0
    """Is added to the thresholds for an accept, at every level."""
    reject_nats: float = 0.0
    """And those for a reject lie this much further out."""
    watchlist_nats: float | None = None
    """The threshold at which the site's callers hit its watchlist as often as is allowed."""

    def named(self, version: str) -> str:
        """The name of the whole calibration, given the profile's version."""
        return f"{version}+{self.name}" if self.name else version
