import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from sklearn.metrics import log_loss, roc_curve

from streamd.offline.figures import figures
from streamd.offline.lists import Part, Trial
from streamd.offline.trials import Change, Result
from streamd_pipeline.metrics import ErrorCurve, cllr


def test_a_case_worked_by_hand():
    # Thresholds 1 to 8 accept 4 3 2 1 1 1 0 0 impostors and reject 0 0 0 0 1 2 2 3 genuine trials.
    curve = ErrorCurve.between(np.array([4.0, 5, 7, 8]), np.array([1.0, 2, 3, 6]))
    assert curve.equal_error_rate == 0.25
    assert curve.equal_error_threshold == 4.5
    assert curve.minimum_average_error == 0.125
    assert curve.false_rejects_at(0.01) == 0.5
    assert curve.false_rejects_at(0.25) == 0
    assert curve.minimum_cost(0.01) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("genuine", "impostor", "rate"), [([2, 3], [0, 1], 0), ([0, 1], [2, 3], 1), ([1, 1], [1], 0.5)]
)
def test_extremes_and_ties(genuine, impostor, rate):
    assert ErrorCurve.between(np.array(genuine), np.array(impostor)).equal_error_rate == rate


def test_cllr_by_hand():
    sides = np.array([1.0, 0]), np.array([0.0, 1])
    assert cllr(np.zeros(2), *sides) == 1
    assert cllr(np.log([3, 1 / 3]), *sides) == pytest.approx(math.log2(4 / 3))


@given(st.integers(0, 10**6))
def test_against_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    truths, weights = np.arange(300) < 70, rng.integers(1, 4, 300).astype(float)
    scores = rng.normal(1.5 * truths).round(1)
    curve = ErrorCurve.of(scores, weights * truths, weights * ~truths)
    accepts, hits, _ = roc_curve(truths, scores, sample_weight=weights, drop_intermediate=False)
    np.testing.assert_allclose(curve.false_accepts[::-1], accepts, atol=1e-12)
    np.testing.assert_allclose(curve.false_rejects[::-1], 1 - hits, atol=1e-12)
    crossing = brentq(lambda x: 1 - x - np.interp(x, accepts, hits), 0, 1)
    assert curve.equal_error_rate == pytest.approx(crossing, abs=1e-6)
    balanced = weights / np.where(truths, weights[truths].sum(), weights[~truths].sum())
    bits = log_loss(truths, 1 / (1 + np.exp(-scores)), sample_weight=balanced) / math.log(2)
    assert cllr(scores, weights * truths, weights * ~truths) == pytest.approx(bits)


def outcome(enrolled, caller, truth, *changes):
    trial = Trial("", (Part(Path(enrolled)),), (Part(Path(caller)),), truth, 20)
    return trial, Result("", 0, [Change(at, word, "") for at, word in changes])


def test_whole_call_figures_by_hand():
    pairs = [
        outcome("a", "a2", "genuine", (3, "accept")),
        outcome("a", "a2", "genuine", (12, "accept"), (40, "undecided")),
        outcome("b", "b2", "genuine", (2, "reject"), (9, "accept")),
        outcome("b", "b2", "genuine"),
        outcome("a", "b", "impostor", (2, "accept"), (5, "reject")),
        outcome("b", "a", "impostor"),
        outcome("a", "b", "takeover", (3, "accept"), (22, "reject")),
        outcome("a", "b", "takeover", (1, "reject"), (3, "accept"), (24, "reject")),
        outcome("a", "b", "takeover", (3, "accept")),
        outcome("a", "b", "takeover", (23, "reject")),
        outcome("a", "a2", "line-change", (3, "accept"), (21, "reject"), (25, "accept")),
    ]
    found = {figure.name: figure.value for figure in figures(*zip(*pairs, strict=True))[5:]}
    assert found == {
        "Impostor calls accepted at any moment": 1 / 2,
        "Genuine calls rejected at any moment": 1 / 4,
        "Impostor calls never rejected": 1 / 2,
        "Genuine calls not yet accepted at 10 s": 2 / 4,
        "Genuine calls that do not end accepted": 2 / 4,
        "Median time to accept a genuine call": 9,
        "Takeovers of an accepted call not rejected within 10 s": 1 / 3,
        "Median time from takeover to reject": 4,
        "Takeover calls that end accepted": 1 / 4,
        "Line changes rejected at any moment": 1,
        "Line changes that do not end accepted": 0,
    }


def test_intervals_come_from_speakers_and_not_from_trials():
    """One speaker in four is always rejected. More trials of the same four narrow nothing."""
    pairs = [
        outcome(name, f"{name}{number}", "genuine", (1, "reject" if name == "a" else "accept"))
        for name in "abcd"
        for number in range(100)
    ]
    rejected = figures(*zip(*pairs, strict=True))[0]
    assert (rejected.low, rejected.value, rejected.high) == (0, 0.25, 0.75)
