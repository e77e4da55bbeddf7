from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import butter, lfilter

from streamd.base.settings import PROFILES, Settings
from streamd.models import load_profile
from streamd_pipeline.call import Call
from streamd_pipeline.decision.risks import MOST_LOOKS
from streamd_pipeline.decision.state import Alarms, Policy, Reason
from streamd_pipeline.decision.thresholds import Thresholds
from streamd_pipeline.units import SAMPLE_RATE, to_float, to_pcm
from streamd_pipeline.voiceprints.enrolment import enrol, enrolment_speech
from support import claimed, hiss, join, silence, states, verdicts, voice

CUSTOMER, LATER = voice("allison-call", 21, 33), voice("allison-call", 48, 60)
THIEF = voice("carlo", 16, 28)
TAKEOVER = join(CUSTOMER[:64000], THIEF[:48000])


@settings(max_examples=12)
@given(st.lists(st.integers(0, len(TAKEOVER)), max_size=60))
def test_any_chunking_gives_the_same_states(profile, allison, cuts):
    call = claimed(profile, allison)
    found = [state for piece in np.split(TAKEOVER, sorted(cuts)) for state in call.push(piece)]
    assert [*found, call.finish()] == states(profile, allison, TAKEOVER)


@settings(max_examples=8)
@given(st.randoms())
def test_neighbouring_calls_change_nothing(profile, allison, random):
    sounds = [TAKEOVER, voice("carlo", 0, 6), hiss(6)]
    calls, found = [claimed(profile, allison) for _ in sounds], [[], [], []]
    packets = [iter(np.array_split(pcm, 40)) for pcm in sounds]
    for turn in random.sample([0, 1, 2] * 40, 120):
        found[turn] += calls[turn].push(next(packets[turn]))
    for pcm, call, shared in zip(sounds, calls, found, strict=True):
        assert [*shared, call.finish()] == states(profile, allison, pcm)


@settings(max_examples=4)
@given(st.randoms())
def test_calls_that_are_listened_to_together_get_what_they_would_alone(profile, allison, random):
    cheap = load_profile(Settings(profile="gmm-minimal"))
    voiceprint = enrol(cheap, CUSTOMER)
    casts = [(profile, allison, pcm) for pcm in (TAKEOVER, THIEF, join(LATER, hiss(2), THIEF))]
    casts.append((cheap, voiceprint, TAKEOVER))
    calls = {claimed(*cast[:2]): cast for cast in casts}
    pieces = {
        call: np.split(pcm, sorted(random.sample(range(len(pcm)), 29)))
        for call, (_, _, pcm) in calls.items()
    }
    found = {call: [] for call in calls}
    for turn in range(30):
        for call, ticks in Call.extract_together({c: pieces[c][turn] for c in calls}).items():
            found[call] += call.hear_all(ticks)
    for call, cast in calls.items():
        assert [*found[call], call.finish()] == states(*cast)


def test_a_state_is_due_every_second_and_the_last_sums_up(profile, allison):
    found = states(profile, allison, TAKEOVER)
    last = found[-1]
    assert np.diff([0, *(state.audio_s for state in found)]).max() <= 1
    assert (found[0].decision, found[0].reason) == ("undecided", "not_enough_speech")
    assert last.first_accept_s == next(s.audio_s for s in found if s.decision == "accept")
    assert last.audio_s == 14 > last.accepted_s + last.rejected_s > 4


@pytest.mark.parametrize("name", PROFILES[:-1])
def test_every_shipped_profile_tells_the_voices_apart(name):
    profile = load_profile(Settings(profile=name))
    voiceprint = enrol(profile, enrolment_speech(profile, [voice("allison-enrol")]))
    genuine = states(profile, voiceprint, voice("allison-call", 0, 30))
    assert verdicts(genuine) == ["accept"]
    for other in ("june", "carlo", "ivrvoice"):
        impostor = states(profile, voiceprint, voice(other, 0, 30))
        assert "accept" not in verdicts(impostor)
        assert impostor[-1].llr < genuine[-1].llr
        if (name, other) == ("embedded", "carlo"):  # the papers' systems seldom reject
            assert verdicts(impostor) == ["reject"]


def test_a_takeover_is_rejected_within_seconds(profile, allison):
    found = states(profile, allison, CUSTOMER, THIEF)
    assert verdicts(found) == ["accept", "reject"]
    assert max(state.audio_s for state in found if state.decision == "accept") < 12 + 3
    assert min(state.audio_s for state in found if state.decision == "reject") < 12 + 5
    last = found[-1]
    assert (last.reason, last.alarms.speaker_changes, last.alarms.ever_rejected) == (
        "speaker_changed",
        1,
        True,
    )
    assert last.speaker_changed_s == pytest.approx(12, abs=0.75)


@pytest.mark.parametrize("name", ["june", "ivrvoice"])
def test_a_look_alike_on_the_same_line_loses_the_accept_for_good(profile, allison, name):
    found = states(profile, allison, CUSTOMER, voice(name, 22, 45))
    assert 11 < max(state.audio_s for state in found if state.decision == "accept") < 12 + 6


def test_minutes_of_the_right_voice_do_not_hide_a_new_one(profile, allison):
    found = states(profile, allison, np.tile(voice("allison-call"), 3), THIEF[:40000])
    assert verdicts(found) == ["accept", "reject"]


def test_an_impostor_who_takes_the_phone_back_inherits_nothing(profile, carlo):
    thief, thief_later = voice("allison-call", 9, 21), voice("allison-call", 27, 39)
    found = states(profile, carlo, thief, voice("carlo", 27, 45), thief_later)
    assert verdicts(found) == ["reject", "accept", "reject"]
    assert all(state.alarms.ever_rejected for state in found if state.decision == "accept")
    assert max(state.audio_s for state in found if state.decision == "accept") < 30 + 3
    assert found[-1].alarms.speaker_changes == 2


def test_the_same_person_on_a_new_handset_is_accepted_again(profile, allison):
    tinny = lfilter(*butter(2, [500, 2800], "bandpass", fs=SAMPLE_RATE), to_float(LATER))
    found = states(profile, allison, CUSTOMER, to_pcm(tinny) + hiss(12, 0.003))
    assert verdicts(found) == ["accept"]
    assert (found[-1].decision, found[-1].alarms.speaker_changes) == ("accept", 0)


@pytest.mark.parametrize("quiet_s", [30, 5])
def test_an_accept_outlasts_silence_then_a_moment_of_speech_restores_it(profile, allison, quiet_s):
    call = claimed(profile, allison, stale_after_s=quiet_s)
    assert call.push(join(CUSTOMER, silence(quiet_s - 1)))[-1].decision == "accept"
    assert call.push(silence(3))[-1].reason == "stale"
    assert call.push(LATER[:16000])[-1].decision == "accept"


def test_another_voice_does_not_restore_a_stale_accept(profile, allison):
    call = claimed(profile, allison)
    call.push(CUSTOMER)
    assert call.wait(31 * SAMPLE_RATE).reason == "stale"
    assert verdicts(call.push(THIEF)) == ["reject"]


def test_silence_and_hold_never_clear_a_reject(profile, allison):
    call = claimed(profile, allison)
    call.push(THIEF)
    later = [*call.push(silence(90)), call.hold(True), call.hold(False), call.finish()]
    assert {state.decision for state in later} == {"reject"}


def test_a_hold_withdraws_the_accept_until_there_is_new_speech(profile, allison):
    call = claimed(profile, allison)
    call.push(CUSTOMER)
    assert {state.reason for state in [call.hold(True), *call.push(THIEF)]} == {"on_hold"}
    assert {state.reason for state in [call.hold(False), *call.push(silence(3))]} == {"stale"}
    assert call.push(LATER[:24000])[-1].decision == "accept"


def test_a_late_or_changed_claim_is_scored_on_the_present_speaker(profile, allison, carlo):
    call = Call(profile, Policy())
    assert {state.reason for state in call.push(join(THIEF, CUSTOMER))} == {"no_claim"}
    assert call.claim(allison).decision == "accept"
    assert call.claim(carlo).decision != "accept"
    assert call.claim(Reason.NOT_ENROLLED).reason == "not_enrolled"


def test_the_true_speaker_is_accepted_after_five_wrong_claims(profile, allison, carlo):
    call = Call(profile, Policy())
    for piece in np.split(voice("carlo", 25, 35), 5):
        call.claim(allison)
        assert "accept" not in verdicts(call.push(piece))
    call.claim(carlo)
    assert call.push(voice("carlo", 35, 45))[-1].decision == "accept"


def test_a_long_impostor_call_does_not_drift(profile, allison):
    found = states(profile, allison, np.tile(voice("ivrvoice"), 13))
    assert "accept" not in verdicts(found)
    assert max(s.llr for s in found[100:]) < max(s.llr for s in found[:100]) + 1


def test_a_loop_counts_for_about_as_much_as_its_snippet(profile, allison):
    snippet = voice("allison-call", 1, 2.1)
    looped = states(profile, allison, np.tile(snippet, 50))
    assert max(state.llr for state in looped[10:]) < looped[4].llr + 1


def test_a_stricter_level_withdraws_an_accept_that_does_not_meet_it(profile, allison):
    call = claimed(profile, allison)
    for packet in np.array_split(CUSTOMER, 50):
        if call.state.decision != "accept":
            call.push(packet)
    assert call.demand(0.1).false_accept == 0.01
    assert call.state.decision == "accept"
    assert call.demand(0.00001).decision == "undecided"


def test_thresholds_follow_the_shares(profile):
    shares = [0.2, 0.03, 0.01, 0.001, 0.00001]
    limits = [Thresholds.of(profile.parts["thresholds"], Policy(s, s)) for s in shares]
    assert all(np.diff([limit.accept for limit in limits]) > 0)
    assert all(np.diff([limit.reject for limit in limits]) < 0)


def test_evidence_that_is_not_a_number_is_an_error_and_no_accept(profile, allison):
    identity = {**profile.parts["identity"]}
    identity["weights"] = identity["weights"] * np.nan
    call = claimed(replace(profile, parts={**profile.parts, "identity": identity}), allison)
    with pytest.raises(FloatingPointError):
        call.push(CUSTOMER)
    assert call.state.decision == "undecided"


def test_one_call_cannot_try_voices_without_end(profile, allison):
    call = Call(profile, Policy())
    call.inherit(Alarms(looks=MOST_LOOKS + 1))  # as its earlier streams have
    call.claim(allison)
    assert {(state.reason, state.llr) for state in call.push(CUSTOMER)} == {
        ("too_many_attempts", 0)
    }


def test_a_call_that_ends_before_its_faint_voice_has_the_phone_still_has_a_ratio(profile, allison):
    last = states(profile, allison, CUSTOMER[:24000] // 24)[-1]
    assert (last.decision, last.reason) == ("undecided", "not_enough_speech") and last.llr > 0
