"""The store's promises, on SQLite and on PostgreSQL. These voiceprints are made up."""

import os
import random
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest
import sqlalchemy
from msgspec.structs import replace
from sqlalchemy import NullPool

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.speakers.local import Local
from streamd.store import backup, rights, schema, voices
from streamd.store.database import Database
from streamd.store.person import Person
from streamd.store.rights import AuditEvent
from streamd.store.vault import Vault
from streamd.store.voices import Kind
from support import ROOT, refused, short_folder

ODD = ["=1+1'; DROP TABLE voices; --", "../../x", "100%_", "李 小龍", "क्\u200dष", "A", "a"]


@pytest.fixture(params=["sqlite", "postgres"])
def settings(request, home):
    database = request.getfixturevalue("postgres") if request.param == "postgres" else ""
    return Settings(home=str(home), database=database)


@pytest.fixture
def local(settings):
    with Local(settings) as local:
        yield local


def put(local, name, kind=Kind.SPEAKER, mark=b"", **columns):
    with local.records.vault.write() as t:
        packed = {"model": b"print " + name.encode() + mark}
        voices.add(t, kind, name, packed, b"speech " * 999, speech_s=20, **columns)
        rights.record(t, AuditEvent("enroll", "test", name, note="consent of " + name))


def part(local, name):
    return local.records.look_up(name, ["model"]).parts.get("model")


def names(local, search=""):
    return sorted(record.id for record in local.speakers(search))


def on_disk(home):
    """Read by another process, since closing a file drops this one's locks on it."""
    return subprocess.check_output(["cat", *home.glob("voiceprints.db*")])


def put_holder(local, speaker_id, holder, **columns):
    with local.records.vault.write() as t:
        key, packed = Person(speaker_id, holder).key, {"model": holder.encode()}
        voices.add(t, Kind.SPEAKER, key, packed, holder.encode(), speech_s=20, **columns)
        rights.record(t, AuditEvent("enroll", "test", speaker_id, holder=holder, note=holder))


def put_agent(local, name, account=None):
    with local.records.vault.write() as t:
        voices.add(t, Kind.AGENT, name, {"model": b"x"}, b"speech", speech_s=5, account=account)
        rights.record(t, AuditEvent("add_agent", "test", other_id=name))


def holders(local, speaker_id):
    return list(local.records.look_up(speaker_id, ["model"]).holders)


def test_ids_stay_text(local):
    for name in ODD:
        put(local, name)
    assert names(local) == sorted(ODD)
    assert [part(local, name) for name in ODD] == [b"print " + name.encode() for name in ODD]
    assert names(local, "%") == names(local, "_") == ["100%_"]


def test_a_row_does_not_open_under_another_id(local):
    put(local, "alice")
    with local.records.vault.write() as t:
        assert b"print" not in t.execute(schema.parts.select()).one().sealed
        assert b"speech" not in t.execute(schema.speech.select()).one().sealed
        t.execute(schema.voices.update().values(id="mallory"))
    for read in (lambda: part(local, "mallory"), lambda: local.export("mallory")):
        with pytest.raises(StreamdError, match="made for another speaker"):
            read()


def test_a_wrong_or_missing_key_is_never_an_empty_store(local, settings, home, monkeypatch):
    put(local, "alice")
    key = home / "store.key"
    right = key.read_text()
    assert key.stat().st_mode & 0o777 == 0o600
    for text, cause in [("A" * 43 + "=", "wrong key"), ("", "not a key"), (None, "missing")]:
        key.unlink() if text is None else key.write_text(text)
        with pytest.raises(StreamdError, match=cause):
            Local(settings)
    assert not key.exists()
    with short_folder() as credentials:
        (credentials / "store.key").write_text("\ufeff" + right.replace("\n", "\r\n"))
        monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(credentials))
        with Local(settings) as again:
            assert part(again, "alice")


def test_rotation_reaches_every_row_and_a_process_that_is_running(local, settings, home):
    put(local, "alice")
    with Local(settings) as other:
        backup.rotate(other.records.vault, "test")
    put(local, "bob")
    new, _ = (home / "store.key").read_text().split()
    (home / "store.key").write_text(new)
    with Local(settings) as after:
        assert part(after, "bob") and after.export("alice").speech


def test_deletion_leaves_no_trace_and_an_opt_out_outlives_it(local, home):
    for number in range(60):
        put(local, f"customer-{number}")
    with local.records.vault.read() as t:
        sealed = [
            t.execute(table.select()).first().sealed for table in (schema.parts, schema.speech)
        ]
    local.opt_out("customer-0")
    assert local.export("customer-0").speech is None
    local.delete("customer-0")
    with local.records.vault.write() as t:  # a call that ends afterwards
        rights.record(t, AuditEvent("call", "test", "customer-0"))
    trail = list(local.audit("customer-0"))
    assert [entry.action for entry in trail] == ["enroll", "opt_out", "export", "delete", "call"]
    assert "customer-0" not in str(trail)
    assert local.show("customer-0").status == "opted_out"
    if not local.records.settings.database:
        data = on_disk(home)
        assert b"customer-1" in data
        assert not any(trace in data for trace in (b"customer-0", *(s[20:40] for s in sealed)))
    local.opt_in("customer-0")
    for ask in (local.show, local.delete, local.opt_in):
        with refused("unknown_speaker"):
            ask("customer-0")


def test_expiry_and_the_trails_retention(local):
    old = time.time() - 1096 * 86400
    put(local, "gone", used=old)
    put(local, "renewed", used=old)
    put(local, "fraudster", Kind.WATCHED, used=old)
    with local.records.vault.write() as t:
        voices.note_accepted(t, [voices.find(t, Kind.SPEAKER, "renewed").serial])
        rights.record(t, AuditEvent("call", "test", "renewed", time=old))
    assert local.records.look_up("gone", ["model"]).reason == "expired"
    local.records.tidy()
    held = local.export("gone")
    assert (held.speaker.status, held.speech, held.voiceprint) == ("expired", None, {})
    assert held.audit[-1].action == "expire"
    assert [entry.action for entry in local.audit("renewed")] == ["enroll"]
    assert part(local, "renewed") and [entry.status for entry in local.watchlist()] == ["watched"]


def test_a_restore_applies_later_erasures_and_loses_nobody(local, home, tmp_path):
    for name in ("kept", "replaced", "deleted", "objector", "returned"):
        put(local, name)
    put(local, "cleared", Kind.WATCHED)
    vault, file = local.records.vault, tmp_path / "backup"
    assert backup.backup(vault, file, "test") == 6
    assert b"print" not in file.read_bytes()
    local.delete("deleted")
    local.delete("returned")
    local.opt_out("objector")
    local.unwatch("cleared")
    for name in ("replaced", "returned", "newcomer"):
        put(local, name, mark=b" again")
    backup.rotate(vault, "test")
    backup.backup(vault, tmp_path / "later", "test")

    assert backup.restore(vault, file, "test", home) == 2
    assert names(local) == ["kept", "newcomer", "replaced", "returned"]
    assert (part(local, "replaced"), part(local, "returned")) == (
        b"print replaced",
        b"print returned again",
    )
    assert (local.show("objector").status, list(local.watchlist())) == ("opted_out", [])
    assert "deleted" not in {entry.speaker_id for entry in local.audit()}

    with short_folder() as elsewhere:  # a new machine, with SQLite whatever the first had
        shutil.copy(home / "store.key", elsewhere)
        with Local(Settings(home=str(elsewhere))) as fresh:
            for path in (file, tmp_path / "later"):
                backup.restore(fresh.records.vault, path, "test", elsewhere)
            assert names(fresh) == names(local)
            assert fresh.show("objector").status == "opted_out"


def test_each_holder_has_their_own_rights(local):
    put(local, "joint", consent="form 1")
    for holder in ("Bob", "Cyd", "Dee"):
        put_holder(local, "joint", holder, consent=f"form of {holder}")
    put_holder(local, "joint", "Old", used=time.time() - 1096 * 86400)
    local.records.tidy()
    local.opt_out("joint", "Cyd")
    local.delete("joint", "Dee")
    assert holders(local, "joint") == ["Bob"]
    shown = [(each.holder, each.status) for each in local.show("joint").holders]
    assert shown == [("Bob", "enrolled"), ("Old", "expired")]
    assert local.show("joint", "Cyd").status == "opted_out"
    assert "Dee" not in str(list(local.audit()))
    assert [e.action for e in local.export("joint", "Dee").audit] == ["enroll", "delete"]
    first, bob = local.export("joint"), local.export("joint", "Bob")
    assert "Bob" not in str(first) and "form 1" not in str(bob)
    assert (bob.speech, bob.speaker.consent, len(bob.audit)) == (b"Bob", "form of Bob", 1)
    local.opt_out("joint")
    assert (holders(local, "joint"), names(local)) == (["Bob"], ["joint"])
    local.opt_out("joint", "Bob")
    assert local.records.look_up("joint", ()).reason == "opted_out"


def test_accounts_are_listed_once_across_pages(local, monkeypatch):
    monkeypatch.setattr("streamd.client.speakers._PAGE", 2)
    for name in ODD:
        put_holder(local, name, "Bob")
        put_holder(local, name, "Cyd")
    for name in (*ODD[::2], "alone"):
        put(local, name)
    assert names(local) == sorted([*ODD, "alone"])
    assert names(local, "Bob") == []


def test_a_holder_cannot_be_moved_to_another_account(local):
    put(local, "victim")
    put_holder(local, "mallory", "Mal")
    with local.records.vault.write() as t:
        t.execute(schema.voices.update().filter_by(account="mallory").values(account="victim"))
    assert holders(local, "victim") == []


def test_deleting_an_account_or_an_agent_leaves_no_name_even_after_a_restore(local, home, tmp_path):
    put(local, "joint")
    put(local, "twin")
    put_holder(local, "joint", "Bobby")
    put_holder(local, "twin", "Cyd")
    put_agent(local, "Dana", account="joint")
    put_agent(local, "Edith")
    vault = local.records.vault
    with vault.write() as t:
        rights.record(t, AuditEvent("same_voice", "test", "twin", other_id="joint"))
    assert local.records.look_up("joint", ()).own_agents == ("Dana",)
    assert "joint" not in str(local.export("twin"))
    assert [entry.action for entry in local.export_agent("Edith").audit] == ["add_agent"]
    backup.backup(vault, tmp_path / "before", "test")
    local.delete("joint")
    local.remove_agent("Edith")
    with vault.write() as t:  # a call that ends afterwards
        rights.record(t, AuditEvent("call", "test", "joint", holder="Bobby"))
    backup.rotate(vault, "test")
    backup.backup(vault, tmp_path / "after", "test")
    assert len(list(local.audit("Edith"))) == 3
    backup.restore(vault, tmp_path / "before", "test", home)
    with short_folder() as elsewhere:
        shutil.copy(home / "store.key", elsewhere)
        with Local(Settings(home=str(elsewhere))) as fresh:
            for name in ("before", "after"):
                backup.restore(fresh.records.vault, tmp_path / name, "test", elsewhere)
            for site in (local, fresh):
                assert (names(site), holders(site, "twin")) == (["twin"], ["Cyd"])
                assert [(agent.id, agent.speaker_id) for agent in site.agents()] == [("Dana", None)]
                assert not any(
                    name in str(list(site.audit())) for name in ("joint", "Bobby", "Edith")
                )


def test_a_bad_backup_changes_nothing(local, home, tmp_path):
    put(local, "alice")
    put(local, "bob")
    backup.backup(local.records.vault, damaged := tmp_path / "damaged", "test")
    with closing(sqlite3.connect(damaged)) as database, database:
        database.execute("UPDATE speech SET sealed = substr(sealed, 1, 99) WHERE serial > 1")
    put(local, "alice", mark=b" again")
    (tmp_path / "text").write_text("not a database" * 99)
    with short_folder() as folder, Local(Settings(home=str(folder))) as stranger:
        backup.backup(stranger.records.vault, tmp_path / "foreign", "test")
    causes = {
        "damaged": "damaged",
        "text": "not a database",
        "foreign": "wrong key",
        "no": "no such",
    }
    for name, cause in causes.items():
        with pytest.raises(StreamdError, match=cause):
            backup.restore(local.records.vault, tmp_path / name, "test", home)
    assert part(local, "alice") == b"print alice again"


def test_migrations_run_once_and_whole_and_a_newer_store_is_refused(local, settings, monkeypatch):
    def widen(connection):
        connection.exec_driver_sql("ALTER TABLE voices ADD COLUMN shoe_size INTEGER")

    put(local, "alice")
    released = schema.MIGRATIONS
    with monkeypatch.context() as patch:
        patch.setattr(schema, "MIGRATIONS", [*released, widen, widen])
        with pytest.raises(StreamdError, match="shoe_size"):
            Vault.of(settings)
        patch.setattr(schema, "MIGRATIONS", [*released, widen])
        for _ in range(2):
            with Local(settings) as later:
                assert part(later, "alice")
    with pytest.raises(StreamdError, match="newer streamd"):
        Vault.of(settings)


WRITER = """
import itertools, os, sys
from streamd.base.settings import load_settings
from streamd.store import voices
from streamd.store.vault import Vault
vault = Vault.of(load_settings())
for number in itertools.count(int(sys.argv[1])):
    mark = str(number).encode()
    with vault.write() as t:
        parts = {"model": mark, "other": mark}
        voices.add(t, "speaker", str(number % 5), parts, mark * 40000, speech_s=number)
    print(number, flush=True)
"""


def test_an_acknowledged_write_survives_a_kill_at_any_moment(settings):
    variables, chance = os.environ | {"STREAMD_DATABASE": settings.database}, random.Random()
    for round_ in range(4):
        command = [sys.executable, "-c", WRITER, str(round_ * 100_000)]
        with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as writer:
            lines = [writer.stdout.readline()]
            time.sleep(chance.uniform(0, 0.1))
            writer.kill()
            acknowledged = {int(line) % 5: int(line) for line in lines + writer.stdout.readlines()}
        with Local(settings) as local:
            for name, number in acknowledged.items():
                held = local.export(str(name))
                mark = held.voiceprint["model"]
                assert int(mark) == held.speaker.speech_s >= number
                assert (held.voiceprint["other"], held.speech) == (mark, mark * 40000)


def test_a_full_disk_is_an_error_and_damages_nothing(home):
    with Local(Settings(home=str(home))) as local:
        put(local, "alice")
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
        try:
            with refused("store"):
                put(local, "alice", mark=bytes(3_000_000))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        put(local, "bob")
        assert part(local, "alice") == b"print alice"


def test_what_is_not_a_store_is_left_alone(home):
    (home / "voiceprints.db").write_text("not a database" * 99)
    with pytest.raises(StreamdError, match=r"voiceprints\.db"):
        Local(Settings(home=str(home)))
    assert (home / "voiceprints.db").read_text() == "not a database" * 99


def test_a_store_of_format_1_opens_whole(settings, home):
    fixture = ROOT / "tests/format-1"
    with Local(replace(settings, key_file=str(fixture / "store.key"), expiry_days=36500)) as local:
        backup.restore(local.records.vault, fixture / "voiceprints.db", "test", home)
        held = local.export("Zoë")
        assert (held.speaker.consent, held.audit[0].action) == ("form 7", "enroll")
        assert local.show("objector").status == "opted_out"
        assert [entry.note for entry in local.watchlist()] == ["case 12"]
        lookup = local.records.look_up("Zoë", ())
        assert float(local.registrar.voiceprints.of(lookup.voice)["conditions"]["seconds"]) > 7


def test_a_store_of_format_1_is_migrated_in_place(settings, home):
    fixture = ROOT / "tests/format-1"
    shutil.copy(fixture / "store.key", home)
    shutil.copy(fixture / "voiceprints.db", home)
    if settings.database:
        source = sqlalchemy.create_engine(f"sqlite:///{home}/voiceprints.db", poolclass=NullPool)
        (tables := sqlalchemy.MetaData()).reflect(source)
        with (
            closing(Database(settings.database)) as database,
            source.connect() as old,
            database.transaction(write=True) as new,
        ):
            for table in tables.sorted_tables:
                for column in table.c:
                    column.type = schema.header.metadata.tables[table.name].c[column.name].type
                table.create(new)
                if rows := old.execute(table.select()).mappings().all():
                    new.execute(table.insert(), rows)
    with Local(replace(settings, expiry_days=36500)) as local:
        put_holder(local, "Zoë", "Bob")
        assert (local.export("Zoë").speaker.consent, holders(local, "Zoë")) == ("form 7", ["Bob"])
        assert local.show("objector").status == "opted_out"
