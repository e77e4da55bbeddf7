"""Faults are injected into real daemons, which have to fail closed and go on."""

import json
import os
import signal
import socket
import time
from contextlib import suppress

import psutil
import pytest
import zmq

from streamd.base.settings import Settings
from streamd.calls.load import Load
from streamd.client import Client, StreamdError
from streamd.demo.launch import launched
from streamd.models import SHIPPED, load_ladder
from streamd.speakers.local import Local
from streamd.store import voices
from streamd.worker.messages import ProfileInfo
from support import eventually, refused, silence, until, verdicts, voice

ALLISON, CUSTOMER = voice("allison-enrol").tobytes(), voice("allison-call", 48, 60).tobytes()


@pytest.fixture(autouse=True)
def enrolled(home):
    with Local(Settings()) as local:
        local.enroll("allison", ALLISON)


def accepted(client, call_id):
    client.start(call_id, "allison")
    client.send(call_id, CUSTOMER)
    assert client.hold(call_id, False).decision == "accept"


def test_a_broken_call_or_a_dead_worker_takes_nothing_else_with_it(home):
    with Local(Settings()) as local, local.records.vault.write() as t:
        found = voices.find(t, "speaker", "allison")
        junk = dict.fromkeys(voices.models_of(t, found), b"junk")
        voices.add(t, "speaker", "broken", junk, None, speech_s=1)
    with (
        launched(home, workers=2, valid_for_s=2) as daemon,
        Client() as client,
        client.subscribe() as feed,
    ):
        for call_id in ("one", "two"):
            accepted(client, call_id)
        client.start("broken", "broken")
        failed = until(feed)[-1]
        assert (failed.call_id, failed.decision, failed.summary.ended_by) == (
            "broken",
            "undecided",
            "error",
        )

        psutil.Process(daemon.pid).children()[0].kill()
        lost = until(feed)[-1]
        assert (lost.decision, lost.summary.ended_by) == ("undecided", "error")
        (survivor,) = client.calls()
        assert survivor.decision == "accept" and {survivor.call_id, lost.call_id} == {"one", "two"}
        accepted(client, "three")
        eventually(lambda: len(psutil.Process(daemon.pid).children()) == 2)
        workers = psutil.Process(daemon.pid).children()
        daemon.kill()
        eventually(lambda: not any(map(is_running, workers)))


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def test_a_stuck_worker_gives_no_accept_starves_the_watchdog_and_is_replaced(home, monkeypatch):
    manager = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    manager.bind(str(home / "notify"))
    manager.settimeout(40)
    monkeypatch.setenv("NOTIFY_SOCKET", str(home / "notify"))
    monkeypatch.setenv("WATCHDOG_USEC", "30000000")

    def notices_until(start):
        notices = [manager.recv(200).decode()]
        while not notices[-1].startswith(start):
            notices.append(manager.recv(200).decode())
        return notices

    with manager, launched(home, valid_for_s=2) as daemon, Client() as client:
        assert notices_until("STATUS=ready")[:2] == ["READY=1", "WATCHDOG=1"]
        (worker,) = psutil.Process(daemon.pid).children()
        with client.subscribe("late") as feed:
            accepted(client, "late")
            until(feed, lambda event: event.decision == "accept")
            worker.suspend()
            client.send("late", CUSTOMER[:30000])
            assert until(feed, lambda event: event.decision != "accept")[-1].reason == "stale"
            eventually(lambda: client.state("late").reason == "stale", 5)
            time.sleep(0.5)
            worker.resume()
            assert until(feed, lambda event: event.reason != "stale")[-1].reason == "overloaded"
            worker.suspend()
            notices_until("STATUS=no_worker")
            assert "WATCHDOG=1" not in notices_until("STATUS=no_worker")
            assert until(feed)[-1].summary.ended_by == "error"
        notices_until("WATCHDOG=1")
        accepted(client, "afterwards")
        daemon.terminate()
        notices_until("STOPPING=1")


def test_reload_limits_and_a_stop_that_gives_calls_their_time(home):
    config, log = home / "streamd.toml", home / "log"
    with (
        log.open("w") as file,
        launched(home, file, drain_s=30, log_format="json") as daemon,
        Client() as client,
        client.subscribe() as feed,
    ):
        accepted(client, "live")
        bad = {"false_accept = 5": "false_accept", 'profile = "cepstral"': "restart", "[": "TOML"}
        for text, cause in bad.items():
            config.write_text(text)
            with pytest.raises(StreamdError, match=f"old settings stay.*{cause}"):
                client.reload()
        assert client.state("live").false_accept == 0.01
        config.write_text("false_accept = 0.008\nmax_call_s = 60\nmax_calls = 2")
        daemon.send_signal(signal.SIGHUP)
        assert until(feed, lambda event: event.false_accept == 0.008)[-1].decision == "accept"

        client.start("long")
        with refused("overloaded"):
            client.start("one too many")
        turned_away = until(feed)[-1]
        assert (turned_away.call_id, turned_away.reason) == ("one too many", "overloaded")
        with suppress(StreamdError):
            client.send("long", silence(61).tobytes())
        assert until(feed)[-1].summary.ended_by == "too_long"

        config.write_text("max_requests_per_s = 5")
        client.reload()
        with refused("rate_limited"):
            for _ in range(200):
                client.status()
        time.sleep(1)

        daemon.terminate()
        eventually(lambda: "stopping" in log.read_text())
        with pytest.raises(StreamdError, match="stopping"):
            client.start("new")
        client.send("live", CUSTOMER)
        assert client.end("live").summary.ended_by == "end"
        assert daemon.wait(20) == 0
    messages = [json.loads(line)["message"] for line in log.read_text().splitlines()]
    assert any("profile embedded" in text for text in messages)
    assert any("streamd models pull" in text for text in messages)
    with Local(Settings()) as local:
        assert [entry.call_id for entry in local.audit() if entry.action == "call"] == [
            "long",
            "live",
        ]


def test_subscribers_that_are_stuck_late_or_outlive_the_daemon(home):
    with launched(home, valid_for_s=60) as daemon, Client() as client:
        stuck = zmq.Context.instance().socket(zmq.SUB)
        stuck.rcvhwm, stuck.linger = 1, 0
        stuck.connect(f"ipc://{home}/feed.sock")
        stuck.subscribe(b"")
        accepted(client, "c")
        feed = client.subscribe("c")
        assert feed.receive(0).decision == "accept"
        with stuck, client.subscribe() as lossy:
            client.start("noisy")
            until(lossy, lambda event: event.call_id == "noisy")
            for _ in range(8):
                client.send("noisy", bytes(16000 * 200))
            last = client.hold("noisy")
            (source,) = lossy._sources
            for _ in range(500):  # lost on the way
                source.recv_multipart()
            assert until(lossy, lambda event: event.seq >= last.seq) and lossy.gaps == 1
        os.kill(daemon.pid, signal.SIGKILL)
    with feed, launched(home), Client() as client:
        assert until(feed, lambda event: event.decision != "accept")[-1].reason == "stale"
        assert feed.restarts == 1
        client.start("c", "allison")
        events = until(feed, lambda event: event.audio_s == 0)
        assert (verdicts(events), events[-1].speech_s) == ([], 0)


def test_calls_step_down_under_load_and_back_up():
    ladder = [ProfileInfo(name, "", []) for name in ("gmm-reference", "gmm-compromise")]
    load, given = Load(workers=2, cores=2), []
    for profile, cost_s in zip(ladder, (0.004, 0.002), strict=True):
        load.note(profile.name, 1e6 * cost_s, 1e6)
    while profile := load.choose(ladder):
        given.append(profile.name)
        load.calls[profile.name] += 1
    assert given == sorted(given, reverse=True) and load.calls == pytest.approx(
        {"gmm-reference": 325, "gmm-compromise": 200}, abs=3
    )
    load.calls["gmm-reference"] -= 150
    assert load.choose(ladder).name == "gmm-reference"
    load.calls["gmm-reference"] += 100
    assert load.choose(ladder[:1]).name == "gmm-reference"


@pytest.mark.parametrize(("occupied_s", "limits"), [(0, (375, 425)), (5000, (150, 170))])
def test_calls_are_hurried_and_then_refused_and_sooner_if_workers_wait_for_a_core(
    occupied_s, limits
):
    load, profile = Load(workers=1, cores=2), ProfileInfo("accurate", "", [])
    load.note(profile.name, busy_s=2000, audio_s=1e6)
    load._ticked -= occupied_s
    load.tick(occupied_s)
    hurried = []
    while load.choose([profile]):
        hurried.append(load.is_hurried)
        load.calls[profile.name] += 1
    assert (hurried.index(True), len(hurried)) == pytest.approx(limits, abs=2)


def test_a_standing_queue_stops_new_calls_unless_few_are_in_progress():
    load = Load(workers=1, cores=2)
    load.note("accurate", busy_s=2000, audio_s=1e6)

    def is_full(calls, *waits_s):
        load.calls["accurate"] = calls
        for waited_s in waits_s:
            load.note_wait(waited_s)
        load.tick(0)
        return load.is_full

    assert is_full(300, 0.2, 0.5)
    assert not is_full(300, 0.01, 0.5)
    assert not is_full(20, 0.2, 0.5)


def test_a_burst_of_starts_is_neither_taken_for_dear_audio_nor_for_free_calls():
    load, profile = Load(workers=1, cores=2), ProfileInfo("embedded", "", [])
    while load.choose([profile]):
        load.note_start(profile.name)
        load.note(profile.name, busy_s=0.002, audio_s=0)
    assert 700 < load.calls[profile.name] < 900


def test_the_ladder_holds_only_profiles_whose_limit_is_known(home):
    def ladder(**settings):
        return [profile.name for profile in load_ladder(Settings(**settings))]

    assert ladder() == ["embedded"]
    assert ladder(profile="gmm-reference") == ["gmm-reference", "gmm-compromise"]
    assert ladder(profile="gmm-minimal") == ["gmm-minimal"]
    assert ladder(profile="gmm-reference", step_down=False) == ["gmm-reference"]
    (home / "models").mkdir()
    (home / "models/gmm-reference.npz").write_bytes((SHIPPED / "gmm-reference.npz").read_bytes())
    assert ladder(profile="gmm-reference") == ["gmm-reference"]
