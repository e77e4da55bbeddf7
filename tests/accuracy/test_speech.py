"""Only the caller's speech counts."""

import numpy as np
import pytest
import soxr
from scipy.signal import ellip, sosfilt

from streamd_pipeline.decision.state import Reason
from streamd_pipeline.training.sounds import music
from streamd_pipeline.units import SAMPLE_RATE, seconds, to_float, to_pcm
from streamd_pipeline.voiceprints.enrolment import (
    LONGEST_S,
    TooLittleSpeech,
    UnusableAudio,
    enrol,
    enrolment_speech,
)
from support import SPEAKERS, hiss, join, silence, states, tone, verdicts, voice

KEYS = [(697, 1209), (770, 1336), (852, 1477), (941, 1336), (697, 1477)]


def melody():
    sound = music(30 * SAMPLE_RATE, np.random.default_rng(2027))
    return to_pcm(0.08 * sound / sound.std())


NOT_SPEECH = {
    "silence": lambda: silence(30),
    "hiss": lambda: hiss(30, 0.1),
    "comfort noise": lambda: join(*[hiss(0.7, 0.003), silence(0.3)] * 30),
    "dc": lambda: silence(30) + 9000,
    "hum": lambda: tone(30, 50, 150, 250),
    "ring-back": lambda: join(*[tone(2, 440, 480), silence(4)] * 5),
    "busy": lambda: join(*[tone(0.5, 425), silence(0.5)] * 30),
    "dtmf": lambda: join(*[p for key in KEYS * 30 for p in (tone(0.1, *key), hiss(0.1, 0.001))]),
    "bleeps": lambda: join(*[np.sign(tone(0.2, 310)) * 4000, silence(0.4)] * 50),
    "music": melody,
}


@pytest.mark.parametrize("name", NOT_SPEECH)
def test_other_sounds_never_enrol_accept_or_reject(name, profile, allison):
    pcm = NOT_SPEECH[name]()
    assert {state.reason for state in states(profile, allison, pcm)} == {"not_enough_speech"}
    with pytest.raises(TooLittleSpeech):
        enrolment_speech(profile, [pcm])


@pytest.mark.parametrize("name", NOT_SPEECH)
def test_other_sounds_do_no_harm_inside_speech(name, profile, carlo):
    sound = NOT_SPEECH[name]()[: 6 * SAMPLE_RATE]
    parts = [part for at in (26, 32, 38) for part in (sound, voice("carlo", at, at + 6))]
    found = states(profile, carlo, *parts)
    assert verdicts(found) == ["accept"]
    assert found[-1].decision == "accept"


def test_quiet_callers_count(profile, allison):
    assert verdicts(states(profile, allison, voice("allison-call", 30, 50) // 25)) == ["accept"]
    assert verdicts(states(profile, allison, voice("carlo", 8, 30) // 25)) == ["reject"]


def test_the_agents_echo_is_not_the_caller(profile, allison):
    echo = voice("carlo") // 25
    found = states(profile, allison, echo[:40000], voice("allison-call", 36, 48), echo)
    assert verdicts(found) == ["accept"]
    assert found[-1].reason == "stale"


@pytest.mark.parametrize("softer", [2, 4])
def test_a_softer_voice_that_takes_over_is_not_taken_for_echo(profile, allison, softer):
    found = states(
        profile, allison, voice("allison-call", 21, 33), voice("carlo", 16, 36) // softer
    )
    assert verdicts(found) == ["accept", "reject"]
    assert max(state.audio_s for state in found if state.decision == "accept") < 12 + 8


def below_3_khz(pcm):
    return to_pcm(sosfilt(ellip(14, 0.5, 90, 3000, fs=SAMPLE_RATE, output="sos"), to_float(pcm)))


@pytest.mark.parametrize("name", SPEAKERS)
def test_speech_with_nothing_above_3_khz_is_heard(profile, name):
    whole = voice(name, 0, 12)
    narrow = below_3_khz(whole)
    usual, heard = (states(profile, Reason.NO_CLAIM, pcm)[-1].speech_s for pcm in (whole, narrow))
    assert heard > 0.95 * usual > 9
    voiceprint = enrol(profile, enrolment_speech(profile, [voice(name, 0, 25)]))
    assert states(profile, voiceprint, narrow, replay_check=False)[-1].llr > 2


def test_strangers_who_share_a_narrow_line_are_not_accepted(profile):
    narrow = {name: below_3_khz(voice(name, 0, 16)) for name in SPEAKERS}
    for name in SPEAKERS[:2]:
        voiceprint = enrol(profile, enrolment_speech(profile, [narrow[name]]))
        for other in set(SPEAKERS) - {name}:
            assert "accept" not in verdicts(states(profile, voiceprint, narrow[other]))


def at_rate(pcm, rate):
    return soxr.resample(pcm, SAMPLE_RATE, rate)


def crowd(start_s):
    talkers = [voice(name, at, at + 14) for name in SPEAKERS for at in (start_s, start_s + 15)]
    return to_pcm(np.mean([0.1 * talker / talker.std() for talker in talkers], axis=0))


UNUSABLE = {
    "16 kHz as 8": (lambda at: at_rate(voice("june", at, at + 8), 16000), "sample rate"),
    "4 kHz as 8": (lambda at: at_rate(voice("carlo", at, at + 30), 4000), "sample rate"),
    "a crowd": (crowd, "several people"),
}


@pytest.mark.parametrize("name", UNUSABLE)
def test_unusable_speech_is_not_enrolled_and_is_no_evidence(profile, name):
    make, cause = UNUSABLE[name]
    with pytest.raises(UnusableAudio, match=cause):
        enrolment_speech(profile, [make(0)])
    found = states(profile, enrol(profile, make(0)), make(8))  # as an earlier release let one be
    assert (verdicts(found), found[-1].reason, found[-1].llr) == ([], "unusable_audio", 0)
    assert cause in found[-1].fault


def test_unusable_speech_does_not_keep_an_accept_alive(profile, allison):
    found = states(
        profile, allison, voice("allison-call", 21, 33), at_rate(voice("june", 0, 8), 16000)
    )
    assert (verdicts(found), found[-1].reason) == (["accept"], "unusable_audio")


def test_soft_words_do_not_let_the_echo_in(profile):
    words = [voice("june", at, at + 1) // (5 if at % 2 else 1) for at in range(16)]
    echo = voice("carlo", 0, 5) // 30
    call = join(*(part for word in words for part in (word, echo)))
    assert sum(heard.seconds for heard in profile.extractor().whole(call)) < 16


def test_without_the_gate_all_audio_is_scored(profile, allison):
    assert states(profile, allison, hiss(5), speech_gate=False)[-1].speech_s > 4.8


def test_enrolment_needs_ten_seconds_and_keeps_a_bounded_amount(profile):
    with pytest.raises(TooLittleSpeech, match="needs 10 s"):
        enrolment_speech(profile, [join(voice("june", 0, 9), silence(20))])
    with pytest.raises(TooLittleSpeech):
        enrolment_speech(profile, [np.tile(voice("june", 1, 3), 20)])
    assert len(enrolment_speech(profile, [voice("june", 0, 7), voice("june", 7, 14)]))
    kept = enrolment_speech(profile, [voice(name) for name in SPEAKERS])
    assert LONGEST_S <= seconds(len(kept)) < LONGEST_S + 2
