"""Gathers examples through the live scoring code, and fits the three fusions to them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from streamd_pipeline.calibration.fitting import (
    fit_fisher,
    fit_fusion,
    whitener,
    within_covariance,
)
from streamd_pipeline.calibration.fold import Fold, Sample
from streamd_pipeline.decision import continuity
from streamd_pipeline.decision.evidence import Anchor, Claim, Evidence
from streamd_pipeline.decision.guest import Guest
from streamd_pipeline.enrolment import voiceprint_of
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.networks import CHUNK_BLOCKS
from streamd_pipeline.scoring.scorer import Scores
from streamd_pipeline.scoring.thevenaz import FUSED
from streamd_pipeline.training.corpus import Track
from streamd_pipeline.units import MEMORY_BLOCKS, Arrays, Floats

Examples = list[tuple[Scores, bool]]

_PAIRS = 2000
_LENGTHS = (6, 12, 18, 30, MEMORY_BLOCKS)
_TRAIT_AXES = 96


def identity_examples(folds: Sequence[Fold], rng: np.random.Generator, track: Track) -> Examples:
    examples: Examples = []
    for fold, enrolled in rounds(folds, _PAIRS, track, "identity"):
        claim = fold.claim(enrolled)
        callers = (
            fold.genuine(enrolled),
            *(fold.impostor(enrolled, fold.same_line) for _ in range(2)),
        )
        if fold.profile.name == "cepstral" and len(enrolled.speech) > 72:
            # It is meant for use on one line, so it also hears a speaker go on in the same sitting.
            start, rest = enrolled.speech[:48], replace(enrolled, speech=enrolled.speech[48:])
            own = Claim(fold.profile, voiceprint_of(fold.profile, start))
            examples += [(inputs, True) for inputs in _looks(fold.profile, own, rest, None, rng)]
        for caller in filter(None, callers):
            is_genuine = caller.speaker == enrolled.speaker
            examples += [(i, is_genuine) for i in _looks(fold.profile, claim, caller, None, rng)]
    return examples


def anchored_examples(folds: Sequence[Fold], rng: np.random.Generator, track: Track) -> Examples:
    """After an accept and a suspected change: a false alarm, a new line, or a new person."""
    examples: Examples = []
    for fold, enrolled in rounds(folds, _PAIRS, track, "takeovers"):
        if not (first := fold.genuine(enrolled)):
            continue
        claim = fold.claim(enrolled)
        anchor = Anchor(
            fold.profile, first.speech[: min(_start(first), rng.choice([6, 12, 24, 24]))]
        )
        same = first if rng.random() < 0.3 else fold.genuine(enrolled, unlike=first)
        for caller in filter(None, (same, fold.impostor(first, 0.6))):
            looks = _looks(fold.profile, claim, caller, anchor, rng)
            examples += [(inputs, caller.speaker == enrolled.speaker) for inputs in looks]
    return examples


def rounds(
    folds: Sequence[Fold], count: int, track: Track, task: str
) -> Iterator[tuple[Fold, Sample]]:
    """Each call that can be enrolled from, equally often: `count` in all, or fewer of strangers."""
    for are_strangers, wanted in ((False, count), (True, count // 4)):
        chosen = [fold for fold in folds if fold.are_strangers == are_strangers]
        calls = [(fold, sample) for fold in chosen for sample in fold.enrollable]
        wanted = min(wanted, 20 * len(calls))
        for index in track(range(wanted), task) if wanted else ():
            yield calls[index * len(calls) // wanted]


def _start(sample: Sample) -> int:
    """Where the speech after an anchor starts."""
    return 24 if len(sample.speech) >= 40 else 12


def _looks(
    profile: Profile, claim: Claim, caller: Sample, anchor: Anchor | None, rng: np.random.Generator
) -> Iterator[Scores]:
    """The inputs at several lengths of speech. As in a call, the guest may stop being asked."""
    starts = range(_start(caller) if anchor else 0, len(caller.speech) - 5, 24)
    if not starts:
        return
    start, first_look = rng.choice(starts), rng.integers(3, CHUNK_BLOCKS)
    last_asked = rng.choice([6, 12, 18, *[MEMORY_BLOCKS] * 4])
    evidence, guest = Evidence(profile, claim), Guest(profile)
    for heard in caller.speech[start : start + (18 if anchor else MEMORY_BLOCKS)]:
        evidence.add(heard)
        guest.add(heard)
        is_due = evidence.blocks == first_look or evidence.blocks % CHUNK_BLOCKS == 0
        if is_due and evidence.blocks <= last_asked:
            guest.ask()
        if evidence.blocks in (first_look, *_LENGTHS):
            yield evidence.inputs(guest, anchor)


def fit_identity(profile: Profile, examples: Examples) -> dict[str, Arrays]:
    """The papers' profiles weigh their own scores alone, and the others all that they have."""
    inputs, truths = [inputs for inputs, _ in examples], np.array([truth for _, truth in examples])
    names = [name for name in inputs[0] if name.endswith(("shortness", "contrast"))]
    parts: dict[str, Arrays] = {}
    if profile.name == "cepstral":
        distances = np.array([[example[name] for name in FUSED] for example in inputs])
        parts["fisher"] = {"weights": fit_fisher(distances[truths], distances[~truths])}
        for example, value in zip(inputs, distances @ parts["fisher"]["weights"], strict=True):
            example["fisher"] = value
        names.append("fisher")
    elif profile.networks:
        # The logarithms of the LPC distances tell how alike two lines are.
        names = [name for name in inputs[0] if not name.endswith(FUSED)]
    else:
        names.append("gmm")
    kind = "anchored" if "anchor_shortness" in names else "identity"
    # Without the guest's scores the units lean on the conditions, and go astray on unusual lines.
    restraint = 1.6 if set(profile.networks) == {"voice"} else 1
    return parts | {kind: fit_fusion(inputs, truths, names, restraint)}


def fit_traits(samples: Sequence[Sample]) -> Arrays:
    calls = [[continuity.traits(heard) for heard in sample.speech] for sample in samples]
    kinds = list(calls[0][0])
    spaces = {"kinds": np.array(kinds)}
    for kind in kinds:
        groups: list[Floats] = [np.array([traits[kind] for traits in call]) for call in calls]
        mean, within = np.concatenate(groups).mean(0), within_covariance(groups)
        whiten = whitener(within, 0.1)
        # Only the axes along which calls differ most are kept.
        means = (np.array([group.mean(0) for group in groups]) - mean) @ whiten
        axes = np.linalg.eigh(means.T @ means)[1][:, -_TRAIT_AXES:]
        spaces[f"{kind}_mean"] = mean.astype(np.float32)
        spaces[f"{kind}_whiten"] = (whiten @ axes).astype(np.float32)
    return spaces


def change_examples(folds: Sequence[Fold], rng: np.random.Generator, track: Track) -> Examples:
    """Splits inside one call, and splits where another voice comes in, mostly on the same line."""
    examples: Examples = []
    for fold, sample in rounds(folds, 3 * _PAIRS, track, "changes of speaker"):
        detector = fold.profile.changes
        split = int(rng.integers(2, len(sample.speech) - 1))
        earlier = sample.speech[max(0, split - rng.choice([3, 6, 12, 24, 48])) : split]
        earlier_rows = [detector.row(heard) for heard in earlier]
        count = int(rng.choice([1, 2, 2, 3, 3, 4, 4, 5, 6, 8, 12, 20]))
        for later in filter(None, (sample, fold.impostor(sample, 0.85))):
            start = split if later is sample else int(rng.integers(len(later.speech)))
            recent = [detector.row(heard) for heard in later.speech[start : start + count]]
            inputs = detector.inputs(earlier_rows + recent, len(recent))[-1]
            examples.append((dict(zip(detector.names, inputs, strict=True)), later is not sample))
    return examples


def fit_change(examples: Examples) -> Arrays:
    inputs, truths = [inputs for inputs, _ in examples], np.array([truth for _, truth in examples])
    return fit_fusion(inputs, truths, list(inputs[0]))
