"""Whose speech enrolment takes from recordings that hold several voices."""

import numpy as np
import pytest

from streamd.base.settings import Settings
from streamd.models import load_profile
from streamd_pipeline.evidence.gallery import Gallery
from streamd_pipeline.training.faults import echo_of
from streamd_pipeline.units import SAMPLE_RATE, seconds, to_float
from streamd_pipeline.voiceprints import screening
from streamd_pipeline.voiceprints.enrolment import (
    LONGEST_S,
    AgentVoice,
    TooLittleSpeech,
    TwoVoices,
    UnusableAudio,
    audio_of,
    audio_s,
    enrol,
    enrolment_speech,
)
from streamd_pipeline.voiceprints.screening import customer_speech
from streamd_pipeline.voiceprints.separation import voices_of
from support import SPEAKERS, join, silence, voice

JUNE, JUNE_LATER = voice("june", 0, 20), voice("june", 20, 40)
CARLO, ALLISON = voice("carlo", 25, 45), voice("allison-call", 30, 50)


def conversation(customer, agent, turns=4):
    """The audio, and for each sample whether it is the agent's."""
    pairs = zip(np.array_split(agent, turns), np.array_split(customer, turns), strict=True)
    parts = [join(turn, silence(0.3)) for pair in pairs for turn in pair]
    return join(*parts), join(*(np.full(len(part), n % 2 == 0) for n, part in enumerate(parts)))


def taken(profile, *recordings, agents=None):
    speech = [profile.extractor().whole(pcm) for pcm in recordings]
    return customer_speech(profile, speech, agents and Gallery(profile, agents))


def agent_share(speech, is_agent):
    starts = [round(block.start_s * SAMPLE_RATE) for block in speech]
    return join(
        *(is_agent[at:][: len(b.audio)] for at, b in zip(starts, speech, strict=True))
    ).mean()


def at_level_of(other, pcm, db):
    return (pcm * (other.std() / pcm.std() * 10 ** (db / 20))).astype(np.int16)


@pytest.mark.parametrize("name", [*SPEAKERS, "allison-enrol"])
def test_one_voice_is_taken_whole(profile, name):
    (speech,) = taken(profile, voice(name))
    assert np.array_equal(audio_of(speech), enrolment_speech(profile, [voice(name)]))


def test_a_known_agent_is_left_out(profile, carlo):
    pcm, is_agent = conversation(JUNE, CARLO)
    (speech,) = taken(profile, pcm, agents={"carlo": carlo})
    assert agent_share(speech, is_agent) < 0.05
    assert audio_s(speech) > 15


def test_an_agent_and_a_prompt_are_both_left_out(profile, carlo, allison):
    pcm, is_agent = conversation(JUNE, CARLO)
    prompt = ALLISON[: 8 * SAMPLE_RATE]
    with pytest.raises(TwoVoices):
        taken(profile, join(prompt, pcm), agents={"carlo": carlo})
    (speech,) = taken(profile, join(prompt, pcm), agents={"carlo": carlo, "menu": allison})
    assert agent_share(speech, join(np.ones(len(prompt), bool), is_agent)) < 0.05


@pytest.mark.parametrize("customer_s", [3, 8, 20])
def test_an_unknown_agent_is_never_taken_however_the_talk_is_shared(profile, customer_s):
    pcm, _ = conversation(voice("june", 0, customer_s), voice("carlo"), turns=2)
    with pytest.raises(TwoVoices, match=r"--channel.*streamd agents add.*add a recording"):
        taken(profile, pcm)


def test_a_few_words_among_an_unknown_agents_are_a_second_voice(profile):
    agent = voice("allison-call")
    words = at_level_of(agent, voice("ivrvoice", 20, 21.8), 0)
    with pytest.raises(TwoVoices):
        taken(profile, conversation(words, agent[: 25 * SAMPLE_RATE], turns=3)[0])


def test_a_known_agent_alone_is_refused_by_name(profile, carlo):
    with pytest.raises(AgentVoice, match="'carlo'"):
        taken(profile, CARLO, agents={"carlo": carlo})
    with pytest.raises(TooLittleSpeech, match=r"besides .* 'carlo'"):
        taken(profile, conversation(voice("june", 0, 6), CARLO, 2)[0], agents={"carlo": carlo})


def test_the_voice_that_recordings_share_is_taken(profile):
    calls = conversation(JUNE, CARLO), conversation(JUNE_LATER, ALLISON)
    found = taken(profile, *(pcm for pcm, _ in calls))
    for speech, (_, is_agent) in zip(found, calls, strict=True):
        assert agent_share(speech, is_agent) < 0.1


def test_recordings_that_share_two_voices_or_none_are_refused(profile):
    calls = conversation(JUNE, CARLO), conversation(JUNE_LATER, voice("carlo", 0, 20))
    with pytest.raises(TwoVoices, match="recordings share"):
        taken(profile, *(pcm for pcm, _ in calls))
    with pytest.raises(TwoVoices, match="none is clearly in several"):
        taken(profile, ALLISON, CARLO)


def test_many_short_recordings_add_up(profile):
    found = taken(profile, silence(1), *np.array_split(JUNE, 8))
    assert [bool(speech) for speech in found] == [False, *[True] * 8]


def test_echo_is_left_out_but_a_soft_voice_that_goes_on_alone_is_no_echo(profile):
    soft = at_level_of(JUNE, echo_of(to_float(CARLO), np.random.default_rng(0)), -14)
    pcm, is_agent = conversation(JUNE, soft)
    assert agent_share(*taken(profile, pcm), is_agent) < 0.05
    with pytest.raises(TwoVoices):
        taken(profile, join(JUNE, soft))


def test_a_soft_customer_is_not_the_echo_of_an_unknown_agent(profile):
    with pytest.raises(TwoVoices):
        taken(profile, conversation(at_level_of(CARLO, JUNE, -10), CARLO)[0])


def test_a_soft_customer_is_not_the_echo_of_a_known_agent(profile, carlo):
    pcm, is_agent = conversation(at_level_of(CARLO, JUNE, -10), CARLO)
    assert agent_share(*taken(profile, pcm, agents={"carlo": carlo}), is_agent) < 0.05


def test_unusable_speech_is_left_out_or_refused(profile):
    slow = np.repeat(CARLO, 2)
    with pytest.raises(UnusableAudio, match="too slow"):
        taken(profile, slow)
    (speech,) = taken(profile, join(slow, JUNE))
    assert speech[0].start_s > seconds(len(slow)) - 1


def test_an_archive_that_starts_with_minutes_of_the_agent_enrols(profile, carlo):
    opening = np.tile(voice("carlo"), 4)
    (speech,) = taken(profile, join(opening, JUNE), agents={"carlo": carlo})
    assert speech[0].start_s > seconds(len(opening)) - 1 > 2 * LONGEST_S - 10


def test_a_message_that_is_played_again_and_again_stays_one_voice(profile):
    played = np.tile(voice("carlo", 10, 35), 12)
    assert len(voices_of(profile, list(profile.extractor().whole(played)))) == 1


def test_only_so_much_is_heard_and_every_recording_has_its_share(profile, monkeypatch):
    monkeypatch.setattr(screening, "MOST_HEARD_S", 120)
    blocks = list(profile.extractor().whole(voice("june")))
    recordings = [profile.extractor().whole(np.tile(voice("june"), 3)) for _ in range(2)]
    found = customer_speech(profile, recordings)
    assert [audio_s(speech) for speech in found] == pytest.approx([LONGEST_S / 2] * 2, abs=1)
    assert all(len(list(unheard)) > len(blocks) for unheard in recordings)


@pytest.mark.parametrize("name", ["gmm-reference", "cepstral"])
def test_profiles_without_networks_tell_the_voices_apart_too(name):
    profile = load_profile(Settings(profile=name))
    assert audio_s(*taken(profile, JUNE)) > 15
    pcm, is_agent = conversation(JUNE, CARLO)
    with pytest.raises(TwoVoices):
        taken(profile, pcm)
    agent = enrol(profile, enrolment_speech(profile, [voice("carlo", 0, 25)]))
    assert agent_share(*taken(profile, pcm, agents={"carlo": agent}), is_agent) < 0.1
