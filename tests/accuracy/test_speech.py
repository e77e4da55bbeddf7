"""Only the caller's speech counts."""

import numpy as np
import pytest

from streamd_pipeline.training.sounds import music
from streamd_pipeline.units import SAMPLE_RATE, seconds, to_pcm
from streamd_pipeline.voiceprints.enrolment import LONGEST_S, TooLittleSpeech, enrolment_speech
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
