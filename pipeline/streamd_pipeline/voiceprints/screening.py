"""Whether speech that is to be enrolled is all one person's."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import convolve1d

from streamd_pipeline.evidence.gallery import Probe
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.claim import Voiceprint
from streamd_pipeline.scoring.speech import SpeechBlock
from streamd_pipeline.voiceprints.enrolment import voiceprint_of

_FEWEST_BLOCKS, _MOST_BLOCKS = 5, 24
_CHANGE_NATS, _CHANGE_OVER_MATCH_NATS = 4.0, 5.5
# Parts that match this well are one person: within a recording, and from one to another.
_ONE_VOICE_NATS, _ONE_PERSON_NATS = 1.0, -2.5


def has_two_voices(profile: Profile, recordings: Sequence[Sequence[SpeechBlock]]) -> bool:
    """Within a recording a voice stays much the same. Between two, it may differ more."""
    whole = [block for speech in recordings for block in speech]
    return any(_splits(profile, speech, _ONE_VOICE_NATS) for speech in recordings) or (
        len(recordings) > 1 and _splits(profile, whole, _ONE_PERSON_NATS)
    )


def _splits(profile: Profile, speech: Sequence[SpeechBlock], least_nats: float) -> bool:
    """Parts the speech where it differs most, and verifies one part against the other."""
    fewer, more = sorted(_split(profile, speech), key=len)
    if len(fewer) < _FEWEST_BLOCKS:
        return False
    comparer = profile.comparer
    rows = (np.sum([*map(comparer.row, part)], axis=0)[None] for part in (fewer, more))
    apart = comparer.llrs(*rows)[0]
    if apart < _CHANGE_NATS:
        return False
    least_nats = min(least_nats, apart - _CHANGE_OVER_MATCH_NATS)
    return _llr(profile, voiceprint_of(profile, more[: 2 * _MOST_BLOCKS]), fewer) < least_nats


def is_someone_else(
    profile: Profile, voiceprint: Voiceprint, speech: Sequence[SpeechBlock]
) -> bool:
    """Whether a further recording, perhaps from another line, is of another person."""
    return _llr(profile, voiceprint, speech) < _ONE_PERSON_NATS


def _llr(profile: Profile, voiceprint: Voiceprint, speech: Sequence[SpeechBlock]) -> float:
    return Probe.of(profile, speech[:_MOST_BLOCKS]).match(voiceprint).llr


def _split(
    profile: Profile, speech: Sequence[SpeechBlock]
) -> tuple[list[SpeechBlock], list[SpeechBlock]]:
    """Two means along the first principal axis of the traits. Neighbours tend to go together."""
    if len(speech) < 2 * _FEWEST_BLOCKS:
        return [], list(speech)
    rows = np.array([profile.comparer.row(block) for block in speech])
    sums = convolve1d(rows, [1, 2, 1], axis=0, mode="nearest")
    traits = sums[:, 2:] / sums[:, :1]
    along = np.linalg.svd(traits - traits.mean(0), full_matrices=False)[0][:, 0]
    order, counts = np.argsort(along), np.arange(1, len(speech))
    count = int(np.argmax(np.cumsum(along[order])[:-1] ** 2 / (counts * counts[::-1]))) + 1
    return [speech[i] for i in sorted(order[:count])], [speech[i] for i in sorted(order[count:])]
