"""Agents, joint accounts, and the rules that keep an id to its own person. No daemon runs."""

import csv
import json

import pytest
from typer.testing import CliRunner

from streamd.base.settings import Settings
from streamd.cli import app
from streamd.speakers.bulk import FLAGGED, enrol_all
from streamd.speakers.claiming import StoredSite
from streamd.speakers.local import Local
from support import join, refused, tone, verdicts, voice, write

ALLISON, ALLISON_LATER = voice("allison-enrol"), voice("allison-call", 34, 50)
CARLO, CARLO_LATER = voice("carlo", 0, 25), voice("carlo", 28, 44)
JUNE = voice("june", 0, 25)


@pytest.fixture
def local():
    with Local(Settings(step_down=False)) as local:
        yield local


def judged(local, speaker_id, *parts):
    site = StoredSite(local.records)
    call = site.start(site.account(speaker_id))[0]
    return [*call.push(join(*parts)), call.finish()]


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return result.stdout


def test_an_agent_is_a_customer_only_on_their_own_account(local):
    local.enroll("swapped legs", CARLO.tobytes())
    local.add_agent("carlo", CARLO.tobytes(), speaker_id="c-17")
    assert local.last_stored.other_ids == ["swapped legs"]
    assert verdicts(judged(local, "swapped legs", CARLO_LATER)) == []
    with refused("agent_voice"):
        local.enroll("customer", CARLO_LATER.tobytes(), override="please")
    local.delete("swapped legs")
    for own in ("carlo", "c-17"):
        local.enroll(own, CARLO.tobytes())
        assert verdicts(judged(local, own, CARLO_LATER)) == ["accept"]


def test_a_short_prompt_after_a_jingle_gives_no_evidence(local):
    prompt = join(tone(1, 523, 659), tone(1, 587, 784), JUNE[:48000])
    local.enroll("allison", ALLISON.tobytes())
    with refused("too_little_speech"):
        local.add_agent("beep", prompt[:24000].tobytes())
    assert 3 <= local.add_agent("greeting", prompt.tobytes()) < 6.5
    assert judged(local, "allison", prompt)[-1].reason == "not_enough_speech"
    assert verdicts(judged(local, "allison", prompt, ALLISON_LATER)) == ["accept"]


def test_the_agents_commands(local, tmp_path):
    local.enroll("c-17", CARLO.tobytes())
    file = write(tmp_path / "carlo.wav", CARLO_LATER)
    assert "'c-17', where it can no longer be verified" in run("agents", "add", "Zoë", file)
    with refused("speaker_exists"):
        run("agents", "add", "Zoë", file)
    assert "warning" not in run("agents", "add", "Zoë", file, "--replace", "--speaker", "c-17")
    assert json.loads(run("agents", "list", "--json"))["speaker_id"] == "c-17"
    run("agents", "export", "Zoë", tmp_path / "held.zip")
    assert b"speech.flac" in (tmp_path / "held.zip").read_bytes()
    run("agents", "remove", "Zoë", "--yes")
    assert not list(local.agents()) and "Zoë" not in run("audit")


def test_holders_share_a_claim_and_are_told_apart(local, tmp_path):
    local.enroll("joint", ALLISON.tobytes(), consent="hers")
    run("enroll", "joint", write(tmp_path / "c.wav", CARLO), "--holder", "Carlo")
    assert "holders: Carlo (enrolled)" in run("speakers", "show", "joint")
    assert local.show("joint", "Carlo").consent is None
    found = judged(local, "joint", ALLISON_LATER, CARLO_LATER)
    assert (verdicts(found), found[-1].holder) == (["accept"], "Carlo")
    named = local.identify(CARLO_LATER.tobytes(), speaker_id="joint")
    assert (named.speaker_id, named.holder, named.accepted) == ("joint", "Carlo", True)
    with refused("speaker_exists"):
        local.enroll("joint", JUNE.tobytes(), holder="Carlo")
    assert "Carlo) is still enrolled" in run("speakers", "opt-out", "joint", "--yes")
    local.opt_in("joint")
    with refused("speaker_exists"):  # the account is in use, though its first place is free
        local.enroll("joint", JUNE.tobytes())
    run("speakers", "opt-out", "joint", "--holder", "Carlo", "--yes")
    with refused("opted_out"):
        local.enroll("joint", CARLO.tobytes(), holder="Carlo")


def test_a_voice_is_flagged_on_a_second_id_and_refused_on_a_third(local, tmp_path):
    for name in ("a", "b", "c"):
        write(tmp_path / f"list/{name}.wav", CARLO_LATER)
    counts = enrol_all(local, tmp_path / "list", results := tmp_path / "results.csv", False, None)
    assert counts == {"enrolled": 2, FLAGGED: 1, "voice_on_other_accounts": 1}
    with results.open(encoding="utf-8-sig") as file:
        assert "under 'a'" in list(csv.DictReader(file))[1]["message"]
    trail = [(e.action, e.speaker_id, e.other_id) for e in local.audit()]
    assert {("same_voice", "b", "a"), ("refuse", "c", None)} < set(trail)
    local.enroll("c", CARLO_LATER.tobytes(), override="he has three")
    assert local.last_stored.other_ids == ["a", "b"]
    local.enroll("a", CARLO_LATER.tobytes(), replace=True)  # the voice is not new there


def test_ids_that_other_cores_enrol_meanwhile_are_counted(local, monkeypatch):
    search = local.registrar.search
    owners = search.owners

    def overtaken(probe):
        found = owners(probe)
        with Local(local.records.settings) as other:
            for name in ("a", "b"):
                other.enroll(name, CARLO_LATER.tobytes())
        return found

    monkeypatch.setattr(search, "owners", overtaken)
    with refused("voice_on_other_accounts"):
        local.enroll("c", CARLO_LATER.tobytes())


def test_another_voice_needs_an_override_to_add_and_new_consent_to_replace(local):
    local.enroll("id", ALLISON.tobytes(), consent="form 1")
    with Local(Settings(require_consent=True)) as strict, refused("consent_required"):
        strict.enroll("id", CARLO_LATER.tobytes(), replace=True)
    local.enroll("id", CARLO_LATER.tobytes(), replace=True)
    assert list(local.audit("id"))[-1].outcome == "voice_changed"
    assert local.last_stored.voice_changed and local.show("id").consent is None
    with refused("two_voices"):
        local.enroll("id", JUNE.tobytes(), add=True)
    assert local.enroll("id", JUNE.tobytes(), add=True, override="after surgery") > 25


def test_an_import_gives_each_holder_a_row_and_their_own_consent(local, tmp_path):
    write(tmp_path / "c.wav", CARLO_LATER), write(tmp_path / "a.wav", ALLISON_LATER)
    rows = "speaker,file,holder,consent\njoint,c.wav,=Carlo,his\njoint,a.wav,,hers\n"
    (listed := tmp_path / "list.csv").write_text(rows)
    for expected in ({"enrolled": 2}, {"done before": 2}):
        assert enrol_all(local, listed, tmp_path / "results.csv", False, None) == expected
    assert (local.show("joint").consent, local.show("joint", "=Carlo").consent) == ("hers", "his")
    assert (tmp_path / "results.csv").read_text().endswith(",'=Carlo\n")
