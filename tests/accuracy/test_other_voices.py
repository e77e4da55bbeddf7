"""Known agents, recorded prompts and joint accounts, on the bundled voices."""

import pytest

from streamd_pipeline.call import Call
from streamd_pipeline.decision.state import Policy
from streamd_pipeline.evidence.gallery import Gallery
from support import join, verdicts, voice

ALLISON, CARLO = voice("allison-call", 21, 33), voice("carlo", 27, 45)


@pytest.fixture
def call(profile):
    return Call(profile, Policy(stale_after_s=10))


def test_an_announcement_is_no_evidence_against_the_caller(call, profile, allison, carlo):
    call.set_agents(Gallery(profile, {"prompt": carlo}))
    call.claim(allison)
    found = call.push(join(CARLO[:64000], ALLISON, CARLO[64000:]))
    assert verdicts(found) == ["accept"]
    assert not found[-1].alarms.ever_rejected


def test_an_agent_never_keeps_an_accept_alive(call, profile, allison, carlo):
    call.set_agents(Gallery(profile, {"carlo": carlo}))
    call.claim(allison)
    found = call.push(join(ALLISON, CARLO))
    assert (verdicts(found), found[-1].reason) == (["accept"], "stale")


@pytest.mark.parametrize(("own_agents", "expected"), [((), []), (["carlo"], ["accept"])])
def test_an_agent_is_accepted_on_their_own_account_only(call, profile, carlo, own_agents, expected):
    call.set_agents(Gallery(profile, {"carlo": carlo}))
    call.claim(carlo, own_agents=own_agents)
    assert verdicts([*call.push(CARLO), call.finish()]) == expected


def test_listing_an_agent_withdraws_their_accept(call, profile, carlo):
    call.claim(carlo)
    assert call.push(CARLO)[-1].decision == "accept"
    assert call.set_agents(Gallery(profile, {"carlo": carlo})).decision == "undecided"


def test_one_holder_may_hand_the_phone_to_another(call, allison, carlo):
    call.claim(allison, {"carlo": carlo})
    found = call.push(join(ALLISON, CARLO))
    assert verdicts(found) == ["accept"]
    holders = [state.holder for state in found if state.decision == "accept"]
    assert (holders[0], holders[-1], found[-1].alarms.speaker_changes) == (None, "carlo", 0)
    assert "accept" not in verdicts(call.push(voice("ivrvoice", 0, 15))[5:])
