"""What a daemon with default settings remembers of calls, and what that does to later ones."""

import itertools
import re
import time
from dataclasses import replace

import numpy as np
import pytest
import sqlalchemy

from recorded import MadeUpCall, wait_until_remembered
from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.demo.launch import launched
from streamd.speakers import memory
from streamd.speakers.local import Local
from streamd.speakers.verify import verify
from streamd.store import backup, schema, traces, voices
from streamd.store.vault import Vault
from streamd.wire.requests import Confirm
from streamd_pipeline.decision.history import MOST_LESSONS, RECORDING, Digest
from support import eventually, refused, short_folder, until, voice

ENROLMENT = voice("allison-enrol").tobytes()
CUSTOMER, AGAIN = voice("allison-call", 36, 60).tobytes(), voice("allison-call", 12, 24).tobytes()
THIEF = voice("carlo", 28, 36).tobytes()
NUMBERS = itertools.count()
HEARD = Digest(9, None, {"model": {"embedding": np.ones(2)}}, None)


@pytest.fixture(scope="module")
def daemon():
    with short_folder() as folder, launched(folder, most_attempts=3, valid_for_s=60):
        yield folder


@pytest.fixture
def account(client):
    """Makes accounts of Allison's, which are erased afterwards with all that they remember."""
    made = []

    def enrol():
        made.append(f"account-{next(NUMBERS)}")
        client.enroll(made[-1], ENROLMENT, override="one voice has many ids here")
        return made[-1]

    yield enrol
    for name in made:
        client.delete(name)


def call(client, speaker_id, pcm):
    client.start(call_id := f"call-{next(NUMBERS)}", speaker_id)
    client.send(call_id, pcm)
    last = client.end(call_id)
    wait_until_remembered(client)
    return last


def test_the_enrolment_and_earlier_calls_are_replays(client, account):
    name = account()
    first = call(client, name, CUSTOMER)
    assert (first.decision, first.risks) == ("accept", ())
    for recording in (CUSTOMER[64_000:], ENROLMENT[100_000:300_000]):
        event = call(client, name, recording)
        assert (event.reason, event.summary.first_accept_s) == ("replay", None)
        assert "replay" in event.risks and "heard before" in event.message
    with refused("not_confirmed"):
        client.confirm(event.call_id)
    assert call(client, name, AGAIN).decision == "accept"


def test_failures_lock_an_account_until_a_call_is_confirmed(client, account):
    name = account()
    call(client, name, THIEF[:8000])  # too short to count
    failures = [call(client, name, THIEF) for _ in range(3)]
    assert [event.risks for event in failures] == [(), (), ("repeated_attempts",)]
    assert client.show(name).failed_attempts == 3
    with refused("not_confirmed"):
        client.confirm(failures[-1].call_id)

    client.start("locked", name)
    client.send("locked", CUSTOMER)
    locked = client.hold("locked", False)
    assert (locked.decision, locked.reason, locked.llr) == ("undecided", "too_many_attempts", 0)
    assert not locked.ever_rejected
    assert client.confirm("locked")
    last = client.end("locked")
    assert (last.decision, last.risks) == ("accept", ())
    wait_until_remembered(client)
    record = client.show(name)
    assert record.failed_attempts == 0
    assert [(lesson.call_id, lesson.confirmed) for lesson in record.learnt] == [("locked", True)]


def test_calls_side_by_side_get_no_fresh_chances(client, account):
    name = account()
    for number in range(4):
        client.start(f"side-{number}", name)
    for number in range(3):
        client.send(f"side-{number}", THIEF)
    eventually(lambda: client.state("side-3").reason == "too_many_attempts")
    for number in range(4):
        client.end(f"side-{number}")


def test_a_sure_call_teaches_and_that_can_be_undone(client, account, daemon):
    name = account()

    def llr():
        pcm = voice("allison-call", 24, 34)
        return list(verify(Settings(home=str(daemon)), name, "file", pcm))[-1].llr

    before, event = llr(), call(client, name, CUSTOMER)
    assert [lesson.call_id for lesson in client.show(name).learnt] == [event.call_id]
    assert [entry.call_id for entry in client.audit(name) if entry.action == "learn"] == [
        event.call_id
    ]
    assert any(part.startswith("lesson") for part in client.export(name).voiceprint)
    assert llr() != before
    client.unlearn(name)
    assert (client.show(name).learnt, llr()) == ([], before)


def test_a_risk_from_elsewhere_withdraws_the_accept_for_good(client, account):
    name = account()
    with client.subscribe("cloned") as feed:
        client.start("cloned", name)
        client.send("cloned", CUSTOMER[:200_000])
        until(feed, lambda event: event.decision == "accept")
    with refused("bad_request"):
        client.add_risk("cloned", "replay")
    assert client.add_risk("cloned", "synthetic_voice").reason == "risk"
    with refused("not_accepted"):
        client.enroll_from_call("newcomer", "cloned")
    client.send("cloned", CUSTOMER[200_000:])
    last = client.end("cloned")
    assert (last.decision, last.reason, last.risks) == ("undecided", "risk", ("synthetic_voice",))
    wait_until_remembered(client)
    assert client.show(name).learnt == []


def test_one_voice_on_several_accounts_is_linked_and_can_be_watched(client, account):
    names = [account() for _ in range(3)]
    parts = [voice("carlo", start, start + 15).tobytes() for start in (0, 15, 30)]
    first, second = call(client, names[0], parts[0]), call(client, names[1], parts[1])
    assert (first.risks, second.risks) == ((), ("voice_on_other_accounts",))
    (group,) = client.fraud_groups()
    assert [each.call_id for each in group.calls] == [first.call_id, second.call_id]

    client.enroll("carlo", voice("carlo", 0, 25).tobytes())
    with refused("voice_on_other_accounts"):
        client.watch("ring", group=group.id)
    client.delete("carlo")
    client.watch("ring", group=group.id)
    assert client.fraud_groups() == []
    assert call(client, names[2], parts[2]).watchlist_hit == "ring"

    with refused("two_voices"):
        client.watch("ring", CUSTOMER, add=True)
    (before,) = client.watchlist()
    assert client.watch("ring", parts[2], add=True) > before.speech_s + 10
    client.unwatch("ring")


@pytest.fixture
def taught(allison):
    """A store in which Allison has called twelve times, and a stranger once."""
    lesson = {model: part for model, part in allison.items() if "embedding" in part}
    digest = Digest(9, None, lesson, None, is_certain=True, fingerprint=b"marks")
    with Local(Settings(step_down=False)) as local:
        local.enroll("allison", ENROLMENT)
        settings, now = local.records.settings, time.time()
        with local.records.vault.write() as t:
            for number in range(12):
                memory.remember(t, settings, memory.Visit("allison", str(number), now), digest, "")
            visit = memory.Visit("allison", "stranger", now)
            memory.remember(t, settings, visit, Digest(stranger=allison), "")
            memory.count_attempt(t, visit, has_failed=True)
        yield local


def recalled(vault):
    with vault.read() as t:
        found = memory.recall(t, Settings(), "allison")
    return len(found.lessons.get(None, ())), len(found.recordings), found.attempts.failed


def kinds(vault):
    with vault.read() as t:
        return {trace.kind for trace in traces.find(t, list(traces.Kind))}


def test_what_is_remembered_is_bounded_and_survives_a_new_key_and_a_backup(taught, tmp_path):
    vault = taught.records.vault
    backup.rotate(vault, "test")
    assert recalled(vault) == (MOST_LESSONS, memory.MOST_RECORDINGS, 1)
    with vault.read() as t:
        sealed = [trace.sealed for trace in traces.find(t, list(traces.Kind)) if trace.sealed]
        assert all(data.startswith(t.header.key.encode()) for data in sealed)
    backup.backup(vault, tmp_path / "backup", "test")
    with Vault(tmp_path / "new.db", vault.keyring) as other:
        backup.restore(other, tmp_path / "backup", "test", tmp_path)
        assert recalled(other) == (MOST_LESSONS, memory.MOST_RECORDINGS, 0)
        assert kinds(other) == {"lesson", "recording"}


def test_what_is_remembered_wears_off_and_goes_with_the_voiceprint(taught):
    vault = taught.records.vault
    with vault.write() as t:
        t.execute(schema.traces.update().values(time=time.time() - 73 * 3600))
    assert recalled(vault)[2] == 0
    taught.records.tidy()
    assert kinds(vault) == {"lesson", "recording"}
    taught.enroll("allison", CUSTOMER, replace=True)
    assert kinds(vault) == {"recording"}
    taught.opt_out("allison")
    with vault.write() as t:  # a call that ends afterwards
        visit = memory.Visit("allison", "late", time.time())
        memory.remember(t, Settings(), visit, Digest(fingerprint=b"marks"), "")
    assert kinds(vault) == set()


def test_a_group_s_entry_says_when_the_profile_cannot_use_it(taught):
    with taught.records.vault.read() as t:
        (stranger,) = traces.listed(t, traces.Kind.STRANGER)
    taught.watch("ring", group=stranger.mark, override="it is the customer's own voice")
    assert [entry.status for entry in taught.watchlist()] == ["watched"]
    with Local(Settings(profile="gmm-minimal")) as other:
        assert [entry.status for entry in other.watchlist()] == ["needs_enrolment"]


def test_the_next_owner_of_an_expired_id_gets_nothing_of_the_last_one(taught):
    with taught.records.vault.write() as t:
        t.execute(schema.voices.update().values(used=0))
    taught.enroll("allison", voice("carlo", 0, 25).tobytes())
    assert kinds(taught.records.vault) == set()


@pytest.fixture(params=["sqlite", "postgres"])
def local(request, home):
    """A store with two made-up speakers."""
    database = request.getfixturevalue("postgres") if request.param == "postgres" else ""
    with Local(Settings(home=str(home), database=database)) as local:
        with local.records.vault.write() as t:
            for name in ("ann", "bo"):
                voices.add(t, voices.Kind.SPEAKER, name, {}, None, speech_s=20)
        local.records.models = tuple
        yield local


def leave(local, visit, digest):
    with local.records.vault.write() as t:
        memory.remember(t, local.records.settings, visit, digest, "")


def test_only_the_latest_call_and_claim_of_an_id_can_be_confirmed(local):
    first = MadeUpCall("line-1", "ann").hear("undecided", 9).save(local, "far")
    first.journal(local, "far")
    leave(local, memory.Visit("ann", "line-1", time.time()), HEARD)
    first.claim("bo").hear("undecided", 1, "end").save(local, "far")
    with refused("unknown_call"):
        local.confirm("line-1")
    with local.records.vault.write() as t:
        t.execute(schema.traces.update().values(time=time.time() - 60))
    MadeUpCall("line-1", "ann").hear("undecided", 9).save(local, "far").journal(local, "far")
    with pytest.raises(StreamdError, match="on another node"):
        local.confirm("line-1")
    leave(local, memory.Visit("ann", "line-1", time.time()), HEARD)
    with refused("not_confirmed"):
        local.ask(Confirm("line-1", first.history.id))
    assert local.show("ann").learnt == []


def test_a_confirmation_uses_the_best_stream_and_is_undone_by_a_later_doubt(local):
    visit, too_short = memory.Visit("ann", "c", time.time()), Digest(1)
    leave(local, visit, too_short)
    assert not local.confirm("c")
    for digest in (HEARD, too_short):
        leave(local, visit, digest)
    assert local.confirm("c")
    leave(local, visit, HEARD)
    assert [lesson.confirmed for lesson in local.show("ann").learnt] == [True]
    leave(local, visit, Digest(objection="the call has the risk cloned", is_doubtful=True))
    assert local.show("ann").learnt == []
    assert ["cloned" in entry.outcome for entry in local.audit(action="unlearn")] == [True]
    with refused("not_confirmed"):
        local.confirm("c")


@pytest.mark.parametrize("local", ["sqlite"], indirect=True)
def test_a_call_reads_nothing_of_other_accounts(local):
    def explain(_connection, cursor, statement, values, *_):
        if "FROM traces" in statement:
            plans.extend(cursor.connection.execute(f"EXPLAIN QUERY PLAN {statement}", values))

    plans, engine = [], local.records.vault._database._engine
    sqlalchemy.event.listen(engine, "before_cursor_execute", explain)
    digest = replace(HEARD, is_certain=True, fingerprint=b"marks")
    leave(local, memory.Visit("ann", "c", time.time()), digest)
    assert local.confirm("c") and local.show("ann").learnt
    assert plans and not [plan for plan in plans if re.search("SCAN|ix_traces_kind", plan[-1])]


def test_a_voiceprint_of_the_first_release_gets_its_fingerprint(client, account, daemon):
    name = account()
    with Vault.of(Settings(home=str(daemon))) as vault, vault.write() as t:
        assert t.execute(schema.parts.delete().where(schema.parts.c.model == RECORDING)).rowcount
    assert call(client, name, ENROLMENT[:200_000]).reason == "replay"


def test_a_prompt_that_was_taken_for_a_stranger_does_not_mark_other_calls(client, account):
    prompt = voice("carlo", 0, 12).tobytes()
    call(client, account(), prompt)
    name = account()
    with client.subscribe("greeted") as feed:
        client.start("greeted", name)
        client.send("greeted", prompt + CUSTOMER)
        client.end("greeted")
        events = until(feed)
    assert any(event.risks for event in events)
    assert (events[-1].decision, events[-1].risks) == ("accept", ())
    wait_until_remembered(client)
    assert client.fraud_groups() == []
