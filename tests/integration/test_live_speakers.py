"""A voiceprint's life, as live calls feel it."""

import pytest
from msgspec.structs import replace

from streamd.base.settings import Settings
from streamd.client import Client
from streamd.demo.launch import launched
from streamd.speakers.local import Local
from streamd.wire.requests import Enroll
from support import FORGETFUL, eventually, refused, short_folder, until, voice

ALLISON, CARLO = voice("allison-enrol").tobytes(), voice("carlo", 0, 25).tobytes()
CUSTOMER, MORE = voice("allison-call", 34, 46).tobytes(), voice("allison-call", 0, 20).tobytes()
THIEF = voice("carlo", 28, 44).tobytes()
SHARED = "these tests give one voice many ids"


@pytest.fixture(scope="module")
def daemon():
    """Its store was filled under another profile."""
    with short_folder() as folder:
        with Local(Settings(home=str(folder), profile="gmm-minimal")) as local:
            local.enroll("unclaimed", ALLISON)
            local.watch("old fraudster", voice("ivrvoice", 0, 25).tobytes())
        with launched(folder, enrol_s=18, **FORGETFUL):
            yield folder


def call(client, call_id, speaker_id, pcm):
    """The state once all of it has been heard."""
    client.start(call_id, speaker_id)
    client.send(call_id, pcm)
    return client.hold(call_id, False)


def outcome(feed):
    def is_over():
        feed.receive(0.05)
        return feed.enrolments and feed.enrolments[-1].state != "listening"

    eventually(is_over)
    return feed.enrolments[-1]


def test_the_watchlist_is_rebuilt_before_the_first_call_and_speakers_later(client):
    assert (
        call(client, "old", None, voice("ivrvoice", 26, 44).tobytes()).watchlist_hit
        == "old fraudster"
    )
    eventually(lambda: any(m.startswith("voice-") for m in client.export("unclaimed").voiceprint))


def test_a_call_enrols_and_is_never_accepted_against_itself(client):
    with client.subscribe("first") as feed:
        client.start("first", "new")
        assert (
            client.enroll_from_call("new", "first", consent="spoken", override=SHARED).state
            == "listening"
        )
        with refused("conflict"):
            client.enroll_from_call("other", "first")
        client.send("first", ALLISON)
        assert outcome(feed).state == "enrolled"
        progress = [event.speech_s for event in feed.enrolments][:-1]
        assert progress == sorted(progress) and len(progress) > 8
    client.send("first", CUSTOMER)
    assert client.claim("first", "new").reason == "enrolled_this_call"
    client.end("first")
    assert call(client, "second", "new", MORE + CUSTOMER).decision == "accept"
    before = client.show("new")
    client.end("second")
    last = eventually(
        lambda: [entry for entry in client.audit("new") if entry.call_id == "second"]
    )[0]
    assert last.outcome.startswith("accept (match)")
    after = client.show("new")
    assert (after.enrolled, after.consent) == (
        before.enrolled,
        "spoken",
    ) and after.expires > before.expires


def test_a_file_enrolled_during_a_call_may_have_come_from_it(client):
    call(client, "uploaded", "upload", CUSTOMER)
    client.enroll("upload", ALLISON, override=SHARED)
    assert client.state("uploaded").reason == "enrolled_this_call"


def test_a_call_that_ends_too_soon_is_refused(client):
    with client.subscribe("brief") as feed:
        client.start("brief")
        client.enroll_from_call("brief", "brief")
        client.send("brief", ALLISON[:80000])
        client.end("brief")
        assert outcome(feed).error == "too_little_speech"


def test_a_change_needs_an_accept_or_an_override(client):
    client.enroll("victim", ALLISON, override=SHARED)
    enrolled = client.show("victim").enrolled
    call(client, "thief", "victim", THIEF)
    with refused("not_accepted"):
        client.enroll_from_call("victim", "thief", replace=True)
    with client.subscribe("handed over") as feed:
        call(client, "handed over", "victim", CUSTOMER)
        client.enroll_from_call("victim", "handed over", replace=True)
        client.send("handed over", THIEF)
        assert outcome(feed).error == "not_accepted"
    assert client.show("victim").enrolled == enrolled
    client.enroll("carlo", CARLO)
    with client.subscribe("himself") as feed:
        call(client, "himself", "carlo", THIEF)
        client.enroll_from_call("carlo", "himself", add=True)
        client.send("himself", CARLO)
        assert outcome(feed).speech_s > 35
    with client.subscribe("thief") as feed:
        client.enroll_from_call("victim", "thief", replace=True, override="seen in the branch")
        client.send("thief", CARLO)
        assert outcome(feed).state == "enrolled"
    trail = [entry for entry in client.audit("victim") if entry.action != "same_voice"]
    assert [e.outcome for e in trail if e.action == "refuse"] == ["not_accepted"] * 2
    last = trail[-1]
    assert (last.action, last.note) == ("replace", "override: seen in the branch")


def test_erasure_reaches_a_live_call_from_the_daemon_and_from_outside(client, daemon):
    for name in ("deleted", "objector"):
        client.enroll(name, ALLISON, override=SHARED)
        assert call(client, name, name, CUSTOMER).decision == "accept"
    client.delete("deleted")
    assert client.state("deleted").reason == "not_enrolled"
    with client.subscribe("objector") as feed, Local(Settings(home=str(daemon))) as local:
        local.opt_out("objector")
        until(feed, lambda event: event.reason == "opted_out")
    client.end("deleted")
    assert {entry.speaker_id[0] for entry in client.audit("deleted")} == {"~"}


def test_a_deletion_stops_an_enrolment_that_is_under_way(client):
    client.enroll("leaver", ALLISON, override=SHARED)
    with client.subscribe("leaving") as feed:
        client.start("leaving")
        client.enroll_from_call("leaver", "leaving", replace=True, override="asked for it")
        client.delete("leaver")
        client.send("leaving", ALLISON)
        assert outcome(feed).error == "conflict"
    assert not list(client.speakers("leaver"))


def test_a_search_of_a_call_leaves_out_whoever_was_enrolled_during_it(client):
    client.start("searched")
    client.send("searched", ALLISON)
    client.enroll("meanwhile", ALLISON, override=SHARED)
    found = client.identify(call_id="searched", speaker_id="meanwhile")
    assert not found.accepted
    assert "meanwhile" not in [candidate.speaker_id for candidate in found.candidates]
    client.delete("meanwhile")


def test_a_live_voice_is_identified_then_watched_and_the_hit_outlasts_a_transfer(client, daemon):
    june = voice("june", 0, 45).tobytes()
    client.enroll("june", june[:400_000])
    with client.subscribe("watched") as feed:
        with Client(daemon) as sender:
            assert call(sender, "watched", "june", june[400_000:]).decision == "accept"
            assert client.identify(call_id="watched").speaker_id == "june"
            client.watch("suspect", call_id="watched")
            hit = until(feed, lambda event: event.watchlist_hit)[-1]
            assert (hit.decision, hit.reason) == ("reject", "watchlist")
        until(feed)
    client.unwatch("suspect")
    assert call(client, "watched", None, CUSTOMER).watchlist_hit == "suspect"
    assert call(client, "cleared", "june", june[400_000:]).decision == "accept"


def test_a_joint_account_names_renews_and_erases_each_holder(client):
    client.enroll("joint", ALLISON, override=SHARED)
    client.enroll("joint", CARLO, holder="Carlo", override=SHARED)
    before = client.show("joint")
    assert call(client, "his", "joint", THIEF).holder == "Carlo"
    for request in (Enroll("joint", add=True), Enroll("joint", holder="June")):
        with refused("not_accepted"):
            client.ask(replace(request, call_id="his"))
    client.hold("his")
    client.end("his")
    entry = eventually(lambda: [e for e in client.audit("joint") if e.action == "call"])[0]
    after = client.show("joint")
    assert (entry.holder, after.expires) == ("Carlo", before.expires)
    assert after.holders[0].expires > before.holders[0].expires

    assert call(client, "hers", "joint", MORE + CUSTOMER).decision == "accept"
    assert call(client, "his again", "joint", THIEF).decision == "accept"
    client.opt_out("joint")
    assert client.state("hers").decision != "accept"
    assert client.state("his again").holder == "Carlo"
    client.opt_in("joint")
    client.enroll("joint", ALLISON, replace=True, override=SHARED)
    assert call(client, "his last", "joint", THIEF).decision == "accept"
    client.delete("joint", "Carlo")
    assert client.state("his last").decision != "accept"

    with client.subscribe("joining") as feed:
        client.start("joining")
        client.ask(Enroll("joint", holder="Carlo", call_id="joining", override="she agreed"))
        client.send("joining", CARLO)
        assert (outcome(feed).state, feed.enrolments[-1].holder) == ("enrolled", "Carlo")
    assert client.claim("joining", "joint").reason == "enrolled_this_call"


def test_an_agent_reaches_live_calls_and_is_accepted_only_on_their_own_account(client, daemon):
    for name in ("swapped", "employee"):
        client.enroll(name, CARLO, override=SHARED)
        assert call(client, name, name, THIEF).decision == "accept"
    client.add_agent("desk 4", CARLO, speaker_id="employee")
    assert "swapped" in client.last_stored.other_ids
    assert client.state("swapped").decision == "undecided"
    assert client.state("employee").decision == "accept"
    with Local(Settings(home=str(daemon))) as local:
        local.remove_agent("desk 4")
    eventually(lambda: client.hold("swapped", False).decision == "accept")
