"""Enrolling and searching real voices, without a daemon."""

import csv
import json
import zipfile

import numpy as np
import pytest

from streamd.base.settings import Settings
from streamd.speakers.bulk import enrol_all
from streamd.speakers.local import Local
from streamd.speakers.verify import verify
from streamd_pipeline.call import Call
from streamd_pipeline.decision.state import Policy
from streamd_pipeline.evidence.gallery import threshold
from streamd_pipeline.voiceprints.watchlist import Watchlist
from support import claimed, join, refused, streamd, verdicts, voice, write

ALLISON, CARLO, JUNE = voice("allison-enrol"), voice("carlo", 0, 25), voice("june", 0, 25)
ALLISON_LATER, CARLO_LATER = voice("allison-call", 34, 50), voice("carlo", 28, 44)


@pytest.fixture
def local():
    with Local(Settings()) as local:
        yield local


def test_each_refusal_has_its_reason_and_stores_nothing(local):
    local.enroll("allison", ALLISON.tobytes())
    local.watch("fraudster", CARLO.tobytes())
    local.opt_out("objector")
    cases = [
        ("too_little_speech", "new", [JUNE[:40000]], {}),
        ("two_voices", "new", [join(JUNE, CARLO[:64000])], {}),
        ("two_voices", "new", [ALLISON, CARLO], {}),
        ("watchlist", "new", [CARLO_LATER], {}),
        ("opted_out", "objector", [JUNE], {"replace": True}),
        ("speaker_exists", "allison", [JUNE], {}),
        ("unknown_speaker", "new", [JUNE], {"add": True}),
    ]
    for code, name, recordings, options in cases:
        with refused(code):
            local.enroll(name, *map(np.ndarray.tobytes, recordings), **options)
    assert [record.id for record in local.speakers()] == ["allison"]
    refusals = [(e.outcome, e.speaker_id) for e in local.audit() if e.action == "refuse"]
    assert refusals == [case[:2] for case in cases]


def test_adding_is_explicit_needs_the_same_voice_and_keeps_the_consent():
    with Local(Settings(require_consent=True)) as local:
        local.by = "agent 7"
        with refused("consent_required"):
            local.enroll("allison", ALLISON.tobytes())
        first_s = local.enroll("allison", ALLISON.tobytes(), consent="form 1")
        with refused("two_voices"):
            local.enroll("allison", CARLO.tobytes(), add=True)
        assert local.enroll("allison", ALLISON_LATER.tobytes(), add=True) > first_s + 10
        assert local.enroll("allison", ALLISON.tobytes(), replace=True) == first_s
        trail = list(local.audit("allison"))
        assert local.show("allison").consent == "form 1"
    assert [entry.action for entry in trail] == ["refuse", "enroll", "refuse", "add", "replace"]
    assert all(e.actor.endswith("for agent 7") and e.model.startswith("embedded-") for e in trail)


@pytest.mark.parametrize(("keep_speech", "reason"), [(True, "match"), (False, "needs_enrolment")])
def test_another_model_needs_the_kept_speech(keep_speech, reason):
    with Local(Settings(profile="gmm-minimal", keep_speech=keep_speech)) as local:
        local.enroll("allison", ALLISON.tobytes())
    assert list(verify(Settings(), "allison", "c", ALLISON_LATER))[-1].reason == reason


def test_identification_open_closed_and_by_rejection(local):
    for name, pcm in {"allison": ALLISON, "june": JUNE}.items():
        local.enroll(name, pcm.tobytes())
    stranger = local.identify(CARLO_LATER.tobytes())
    assert (stranger.speaker_id, len(stranger.candidates), stranger.searched) == (None, 2, 2)
    local.enroll("carlo", CARLO.tobytes())
    assert local.identify(CARLO_LATER.tobytes()).speaker_id == "carlo"
    assert local.identify(CARLO_LATER.tobytes(), speaker_id="carlo").accepted
    assert not local.identify(CARLO_LATER.tobytes(), speaker_id="june").accepted
    local.enroll("carlo's alias", CARLO.tobytes())
    assert not local.identify(CARLO_LATER.tobytes(), speaker_id="carlo").accepted
    local.delete("carlo")
    local.delete("allison")
    found = local.identify(CARLO_LATER.tobytes())
    assert [candidate.speaker_id for candidate in found.candidates] == ["carlo's alias", "june"]
    assert found.searched == 2


def test_a_hit_needs_no_claim_and_blocks_an_accept_for_good(profile, allison, carlo):
    watchlist = Watchlist(profile, {"fraudster": carlo}, 0.005)
    innocent, unclaimed = claimed(profile, allison), Call(profile, Policy())
    himself, accomplice = claimed(profile, carlo), claimed(profile, allison)
    for call in (innocent, unclaimed, himself, accomplice):
        call.watch(watchlist)
    assert verdicts(innocent.push(ALLISON_LATER)) == ["accept"]
    assert unclaimed.push(CARLO_LATER)[-1].alarms.watchlist_hit == "fraudster"
    assert verdicts(himself.push(CARLO_LATER)) == ["reject"]
    found = accomplice.push(join(CARLO_LATER, ALLISON_LATER))
    assert (verdicts(found), found[-1].reason) == (["reject"], "watchlist")
    assert threshold(profile, 0.005, 1000) > threshold(profile, 0.005, 1) + 5


def test_an_opt_out_blocks_verification_but_not_the_watchlist(local):
    local.enroll("allison", ALLISON.tobytes())
    local.watch("fraudster", CARLO.tobytes())
    local.opt_out("allison")
    for pcm, reason in [(ALLISON_LATER, "opted_out"), (CARLO_LATER, "watchlist")]:
        assert list(verify(Settings(), "allison", "c", pcm))[-1].reason == reason


@pytest.mark.parametrize("worth_processes", [40, 4], ids=["one core", "every core"])
def test_an_import_has_a_result_for_each_speaker_and_goes_on(
    local, tmp_path, monkeypatch, worth_processes
):
    monkeypatch.setattr("streamd.speakers.bulk._WORTH_PROCESSES", worth_processes)
    for name, pcm in {"a": ALLISON, "c": CARLO, "short": JUNE[:9000]}.items():
        write(tmp_path / f"{name}.wav", pcm)
    rows = "Speaker;File;Consent\n=1+1;a.wav;form 1\nb;missing.wav;\nc;c.wav;\nd;short.wav;\n"
    (listed := tmp_path / "list.csv").write_text(rows, encoding="utf-8-sig")
    results = tmp_path / "results.csv"
    enrol_all(local, listed, results, True, None)
    with results.open(encoding="utf-8-sig") as file:
        found = [(row["speaker"], row["result"]) for row in csv.DictReader(file)]
    assert found == [
        ("'=1+1", "enrolled"),
        ("b", "bad_audio"),
        ("c", "enrolled"),
        ("d", "too_little_speech"),
    ]
    assert local.show("=1+1").consent == "form 1"
    write(tmp_path / "missing.wav", JUNE)
    counts = enrol_all(local, listed, results, True, None)
    assert counts == {"done before": 2, "enrolled": 1, "too_little_speech": 1}


def test_the_commands_ask_before_they_destroy(local, tmp_path):
    name = "../Zoë"
    local.enroll(name, ALLISON.tobytes())
    assert json.loads(streamd("speakers", "list", "--json").stdout)["id"] == name
    assert streamd("store", "backup", tmp_path / "backup").returncode == 0
    streamd("speakers", "export", name, tmp_path / "held.zip")
    with zipfile.ZipFile(tmp_path / "held.zip") as held:
        assert held.read("speech.flac").startswith(b"fLaC")
        assert json.loads(held.read("speaker.json"))["id"] == name
    assert "--yes" in streamd("speakers", "delete", name, input="").stderr
    assert local.show(name).status == "enrolled"
    assert streamd("speakers", "delete", name, input="y\n").returncode == 0
    assert "restored 0" in streamd("store", "restore", tmp_path / "backup", "--yes").stdout
    assert "Zoë" not in streamd("audit").stdout
