"""Damaged rows, a full disk and a frozen database: each is reported, and harms nothing else."""

import resource
import socket
import threading
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest
import sqlalchemy
from typer.testing import CliRunner

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.cli import app
from streamd.client import Client
from streamd.demo.launch import free_port, launched
from streamd.speakers.local import Local
from streamd.speakers.verify import verify
from streamd.store import backup, database, rights, schema, voices
from streamd.store.rights import AuditEvent
from streamd.store.vault import Vault
from support import HOST, eventually, http, refused, short_folder, voice

ALLISON, CUSTOMER = voice("allison-enrol").tobytes(), voice("allison-call", 48, 60).tobytes()


def flip(vault, name, *tables, at=40):
    """One bit in each of a voice's rows in these tables."""
    with vault.write() as t:
        serial = t.scalar(sqlalchemy.select(schema.voices.c.serial).filter_by(id=name))
        for table in tables:
            for (sealed,) in t.execute(sqlalchemy.select(table.c.sealed).filter_by(serial=serial)):
                damaged = sealed[:at] + bytes([sealed[at] ^ 1]) + sealed[at + 1 :]
                t.execute(table.update().filter_by(sealed=sealed).values(sealed=damaged))


def put(vault, *names):
    with vault.write() as t:
        for name in names:
            voices.add(t, "speaker", name, {"model": b"print" * 9}, b"speech" * 9, speech_s=20)


def judged(client, speaker_id, pcm):
    client.start("call", speaker_id)
    client.send("call", pcm)
    return client.end("call")


def test_a_daemon_names_damaged_rows_repairs_what_it_can_and_goes_on(home):
    with Local(Settings(step_down=False)) as local:
        for name in ("mended", "lost"):
            local.enroll(name, ALLISON)
        local.watch("lost thief", voice("june", 0, 25).tobytes())
        local.watch("mended thief", voice("carlo", 0, 25).tobytes())
        for name in ("mended", "mended thief"):
            flip(local.records.vault, name, schema.parts)
        for name in ("lost", "lost thief"):
            flip(local.records.vault, name, schema.parts, schema.speech)
    port, log = free_port(), home / "log"
    with (
        log.open("w") as file,
        launched(home, file, http=f"{HOST}:{port}", step_down=False),
        Client() as client,
    ):
        assert judged(client, None, voice("carlo", 28, 44).tobytes()).reason == "watchlist"
        client.watch("later", voice("ivrvoice", 0, 25).tobytes())
        assert judged(client, None, voice("ivrvoice", 26, 44).tobytes()).watchlist_hit == "later"
        assert judged(client, "mended", CUSTOMER).decision == "accept"
        assert judged(client, "lost", CUSTOMER).reason == "unavailable"
        status = client.status()
        assert (status.state, status.damaged_voices, status.repaired_voices) == ("ready", 2, 2)
        assert "streamd_damaged_voices 2.0" in http(port, "/metrics")[1]
        assert "damaged voices: 2" in CliRunner().invoke(app, ["status"]).stdout
        client.enroll("lost", ALLISON, replace=True)
        client.unwatch("lost thief")
        eventually(lambda: client.status().damaged_voices == 0)
    for row in ("speaker 'mended'", "speaker 'lost'", "watchlist voice 'lost thief'"):
        assert f"{row} (voice number" in log.read_text()


def test_without_a_daemon_a_damaged_watchlist_voice_is_still_caught():
    settings = Settings(step_down=False)
    with Local(settings) as local:
        local.enroll("allison", ALLISON)
        local.watch("thief", voice("carlo", 0, 25).tobytes())
        local.watch("lost", voice("june", 0, 25).tobytes())
        flip(local.records.vault, "lost", schema.parts, schema.speech)
        flip(local.records.vault, "thief", schema.parts)
        with refused("watchlist"):
            local.enroll("carlo", voice("carlo", 20, 44).tobytes())
        flip(local.records.vault, "thief", schema.parts)
    assert list(verify(settings, "allison", "c", voice("carlo", 28, 44)))[-1].reason == "watchlist"


@pytest.mark.parametrize("at", [0, 10, 40], ids=["key id", "nonce", "text"])
@pytest.mark.parametrize("table", [schema.parts, schema.speech], ids=["part", "speech"])
def test_backup_and_rotation_name_a_damaged_row_and_do_the_rest(home, tmp_path, table, at):
    with Vault.of(Settings()) as vault:
        put(vault, "before", "hurt", "after")
        flip(vault, "hurt", table, at=at)
    for command in (["rotate-key"], ["backup", str(tmp_path / "backup")]):
        result = CliRunner().invoke(app, ["store", *command])
        assert result.exit_code == 1 and result.stderr.count("has a damaged row") == 1
        assert "speaker 'hurt'" in result.stderr
    with short_folder() as folder:
        (folder / "store.key").write_text((home / "store.key").read_text().split()[0])
        with Local(Settings(home=str(folder))) as fresh:
            assert backup.restore(fresh.records.vault, tmp_path / "backup", "test", folder) == 3
            held = [fresh.export(name) for name in ("before", "hurt", "after")]
    assert [bool(each.voiceprint) + bool(each.speech) for each in held] == [2, 1, 2]


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE voices SET id = CAST(x'68f57274' AS TEXT) WHERE id = 'hurt'",
        "UPDATE voices SET kind = 'speakes' WHERE id = 'hurt'",
        "UPDATE parts SET model = 'modem' WHERE serial = 1",
        "UPDATE parts SET sealed = CAST(sealed AS TEXT) WHERE serial = 1",
        "UPDATE speech SET sealed = x'' WHERE serial = 1",
    ],
)
def test_damage_outside_the_sealed_bytes_is_found_too(tmp_path, damage):
    with Local(Settings()) as local:
        put(vault := local.records.vault, "hurt", "whole")
        with vault.write() as t:
            t.execute(sqlalchemy.text(damage))
            t.execute(schema.voices.update().filter_by(serial=1).values(enrolled=1e300))
            assert [bool(found) for _, found in voices.check_after(t, 0, 9)] == [True, False]
        assert "whole" in [record.id for record in local.speakers()]
        assert backup.backup(vault, tmp_path / "backup", "test") == 2


def test_the_rest_of_a_damaged_backup_can_be_restored(home, tmp_path):
    with Local(Settings()) as local:
        put(vault := local.records.vault, "hurt", "whole")
        backup.backup(vault, file := tmp_path / "backup", "test")
        with Vault(file, vault.keyring) as copy:
            flip(copy, "hurt", schema.speech)
        with pytest.raises(StreamdError, match=r"'hurt'.*--skip-damaged"):
            backup.restore(vault, file, "test", home)
        result = CliRunner().invoke(app, ["store", "restore", str(file), "--yes", "--skip-damaged"])
        assert (result.exit_code, result.stdout) == (1, "restored 1 voices\n")
        assert local.export("hurt").speech


def test_a_refused_deletion_does_not_keep_a_backup_out_of_an_empty_store(home, tmp_path):
    with Vault.of(Settings()) as vault:
        put(vault, "alice")
        backup.backup(vault, tmp_path / "backup", "test")
    with Local(Settings(home=str(tmp_path), key_file=str(home / "store.key"))) as fresh:
        with refused("unknown_speaker"):
            fresh.delete("nobody")
        assert backup.restore(fresh.records.vault, tmp_path / "backup", "test", home) == 1


def test_an_outcome_that_is_written_again_is_recorded_once():
    first, second = AuditEvent("call", "test"), AuditEvent("call", "test")
    with Vault.of(Settings()) as vault, vault.write() as t:
        rights.record(t, first)
        assert rights.unrecorded(t, [first, second]) == [second]


def test_a_node_whose_disk_is_full_is_not_ready(home):
    port = free_port()
    with launched(home, http=f"{HOST}:{port}", profile="gmm-minimal") as daemon:
        process = psutil.Process(daemon.pid)
        limits = process.rlimit(resource.RLIMIT_FSIZE)
        process.rlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
        eventually(lambda: http(port, "/readyz") == (503, "no_store\n"))
        process.rlimit(resource.RLIMIT_FSIZE, limits)
        eventually(lambda: http(port, "/readyz") == (200, "ready\n"))


@contextmanager
def freezable(url):
    """The database behind a relay. While the event is clear, bytes are taken and not passed on."""
    target, running = sqlalchemy.make_url(url), threading.Event()

    def in_background(work, *arguments):
        def quietly():
            with suppress(OSError):
                work(*arguments)

        threading.Thread(target=quietly, daemon=True).start()

    def relay(source, sink):
        while (data := source.recv(65536)) and running.wait():
            sink.sendall(data)
        sink.shutdown(socket.SHUT_RDWR)

    def accept():
        while near := stack.enter_context(server.accept()[0]):
            far = stack.enter_context(socket.create_connection((target.host, target.port)))
            in_background(relay, near, far)
            in_background(relay, far, near)

    with ExitStack() as stack:
        server = stack.enter_context(socket.create_server((HOST, 0)))
        running.set()
        stack.callback(running.set)
        in_background(accept)
        yield target.set(port=server.getsockname()[1]).render_as_string(False), running


def test_a_write_to_a_frozen_database_fails_and_changes_nothing(postgres, monkeypatch):
    with freezable(postgres) as (url, running), Local(Settings(database=url)) as local:
        with monkeypatch.context() as patch, pytest.raises(StreamdError, match="no answer"):
            patch.setattr(database, "_ANSWER_S", 1)
            with local.records.vault.write() as t:
                voices.add(t, "speaker", "alice", {}, None, speech_s=1)
                running.clear()
                t.count()
        running.set()
        put(local.records.vault, "bob")
        assert [record.id for record in local.speakers()] == ["bob"]


def test_a_node_on_a_frozen_database_is_not_ready_and_still_stops(postgres, home):
    port = free_port()
    with (
        freezable(postgres) as (url, running),
        launched(home, database=url, http=f"{HOST}:{port}", profile="gmm-minimal") as daemon,
        Client() as client,
    ):
        running.clear()
        client.start("during", "allison")
        assert client.hold("during", False).reason == "unavailable"
        assert http(port, "/readyz") == (503, "no_store\n")
        with refused("store"):
            client.delete("allison")
        daemon.terminate()
        assert daemon.wait(25) == 0


def test_a_writer_that_has_gone_silent_loses_the_lock(postgres, monkeypatch):
    with Local(Settings(database=postgres)) as local:
        monkeypatch.setattr(database, "_IDLE_WRITER_S", 1)
        with refused("store"), local.records.vault.write() as silent:
            put(local.records.vault, "alice")
            silent.count()
        assert [record.id for record in local.speakers()] == ["alice"]


def test_a_read_only_database_is_noticed(postgres):
    with Vault.of(Settings(database=postgres)) as vault:
        vault.check_writable()
    read_only = f"{postgres}?options=-c%20default_transaction_read_only%3Don"
    with Vault.of(Settings(database=read_only)) as vault, refused("store"):
        vault.check_writable()
