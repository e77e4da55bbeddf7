"""Gathers examples through the live scoring code, and fits the fusions that say who speaks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamd_pipeline.calibration.backends import FEWEST_SPEAKERS
from streamd_pipeline.calibration.fitting import fit_fisher, fit_fusion
from streamd_pipeline.calibration.fold import Fold, rounds
from streamd_pipeline.evidence.anchor import Anchor
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.claim import CONDITION_INPUTS, Claim
from streamd_pipeline.scoring.networks import LargeNetwork
from streamd_pipeline.scoring.residual import RESIDUAL_SCORES
from streamd_pipeline.scoring.scorer import Scores
from streamd_pipeline.scoring.speech import SpeechBlock, Sums, sums_of
from streamd_pipeline.scoring.thevenaz import FUSED
from streamd_pipeline.training.corpus import Track
from streamd_pipeline.units import CHUNK_BLOCKS, Arrays, Floats

_PAIRS, _SAME_SITTING, _OTHER_SEX, _FALSE_CHANGES = 2400, 0.2, 0.5, 0.35
_LENGTHS = (6, 12, 18, 30, 54, 90)
_ANCHORED_BLOCKS, _LATEST_BLOCKS = 54, 24
_CLEAN_NATS = 2.1
"""Few real calls have more contrast, so past it a fusion would learn from strangers alone."""


class Example(NamedTuple):
    inputs: Scores
    is_genuine: bool
    speakers: frozenset[str]


def identity_examples(
    folds: Sequence[Fold], rng: np.random.Generator, track: Track
) -> list[Example]:
    examples = []
    for fold, enrolled in rounds(folds, _PAIRS, track, "identity"):
        profile, claim = fold.profile, fold.claim(enrolled)
        callers = fold.genuine(enrolled), *(fold.impostor(enrolled, fold.same_line) for _ in "12")
        # Too easy to set a threshold by, but the fusion has to know that they are.
        callers += (fold.of_another_sex(enrolled),) if rng.random() < _OTHER_SEX else ()
        calls = [(claim, caller.speaker, caller.speech) for caller in callers if caller]
        # Customers also call from the line that they enrolled on, and `cepstral` is meant for that.
        if len(enrolled.speech) > 72 and (
            profile.name == "cepstral" or rng.random() < _SAME_SITTING
        ):
            own = Claim(profile.scorers, enrolled.voiceprint(profile, int(rng.choice([24, 48]))))
            calls.append((own, enrolled.speaker, enrolled.speech[48:]))
        for claimed, speaker, speech in calls:
            speakers = frozenset([enrolled.speaker, speaker])
            for sums, blocks in _stages(profile, speech := _from_anywhere(speech, rng), rng):
                latest = speech[:blocks][-_LATEST_BLOCKS:]
                inputs = claimed.inputs(sums, () if profile.networks else latest)
                examples.append(Example(inputs, speaker == enrolled.speaker, speakers))
    return examples


def anchored_examples(
    folds: Sequence[Fold], rng: np.random.Generator, track: Track
) -> list[Example]:
    """What follows a genuine voice: the same person on another line, a thief, or a false change."""
    examples = []
    for fold, enrolled in rounds(folds, _PAIRS, track, "takeovers"):
        if not (first := fold.genuine(enrolled)) or len(first.speech) < 2 * CHUNK_BLOCKS:
            continue
        profile, claim = fold.profile, fold.claim(enrolled)
        traits = _running_traits(profile, first.speech)
        end = min(len(traits), int(rng.choice([6, 12, 24, 36, 48])))
        callers = fold.genuine(enrolled, unlike=first), *(fold.impostor(first, 0.6) for _ in "12")
        calls = [(end, c.speaker, _from_anywhere(c.speech, rng)) for c in callers if c]
        if rng.random() < _FALSE_CHANGES:  # where the speaker is least like themselves
            ends = np.arange(CHUNK_BLOCKS, len(traits) - CHUNK_BLOCKS + 1, CHUNK_BLOCKS)
            unlike = profile.comparer.llrs(traits[ends + 2] - traits[ends - 1], traits[ends - 1])
            end = int(ends[unlike.argmax()])
            calls.append((end, first.speaker, first.speech[end:]))
        for end, speaker, speech in calls:
            anchor = Anchor(profile, sums_of(profile.scorers, first.speech[:end]), traits[end - 1])
            speakers = frozenset([enrolled.speaker, speaker])
            later_traits = _running_traits(profile, speech[:_ANCHORED_BLOCKS])
            for sums, blocks in _stages(profile, speech[:_ANCHORED_BLOCKS], rng):
                inputs = anchor.inputs(claim.inputs(sums), sums, later_traits[blocks - 1])
                examples.append(Example(inputs, speaker == enrolled.speaker, speakers))
    return examples


def _running_traits(profile: Profile, speech: Sequence[SpeechBlock]) -> Floats:
    return np.cumsum([profile.comparer.row(block) for block in speech], axis=0)


def _from_anywhere(
    speech: Sequence[SpeechBlock], rng: np.random.Generator
) -> Sequence[SpeechBlock]:
    """From one of a few places, so that the large network's answers can be used again."""
    return speech[rng.choice([0, *range(0, len(speech) - 5, 24)]) :]


def _stages(
    profile: Profile, speech: Sequence[SpeechBlock], rng: np.random.Generator
) -> Iterator[tuple[Sums, int]]:
    """Sums of so many blocks. As in a call, the large network may miss the later speech."""
    scorers, first = profile.scorers, int(rng.integers(2, CHUNK_BLOCKS))
    if len(speech) >= first and (sums := sums_of(scorers, speech[:first])).fault is None:
        yield sums, first
    sums, last_embedded = Sums(scorers), rng.choice([6, 12, 18, 30, 54, 54, 90])
    for end in range(CHUNK_BLOCKS, min(len(speech), _LENGTHS[-1]) + 1, CHUNK_BLOCKS):
        chunk = speech[end - CHUNK_BLOCKS : end]
        sums.add_sums(sums_of(scorers, chunk) if end <= last_embedded else Sums(scorers, chunk))
        if end in _LENGTHS and sums.fault is None:
            yield sums, end


def fusion_inputs(profile: Profile) -> list[str]:
    """All that a profile with networks has to weigh."""
    scorers = profile.scorers.values()
    return [
        *CONDITION_INPUTS,
        *(name for s in scorers for name in s.match_scores + s.condition_scores),
    ]


def fit_identity(profile: Profile, examples: Sequence[Example]) -> dict[str, Arrays]:
    """The papers' profiles weigh their own scores alone, and the others all that they have."""
    scores = [name for scorer in profile.scorers.values() for name in scorer.match_scores]
    if profile.networks:
        names = fusion_inputs(profile)
        if LargeNetwork.name in profile.networks:
            # The small network mistakes very clean voices for each other, and the large does not.
            names.remove("least_contrast")
        return {"identity": _fit(examples, names, scores)}
    if scores:
        return {"identity": _fit(examples, [*CONDITION_INPUTS, *scores], scores)}
    truths = np.array([example.is_genuine for example in examples])
    distances = np.array([[example.inputs[name] for name in FUSED] for example in examples])
    weights = fit_fisher(distances[truths], distances[~truths])
    for example, value in zip(examples, distances @ weights, strict=True):
        example.inputs["fisher"] = value
    fusions = {"identity": ["fisher"]}
    # A handful of speakers cannot show how often two people share a pitch.
    if len({speaker for example in examples for speaker in example.speakers}) >= FEWEST_SPEAKERS:
        fusions["residual"] = ["fisher", *RESIDUAL_SCORES]
    fitted = {part: _fit(examples, [*CONDITION_INPUTS, *own], own) for part, own in fusions.items()}
    return {"fisher": {"weights": weights}, **fitted}


def fit_anchored(examples: Sequence[Example]) -> dict[str, Arrays]:
    if len({example.is_genuine for example in examples}) < 2:
        return {}
    of_lines = ("log_mean_cepstrum", "log_histogram", "unequal_contrast", "level_gap")
    names = ["llr", "shortness", *(f"anchor_{n}" for n in ("llr", "enrolled_shortness", *of_lines))]
    names += [name for name in examples[0].inputs if name.startswith("traits_")]
    return {"anchored": _fit(examples, names)}


def _fit(examples: Sequence[Example], names: Sequence[str], scores: Sequence[str] = ()) -> Arrays:
    inputs = [
        example.inputs | {"least_contrast": min(example.inputs["least_contrast"], _CLEAN_NATS)}
        for example in examples
    ]
    return fit_fusion(inputs, np.array([example.is_genuine for example in examples]), names, scores)
