"""Finds thresholds by playing whole calls through the judge and noting how far each strays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamd_pipeline.calibration.fold import Fold, Sample
from streamd_pipeline.calibration.fusions import rounds
from streamd_pipeline.decision.judge import Judge
from streamd_pipeline.decision.state import Decision, Policy
from streamd_pipeline.decision.thresholds import SHARES, Thresholds
from streamd_pipeline.listener import Heard
from streamd_pipeline.profile import Profile
from streamd_pipeline.training.corpus import Track
from streamd_pipeline.units import Floats

_IMPOSTOR_CALLS, _TAKEOVERS, _GENUINE_CALLS, _LINE_CHANGES = 3000, 1200, 1000, 400
_CALL_BLOCKS = 120
_USUAL_REJECT = -4.0


# Error rates move by half or more from one draw of speakers to the next, so a threshold is set
# for this part of the share that is allowed.
class Aims(NamedTuple):
    impostors: float
    strangers: float
    """Their limit is twice the share."""
    before_accept: float
    after_accept: float
    """Genuine calls can be rejected before an accept or after one."""
    line_changes: float

    @classmethod
    def of(cls, profile: Profile) -> "Aims":
        """The weaker the profile, the fewer of its calls reach an accept."""
        if "guest" in profile.networks:
            return cls(0.33, 1.0, 0.22, 0.18, 0.45)
        if profile.networks:
            return cls(0.26, 0.5, 0.37, 0.17, 0.7)
        return cls(0.35, 1.0, 0.55, 0.25, 1.0)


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
            judge = _judge(
                fold, enrolled, Thresholds(math.inf, math.inf, _USUAL_REJECT, _USUAL_REJECT)
            )
            level = -math.inf
            for heard in caller.speech[:_CALL_BLOCKS]:
                judge.hear(heard)
                level = max(level, judge.for_claim)
            strays.levels.append(level)
            strays.pairs.add(frozenset([enrolled.speaker, caller.speaker]))
    return strays


def takeover_strays(folds: Sequence[Fold], accept: float, track: Track) -> Strays:
    """Impostors who take the phone from an accepted caller, once the change has been noticed."""
    strays, limits = Strays(), Thresholds(accept, math.inf, -math.inf, _USUAL_REJECT)
    for fold, enrolled in rounds(folds, _TAKEOVERS, track, "takeover calls"):
        first = fold.genuine(enrolled)
        if first and (thief := fold.impostor(first, 0.6)):
            judge, level = _judge(fold, enrolled, limits), -math.inf
            for heard in first.speech[:24]:
                judge.hear(heard)
            if judge.decision is Decision.ACCEPT and not judge.is_anchored:
                for heard in thief.speech[:48]:
                    judge.hear(heard)
                    level = max(level, judge.for_claim) if judge.is_anchored else level
                strays.levels.append(level)
                strays.pairs.add(frozenset([enrolled.speaker, thief.speaker]))
    return strays


def accept_table(impostors: Strays, strangers: Strays | None, aims: Aims) -> Floats:
    table = impostors.table(aims.impostors)
    return np.maximum(table, strangers.table(aims.strangers)) if strangers else table


@dataclass
class GenuineStrays:
    before_accept: Strays = field(default_factory=Strays)
    after_accept: Strays = field(default_factory=Strays)
    line_changes: Strays = field(default_factory=Strays)
    accepted: list[bool] = field(default_factory=list)

    def tables(self, aims: Aims) -> dict[str, Floats]:
        after = self.after_accept.table(aims.after_accept)
        if self.line_changes.levels:
            after = np.maximum(after, self.line_changes.table(aims.line_changes))
        return {
            "reject": self.before_accept.table(aims.before_accept),
            "reject_after_accept": after,
        }


def genuine_strays(
    folds: Sequence[Fold], accept: float, again: float, rng: np.random.Generator, track: Track
) -> GenuineStrays:
    found, limits = GenuineStrays(), Thresholds(accept, again, -math.inf, -math.inf)
    # A few odd recordings make the tail, so each is the caller equally often.
    for fold, caller in rounds(folds, _GENUINE_CALLS, track, "genuine calls"):
        if not (enrolled := fold.genuine(caller)) or enrolled not in fold.enrollable:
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
