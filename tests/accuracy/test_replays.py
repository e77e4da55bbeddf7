"""Recordings of the claimed person, played as a call."""

import numpy as np
import pytest

from streamd.offline.codecs import telephone_codecs
from streamd_pipeline.call import Call
from streamd_pipeline.decision.history import History
from streamd_pipeline.decision.state import Policy, Reason
from streamd_pipeline.evidence.gallery import Gallery
from streamd_pipeline.frontend.alignment import follow, no_paths
from streamd_pipeline.frontend.fingerprint import Marker, fingerprint_of, unpack
from streamd_pipeline.training.faults import at_speed
from streamd_pipeline.training.lines import Simulator
from streamd_pipeline.units import to_float, to_pcm
from streamd_pipeline.voiceprints.enrolment import enrolment_speech
from support import join, states, verdicts, voice

ENROLMENT, GENUINE = voice("allison-enrol"), voice("allison-call", 21, 36)
PLAYED = ENROLMENT[33333:113333]
GREETING = voice("carlo", 27, 33)
DISGUISES = {
    "none": PLAYED,
    "faster": to_pcm(at_speed(to_float(PLAYED), 1.03)),
    "slower": to_pcm(at_speed(to_float(PLAYED), 0.97)),
    "tempo": np.delete(PLAYED, np.flatnonzero(np.arange(len(PLAYED)) % 2000 < 80)),
    "spliced": join(*np.split(PLAYED, 5)[::-1]),
}


def stored(profile, pcm):
    return fingerprint_of(profile.extractor().whole(enrolment_speech(profile, [pcm])))


def holds(fingerprint, pcm):
    bits = unpack([fingerprint])
    return follow(Marker().push(pcm), bits, no_paths(bits)) > 100


@pytest.fixture(scope="module")
def enrolled(profile):
    return stored(profile, ENROLMENT)


@pytest.fixture
def call(profile, allison, enrolled):
    call = Call(profile, Policy())
    call.claim(allison, history=History(recordings=[enrolled]))
    return call


@pytest.mark.parametrize(("seed", "name"), list(enumerate(DISGUISES)))
def test_on_another_line_it_is_rejected_wherever_it_would_pass(call, profile, allison, seed, name):
    simulator = Simulator(telephone_codecs()[:3], [voice("june")])
    heard = simulator.send(DISGUISES[name], np.random.default_rng(seed))
    would_pass = "accept" in verdicts(states(profile, allison, heard))
    assert verdicts(call.push(heard)) in ([["reject"]] if would_pass else [["reject"], []])


@pytest.mark.parametrize("name", DISGUISES)
def test_the_enrolment_played_as_a_call_is_rejected_and_never_accepted(call, name):
    found = call.push(DISGUISES[name])
    assert verdicts(found) == ["reject"]
    assert (found[-1].reason, found[-1].alarms.risks, found[-1].llr) == ("replay", ("replay",), 0)
    assert "enrolment" in found[-1].fault


def test_a_genuine_call_is_accepted_about_as_soon_as_without_fingerprints(call, profile, allison):
    call.push(GENUINE)
    last, without = call.finish(), states(profile, allison, GENUINE)[-1]
    assert (last.decision, last.llr, last.alarms) == ("accept", without.llr, without.alarms)
    assert last.first_accept_s < without.first_accept_s + 1  # it waits for a fourth block


def test_the_same_call_is_accepted_only_once(call, profile, allison):
    assert verdicts(call.push(GENUINE)) == ["accept"]
    again = Call(profile, Policy())
    again.claim(allison, history=History(recordings=[call.fingerprint()]))
    assert verdicts(again.push(GENUINE[5000:])) == ["reject"]


def test_a_replay_after_an_accept_is_found(call):
    assert verdicts(call.push(join(GENUINE, PLAYED))) == ["accept", "reject"]


def test_a_replay_stays_through_speech_claims_and_transfers(call, profile, allison):
    call.push(PLAYED)
    later = [*call.push(GENUINE), call.claim(Reason.NOT_ENROLLED), call.claim(allison)]
    transferred = Call(profile, Policy())
    transferred.inherit(call.state.alarms)
    later += [transferred.claim(allison), *transferred.push(GENUINE)]
    assert {(state.reason, state.alarms.risks) for state in later} == {("replay", ("replay",))}


@pytest.mark.parametrize("since", [GENUINE[:0], GENUINE])
def test_a_late_claim_finds_a_replay_in_what_was_said(profile, allison, enrolled, since):
    call = Call(profile, Policy())
    call.push(join(ENROLMENT[:120000], since))
    state = call.claim(allison, history=History(recordings=[enrolled]))
    assert (state.reason, state.first_accept_s) == ("replay", None)


@pytest.mark.parametrize("is_late", [False, True])
def test_a_suspect_is_not_cleared_while_an_agent_talks(profile, allison, carlo, is_late):
    too_short = [fingerprint_of(profile.extractor().whole(GENUINE[:16000]))]  # to be proof
    call = Call(profile, Policy())
    call.set_agents(Gallery(profile, {"carlo": carlo}))
    call.claim(allison, history=History(recordings=[] if is_late else too_short))
    found = call.push(join(GENUINE[:32000], voice("carlo", 25, 45)))
    if is_late:
        found = [call.claim(allison, history=History(recordings=too_short))]
    assert verdicts(found) == []
    assert call.push(voice("allison-call", 40, 60))[-1].decision == "accept"


def test_a_damaged_fingerprint_leaves_the_claim_as_it_was(call, carlo, enrolled):
    with pytest.raises(ValueError, match="damaged"):
        call.claim(carlo, history=History(recordings=[enrolled[:-1]]))
    assert call.push(PLAYED)[-1].reason == "replay"


@pytest.mark.parametrize(
    "parts", [(GREETING, GENUINE), (GENUINE, GREETING, voice("allison-call", 48, 56))]
)
def test_a_prompt_that_was_stored_is_no_replay(call, profile, allison, parts):
    call.claim(
        allison, history=History(recordings=[fingerprint_of(profile.extractor().whole(GREETING))])
    )
    last = call.push(join(*parts))[-1]
    assert (last.decision, last.alarms.risks) == ("accept", ())


def test_the_fingerprint_of_a_call_leaves_out_other_people(call):
    assert call.fingerprint() == b""
    call.push(join(GREETING, GENUINE))
    assert holds(call.fingerprint(), GENUINE[:40000])
    assert not holds(call.fingerprint(), GREETING)


def test_the_fingerprint_of_a_call_leaves_out_known_agents(call, profile, allison):
    call.push(GENUINE)
    call.set_agents(Gallery(profile, {"allison": allison}))
    assert call.fingerprint() == b""
