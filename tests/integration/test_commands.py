import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from streamd.demo import VOICES
from support import ROOT, streamd, voice, write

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
    assert {path.stat().st_mode & 0o077 for path in home.iterdir()} == {0}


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
    calls = re.findall(r"  ([•✓✕]{12,}) +(\w+) (\w+)\n", demo.stdout)
    assert [(re.sub(r"(.)\1+", r"\1", bar.replace("•", "")), *end) for bar, *end in calls] == [
        ("✓", "accept", "match"),
        ("✓", "accept", "match"),
        ("✓✕", "reject", "speaker_changed"),
        ("✕", "reject", "mismatch"),
        ("✕", "reject", "replay"),
    ]
    lines = demo.stdout.splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 80 and "\x1b" not in demo.stdout
    assert sum(path.stat().st_size for path in VOICES.iterdir()) < 1_000_000


def test_the_node_subscriber_runs(daemon, client, tmp_path):
    modules = Path(os.environ.get("TEST_NODE_MODULES", "missing"))
    if not modules.is_dir():
        pytest.skip("needs TEST_NODE_MODULES, a node_modules folder with zeromq")
    (tmp_path / "node_modules").symlink_to(modules)
    script = shutil.copy(ROOT / "examples/subscriber.mjs", tmp_path)
    variables = os.environ | {"STREAMD_HOME": str(daemon)}
    with subprocess.Popen(["node", script], env=variables, stdout=subprocess.PIPE) as subscriber:
        try:
            client.start("node", "allison")
            client.send("node", voice("allison-call", 36, 46).tobytes())
            assert b"node: accept, match\n" in subscriber.stdout
        finally:
            subscriber.kill()


def test_bench_counts_the_calls_that_it_plays(tmp_path):
    rows = f"trial,enroll,call\n1,{ENROLMENT},{VOICES / 'allison-call.ogg'}@0-2\n"
    (tmp_path / "trials.csv").write_text(rows)
    result = streamd("bench", "--trials", tmp_path / "trials.csv", "--calls", 10, "--seconds", 5)
    assert 8 <= int(re.search(r"(\d+) calls measured", result.stdout)[1]) <= 11
    assert int(re.search(r"holds about (\d+)", result.stdout)[1]) > 0
