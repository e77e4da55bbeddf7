import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
import soxr

from streamd.demo import VOICES
from streamd.errors import StreamdError
from streamd.store.voiceprints import Store
from support import ROOT, join, silence, streamd, voice, write

ENROLMENT = VOICES / "allison-enrol.ogg"


def events(output):
    return [json.loads(line) for line in output.splitlines()]


def test_enroll_and_verify_without_a_daemon(tmp_path, home):
    name = "Zoë/../O'Neil"
    legs = np.column_stack([voice("june", 0, 10), voice("allison-call", 36, 46)])
    call, short = write(tmp_path / "call.wav", legs), write(tmp_path / "short.wav", legs[:9000, 0])
    assert streamd("enroll", name, ENROLMENT).returncode == 0
    assert "--replace" in streamd("enroll", name, VOICES / "june.ogg").stderr
    refused = streamd("enroll", name, short, "--replace")
    assert refused.returncode == 2
    assert "short.wav: only" in refused.stderr

    genuine = streamd("verify", name, call, "--channel", 2, "--json")
    last = events(genuine.stdout)[-1]
    assert (genuine.returncode, last["speaker_id"], last["final"]) == (0, name, True)
    assert streamd("verify", name, call, "--channel", 1).returncode == 1
    unknown = streamd("verify", "nobody", short, "--json")
    assert (unknown.returncode, unknown.stdout) == (2, "")
    assert "'nobody' is not enrolled" in unknown.stderr
    assert [path.stat().st_mode & 0o077 for path in home.iterdir()] == [0]


def test_commands_say_when_there_is_no_daemon():
    for command, code in [(["status"], 1), (["claim", "c", "a"], 2), (["watch"], 2)]:
        result = streamd(*command)
        assert result.returncode == code
        assert "streamd serve" in result.stderr


def test_commands_with_a_daemon(daemon, tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMD_HOME", str(daemon))
    assert "profile embedded" in streamd("status").stdout
    assert streamd("enroll", "carlo", write(tmp_path / "e.wav", voice("carlo", 0, 25))).stdout
    assert "waits" in streamd("claim", "soon", "carlo").stdout
    command = [sys.executable, "-m", "streamd", "watch", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as watch:
        try:
            live = streamd("call", "carlo", write(tmp_path / "a.wav", voice("carlo", 30, 31.5)))
            assert "(end)" in live.stdout
            path = write(tmp_path / "b.wav", voice("carlo", 30, 45))
            fast = streamd("call", "carlo", path, "--fast", "--json", "--call-id", "played")
            last = events(fast.stdout)[-1]
            assert (fast.returncode, last["decision"]) == (0, "accept")
            assert last in map(json.loads, watch.stdout)
        finally:
            watch.kill()


def test_the_demo(monkeypatch):
    monkeypatch.setenv("STREAMD_PROFILE", "cepstral")  # the user's settings must not reach it
    demo = streamd("demo")
    assert (demo.returncode, demo.stderr) == (0, "")
    endings = [line.split()[2:4] for line in demo.stdout.splitlines() if "(end)" in line]
    assert endings == [["accept", "match"], ["reject", "mismatch"], ["reject", "speaker_changed"]]
    assert sum(path.stat().st_size for path in VOICES.iterdir()) < 1_000_000


def test_the_daemon_tells_systemd_and_names_its_profile(home):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(home / "notify"))
        manager.settimeout(90)
        variables = os.environ | {"NOTIFY_SOCKET": str(home / "notify")}
        command = [sys.executable, "-m", "streamd", "serve"]
        with subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True) as daemon:
            try:
                assert manager.recv(99) == b"READY=1"
            finally:
                daemon.terminate()
            log = daemon.stderr.read()
    assert "profile embedded" in log
    assert "streamd models pull" in log


def test_the_unit_is_valid(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd-analyze")
    unit = (ROOT / "systemd/streamd.service").read_text()
    (tmp_path / "streamd.service").write_text(unit.replace("/opt/streamd/bin/streamd", "/bin/true"))
    command = ["systemd-analyze", "verify", tmp_path / "streamd.service"]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert checked.returncode == 0
    assert "streamd.service" not in checked.stderr


def test_a_damaged_or_newer_store_is_left_alone(tmp_path):
    (tmp_path / "damaged.db").write_text("not a database" * 99)
    with pytest.raises(StreamdError, match=r"damaged\.db"):
        Store(tmp_path / "damaged.db")
    assert (tmp_path / "damaged.db").read_text() == "not a database" * 99
    with closing(sqlite3.connect(tmp_path / "newer.db")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(StreamdError, match="newer streamd"):
        Store(tmp_path / "newer.db")


def test_mic_enrols_then_verifies(home, monkeypatch):
    """PyAudio reads an ALSA device that is backed by a file."""
    pytest.importorskip("pyaudio", reason="needs the mic extra")
    if sys.platform != "linux":
        pytest.skip("needs ALSA")
    talk = join(
        voice("allison-enrol"), voice("allison-call", 36, 44), voice("carlo", 20), silence(30)
    )
    (home / "talk.raw").write_bytes(soxr.resample(talk, 8000, 44100).tobytes())
    device = f'type file; slave.pcm null; file "/dev/null"; infile "{home}/talk.raw"; format raw'
    (home / ".asoundrc").write_text(f"pcm.filemic {{ {device} }}")
    monkeypatch.setenv("HOME", str(home))
    result = streamd("mic", "--device", "filemic", "--seconds", 30)
    assert result.returncode == 0, result.stderr
    assert 0 < result.stdout.index("accept") < result.stdout.index("speaker_changed")
    assert "filemic" in streamd("mic", "--device", "other").stderr
    assert not (home / "voiceprints.db").exists()
