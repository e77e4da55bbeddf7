"""The records of calls, on SQLite and on PostgreSQL. These calls are made up."""

import asyncio
import csv
import dataclasses
import io
import json
import time
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from recorded import MadeUpCall
from streamd.base.settings import Settings
from streamd.calls import recorder
from streamd.calls.async_store import AsyncStore
from streamd.calls.metrics import Metrics
from streamd.calls.recorder import Recorder
from streamd.cli import app
from streamd.speakers.local import Local
from streamd.store import backup, call_records, outbox, rights, voices
from streamd.store.rights import AuditEvent
from streamd.store.voices import Kind
from streamd.wire import requests
from streamd.wire.webhooks import Webhook
from support import refused, short_folder


@pytest.fixture(params=["sqlite", "postgres"])
def local(request, home):
    database = request.getfixturevalue("postgres") if request.param == "postgres" else ""
    with Local(Settings(home=str(home), database=database)) as local:
        yield local


def enrol(local, *names):
    with local.records.vault.write() as t:
        for name in names:
            voices.add(t, Kind.SPEAKER, name, {"model": b"x"}, None, speech_s=20)


def found(local, **filters):
    return [record.call_id for record in local.history(**filters)]


def test_a_record_tells_the_whole_call_through_a_transfer():
    call = MadeUpCall("c", "ann").hear("accept", 5).hear("reject", 3, speaker_changes=1)
    call.claim("joint").hear("accept", 2, holder="Bo").hear("accept", 1, "stream_closed")
    call.state = dataclasses.replace(call.state, audio_s=-1)  # the next stream starts at 0
    call.hear("undecided", 3, "end", risks=("replay",))
    record = call.history.whole().record
    assert (record.audio_s, record.streams, record.first_accept_s) == (14, 2, 1)
    assert (record.accepted_s, record.rejected_s, record.outcome) == (7, 3, "undecided")
    assert [(c.speaker_id, c.holder, c.audio_s) for c in record.claims] == [
        ("ann", None, 0),
        ("joint", "Bo", 9),
        ("joint", None, 12),
    ]
    assert [voice.audio_s for voice in record.voices] == [0, 5]
    timeline = call.history.whole().timeline()
    assert [moment.audio_s for moment in timeline] == [*range(13), 12, 13, 14]
    assert [moment.speaker_id for moment in timeline[8:10]] == ["ann", "joint"]


def test_a_long_call_has_a_bounded_timeline_that_keeps_its_changes():
    call = MadeUpCall("c", "ann").hear("accept", 9000).hear("reject", 1).hear("accept", 9000)
    timeline = call.history.whole().timeline()
    assert len(timeline) < 2700
    assert [moment.audio_s for moment in timeline if moment.decision == "reject"] == [9001]


def test_every_filter_and_pair_of_filters_with_paging(local):
    MadeUpCall("good", "ann").hear("accept", 4, "end").save(local)
    MadeUpCall("bad", "ann").hear("reject", 4, "end", risks=("replay", "x")).save(local)
    between = datetime.now(UTC).isoformat()
    MadeUpCall("back", "bo").hear("reject").claim("ann").hear("accept", 2, "end").save(local)
    MadeUpCall("stopped", "bo").hear("accept", 8, "shutdown").save(local)
    MadeUpCall("good").hear("undecided", 1, "idle").save(local)
    today = between[:10]
    cases = [
        ({"limit": 2}, ["good", "stopped", "back", "bad", "good"]),
        ({"call_id": "good"}, ["good", "good"]),
        ({"call_id": "good", "speaker_id": "ann"}, ["good"]),
        ({"speaker_id": "bo"}, ["stopped", "back"]),
        ({"speaker_id": "ann", "outcome": "accept", "limit": 1}, ["back", "good"]),
        ({"speaker_id": "ann", "risk": "replay"}, ["bad"]),
        ({"outcome": "cut_off"}, ["stopped"]),
        ({"risk": "any", "limit": 1}, ["back", "bad"]),
        ({"risk": "rejected_earlier", "outcome": "accept"}, ["back"]),
        ({"since": between, "outcome": "accept"}, ["back"]),
        ({"until": between}, ["bad", "good"]),
        ({"since": today, "until": today, "risk": "x"}, ["bad"]),
        ({"until": "1960-01-01", "since": "1950-01-01"}, []),
    ]
    for filters, expected in cases:
        assert found(local, **filters) == expected, filters
    for wrong in (
        {"since": "monday"},
        {"outcome": "rejected"},
        {"since": today, "until": "2001-01-01"},
    ):
        with refused("bad_request"):
            found(local, **wrong)

    latest, first = local.history(call_id="good")
    assert (local.show_call("good"), local.show_call("good", first.record)) == (latest, first)
    with refused("unknown_call"):
        local.show_call("bad", first.record)
    day = local.overview(first.started)
    assert (day.calls, day.claimed, day.verified, day.median_to_verify_s) == (5, 4, 2, 1)
    assert day.outcomes == {"accept": 2, "reject": 1, "cut_off": 1, "undecided": 1}
    assert day.risks == {"replay": 1, "x": 1, "rejected_earlier": 1}
    assert (len(day.hours), day.hours[0].outcomes) == (24, day.outcomes)

    local.records.settings = replace(local.records.settings, call_days=1e-9)
    assert found(local) == []
    local.records.tidy()
    local.records.settings = replace(local.records.settings, call_days=1)
    assert found(local) == []


def test_a_dead_node_s_call_is_cut_off_with_all_that_its_journal_held(local, monkeypatch):
    call = MadeUpCall("c", "ann").hear("accept", 2).save(local, "far")
    call.hear("accept", 3).journal(local, "far").hear("accept", 1).journal(local, "far")
    assert (local.show_call("c").outcome, local.show_call("c").audio_s) == ("in_progress", 6)
    assert local.ask(requests.ShowCall("c")).call.reason == "stale"
    monkeypatch.setattr(call_records, "_SILENT_S", -1)
    reply = local.ask(requests.ShowCall("c"))
    assert (reply.record.outcome, reply.record.accepted_s) == ("cut_off", 5)
    assert (reply.call.decision, reply.call.summary.ended_by) == ("undecided", "cut_off")
    assert [moment.audio_s for moment in local.timeline("c")] == list(range(7))
    with local.records.vault.read() as t:
        assert call_records.load(t, [reply.record.record])[0].alarms.looks == 6
    assert [entry.call_id for entry in local.audit(outcome="cut_off")] == ["c"]


def test_a_node_that_only_seemed_dead_takes_its_calls_back(local, monkeypatch):
    def outcome():
        with local.records.vault.read() as t:
            return call_records.load(t, [call.history.id])[0].record.outcome

    async def story():
        store = AsyncStore(local.records)
        silent, other = Recorder(store, Metrics()), Recorder(store, Metrics())
        silent.node = "far"
        silent.note(call.history, call.history.last, call.state.alarms)
        for _ in range(2):
            await silent.flush()
        monkeypatch.setattr(call_records, "_SILENT_S", -1)
        monkeypatch.setattr(recorder, "_JOURNAL_EVERY_S", 0)
        seen = []
        for step in (other.cut_off_others, other.cut_off_others, silent.flush, silent.flush):
            await step()
            seen.append(outcome())
        store.close()
        return seen

    call = MadeUpCall("c", "ann").hear("accept")
    assert asyncio.run(story()) == ["in_progress", "cut_off", "cut_off", "in_progress"]


def test_records_follow_export_erasure_and_backups(local, tmp_path):
    enrol(local, "Edith", "Other")
    MadeUpCall("both", "Other").claim("Edith").hear("accept", 2, "end").save(local)
    MadeUpCall("held", "Edith").hear("accept", 2, "end", holder="Bobby").save(local)
    going = MadeUpCall("going", "Edith").hear("accept")
    with local.records.vault.write() as t:
        outbox.post(t, [Webhook("call.ended", "held", "Edith", "Bobby", {})])
    held = local.export("Edith")
    assert [record.call_id for record in held.calls] == ["both"]
    assert held.timelines and "Other" not in str(held)
    assert [record.call_id for record in local.export("Edith", "Bobby").calls] == ["held"]

    vault = local.records.vault
    backup.backup(vault, tmp_path / "before", "test")
    local.delete("Edith")
    enrol(local, "Edith")
    going.hear("accept", 1, "end").save(local)
    backup.backup(vault, tmp_path / "after", "test")

    def holds_names(site):
        with site.records.vault.write() as t:
            text = f"{outbox.take(t, '', 9)}"
        text += f"{list(site.history())} {site.timeline('both')}"
        assert "Other" in text
        return "Edith" in text or "Bobby" in text

    assert not holds_names(local) and found(local, speaker_id="Edith") == []
    for order in (["before"], ["before", "after"], ["after", "before"]):
        with short_folder() as folder:
            key = str(vault.keyring.path)
            with Local(Settings(home=str(folder), key_file=key)) as site:
                for name in order:
                    backup.restore(site.records.vault, tmp_path / name, "test", folder)
                assert holds_names(site) == (order == ["before"])


def test_the_audit_trail_has_the_same_filters_and_notes_who_looked(local):
    enrol(local, "ann")
    outcomes = {"a": "accept (match); ended by end", "r": "reject (replay); risk replay_2"}
    with local.records.vault.write() as t:
        rights.record(t, AuditEvent("enroll", "test", "ann", time=time.time() - 3 * 86400))
        for call_id, outcome in outcomes.items():
            rights.record(t, AuditEvent("call", "test", "ann", call_id, outcome=outcome))
    yesterday = datetime.fromtimestamp(time.time() - 86400, UTC).date().isoformat()
    cases = [
        ({"call_id": "r"}, ["r"]),
        ({"outcome": "accept"}, ["a"]),
        ({"risk": "replay"}, []),
        ({"risk": "replay_2"}, ["r"]),
        ({"risk": "any"}, ["r"]),
        ({"until": yesterday}, [None]),
        ({"since": yesterday, "newest_first": True, "limit": 1}, ["r", "a"]),
    ]
    for filters, expected in cases:
        assert [entry.call_id for entry in local.audit("ann", **filters)] == expected, filters
    MadeUpCall("c", "ann").hear("accept", 1, "end").save(local)
    local.by = "Dana"
    local.show("ann"), local.show_call("c"), found(local, speaker_id="ann")
    views = list(local.audit("ann"))[3:]
    assert [entry.action for entry in views] == ["view", "view_call", "view_calls"]
    assert all(entry.actor.endswith("for Dana") for entry in views)


def test_ids_are_found_whatever_their_case_and_mistyped_ones_are_named(local):
    enrol(local, "Иван", "Émile", "cust-011", "Straße", "100%_")
    for search, name in {
        "иван": "Иван",
        "e\u0301mile ": "Émile",
        "STRASSE": "Straße",
        "%_": "100%_",
    }.items():
        assert [record.id for record in local.speakers(search)] == [name]
    for typo in ("Cust-011", "cust-011 "):
        with pytest.raises(Exception, match=r"nothing is held .* did you mean 'cust-011'"):
            local.delete(typo)
        reply = local.ask(requests.OptOut(typo))
        assert (reply.erased, reply.similar) == (False, ["cust-011"])
    assert local.opt_out("cust-011")
    assert [(r.id, r.status) for r in local.speakers("CUST-011")] == [("cust-011", "opted_out")]


def test_the_commands_need_no_daemon(home):
    with Local(Settings(home=str(home))) as local:
        MadeUpCall("=1+1", "Zoë, A").hear("reject", 2, "end").save(local)
        MadeUpCall("left", "ann").hear("accept", 2).save(local).journal(local)

    def run(*arguments):
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0
        return result.output

    table = run("calls", "list", "--limit", "1")
    assert "cut_off" in table and "=1+1" not in table
    assert "=1+1" in run("calls", "list", "--after", table.split("--after ")[1].strip())
    text = run("calls", "list", "--csv", "--outcome", "reject").removeprefix("\ufeff")
    (row,) = csv.DictReader(io.StringIO(text))
    assert (row["call_id"], row["speaker_id"]) == ("'=1+1", "Zoë, A")
    assert "ended_by: cut_off" in run("calls", "show", "left")
    assert len(json.loads(run("calls", "show", "left", "--json"))["timeline"]) == 3
    assert "view_call" in run("audit", "--call", "left", "--action", "view_call", "--csv")
    assert "nothing was erased" in run("speakers", "opt-out", "nobody", "--yes")
