import io

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import resample_poly

from streamd.audio import read_audio
from streamd.demo.conversation import echo_of, mixed, take_turns
from streamd_pipeline.call import Call
from streamd_pipeline.decision.state import Policy
from streamd_pipeline.frontend.echo import without_echo
from support import hiss, join, silence, voice, write

SPEECH, AGENT = take_turns(voice("allison-call", 21, 33), voice("carlo", 0, 12))
NOISE = hiss(len(SPEECH) / 8000, 0.001)
CALLER = mixed(SPEECH, NOISE)
HALF = len(CALLER) // 2


def through_gsm(pcm):
    soundfile.write(coded := io.BytesIO(), pcm, 8000, "GSM610", format="WAV")
    coded.seek(0)
    return soundfile.read(coded, len(pcm), dtype="int16")[0]


def heard_s(profile, pcm, agent=None, **options):
    """Counts what enrolment and the large network would be given."""
    blocks = profile.extractor(**options).whole(pcm, agent)
    return sum(len(block.audio) for block in blocks) / 8000


ECHOES = {
    "at once": echo_of(AGENT, 0, -10),
    "loud": echo_of(AGENT, 0.123, -6),
    "faint": echo_of(AGENT, 0.25, -25),
    "late": echo_of(AGENT, 0.5, -10),
    "coded": through_gsm(echo_of(through_gsm(AGENT), 0.2, -10)),
    "drifting": resample_poly(echo_of(AGENT, 0.1, -10), 1001, 1000)[: len(AGENT)].astype("i2"),
    "changing": join(echo_of(AGENT, 0.05, -20)[:HALF], echo_of(AGENT, 0.4, -8)[HALF:]),
    "appearing": join(np.zeros(HALF, "i2"), echo_of(AGENT, 0.3, -10)[HALF:]),
}


@pytest.mark.parametrize("path", ECHOES)
def test_echo_is_left_out_from_the_greeting_on_and_the_caller_is_kept(profile, path):
    echo = mixed(ECHOES[path], NOISE)
    assert heard_s(profile, echo) > 3
    assert heard_s(profile, echo, AGENT) < 0.3
    kept_s = heard_s(profile, mixed(CALLER, ECHOES[path]), AGENT)
    assert kept_s == pytest.approx(heard_s(profile, CALLER), abs=0.7)


@pytest.mark.parametrize(("level_db", "share"), [(-99, 0.9), (-20, 0.6), (-10, 0.4)])
def test_a_caller_who_talks_over_the_agent_is_heard(profile, level_db, share):
    """Both talk without a pause, and only the frames that are clearly the caller's count."""
    caller, agent = voice("allison-call", 21, 33), voice("carlo", 0, 12)
    both = mixed(caller, echo_of(agent, 0.2, level_db))
    kept_s, all_s = (
        sum(block.seconds for block in profile.extractor().whole(*legs))
        for legs in ([both, agent], [caller])
    )
    assert kept_s > share * all_s


SECOND_CHANNELS = {
    "a copy": CALLER,
    "a quieter copy": CALLER // 2,
    "a coded copy": through_gsm(CALLER),
    "an early copy": np.roll(CALLER, -480),
    "both parties": mixed(CALLER, AGENT),
    "the caller's echo": mixed(AGENT, echo_of(SPEECH, 0.1, -8)),
    "sidetone": mixed(AGENT, SPEECH // 4),
}


@pytest.mark.parametrize("kind", SECOND_CHANNELS)
def test_the_callers_own_voice_on_the_other_leg_does_not_silence_them(profile, kind):
    assert heard_s(profile, CALLER, SECOND_CHANNELS[kind]) > 0.93 * heard_s(profile, CALLER)


def test_echo_is_left_out_without_the_gate_too(profile):
    both = mixed(CALLER, ECHOES["loud"])
    assert heard_s(profile, both, AGENT, speech_gate=False) < len(both) / 8000 - 9


def played(profile, voiceprint, pieces):
    call = Call(profile, Policy())
    call.claim(voiceprint)
    return [*(state for legs in pieces for state in call.push(*legs)), call.finish()]


@settings(max_examples=6)
@given(st.lists(st.integers(0, HALF), max_size=40))
def test_any_chunking_of_two_legs_gives_the_same_states(profile, allison, cuts):
    """Where the agent is silent, that leg is not even sent."""
    legs = join(silence(0.7), mixed(CALLER, ECHOES["loud"])), join(silence(0.7), AGENT)
    pieces = zip(*(np.split(leg[:HALF], sorted(cuts)) for leg in legs), strict=True)
    found = played(profile, allison, [(pcm, said if said.any() else None) for pcm, said in pieces])
    assert found == played(profile, allison, [[leg[:HALF] for leg in legs]])


def test_a_silent_agent_changes_nothing(profile, allison):
    alone = played(profile, allison, [[CALLER]])
    assert played(profile, allison, [[CALLER, np.zeros_like(CALLER)]]) == alone


def test_legs_of_different_lengths_are_refused(profile):
    with pytest.raises(ValueError, match="agent's leg has 80 samples, not 160"):
        Call(profile, Policy()).push(CALLER[:160], AGENT[:80])


def test_a_file_with_both_legs_is_read_without_the_echo(profile, tmp_path):
    path = write(tmp_path / "a.wav", np.column_stack([AGENT, mixed(CALLER, ECHOES["loud"])]))
    assert heard_s(profile, read_audio(path, 2)) == pytest.approx(heard_s(profile, CALLER), abs=1)
    assert without_echo(CALLER, AGENT) is CALLER


def test_a_file_whose_other_channel_is_a_louder_copy_keeps_its_caller(tmp_path):
    """A live call could not tell this from a perfect echo with no delay, but a whole file can."""
    path = write(tmp_path / "a.wav", np.column_stack([CALLER // 2, CALLER // 2 * 2]))
    np.testing.assert_array_equal(read_audio(path, 1), CALLER // 2)
