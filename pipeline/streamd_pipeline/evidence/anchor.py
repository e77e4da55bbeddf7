"""An earlier voice of the call that matched the claim is a second voiceprint, from the same day."""

import math

import numpy as np

from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.claim import Claim
from streamd_pipeline.scoring.scorer import Scores
from streamd_pipeline.scoring.speech import Sums
from streamd_pipeline.units import Floats


class Anchor:
    def __init__(self, profile: Profile, sums: Sums, traits: Floats) -> None:
        self._profile, self._claim = profile, Claim.of_sums(profile.scorers, sums)
        self._traits, self._peak_db = traits.copy(), sums.peak_db

    def inputs(self, own: Scores, sums: Sums, traits: Floats) -> Scores:
        """For the `anchored` fusion. `own` are a voice's inputs against the enrolled voiceprint."""
        matcher, comparer = self._profile.matcher, self._profile.comparer
        against = self._claim.inputs(sums)
        compared = comparer.inputs(traits[None], self._traits[None])[0].tolist()
        return {
            **own,
            **{f"anchor_{name}": value for name, value in against.items()},
            **{f"traits_{n}": value for n, value in zip(comparer.names, compared, strict=True)},
            "llr": matcher.llr(own),
            # A fusion that weighs frames is not asked for this: sums alone cannot give it.
            "anchor_llr": 0 if matcher.needs_frames else matcher.llr(against),
            "anchor_level_gap": math.log1p(abs(sums.peak_db - self._peak_db)),
        }


def blend(own_llr: float, anchored_llr: float, anchor_llr: float, even_nats: float) -> float:
    """The anchored ratio holds if the anchor is the claimed person, and the voice's own if not.

    At an `anchor_llr` of `even_nats` they weigh the same. Being like the anchor makes a voice no
    surer than the two of them are on their own, and one that matches by itself loses nothing.
    """
    trust = anchor_llr - even_nats
    mixed = np.logaddexp(trust + anchored_llr, own_llr) - np.logaddexp(trust, 0)
    bounded = float(min(mixed, np.logaddexp(own_llr, anchor_llr)))
    return max(bounded, own_llr) if own_llr > even_nats else bounded
