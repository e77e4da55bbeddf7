"""One voice against many (Thévenaz, section 1.3): a quick shortlist, then the full evidence."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from streamd_pipeline.decision.thresholds import level
from streamd_pipeline.decision.verdict import Evidence, allowance
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.claim import Claim, Voiceprint
from streamd_pipeline.scoring.speech import SpeechBlock, Sums, sums_of
from streamd_pipeline.units import Floats

SEARCHED_BLOCKS = 54
"""More of a recording adds little to a search."""


class Match(NamedTuple):
    llr: float
    nats: float
    """What is left of the ratio to hold against a `threshold`."""


class Probe:
    """The speech of the voice that is searched for."""

    def __init__(self, profile: Profile, sums: Sums, latest: Sequence[SpeechBlock]) -> None:
        self._profile, self.sums, self._latest = profile, sums, latest

    @classmethod
    def of(cls, profile: Profile, speech: Sequence[SpeechBlock]) -> Self:
        speech = speech[:SEARCHED_BLOCKS]
        return cls(profile, sums_of(profile.scorers, speech), speech)

    def nearest(self, directions: Floats, count: int) -> list[int]:
        """The rows most like it, in no order. Each row is a `direction` of the best scorer."""
        scorer = self._profile.best
        heard = scorer.direction(scorer.enrol_sums(self.sums.parts[scorer.name]))
        count = min(count, len(directions))
        rows: list[int] = np.argpartition(directions @ heard, -count)[-count:].tolist()
        return rows

    def match(self, voiceprint: Voiceprint, looks: float = 1) -> Match:
        profile = self._profile
        inputs = profile.matcher.inputs(Claim(profile.scorers, voiceprint), self.sums, self._latest)
        if not inputs:
            return Match(0, -math.inf)
        evidence = Evidence(profile.matcher.llr(inputs), self.sums.new_seconds, looks)
        return Match(evidence.llr, evidence.llr - allowance(evidence, profile.tuning))


def threshold(profile: Profile, share: float, voices: int) -> float:
    """Passed by this share of strangers in all, when each is compared with so many voices."""
    # The table is for a voice of the same sex and a whole call's looks: about three of these.
    return level(profile.parts["thresholds"]["accept"], share / max(1, voices / 3))


class Gallery:
    """Voiceprints in memory. Immutable, and shared by the calls of one profile."""

    def __init__(self, profile: Profile, voices: Mapping[str, Voiceprint]) -> None:
        self.profile, self._voices = profile, list(voices.items())
        scorer = profile.best
        self._directions = np.array(
            [scorer.direction(voiceprint[scorer.fingerprint]) for voiceprint in voices.values()]
        )

    def __len__(self) -> int:
        return len(self._voices)

    def nearest(
        self, probe: Probe, looks: float = 1, but: Collection[str] = ()
    ) -> tuple[str, Match]:
        """The voice most like the probe's, `but` for some. An empty id if there is none."""
        rows = probe.nearest(self._directions, 1 + len(but)) if self._voices else []
        voices = [self._voices[row] for row in rows if self._voices[row][0] not in but]
        matches = [(name, probe.match(voiceprint, looks)) for name, voiceprint in voices]
        return max(matches, key=lambda pair: pair[1].nats, default=("", Match(0, -math.inf)))

    def any_of(self, probe: Probe, but: Collection[str] = ()) -> float:
        """The log-likelihood ratio that the probe is one of these voices, whichever."""
        match = self.nearest(probe, but=but)[1]
        return match.llr - math.log(len(self)) if match.nats > -math.inf else -math.inf
