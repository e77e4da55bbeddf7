"""Finds thresholds by playing whole calls through the judge and noting how far each strays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from streamd_pipeline.calibration.fold import Fold, Sample
from streamd_pipeline.calibration.fusions import rounds
from streamd_pipeline.decision.judge import Judge
from streamd_pipeline.decision.state import Policy
from streamd_pipeline.decision.thresholds import SHARES, Thresholds
from streamd_pipeline.listener import Heard
from streamd_pipeline.training.corpus import Track
from streamd_pipeline.units import Floats

_IMPOSTOR_CALLS, _GENUINE_CALLS, _LINE_CHANGES = 3000, 1000, 400
_CALL_BLOCKS = 120
_USUAL_REJECT = -4.0

# Error rates move by half or more from one draw of speakers to the next, so a threshold is set
# for this part of the share that is allowed.
_IMPOSTOR_AIM, _GENUINE_AIM, _LINE_CHANGE_AIM = 0.5, 0.5, 1.0
_STRANGER_AIM = 1.5  # of a limit that is twice the share


@dataclass
class Strays:
    """For each call, the most evidence that it ever gave for the wrong verdict."""

    levels: list[float] = field(default_factory=list)
    pairs: set[frozenset[object]] = field(default_factory=set)
    """The different people or recordings that the calls were made of."""

    def table(self, aim: float) -> Floats:
        """The level that `aim` times each of `SHARES` exceeds. Few calls give a cautious one."""
        levels = np.maximum(self.levels, 0)
        wanted = aim * SHARES
        measured = np.clip(wanted, min(0.25, 4 / len(self.pairs)), None)
        table: Floats = np.quantile(levels, 1 - measured) + np.log(measured / wanted)
        return np.maximum(table, 0.5)

    def share_past(self, level: float) -> float:
        return float(np.mean(np.array(self.levels) >= level))


def impostor_strays(folds: Sequence[Fold], track: Track) -> Strays:
    strays = Strays()
    for fold, enrolled in rounds(
        folds, _IMPOSTOR_CALLS * (4 if folds[0].are_strangers else 1), track, "impostor calls"
    ):
        if caller := fold.impostor(enrolled, fold.same_line):
            judge = _judge(fold, enrolled, Thresholds(math.inf, _USUAL_REJECT, _USUAL_REJECT))
            level = -math.inf
            for heard in caller.speech[:_CALL_BLOCKS]:
                judge.hear(heard)
                level = max(level, judge.for_claim)
            strays.levels.append(level)
            strays.pairs.add(frozenset([enrolled.speaker, caller.speaker]))
    return strays


def accept_table(impostors: Strays, strangers: Strays | None) -> Floats:
    table = impostors.table(_IMPOSTOR_AIM)
    return np.maximum(table, strangers.table(_STRANGER_AIM)) if strangers else table


@dataclass
class GenuineStrays:
    before_accept: Strays = field(default_factory=Strays)
    after_accept: Strays = field(default_factory=Strays)
    line_changes: Strays = field(default_factory=Strays)
    accepted: list[bool] = field(default_factory=list)

    def tables(self) -> dict[str, Floats]:
        after = self.after_accept.table(_GENUINE_AIM / 2.5)
        if self.line_changes.levels:
            after = np.maximum(after, self.line_changes.table(_LINE_CHANGE_AIM))
        return {"reject": self.before_accept.table(_GENUINE_AIM), "reject_after_accept": after}


def genuine_strays(
    folds: Sequence[Fold], accept: float, rng: np.random.Generator, track: Track
) -> GenuineStrays:
    found, limits = GenuineStrays(), Thresholds(accept, -math.inf, -math.inf)
    for fold, enrolled in rounds(folds, _GENUINE_CALLS, track, "genuine calls"):
        if not (caller := fold.genuine(enrolled)):
            continue
        judge = _judge(fold, enrolled, limits)
        levels = _against(judge, caller.speech[:_CALL_BLOCKS])
        for strays, level in zip((found.before_accept, found.after_accept), levels, strict=True):
            strays.levels.append(level)
            strays.pairs.add(frozenset([enrolled, caller]))
        found.accepted.append(judge.was_accepted)
        moved = fold.genuine(enrolled, unlike=caller)
        if moved and rng.random() < _LINE_CHANGES / _GENUINE_CALLS:
            speech = [*caller.speech[:36], *moved.speech[-36:]]
            found.line_changes.levels.append(_against(_judge(fold, enrolled, limits), speech)[1])
            found.line_changes.pairs.add(frozenset([caller, moved]))
    return found


def _against(judge: Judge, speech: Sequence[Heard]) -> list[float]:
    """The most evidence against the claim, without an anchor and with one."""
    levels = [-math.inf, -math.inf]
    for heard in speech:
        judge.hear(heard)
        levels[judge.is_anchored] = max(levels[judge.is_anchored], -judge.against_claim)
    return levels


def _judge(fold: Fold, enrolled: Sample, thresholds: Thresholds) -> Judge:
    judge = Judge(fold.profile, Policy(), thresholds)
    judge.claim(fold.claim(enrolled))
    return judge
