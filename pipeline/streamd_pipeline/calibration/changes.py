"""Fits what the tracker needs to tell the voices of one call apart."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamd_pipeline.calibration.fitting import fit_fusion, within_covariance
from streamd_pipeline.calibration.fold import Fold, Sample, rounds
from streamd_pipeline.calibration.identity import fusion_inputs
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.backend import whitener
from streamd_pipeline.scoring.speech import SpeechBlock, sums_of
from streamd_pipeline.training.corpus import Track
from streamd_pipeline.units import CHUNK_BLOCKS, Arrays, Floats
from streamd_pipeline.voices.comparison import traits
from streamd_pipeline.voices.tracker import closer_inputs

_SPLITS, _TRAIT_AXES = 7000, 96
_OPEN_NATS = (-1, 9)
"""Where the quick comparison leaves the question open."""


class _Split(NamedTuple):
    profile: Profile
    earlier: Sequence[SpeechBlock]
    recent: Sequence[SpeechBlock]
    is_change: bool

    def rows(self) -> tuple[Floats, Floats]:
        row = self.profile.comparer.row
        recent, earlier = (
            np.sum([*map(row, part)], axis=0) for part in (self.recent, self.earlier)
        )
        return recent[None], earlier[None]


def fit_traits(samples: Sequence[Sample]) -> Arrays:
    calls = [[traits(block) for block in sample.speech] for sample in samples]
    kinds = list(calls[0][0])
    spaces = {"kinds": np.array(kinds)}
    for kind in kinds:
        groups: list[Floats] = [np.array([found[kind] for found in call]) for call in calls]
        mean, within = np.concatenate(groups).mean(0), within_covariance(groups)
        whiten = whitener(within, 0.1)
        # Only the axes along which calls differ most are kept.
        means = (np.array([group.mean(0) for group in groups]) - mean) @ whiten
        axes = np.linalg.eigh(means.T @ means)[1][:, -_TRAIT_AXES:]
        spaces[f"{kind}_mean"] = mean.astype(np.float32)
        spaces[f"{kind}_whiten"] = (whiten @ axes).astype(np.float32)
    return spaces


def fit_change(folds: Sequence[Fold], rng: np.random.Generator, track: Track) -> Arrays:
    """The quick comparison's fusion."""
    names, inputs, truths = folds[0].profile.comparer.names, [], []
    for split in _splits(folds, [1, 1, 2, 2, 3, 3, 4, 5, 6, 8, 12, 24, 48], rng, track):
        row = split.profile.comparer.inputs(*split.rows())[0]
        inputs.append(dict(zip(names, row.tolist(), strict=True)))
        truths.append(split.is_change)
    return fit_fusion(inputs, np.array(truths), names)


def fit_closer_look(
    folds: Sequence[Fold], rng: np.random.Generator, track: Track
) -> dict[str, Arrays]:
    """The fusion of all scorers, from the splits that the quick comparison leaves open."""
    inputs, truths, all_truths = [], [], []
    for split in _splits(folds, [2, 2, 3, 3, 4, 5, 6, 8, 12], rng, track):
        all_truths.append(split.is_change)
        quick = float(split.profile.comparer.llrs(*split.rows())[0])
        # Nearly every change is open, and far fewer of them are enough.
        if _OPEN_NATS[0] < quick < _OPEN_NATS[1] and not (split.is_change and rng.random() > 0.4):
            scorers = split.profile.scorers
            earlier, recent = (
                sums_of(scorers, part) for part in (split.earlier, split.recent[-CHUNK_BLOCKS:])
            )
            inputs.append(closer_inputs(scorers, earlier, recent, quick))
            truths.append(split.is_change)
    if len(set(truths)) < 2:
        return {}
    fusion = dict(fit_fusion(inputs, np.array(truths), [*fusion_inputs(folds[0].profile), "quick"]))
    # The fit gave both classes one weight, though being open is itself a sign of a change.
    changes, others = sum(truths) / 0.4, len(truths) - sum(truths)
    fusion["offsets"][0] += math.log(changes / others * (1 / np.mean(all_truths) - 1))
    return {"closer_look": fusion}


def _splits(
    folds: Sequence[Fold], lengths: Sequence[int], rng: np.random.Generator, track: Track
) -> Iterator[_Split]:
    """Splits inside one call, and splits where another voice comes in, mostly on the same line."""
    for fold, sample in rounds(folds, _SPLITS, track, "changes of speaker"):
        # Whole chunks, so that the large network's answers can be used again.
        end = int(rng.choice(range(CHUNK_BLOCKS, len(sample.speech) - 1, CHUNK_BLOCKS)))
        earlier = sample.speech[max(0, end - rng.choice([3, 6, 12, 24, 48])) : end]
        count = int(rng.choice(lengths))
        for later in filter(None, (sample, fold.impostor(sample, 0.85))):
            start = end if later is sample else rng.choice(range(0, len(later.speech) - 1, 12))
            yield _Split(fold.profile, earlier, later.speech[start:][:count], later is not sample)
