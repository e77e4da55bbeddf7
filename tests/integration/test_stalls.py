"""What holds while a worker is stopped, or a sender is far ahead of it."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest
import zmq

from streamd.base.settings import Settings
from streamd.client import Client, StreamdError
from streamd.demo.launch import launched
from streamd.models import SHIPPED
from streamd.speakers.local import Local
from support import FORGETFUL, eventually, refused, short_folder, until, verdicts, voice

ALLISON, CUSTOMER = voice("allison-enrol").tobytes(), voice("allison-call", 48, 60).tobytes()
MIB = 1 << 20


@pytest.fixture(scope="module")
def site():
    """Decisions last so long that no accept is lost merely by running out."""
    with (
        short_folder() as home,
        launched(home, valid_for_s=60, **FORGETFUL) as daemon,
        Client(home) as client,
    ):
        (scoring,) = (main := psutil.Process(daemon.pid)).children()
        client.enroll("allison", ALLISON)
        (enrolling,) = set(main.children()) - {scoring}
        with Local(Settings(home=str(home))) as local:
            yield SimpleNamespace(**locals())


@pytest.fixture
def dealer(site):
    with zmq.Context.instance().socket(zmq.DEALER) as socket:
        socket.linger, socket.rcvtimeo, socket.sndhwm, socket.rcvhwm = 0, 25_000, 0, 0
        socket.connect(f"ipc://{site.home}/control.sock")
        yield socket


def send(dealer, *audio, **request):
    dealer.send_multipart([json.dumps(request).encode(), *audio], copy=False)


def read_out(dealer):
    """Waits until the daemon has read all that was sent. Returns the replies so far."""
    send(dealer, op="status")
    return list(iter(lambda: None if "status" in (got := dealer.recv_json()) else got, None))


@contextmanager
def stopped(process):
    process.suspend()
    try:
        yield
    finally:
        process.resume()


def accepted(client, call_id, speaker_id):
    client.start(call_id, speaker_id)
    client.send(call_id, CUSTOMER)
    assert client.hold(call_id, False).decision == "accept"


@pytest.mark.parametrize(
    ("erase", "reason"), [(Local.opt_out, "opted_out"), (Local.delete, "not_enrolled")]
)
def test_an_erasure_takes_the_accept_from_a_stopped_worker(site, dealer, erase, reason):
    client, calls = site.client, [f"{reason} {kind}" for kind in ("going", "ended", "reclaimed")]
    client.enroll(reason, ALLISON)
    for call_id in calls:
        accepted(client, call_id, reason)
    with client.subscribe() as feed:
        with stopped(site.scoring):
            for call_id in calls:
                client.send(call_id, CUSTOMER[:24000])
            send(dealer, op="end", call_id=calls[1])
            send(dealer, op="claim", call_id=calls[2], speaker_id="nobody")
            read_out(dealer)
            erase(site.local, reason)
            for _ in calls:
                until(feed, lambda event: event.reason == reason)
            assert [client.state(calls[n]).reason for n in (0, 2)] == [reason] * 2
        client.end(calls[0])
        client.end(calls[2])
        later = [event for _ in calls for event in until(feed)]
    assert len(later) > 6 and verdicts(later) == []


def test_an_erasure_stops_a_first_enrolment(site, dealer):
    client = site.client
    with stopped(site.enrolling):
        for name in ("here", "elsewhere"):
            send(dealer, ALLISON, op="enroll", speaker_id=name)
        send(dealer, voice("carlo", 0, 25).tobytes(), op="watch", entry_id="cleared")
        read_out(dealer)
        client.delete("here")
        client.unwatch("cleared")
        with refused("unknown_speaker"):  # another process cannot know of the enrolment
            site.local.delete("elsewhere")
    assert [dealer.recv_json().get("error") for _ in range(3)] == ["conflict"] * 3
    with client.subscribe("first") as feed:
        client.start("first")
        client.enroll_from_call("live", "first")
        client.delete("live")
        eventually(lambda: (feed.receive(0.05), len(feed.enrolments) == 2)[1])
        assert feed.enrolments[-1].error == "conflict"
        client.end("first")
    assert ([record.id for record in client.speakers()], list(client.watchlist())) == (
        ["allison"],
        [],
    )
    assert client.enroll("here", ALLISON) > 10


def test_a_sender_that_is_far_ahead_holds_up_nobody_and_loses_nothing(site, dealer):
    with stopped(site.scoring):
        send(dealer, op="start", call_id="ahead")
        for _ in range(10):
            send(dealer, bytes(60 * 16000), op="audio", call_id="ahead")
        assert read_out(dealer) == [{"ok": True}]
        assert site.client.state("ahead").audio_s == 0
    assert [dealer.recv_json() for _ in range(10)] == [{"ok": True}] * 10
    assert site.client.end("ahead").audio_s == 600


def test_audio_past_the_limits_is_refused_and_not_kept(site, dealer):
    frame, before = bytes(50 * MIB), site.main.memory_info().rss
    with stopped(site.scoring), site.client.subscribe("flood") as feed:
        send(dealer, op="start", call_id="flood")
        for _ in range(4):
            send(dealer, frame, op="audio", call_id="flood")
        replies = [dealer.recv_json() for _ in range(5)]  # those held back may come last
        errors = [reply["error"] for reply in replies if not reply["ok"]]
        assert errors == ["overloaded", "unknown_call"]
        last = until(feed)[-1]
        assert (last.decision, last.summary.ended_by) == ("undecided", "overloaded")
    with stopped(site.enrolling):
        for _ in range(8):
            send(dealer, frame, op="enroll", speaker_id="allison")
        assert [reply["error"] for reply in read_out(dealer)] == ["rate_limited"] * 6
        assert site.main.memory_info().rss - before < 350 * MIB
    assert [dealer.recv_json()["error"] for _ in range(2)] == ["speaker_exists"] * 2


@pytest.mark.parametrize("change", ["other", "cut"])
def test_a_reload_after_a_model_has_changed_is_refused_and_drops_nothing(site, change):
    client, model = site.client, site.home / "models/speaker.onnx"
    data = (SHIPPED / "speaker.onnx").read_bytes()
    accepted(client, change, "allison")
    model.parent.mkdir(exist_ok=True)
    model.write_bytes(data[:-84] + b"\x32\x01x" if change == "other" else data[:99999])
    try:
        with stopped(site.scoring), pytest.raises(StreamdError, match=r"stay.*speaker\.onnx"):
            client.reload()  # so no worker with calls takes part in the check
    finally:
        model.unlink()
    client.send(change, CUSTOMER)
    assert client.end(change).decision == "accept"
    assert set(site.main.children()) == {site.scoring, site.enrolling}
