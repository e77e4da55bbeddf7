"""The verdict, on made-up numbers."""

from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from streamd_pipeline.calibration.start import TUNING
from streamd_pipeline.decision.judge import Judge
from streamd_pipeline.decision.risks import chance_left
from streamd_pipeline.decision.state import Decision, Policy
from streamd_pipeline.decision.thresholds import SHARES, Thresholds
from streamd_pipeline.decision.verdict import Evidence, allowance
from streamd_pipeline.evidence.anchor import blend
from streamd_pipeline.evidence.effort import should_embed

TABLES = dict.fromkeys(["accept", "reject", "reject_anchored"], -np.log(SHARES))
LIMITS = Thresholds.of(TABLES, Policy())
RANK = {Decision.REJECT: -1, Decision.UNDECIDED: 0, Decision.ACCEPT: 1}

llrs = st.floats(-15, 15)
evidence = st.builds(Evidence, llrs, st.floats(0.5, 45), st.floats(1, 9), st.booleans())
calls = st.lists(st.tuples(st.integers(0, 2), st.none() | evidence), max_size=30)
often = settings(max_examples=150)


def judged(call, thresholds=LIMITS):
    judge, decisions = Judge(thresholds, TUNING), []
    for voice, known in call:
        judge.judge(voice, known)
        decisions.append(judge.decision)
    return decisions


@often
@given(calls)
def test_no_accept_without_evidence_for_that_very_voice(call):
    for step, decision in enumerate(judged(call)):
        if decision is Decision.ACCEPT:
            voice, known = call[step]
            assert known.llr > 0
            assert max(e.llr for v, e in call[: step + 1] if v == voice and e) > LIMITS.accept


@often
@given(calls, st.lists(st.floats(0, 10), min_size=30, max_size=30))
def test_more_evidence_against_never_helps(call, drops):
    worse = [(v, e and replace(e, llr=e.llr - d)) for (v, e), d in zip(call, drops, strict=False)]
    assert all(RANK[a] >= RANK[b] for a, b in zip(judged(call), judged(worse), strict=True))


@often
@given(calls, st.floats(1e-5, 0.01))
def test_a_stricter_level_never_accepts_sooner(call, share):
    strict = judged(call, Thresholds.of(TABLES, Policy(false_accept=share)))
    assert all(
        a is Decision.ACCEPT for a, b in zip(judged(call), strict, strict=True) if RANK[b] > 0
    )


@given(evidence, st.floats(1, 20))
def test_more_looks_and_less_speech_ask_for_more(known, factor):
    assert allowance(replace(known, looks=known.looks * factor), TUNING) >= allowance(known, TUNING)
    assert allowance(replace(known, seconds=known.seconds / factor), TUNING) >= allowance(
        known, TUNING
    )


def test_an_accept_outlasts_a_dip_but_not_a_change_of_voice():
    high, fair = Evidence(9, 10, 1), Evidence(LIMITS.accept - 1, 10, 1)
    found = judged([(0, fair), (0, high), (0, fair), (1, fair), (0, fair)])
    assert found == ["undecided", "accept", "accept", "undecided", "accept"]


def test_a_reject_stays_until_the_evidence_turns():
    low = Evidence(-9, 10, 1)
    call = [(0, None), (0, low), (1, None), (1, replace(low, llr=0.1))]
    assert judged(call) == ["undecided", "reject", "reject", "undecided"]


def test_only_a_new_voice_with_the_opposite_verdict_is_a_change_of_speaker():
    judge, changes = Judge(LIMITS, TUNING), []
    for voice, llr in [(0, 9), (1, 9), (2, -9), (2, 9), (3, -9)]:
        judge.judge(voice, Evidence(llr, 10, 1))
        changes.append(judge.speaker_changes)
    assert (changes, judge.reason) == ([0, 0, 1, 1, 2], "speaker_changed")


@given(llrs, llrs, llrs)
def test_an_anchor_lends_no_more_than_it_has(own, anchored, anchor):
    found = blend(own, anchored, anchor, 2)
    assert found <= max(own, anchor) + np.log(2) + 1e-9
    assert found <= max(own, anchored) + 1e-9


def test_the_large_network_hears_less_of_a_voice_that_is_known():
    def share_heard(llr):
        heard_s = unheard_s = 0
        for _ in range(400):
            unheard_s += 0.48
            if should_embed(min(heard_s, 40), unheard_s, llr, False, TUNING):
                heard_s, unheard_s = heard_s + min(unheard_s, 2.88), 0
        return heard_s / (400 * 0.48)

    assert 0.1 < share_heard(12) == share_heard(-12) < 0.2 < share_heard(0) < 0.7


def test_any_number_of_attempts_has_under_three_times_the_chance_of_one():
    assert sum(chance_left(0.01, failures) for failures in range(10_000)) < 0.03
