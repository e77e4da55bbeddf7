"""The figures of an evaluation, with intervals from a bootstrap over speakers."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet

from streamd.offline.lists import CROSSED, Part, Trial
from streamd.offline.trials import Result
from streamd_pipeline.metrics import ErrorCurve, cllr
from streamd_pipeline.units import Floats

_DRAWS = 500
Pairs = Sequence[tuple[Trial, Result]]


@dataclass(frozen=True)
class Figure:
    name: str
    unit: str
    value: float
    low: float
    high: float
    """With `low`, the 95% interval."""
    trials: int

    def text(self, value: float) -> str:
        if self.unit == "%":
            return f"{100 * value:.{2 if 0 < value < 0.03 else 1}f}%"
        if self.unit == "s":
            return f"{value:.1f} s" if math.isfinite(value) else "never"
        return f"{value:.3f}"

    @property
    def cells(self) -> list[str]:
        interval = f"{self.text(self.low)} to {self.text(self.high)}"
        return [self.name, self.text(self.value), interval, str(self.trials)]


COLUMNS = ("Figure", "Value", "95% interval", "Trials")


def first(result: Result, decision: str, after_s: float = -1) -> float:
    """The time of the first such decision, or infinity."""
    times = (c.audio_s for c in result.changes if c.decision == decision and c.audio_s > after_s)
    return next(times, math.inf)


def decision_at(result: Result, audio_s: float = math.inf) -> str:
    earlier = [change.decision for change in result.changes if change.audio_s <= audio_s]
    return earlier[-1] if earlier else "undecided"


def takeover_delay(trial: Trial, result: Result) -> float:
    """From the change to the reject; NaN unless an accepted call was taken over."""
    if trial.truth != "takeover" or decision_at(result, trial.change_s or 0) != "accept":
        return math.nan
    return first(result, "reject", trial.change_s or 0) - (trial.change_s or 0)


def sections(pairs: Pairs, column: str | None) -> dict[str, list[Figure]]:
    """By heading: the figures of all trials under an empty one, then those of each value."""
    groups = {"": list(pairs)}
    for pair in sorted(pairs, key=lambda pair: pair[0].cells[column.lower()]) if column else ():
        value = pair[0].cells[str(column).lower()] or "(empty)"
        groups.setdefault(f"{column} = {value}", []).append(pair)
    return {
        heading: figures([trial for trial, _ in own], [result for _, result in own])
        for heading, own in groups.items()
    }


def never_verified(pairs: Pairs) -> list[str]:
    """The stored speakers of whose own calls none ended accepted."""
    own = [(t.speaker, r) for t, r in pairs if t.speaker and t.truth in ("", "genuine")]
    verified = {speaker for speaker, result in own if decision_at(result) == "accept"}
    return sorted({speaker for speaker, _ in own} - verified)


def figures(
    trials: Sequence[Trial], results: Sequence[Result], draws: int = _DRAWS
) -> list[Figure]:
    """Those that the trials' truths allow."""
    claimed, other = _speakers(trials)
    speakers = max(claimed.max(), other.max()) + 1
    counts = np.random.default_rng(0).multinomial(speakers, np.full(speakers, 1 / speakers), draws)
    found = []
    for name, unit, groups, measure in _measures(trials, results):
        if all(group.any() for group in groups):
            drawn = []
            for count in counts:
                weights = count[claimed] * np.where(claimed == other, 1.0, count[other])
                if all(weights[group].any() for group in groups):
                    drawn.append(measure(weights))
            value = measure(np.ones(len(trials)))
            low, high = np.quantile(drawn or [value], [0.025, 0.975], method="nearest")
            found.append(Figure(name, unit, value, low, high, int(np.sum(groups))))
    return found


_Mask = NDArray[np.bool_]
_Measure = tuple[str, str, list[_Mask], Callable[[Floats], float]]
"""A name, a unit, the kinds of trial that it needs, and its value given each trial's weight."""


def _measures(trials: Sequence[Trial], results: Sequence[Result]) -> Iterator[_Measure]:
    truths, llrs = np.array([t.truth for t in trials]), np.array([r.llr for r in results])
    genuine, impostor = truths == "genuine", truths == "impostor"
    moved, both = truths == "line-change", [genuine, impostor]

    def curve(weights: Floats) -> ErrorCurve:
        return ErrorCurve.of(llrs, weights * genuine, weights * impostor)

    yield "Equal error rate", "%", both, lambda w: curve(w).equal_error_rate
    yield "Minimum average error", "%", both, lambda w: curve(w).minimum_average_error
    yield "False rejects at 1% false accepts", "%", both, lambda w: curve(w).false_rejects_at(0.01)
    yield "minDCF (prior 0.01)", "", both, lambda w: curve(w).minimum_cost()
    yield "Cllr", "", both, lambda w: cllr(llrs, w * genuine, w * impostor)

    def share(name: str, among: _Mask, counted: _Mask) -> _Measure:
        return name, "%", [among], lambda w: float(np.average(counted, weights=w * among))

    def median(name: str, among: _Mask, times: Floats) -> _Measure:
        def measure(w: Floats) -> float:
            return float(np.quantile(times[among], 0.5, weights=w[among], method="inverted_cdf"))

        return name, "s", [among], measure

    accepts, rejects = (
        np.array([first(r, word) for r in results]) for word in ("accept", "reject")
    )
    ends_accepted = np.array([decision_at(result) == "accept" for result in results])
    delays = np.array([takeover_delay(*pair) for pair in zip(trials, results, strict=True)])
    taken = ~np.isnan(delays)
    unknown, customers = truths == "", [t.speaker or t.enroll for t in trials]
    yield share("Calls that end verified", unknown, ends_accepted)
    yield share("Calls verified by 10 s", unknown, accepts <= 10)
    yield share("Calls rejected at any moment", unknown, rejects < math.inf)
    yield median("Median time to verify", unknown, accepts)
    firsts = {customers[n]: n for n in np.flatnonzero(unknown)}
    verified = {customers[n] for n in np.flatnonzero(unknown & ends_accepted)}
    is_first = np.isin(np.arange(len(trials)), [*firsts.values()])
    is_never = np.array([customer not in verified for customer in customers])
    yield share("Customers who never verify", is_first, is_never)
    yield share("Calls accepted as another, like customer", truths == CROSSED, accepts < math.inf)
    yield share("Impostor calls accepted at any moment", impostor, accepts < math.inf)
    yield share("Genuine calls rejected at any moment", genuine, rejects < math.inf)
    yield share("Impostor calls never rejected", impostor, rejects == math.inf)
    yield share("Genuine calls not yet accepted at 10 s", genuine, accepts > 10)
    yield share("Genuine calls that do not end accepted", genuine, ~ends_accepted)
    yield median("Median time to accept a genuine call", genuine, accepts)
    yield share("Takeovers of an accepted call not rejected within 10 s", taken, delays > 10)
    yield median("Median time from takeover to reject", taken, delays)
    yield share("Takeover calls that end accepted", truths == "takeover", ends_accepted)
    yield share("Line changes rejected at any moment", moved, rejects < math.inf)
    yield share("Line changes that do not end accepted", moved, ~ends_accepted)


def _speakers(trials: Sequence[Trial]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Numbers for each trial's claimed and last speaker. Genuine trials link one's recordings."""

    def numbered(key: Callable[[Part], Hashable]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        ends = [(t.speaker or key(t.enroll[0]), key(t.call[-1])) for t in trials]
        people = DisjointSet(recording for pair in ends for recording in pair)
        for trial, pair in zip(trials, ends, strict=True):
            if trial.truth in ("genuine", "line-change") or (trial.speaker and not trial.truth):
                people.merge(*pair)
        numbers: dict[Hashable, int] = {}
        rows = [[numbers.setdefault(people[end], len(numbers)) for end in pair] for pair in ends]
        return np.array(rows)[:, 0], np.array(rows)[:, 1]

    claimed, other = numbered(lambda part: part.path)
    is_impostor = np.array([trial.truth == "impostor" for trial in trials])
    if (claimed == other)[is_impostor].any():  # so a file holds several people
        return numbered(lambda part: part)
    return claimed, other
