"""What a voiceprint learns from calls. A lesson is one call's embeddings, and no audio."""

from collections.abc import Sequence

import numpy as np

from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.backend import unit
from streamd_pipeline.scoring.claim import CONDITIONS, OFFSET, Voiceprint, as_sums, as_voiceprint
from streamd_pipeline.scoring.networks import LargeNetwork
from streamd_pipeline.scoring.speech import Sums

STRICTER = 10
"""A call teaches by itself only at a level that this many times fewer impostors reach."""
SHORTEST_S = 5.0

_MOST_SHARE = 0.5  # the rest stays the enrolment's
_FULL_S, _LONGEST_S = 8.0, 20.0
"""So much speech in all earns the whole share, and no call counts for more than the second."""
LEARNT_CHANCE = 0.55
"""Several sittings together are nearer to everyone, so an accept is judged at this share of
`false_accept` once an account has lessons."""
_MERGED_NATS = -0.85
"""For the same reason, this comes off a match with a watchlist entry of several calls."""


def lesson_of(profile: Profile, sums: Sums) -> Voiceprint:
    """Empty in a profile that has no network."""
    return {
        network.fingerprint: {
            "embedding": unit(sums.parts[name]).astype(np.float16),
            "seconds": np.array(sums.embedded_s if name == LargeNetwork.name else sums.seconds),
        }
        for name, network in profile.networks.items()
    }


def taught(voiceprint: Voiceprint, lessons: Sequence[Voiceprint]) -> Voiceprint:
    """The stored voiceprint never changes, so dropping the lessons undoes them."""
    changed = {}
    for model, part in voiceprint.items():
        if learnt := [lesson[model] for lesson in lessons if model in lesson]:
            weights = np.minimum([each["seconds"] for each in learnt], _LONGEST_S)
            mean = weights @ [each["embedding"] for each in learnt] / weights.sum()
            share = _MOST_SHARE * min(1, weights.sum() / _FULL_S)
            mixed = (1 - share) * unit(part["embedding"]) + share * mean
            changed[model] = {"embedding": mixed.astype(np.float32)}
    return {**voiceprint, **changed}


def merged(profile: Profile, voiceprints: Sequence[Voiceprint]) -> Voiceprint:
    """Several calls of one voice as one. What sums cannot give, as a codebook, is the last's."""
    if len(voiceprints) == 1:
        return voiceprints[0]
    whole = as_voiceprint(profile.scorers, as_sums(profile.scorers, *voiceprints))
    parts = {model: {**voiceprints[-1][model], **part} for model, part in whole.items()}
    parts[CONDITIONS][OFFSET] = np.array(_MERGED_NATS)
    return parts
