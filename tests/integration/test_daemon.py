"""A real daemon, over its sockets."""

import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice

import pytest
import zmq

import support
from streamd.client import Client, StreamdError
from streamd.demo.launch import launched
from streamd.ingress.player import play
from support import ROOT, join, silence, states, streamd, verdicts, voice

CUSTOMER, THIEF = voice("allison-call", 36, 46), voice("carlo", 16, 26)


@contextmanager
def connected(kind, path):
    with zmq.Context.instance().socket(kind) as socket:
        socket.linger, socket.rcvtimeo = 0, 20000
        socket.connect(f"ipc://{path}")
        yield socket


def until(feed, wanted):
    return support.until(feed, wanted)[-1]


def test_many_calls_at_once_get_what_the_pipeline_gives_alone(daemon, profile, allison):
    sounds = [CUSTOMER, THIEF, join(CUSTOMER, THIEF)] * 4

    def run(number):
        with Client(daemon) as client:
            return list(play(client, f"many-{number}", "allison", sounds[number], None))

    with ThreadPoolExecutor(len(sounds)) as pool:
        calls = list(pool.map(run, range(len(sounds))))
    assert [verdicts(events) for events in calls[:3]] == [
        ["accept"],
        ["reject"],
        ["accept", "reject"],
    ]
    for pcm, events in zip(sounds, calls, strict=True):
        alone = states(profile, allison, pcm)[-1]
        assert events[-1].llr == pytest.approx(alone.llr, abs=0.01)
        assert events[-1].summary.first_accept_s == alone.first_accept_s
        assert [event.seq for event in events] == list(range(1, len(events) + 1))
        assert [event.final for event in events] == [False] * (len(events) - 1) + [True]


def test_the_feed_as_a_plain_subscriber_sees_it(daemon, client):
    with connected(zmq.SUB, daemon / "feed.sock") as socket:
        socket.subscribe(b"decision/c%2F%C3%A9%201/")
        socket.subscribe(b"heartbeat/")
        topic, body = socket.recv_multipart()
        assert (topic, json.loads(body)["type"]) == (b"heartbeat/", "heartbeat")
        for call_id in ("c/é 10", "c/é 1"):
            client.start(call_id, "allison")
            client.end(call_id)
        while topic == b"heartbeat/":
            topic, body = socket.recv_multipart()
    event = json.loads(body)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", event.pop("time"))
    assert event == {
        "v": 1,
        "type": "decision",
        "call_id": "c/é 1",
        "speaker_id": "allison",
        "seq": 1,
        "audio_s": 0,
        "speech_s": 0,
        "decision": "undecided",
        "reason": "not_enough_speech",
        "llr": 0,
        "valid_for_s": 2,
        "profile": "embedded",
        "ever_rejected": False,
        "speaker_changes": 0,
        "speaker_changed_s": None,
        "holder": None,
        "message": None,
        "watchlist_hit": None,
        "risks": [],
        "calibration": None,
        "false_accept": 0.01,
        "final": False,
        "summary": None,
    }


def test_claims_come_early_late_and_changed(client):
    assert client.claim("early", "allison", false_accept=0.008) is None
    client.start("early")
    client.send("early", voice("allison-call", 48, 60).tobytes())
    last = client.end("early")
    assert (last.speaker_id, last.decision, last.false_accept) == ("allison", "accept", 0.008)

    client.start("late")
    client.send("late", CUSTOMER.tobytes())
    assert client.state("late").reason == "no_claim"
    assert "late" in [event.call_id for event in client.calls()]
    assert client.claim("late", "allison").decision == "accept"
    assert client.hold("late").reason == "on_hold"
    changed = client.claim("late", "nobody'; --")
    assert (changed.speaker_id, changed.reason) == ("nobody'; --", "not_enrolled")


def test_a_silent_call_is_republished_and_an_old_claim_expires(client):
    client.claim("expired", "allison")
    with client.subscribe("silent") as feed:
        client.start("silent", "allison")
        client.send("silent", CUSTOMER[:76800].tobytes())
        until(feed, lambda event: event.audio_s == 9.6)
        repeats = list(islice(feed, 3))
    assert [(event.decision, event.audio_s) for event in repeats] == [("accept", 9.6)] * 3
    client.start("expired")
    assert client.end("expired").reason == "no_claim"


def test_a_call_whose_sender_has_gone_ends(daemon, client):
    with client.subscribe("gone") as feed:
        with Client(daemon) as sender:
            sender.start("gone", "allison")
            sender.send("gone", CUSTOMER.tobytes())
        with Client(daemon) as newcomer:  # may well get the same descriptor
            newcomer.status()
            last = until(feed, lambda event: event.final)
    assert (last.summary.ended_by, last.audio_s) == ("sender_gone", 10)


def test_a_sender_that_never_waits_is_slowed_and_loses_nothing(daemon, client):
    second = voice("allison-call", 0, 50).reshape(50, -1)
    with client.subscribe("flood") as feed, connected(zmq.DEALER, daemon / "control.sock") as raw:
        raw.send_json({"op": "start", "call_id": "flood"})
        for number in range(1500):
            packet = second[number // 5 % 50].reshape(5, -1)[number % 5]
            raw.send_multipart([b'{"op": "audio", "call_id": "flood"}', packet.tobytes()])
        raw.send_json({"op": "end", "call_id": "flood"})
        assert client.status().calls >= 0
        last = list(feed)[-1]
    assert (last.summary.ended_by, last.audio_s) == ("end", 300)


@pytest.mark.parametrize(
    ("frames", "error", "words"),
    [
        ([b""], "bad_request", ""),
        ([b"\xff\x00"], "bad_request", "JSON"),
        ([b"[]"], "bad_request", "object"),
        ([b" " * 99999], "bad_request", "at most"),
        ([b'{"op": "dance"}'], "bad_request", "one of start, claim"),
        ([b'{"op": "start"}'], "bad_request", "call_id"),
        ([b'{"op": "start", "call_id": 7}'], "bad_request", "call_id"),
        ([b'{"op": "start", "call_id": "a\\nb"}'], "bad_request", "call_id"),
        ([b'{"op": "start", "call_id": "a", "speaker": "b"}'], "bad_request", "speaker"),
        ([b'{"op": "start", "call_id": "a", "false_accept": 0.1}'], "bad_request", "stricter"),
        ([b'{"op": "start", "call_id": "a"}', b"00"], "bad_request", "frame"),
        ([b'{"op": "audio", "call_id": "a"}'], "bad_request", "frame"),
        ([b'{"op": "audio", "call_id": "a"}', b"0"], "bad_audio", "even"),
        ([b'{"op": "audio", "call_id": "none"}', b"00"], "unknown_call", "none"),
        ([b'{"op": "end", "call_id": "none"}'], "unknown_call", "none"),
        ([b'{"op": "state", "call_id": "none"}'], "unknown_call", "none"),
        ([b'{"op": "enroll", "speaker_id": "x"}', bytes(320000)], "too_little_speech", "10 s"),
        ([b'{"op": "enroll", "speaker_id": "allison"}', b"00"], "speaker_exists", "replace"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_every_bad_request_gets_a_clear_reply(daemon, frames, error, words):
    with connected(zmq.REQ, daemon / "control.sock") as raw:
        raw.send_multipart(frames)
        reply = raw.recv_json()
    assert (reply["ok"], reply["error"]) == (False, error)
    assert words in reply["message"]


def test_a_second_sender_cannot_take_over_a_call(daemon, client):
    client.start("mine", "allison")
    with Client(daemon) as other:
        with pytest.raises(StreamdError, match="already"):
            other.start("mine")
        with pytest.raises(StreamdError, match="another sender"):
            other.send("mine", CUSTOMER.tobytes())
    assert client.end("mine").audio_s == 0


def test_the_state_is_closed_to_others_and_to_a_second_daemon(daemon, client, monkeypatch):
    assert {path.stat().st_mode & 0o077 for path in daemon.iterdir()} == {0}
    monkeypatch.setenv("STREAMD_HOME", str(daemon))
    second = streamd("serve")
    assert second.returncode == 2
    assert "already running" in second.stderr
    assert client.status().profile == "embedded"


def test_stale_limits_crash_restart_and_shutdown(home):
    with launched(home, stale_after_s=1, valid_for_s=2, max_calls=2) as daemon, Client() as client:
        client.enroll("allison", voice("allison-enrol").tobytes())
        with client.subscribe("quiet") as feed:
            client.start("quiet", "allison")
            client.send("quiet", CUSTOMER.tobytes())
            until(feed, lambda event: event.decision == "accept")
            assert until(feed, lambda event: event.decision != "accept").reason == "stale"
        with client.subscribe("crash") as feed:
            client.start("crash", "allison")
            with pytest.raises(StreamdError, match="max_calls"):
                client.start("one too many")
            client.send("crash", CUSTOMER.tobytes())
            until(feed, lambda event: event.decision == "accept")
            daemon.kill()
            assert until(feed, lambda event: event.decision != "accept").reason == "stale"
        with pytest.raises(StreamdError, match="did not answer"):
            client.status()

    # Another profile makes its own voiceprint from what was stored.
    with launched(home, profile="gmm-reference") as daemon, Client() as client:
        with client.subscribe("last") as feed:
            client.start("last", "allison")
            client.send("last", join(voice("allison-call", 0, 30), silence(1)).tobytes())
            daemon.terminate()
            last = list(feed)[-1]
        assert (last.decision, last.summary.ended_by, last.audio_s) == ("accept", "shutdown", 31)
        assert daemon.wait(10) == 0


def test_a_slow_reader_is_not_given_an_accept_that_has_run_out(client):
    with client.subscribe("slow") as feed:
        client.start("slow", "allison")
        client.send("slow", CUSTOMER.tobytes())
        assert client.end("slow").decision == "accept"
        time.sleep(2.1)
        assert verdicts(feed) == []


def test_the_readme_subscriber_runs(daemon, client, monkeypatch):
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    assert len(code.splitlines()) <= 10
    monkeypatch.setenv("STREAMD_HOME", str(daemon))
    with subprocess.Popen([sys.executable, "-uc", code], stdout=subprocess.PIPE) as subscriber:
        try:
            client.start("readme", "allison")
            client.send("readme", CUSTOMER.tobytes())
            assert any(b"readme: allison is speaking" in line for line in subscriber.stdout)
        finally:
            subscriber.kill()


def test_onnx_runtime_is_told_to_report_nothing(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    code = "import os, streamd; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1\n"


def test_the_client_and_the_help_import_nothing_heavy():
    code = "import sys, streamd.client, streamd.cli; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_the_daemon_imports_nothing_that_only_training_needs():
    code = "import sys, streamd.daemon.service, streamd.worker.scoring; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not re.findall(r"torch|sklearn|matplotlib|\.training|\.offline", " ".join(loaded))
