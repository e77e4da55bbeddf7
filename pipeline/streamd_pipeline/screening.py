"""Whether speech that is to be enrolled is all one person's."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import convolve1d

from streamd_pipeline.decision.guest import asked_all
from streamd_pipeline.enrolment import Voiceprint, voiceprint_of
from streamd_pipeline.gallery import Probe
from streamd_pipeline.listener import Heard
from streamd_pipeline.profile import Profile

_FEWEST_BLOCKS, _MOST_BLOCKS = 5, 24
_CHANGE_NATS, _CHANGE_OVER_MATCH_NATS = 4.0, 5.5
# Parts that match this well are one person: within a recording, and from one to another.
_ONE_VOICE_NATS, _ONE_PERSON_NATS = 1.0, -2.5


def has_two_voices(profile: Profile, recordings: Sequence[Sequence[Heard]]) -> bool:
    """Within a recording a voice stays much the same. Between two, it may differ more."""
    whole = [heard for speech in recordings for heard in speech]
    return any(_splits(profile, speech, _ONE_VOICE_NATS) for speech in recordings) or (
        len(recordings) > 1 and _splits(profile, whole, _ONE_PERSON_NATS)
    )


def _splits(profile: Profile, speech: Sequence[Heard], least_nats: float) -> bool:
    """Parts the speech where it differs most, and verifies one part against the other."""
    fewer, more = sorted(_split(profile, speech), key=len)
    if len(fewer) < _FEWEST_BLOCKS:
        return False
    detector = profile.changes
    apart = detector.llrs([detector.row(heard) for heard in more + fewer], len(fewer))[-1]
    if apart < _CHANGE_NATS:
        return False
    least_nats = min(least_nats, apart - _CHANGE_OVER_MATCH_NATS)
    return _llr(profile, voiceprint_of(profile, more[: 2 * _MOST_BLOCKS]), fewer) < least_nats


def is_someone_else(profile: Profile, voiceprint: Voiceprint, speech: Sequence[Heard]) -> bool:
    """Whether a further recording, perhaps from another line, is of another person."""
    return _llr(profile, voiceprint, speech) < _ONE_PERSON_NATS


def _llr(profile: Profile, voiceprint: Voiceprint, speech: Sequence[Heard]) -> float:
    speech = speech[:_MOST_BLOCKS]
    return Probe(profile, speech, asked_all(profile, speech)).weigh(voiceprint)[0]


def _split(profile: Profile, speech: Sequence[Heard]) -> tuple[list[Heard], list[Heard]]:
    """Two means along the first principal axis of the traits. Neighbours tend to go together."""
    if len(speech) < 2 * _FEWEST_BLOCKS:
        return [], list(speech)
    rows = np.array([profile.changes.row(heard) for heard in speech])
    sums = convolve1d(rows, [1, 2, 1], axis=0, mode="nearest")
    traits = sums[:, 2:] / sums[:, :1]
    along = np.linalg.svd(traits - traits.mean(0), full_matrices=False)[0][:, 0]
    order, counts = np.argsort(along), np.arange(1, len(speech))
    count = int(np.argmax(np.cumsum(along[order])[:-1] ** 2 / (counts * counts[::-1]))) + 1
    return [speech[i] for i in sorted(order[:count])], [speech[i] for i in sorted(order[count:])]
