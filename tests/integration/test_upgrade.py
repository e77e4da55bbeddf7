"""Voiceprints that the first release stored without their speech, and so cannot be made again."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from streamd.base.settings import Settings
from streamd.client import Client
from streamd.demo.launch import launched
from streamd.speakers.local import Local
from streamd.speakers.verify import verify
from support import ROOT, eventually, verdicts, voice

KEPT = {"expiry_days": 36500}
ALLISON, CARLO = voice("allison-call", 0, 30), voice("carlo", 28, 44)


@pytest.fixture(autouse=True)
def released_store(home):
    shutil.copytree(ROOT / "tests/format-1/without-speech", home, dirs_exist_ok=True)


def statuses(store):
    return [record.status for record in (*store.speakers(), *store.watchlist())]


def test_they_are_listed_as_usable_and_verify_without_a_daemon():
    with Local(settings := Settings(**KEPT)) as local:
        assert statuses(local) == ["enrolled", "watched"]
    assert verdicts(verify(settings, "allison", "own", ALLISON)) == ["accept"]
    assert "accept" not in verdicts(verify(settings, "allison", "other", voice("june", 0, 30)))
    assert list(verify(settings, "allison", "listed", CARLO))[-1].watchlist_hit == "fraudster"


def test_a_daemon_uses_them(home):
    with launched(home, **KEPT), Client(home) as client:
        assert statuses(client) == ["enrolled", "watched"]
        eventually(lambda: client.status().site_speakers == 1)
        for pcm, reason in ((ALLISON, "match"), (CARLO, "watchlist")):
            client.start(reason, "allison")
            client.send(reason, pcm.tobytes())
            assert client.end(reason).reason == reason


def test_one_that_lacks_a_part_is_not_listed_as_enrolled(home):
    with closing(sqlite3.connect(home / "voiceprints.db")) as database, database:
        database.execute("DELETE FROM parts WHERE model LIKE 'lpc-%'")
    with Local(settings := Settings(**KEPT)) as local:
        assert statuses(local) == ["needs_enrolment"] * 2
    assert list(verify(settings, "allison", "own", ALLISON))[-1].reason == "needs_enrolment"
