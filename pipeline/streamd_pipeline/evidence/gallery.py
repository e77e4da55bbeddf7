"""One voice against many (Thévenaz, section 1.3): a quick shortlist, then the full evidence."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from streamd_pipeline.decision.verdict import Evidence, allowance
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.claim import Claim, Voiceprint, as_sums
from streamd_pipeline.scoring.speech import SpeechBlock, Sums, sums_of
from streamd_pipeline.units import Floats

SEARCHED_BLOCKS = 54
"""More of a recording adds little to a search."""
_READY_CLAIMS = 256  # of about 50 KB each


class Match(NamedTuple):
    llr: float
    nats: float
    """What is left of the ratio to hold against a `threshold`."""


NO_MATCH = Match(0, -math.inf)


class Probe:
    """The speech of the voice that is searched for."""

    def __init__(self, profile: Profile, sums: Sums, latest: Sequence[SpeechBlock]) -> None:
        self.profile, self.sums, self._latest = profile, sums, latest

    @classmethod
    def of(cls, profile: Profile, speech: Sequence[SpeechBlock]) -> Self:
        speech = speech[:SEARCHED_BLOCKS]
        return cls(profile, sums_of(profile.scorers, speech), speech)

    @classmethod
    def of_voiceprint(cls, profile: Profile, voiceprint: Voiceprint) -> Self:
        return cls(profile, as_sums(profile.scorers, voiceprint), ())

    def nearest(self, directions: Floats, count: int) -> list[int]:
        """The rows most like it, the nearest first. Each is a `direction` of the best scorer."""
        scorer = self.profile.best
        heard = scorer.direction(scorer.enrol_sums(self.sums.parts[scorer.name]))
        count, cosines = min(count, len(directions)), directions @ heard
        if count == 1:
            return [int(cosines.argmax())]
        rows: list[int] = np.argpartition(cosines, -count)[-count:].tolist()
        return sorted(rows, key=lambda row: -cosines[row])

    def match(self, voiceprint: Voiceprint, looks: float = 1) -> Match:
        return self.match_claim(self.profile.claim(voiceprint), looks)

    def match_claim(self, claim: Claim, looks: float) -> Match:
        profile = self.profile
        inputs = profile.matcher.inputs(claim, self.sums, self._latest)
        if not inputs:
            return NO_MATCH
        evidence = Evidence(profile.matcher.llr(inputs), self.sums.new_seconds, looks)
        return Match(evidence.llr, evidence.llr - allowance(evidence, profile.tuning))


def threshold(profile: Profile, share: float, voices: int) -> float:
    """Passed by this share of strangers in all, when each is compared with so many voices."""
    # The table is for a voice of the same sex and a whole call's looks: about three of these.
    return profile.accept_level(share / max(1, voices / 3))


class Gallery:
    """Voiceprints in memory. Immutable, and shared by the calls of one profile."""

    def __init__(
        self, profile: Profile, voices: Mapping[str, Voiceprint], earlier: "Gallery | None" = None
    ) -> None:
        """The work on an `earlier` gallery of the same profile is not done again."""
        self.profile, self._voices = profile, list(voices.items())
        self._directions: Floats = self._directions_of(list(voices.values()), earlier)
        by_name = dict(voices)
        # The same few voices are the nearest to most callers.
        self._claim = lru_cache(_READY_CLAIMS)(lambda name, at: at.claim(by_name[name]))

    def __len__(self) -> int:
        return len(self._voices)

    def nearest(
        self, probe: Probe, looks: float = 1, but: Collection[str] = ()
    ) -> tuple[str, Match]:
        """The voice most like the probe's, `but` for some. An empty id if there is none."""
        for name, _ in self.shortlist(probe, 1 + len(but)):
            if name not in but:
                return name, probe.match_claim(self._claim(name, probe.profile), looks)
        return "", NO_MATCH

    def shortlist(self, probe: Probe, count: int) -> list[tuple[str, Voiceprint]]:
        """By the best scorer alone, the nearest first."""
        rows = probe.nearest(self._directions, count) if self._voices else []
        return [self._voices[row] for row in rows]

    def any_of(self, probe: Probe, but: Collection[str] = ()) -> float:
        """The log-likelihood ratio that the probe is one of these voices, whichever."""
        match = self.nearest(probe, but=but)[1]
        return match.llr - math.log(len(self)) if match.nats > -math.inf else -math.inf

    def _directions_of(self, voices: Sequence[Voiceprint], earlier: "Gallery | None") -> Floats:
        scorer, known = self.profile.best, earlier._voices if earlier else []
        rows = {id(voice): row for row, (_, voice) in enumerate(known)}
        new = [voice for voice in voices if id(voice) not in rows]
        directions = scorer.directions([voice[scorer.fingerprint] for voice in new])
        if not earlier:
            return directions
        rows |= {id(voice): row for row, voice in enumerate(new, len(known))}
        both = np.concatenate([earlier._directions, directions]) if new else earlier._directions
        return both[[rows[id(voice)] for voice in voices]]
