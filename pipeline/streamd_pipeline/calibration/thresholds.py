"""Finds thresholds by playing whole calls, and noting how near each comes to a wrong verdict.

A call's evidence does not depend on the thresholds, so one playing serves every level.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamd_pipeline.calibration.fold import Fold, Sample, rounds
from streamd_pipeline.decision.thresholds import SHARES
from streamd_pipeline.decision.verdict import allowance
from streamd_pipeline.evidence.weigher import Weigher
from streamd_pipeline.scoring.speech import SpeechBlock
from streamd_pipeline.training.corpus import Track
from streamd_pipeline.units import Arrays, Floats

_IMPOSTOR_CALLS, _GENUINE_CALLS, _LINE_CHANGES = 3000, 3000, 500
_BEFORE_CHANGE_BLOCKS, _AFTER_CHANGE_BLOCKS = 36, 48
_DRAWS, _FEWEST_PAIRS = 200, 4
_LOWEST_NATS = 0.5


class Peaks(NamedTuple):
    """The highest thresholds that a call would ever have passed, for the claim and against it."""

    accept: float
    reject: float
    reject_anchored: float
    claimed: str
    speaker: str


def play(fold: Fold, enrolled: Sample, speaker: str, speech: Sequence[SpeechBlock]) -> Peaks:
    weigher, accept, rejects = Weigher(fold.profile), -math.inf, [-math.inf, -math.inf]
    weigher.claim({None: fold.claim(enrolled)})
    for block in [*speech, None]:
        if block:
            weigher.add(block, block.start_s)
        else:
            weigher.finish()
        if evidence := weigher.evidence:
            margin, kind = allowance(evidence, fold.profile.tuning), evidence.is_anchored
            accept = max(accept, evidence.llr - margin)
            rejects[kind] = max(rejects[kind], -evidence.llr - margin)
    return Peaks(accept, rejects[False], rejects[True], enrolled.speaker, speaker)


def impostor_calls(folds: Sequence[Fold], track: Track) -> list[Peaks]:
    return [
        play(fold, enrolled, caller.speaker, caller.speech)
        for fold, enrolled in rounds(folds, _IMPOSTOR_CALLS, track, "impostor calls")
        if (caller := fold.impostor(enrolled, fold.same_line))
    ]


def genuine_calls(folds: Sequence[Fold], track: Track) -> list[Peaks]:
    return [
        play(fold, enrolled, caller.speaker, caller.speech)
        for fold, enrolled, caller in _callers(folds, _GENUINE_CALLS, track, "genuine calls")
    ]


def line_changes(folds: Sequence[Fold], track: Track) -> list[Peaks]:
    calls = []
    for fold, enrolled, caller in _callers(folds, _LINE_CHANGES, track, "changes of line"):
        if moved := fold.genuine(enrolled, unlike=caller):
            speech = [*caller.speech[:_BEFORE_CHANGE_BLOCKS], *moved.speech[-_AFTER_CHANGE_BLOCKS:]]
            calls.append(play(fold, enrolled, caller.speaker, speech))
    return calls


def _callers(
    folds: Sequence[Fold], count: int, track: Track, task: str
) -> Iterator[tuple[Fold, Sample, Sample]]:
    """An enrolment and a call. A few odd recordings make the tail, so each calls equally often."""
    for fold, caller in rounds(folds, count, track, task):
        if (enrolled := fold.genuine(caller)) and enrolled in fold.enrollable:
            yield fold, enrolled, caller


def with_margins(fusion: Arrays, reject_nats: float, accept_nats: float) -> Arrays:
    """A `ResidualFusion` that needs so much more evidence than before to pass each threshold."""
    margins = fusion.get("margins", 0) + np.array([-reject_nats, 0, accept_nats])
    # A margin grows from 0, which keeps the ratios in order, and is whole at the lowest threshold.
    return {**fusion, "margins": margins, "levels": margins + np.array([-1, 0, 1]) * _LOWEST_NATS}


def table(calls: Sequence[Peaks], verdict: str, tolerance: float, confidence: float) -> Floats:
    """For each of `SHARES` times `tolerance`, a level that no more of such calls pass.

    Error rates move by half or more from one set of speakers to the next. So the speakers are
    drawn again many times, and the level is one that holds in the share `confidence` of the draws.
    """
    calls = sorted(calls, key=lambda call: getattr(call, verdict))
    levels = np.maximum([getattr(call, verdict) for call in calls], 0)
    people, pairs = np.unique([call[-2:] for call in calls], return_inverse=True)
    claimed, speaker = pairs.reshape(-1, 2).T
    # A share that only a few pairs of people make up says little. Past the least that can be
    # measured, each further nat of a calibrated ratio divides the errors by e.
    independent = len({frozenset(call[-2:]) for call in calls})
    if verdict != "accept":
        independent = min(len(calls), 8 * independent)  # each speaker has several sittings
    wanted = np.minimum(tolerance * SHARES, 0.5)
    measured = np.maximum(wanted, min(0.25, _FEWEST_PAIRS / independent))
    drawn = []
    for weights in np.random.default_rng(0).exponential(size=(_DRAWS, len(people))):
        of_calls = np.cumsum(weights[claimed] * np.where(claimed == speaker, 1, weights[speaker]))
        drawn.append(np.interp((1 - measured) * of_calls[-1], of_calls, levels))
    found: Floats = np.quantile(drawn, confidence, axis=0) + np.log(measured / wanted)
    return np.maximum(found, _LOWEST_NATS)
