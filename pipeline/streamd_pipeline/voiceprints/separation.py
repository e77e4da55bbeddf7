"""Splits a whole recording into its voices."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import compress, groupby

import numpy as np
from numpy.typing import NDArray

from streamd_pipeline.evidence.gallery import Gallery, Probe, threshold
from streamd_pipeline.frontend.alignment import follow_and_keep, no_paths
from streamd_pipeline.frontend.fingerprint import BYTES
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.claim import Voiceprint
from streamd_pipeline.scoring.speech import SpeechBlock, Sums
from streamd_pipeline.units import CHUNK_BLOCKS, Floats
from streamd_pipeline.voiceprints.enrolment import voiceprint_of
from streamd_pipeline.voiceprints.turns import Labels, group, likenesses, oddest_blocks
from streamd_pipeline.voices.tracker import closer_inputs

_COMPARED_BLOCKS = 4 * CHUNK_BLOCKS
_OVERLAP_BLOCKS = 2
_FALSE_MATCHES = 0.01
_NOBODY = -1
_REPLY_BLOCKS = 3
"""About as many as a short reply or two fill."""
_CLOSER_EXCESS_NATS = 3.0
"""How much more a closer look makes of one person's odd moments than the quick comparison does."""


class RecordedVoice:
    """What one voice says in one recording."""

    def __init__(
        self, profile: Profile, speech: Sequence[SpeechBlock], clean: Sequence[SpeechBlock]
    ) -> None:
        self._profile, self.speech, self.sums = profile, speech, Sums({}, speech)
        self.clean = clean
        """Its speech without the blocks that may hold another voice too."""

    @cached_property
    def probe(self) -> Probe:
        return Probe.of(self._profile, self.speech[:_COMPARED_BLOCKS])

    @cached_property
    def _voiceprint(self) -> Voiceprint:
        return voiceprint_of(self._profile, self.speech[:_COMPARED_BLOCKS])

    def llr(self, other: "RecordedVoice") -> float:
        """The evidence that the two are one person, on any line. It is 0 if there is none."""
        shorter, longer = sorted((self, other), key=lambda voice: voice.sums.seconds)
        return shorter.probe.match(longer._voiceprint).llr


def voices_of(
    profile: Profile, speech: Sequence[SpeechBlock], agents: Gallery | None = None
) -> list[RecordedVoice]:
    """The one that says most comes first."""
    if not speech:
        return []
    new = _without_replays(speech)
    rows = np.array([profile.comparer.row(block) for block in new])
    # People who converse change turns far more often than a phone changes hands.
    labels = group(profile.comparer, rows, profile.tuning.change_nats / 2)
    labels = _by_person(profile, new, rows, labels, agents)
    if np.count_nonzero(labels) < _REPLY_BLOCKS and len(new) > 4 * _REPLY_BLOCKS:
        # Someone who says only a word here and there fills no group, so try the oddest blocks.
        odd = _by_person(profile, new, rows, oddest_blocks(profile.comparer, rows, _REPLY_BLOCKS))
        labels = odd if odd.any() else labels
    if not labels.any():
        return [RecordedVoice(profile, speech, speech)]
    is_clean = ~_is_shared(profile, rows, labels)
    labels = _without_overlaps(labels)
    voices = [
        RecordedVoice(profile, _picked(new, is_own), _picked(new, is_own & is_clean))
        for is_own in (labels == label for label in set(labels) - {_NOBODY})
    ]
    return sorted(voices, key=lambda voice: -voice.sums.seconds)


def _picked(speech: Sequence[SpeechBlock], is_picked: NDArray[np.bool_]) -> list[SpeechBlock]:
    return list(compress(speech, is_picked))


def _without_replays(speech: Sequence[SpeechBlock]) -> list[SpeechBlock]:
    """Leaves out what was heard before, as a hold message is, even too long ago for `is_repeat`.

    Counted each time, an odd syllable in such a message would add up to a voice of its own.
    """
    history = np.zeros((BYTES, sum(len(block.marks) for block in speech)), np.uint8)
    paths = no_paths(history)
    return [block for block in speech if not follow_and_keep(block.marks, history, paths)]


def _by_person(
    profile: Profile,
    speech: Sequence[SpeechBlock],
    rows: Floats,
    labels: Labels,
    agents: Gallery | None = None,
) -> Labels:
    """Joins each group to the larger one that sounds most like it, unless that is someone else.

    What is surely a known agent's never joins what is not. People are numbered by their largest
    groups, the largest first.
    """

    def is_agent(voice: RecordedVoice) -> bool:
        return bool(agents and agents.nearest(voice.probe)[1].llr > profile.tuning.sure_nats)

    people: list[tuple[RecordedVoice, Floats]] = []
    person_of = np.zeros(labels.max() + 1, np.int64)
    for label in np.argsort(-np.bincount(labels, rows[:, 0])):
        blocks, traits = _picked(speech, labels == label), rows[labels == label].sum(0)
        voice = RecordedVoice(profile, blocks, blocks)
        person_of[label] = len(people)
        if people:
            earlier = np.array([traits for _, traits in people])
            quick = profile.comparer.llrs(np.tile(traits, (len(people), 1)), earlier)
            nearest = int(quick.argmin())
            turns = sum(key == label for key, _ in groupby(labels))
            other = people[nearest][0]
            is_alike = _is_one_person(profile, voice, other, float(quick[nearest]), turns)
            if is_alike and (is_agent(other) or not is_agent(voice)):
                person_of[label] = nearest
                continue
        people.append((voice, traits))
    return person_of[labels]


def _is_one_person(
    profile: Profile, voice: RecordedVoice, other: RecordedVoice, quick_nats: float, turns: int
) -> bool:
    """`quick_nats` is the quick comparison's evidence that they are two.

    The groups were chosen to differ, so it takes more than usual to part them: the more so if the
    voice's blocks are scattered over many `turns`, or were picked from much speech. The match
    counts half, since it takes a raised voice for a stranger's. But a match that would be accepted
    settles it: a change of line misleads the quick comparison.
    """
    llr, tuning = voice.llr(other), profile.tuning
    if llr > threshold(profile, _FALSE_MATCHES, 1):
        return True
    nats = quick_nats + tuning.change_nats * turns / len(voice.speech)
    # All scorers together do better on a brief voice, unless a far different level misleads them.
    if profile.closer_look and abs(voice.sums.peak_db - other.sums.peak_db) < tuning.echo_db:
        inputs = closer_inputs(profile.scorers, other.probe.sums, voice.probe.sums, quick_nats)
        if (closer_nats := profile.closer_look.llr(inputs)) < tuning.sure_nats:
            return True
        nats = max(nats, closer_nats - _CLOSER_EXCESS_NATS)
    choice_nats = math.log(max(1, other.sums.seconds / tuning.look_s))
    return nats - llr / 2 <= 1.5 * tuning.sure_nats + choice_nats


def _is_shared(profile: Profile, rows: Floats, labels: Labels) -> NDArray[np.bool_]:
    """The blocks on either side of a change of voice, unless they are surely by one voice."""
    own = np.eye(labels.max() + 1, dtype=bool)[labels]
    alike = likenesses(profile.comparer, rows, labels)
    margins = alike[own] - np.where(own, -np.inf, alike).max(1)
    changes = np.diff(labels, prepend=labels[0], append=labels[-1]) != 0
    is_shared: NDArray[np.bool_] = changes[:-1] | changes[1:]
    is_shared &= margins < profile.tuning.sure_nats
    return is_shared


def _without_overlaps(labels: Labels) -> Labels:
    """Two people who talk at once sound like a third, who speaks briefly between their turns."""
    runs = [(label, [*run]) for label, run in groupby(range(len(labels)), labels.__getitem__)]
    kept = labels.copy()
    for (before, _), (label, run), (after, _) in zip(runs, runs[1:], runs[2:], strict=False):
        if before != after and label > max(before, after) and len(run) <= _OVERLAP_BLOCKS:
            kept[run] = _NOBODY
    return kept
