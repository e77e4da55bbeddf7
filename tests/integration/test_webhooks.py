"""Webhooks, checked with the `standardwebhooks` library, and what a crash leaves of a call."""

import asyncio
import base64
import threading
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import standardwebhooks

from recorded import MadeUpCall
from streamd.base.settings import Settings
from streamd.calls.async_store import AsyncStore
from streamd.calls.metrics import Metrics
from streamd.calls.recorder import Recorder
from streamd.calls.webhook_sender import WebhookSender
from streamd.client import Client
from streamd.demo.launch import free_port, launched
from streamd.speakers.local import Local
from streamd.speakers.records import Records
from streamd.store import outbox
from streamd.wire.webhooks import Receiver, Webhook, about_call
from support import HOST, eventually, http, refused, voice

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


@contextmanager
def receiving(status=lambda message: 200):
    """`tries` has every request that verifies, and `taken` those that got a 200."""
    crm = SimpleNamespace(tries=[], taken=[], status=status)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            message = standardwebhooks.Webhook(SECRET).verify(body, dict(self.headers))
            crm.tries.append(message := message | {"id": self.headers["webhook-id"]})
            if (status := crm.status(message)) == 200:
                crm.taken.append(message)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        crm.url = f"http://{HOST}:{server.server_port}/hook"
        try:
            yield crm
        finally:
            server.shutdown()


def deliver(settings, webhooks, is_done, is_stopping=False):
    async def run():
        with closing(AsyncStore(Records(settings))) as store:
            sender = WebhookSender(store, Recorder(store, metrics := Metrics()), metrics)
            sender.configure(Receiver.of(settings))
            await store.write(lambda t: outbox.post(t, webhooks))
            async with asyncio.timeout(30):
                await sender.keep_within_limits()
                while not is_done(sender):
                    await sender.send_due()
                    await sender.keep_within_limits()
                if is_stopping:
                    await sender.finish()
            await sender.close()
            return metrics.registry

    return asyncio.run(run())


def numbered(call_id, count):
    return [Webhook("test", call_id, None, None, {"n": n}) for n in range(count)]


@pytest.mark.parametrize("has_postgres", [False, True])
def test_a_call_that_is_refused_or_slow_keeps_its_order_and_holds_up_no_other(
    home, has_postgres, request
):
    refusals, others_are_through = [307], threading.Event()

    def status(message):
        call_id, number = message["data"]["call_id"], message["data"]["n"]
        if call_id == "slow":
            others_are_through.wait(30)
        if (call_id, number) == ("refused", 2):
            others_are_through.set()
        return refusals.pop() if (call_id, number) == ("refused", 1) and refusals else 200

    database = request.getfixturevalue("postgres") if has_postgres else ""
    with receiving(status) as crm:
        settings = Settings(
            home=str(home), database=database, webhook_url=crm.url, webhook_secret=SECRET
        )
        webhooks = [*numbered("slow", 2), *numbered("refused", 3)]
        deliver(settings, webhooks, lambda sender: not sender.waiting)
    tries = [message for message in crm.tries if message["data"]["call_id"] == "refused"]
    assert [message["data"]["n"] for message in tries] == [0, 1, 1, 2]
    assert len({message["id"] for message in tries}) == 3
    assert [message["data"]["call_id"] for message in crm.taken[:2]] == ["refused"] * 2


def test_the_backlog_is_bounded_and_a_receiver_that_is_gone_is_left_alone(home, monkeypatch):
    monkeypatch.setattr(outbox, "MOST_WAITING", 4)
    with receiving(lambda _: 410) as crm:
        settings = Settings(home=str(home), webhook_url=crm.url, webhook_secret=SECRET)
        began = time.monotonic()
        metrics = deliver(
            settings, numbered("c", 7), lambda _: crm.tries and time.monotonic() > began + 2
        )
    assert metrics.get_sample_value("streamd_webhooks_total", {"result": "dropped"}) == 3
    assert [message["data"]["n"] for message in crm.tries] == [3]


def test_a_stop_sends_what_is_due(home):
    with receiving() as crm:
        settings = Settings(home=str(home), webhook_url=crm.url, webhook_secret=SECRET)
        deliver(settings, numbered("c", 3), lambda _: True, is_stopping=True)
    assert [message["data"]["n"] for message in crm.taken] == [0, 1, 2]


def test_an_accept_that_is_late_or_overtaken_is_not_one(monkeypatch):
    webhook = about_call("call.decision", MadeUpCall("c", "ann").hear("accept").history.last, "r")
    monkeypatch.setattr(time, "time", lambda: webhook.time + 2)
    assert b'"decision":"accept"' in webhook.body(is_latest=True)
    assert b'"decision":"undecided","reason":"stale"' in webhook.body(is_latest=False)
    monkeypatch.setattr(time, "time", lambda: webhook.time + 3)
    assert b'"decision":"undecided","reason":"stale"' in webhook.body(is_latest=True)


@pytest.mark.parametrize(
    ("url", "secret"),
    [("http://crm/", ""), ("http://crm/", "whsec_abc"), ("", "not base64"), ("http://:x/", SECRET)],
)
def test_settings_that_cannot_work_are_refused(url, secret):
    with refused("bad_request"):
        Receiver.of(Settings(webhook_url=url, webhook_secret=secret))


def test_a_crash_loses_no_webhook_no_record_and_no_alarm(home):
    port = free_port()
    with receiving() as crm:
        given = {"webhook_url": crm.url, "webhook_secret": SECRET, "http": f"{HOST}:{port}"}
        given["valid_for_s"] = 60  # so that a slow machine makes no accept late
        with launched(home, **given) as daemon, Client() as client:
            client.enroll("allison", voice("allison-enrol").tobytes())
            eventually(lambda: crm.taken)
            crm.status = lambda _: 503
            client.start("c", "allison")
            client.send("c", voice("allison-call", 36, 46).tobytes())
            client.send("c", voice("carlo", 16, 26).tobytes())
            last = client.hold("c", False)
            assert (last.decision, client.show_call("c").outcome) == ("reject", "in_progress")
            with Local(Settings(home=str(home))) as local:
                eventually(lambda: [r for r in local.history() if r.audio_s == last.audio_s])
                eventually(lambda: "streamd_webhooks_waiting 0" not in http(port, "/metrics")[1])
                daemon.kill()
                daemon.wait()

        crm.status = lambda _: 200
        with launched(home, **given), Client() as client:
            record = client.show_call("c")
            assert (record.outcome, record.audio_s) == ("cut_off", last.audio_s)
            assert {"accept", "reject"} < {moment.decision for moment in client.timeline("c")}
            eventually(lambda: crm.taken[-1]["type"] == "call.ended")
            once_each = {message["id"]: message for message in crm.taken}.values()
            told = [(m["type"], m["data"].get("decided")) for m in once_each]
            assert told[:2] == [("enrolment.enrolled", None), ("call.decision", "accept")]
            assert told[-2:] == [("call.decision", "reject"), ("call.ended", "undecided")]
            assert "accept" not in [message["data"].get("decision") for message in crm.taken]

            client.start("c")
            again = client.end("c")
            assert again.ever_rejected and again.seq > last.seq
            client.start("c")
            assert not client.end("c").ever_rejected
            eventually(
                lambda: [m["data"].get("outcome") for m in crm.taken[-2:]] == ["undecided"] * 2
            )
