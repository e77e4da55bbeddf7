"""The carriers, Genesys and Amazon Connect, with a real daemon and a stand-in for AWS."""

import base64
import json
import runpy
import secrets
import sys
import time
import uuid
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from itertools import groupby
from types import SimpleNamespace

import jwt
import numpy as np
import pytest
from http_message_signatures import HTTPMessageSigner, HTTPSignatureComponentResolver, algorithms
from plivo.utils import signature_v3
from typer.testing import CliRunner
from websockets import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import platforms
import wires
from aws import STREAMS, standing_in
from noted import Node
from platforms import SECRETS, AudioHook, fragments, g711
from sbc import media_addresses, over_udp, udp_socket
from streamd.base.home import Home
from streamd.base.settings import Settings
from streamd.cli.calls import app
from streamd.client import Client, StreamdError
from streamd.demo.conversation import conversation
from streamd.demo.launch import launched
from streamd.host import aws
from streamd.host.access import Keys, Role
from streamd.wire.media import Decoder, Format
from streamd.wire.requests import AmazonConnect
from support import (
    FORGETFUL,
    HOST,
    ROOT,
    eventually,
    free_ports,
    join,
    short_folder,
    until,
    voice,
    write,
)

HEARD, SAID = (
    np.frombuffer(Decoder(Format("PCMU"))(g711(leg)).pcm, np.int16)  # so that μ-law changes nothing
    for leg in conversation(
        join(voice("carlo", 30, 38), voice("allison-call", 20, 28)), voice("june", 0, 16)
    )
)
BEARER = {"Authorization": "Bearer sesame"}


@pytest.fixture(scope="module")
def cloud():
    with standing_in() as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.variables.items():
            patch.setenv(name, value)
        yield server


@pytest.fixture(scope="module")
def node(cloud):
    ports = dict(zip(["websocket", "http", "siprec"], free_ports(3), strict=True))
    options = {name: f"{HOST}:{port}" for name, port in ports.items()} | SECRETS
    options |= {"amazon_connect_streams": STREAMS, "log_level": "debug"}
    options |= {"rtp": "127.2.0.1:23000-23099", "siprec_caller": "label:2", "valid_for_s": 60}
    with short_folder() as folder, (folder / "log").open("w") as log:
        with launched(folder, log, **options, **FORGETFUL):
            with Client(folder) as client:
                client.enroll("carlo", voice("carlo", 0, 28).tobytes())
            yield SimpleNamespace(folder=folder, log=(folder / "log").read_text, **ports)
        text = (folder / "log").read_text()
        assert not any(word in text for word in ("Traceback", "digit", *SECRETS.values()))


@pytest.fixture
def client(node):
    with Client(node.folder) as client:
        yield client


def story(events):
    """Each verdict with when it began, and the last state."""
    changes = (next(run) for _, run in groupby(events, lambda event: event.decision))
    verdicts = [(e.decision, e.audio_s, e.llr) for e in changes if e.decision != "undecided"]
    return verdicts, events[-1].audio_s, events[-1].speech_s, events[-1].llr


@pytest.fixture(scope="module")
def from_file(node):
    """What `verify` makes of the call, by its number of legs."""
    stories = {}
    for legs, pcm in ((1, HEARD), (2, np.column_stack([HEARD, SAID]))):
        command = ["verify", "carlo", str(write(node.folder / "a.wav", pcm)), "--channel", "1"]
        done = CliRunner().invoke(app, [*command, "--json"], env={"STREAMD_HOME": str(node.folder)})
        stories[legs] = story([SimpleNamespace(**json.loads(x)) for x in done.stdout.splitlines()])
    assert [verdict for verdict, *_ in stories[2][0]] == ["accept", "reject"]
    assert stories[1] != stories[2]
    return stories


def plivo_headers(url, secret=SECRETS["plivo_auth_token"]):
    nonce, signed = secrets.token_hex(10), url.replace("ws", "https", 1)
    text = signature_v3.construct_get_url(signed, {}).decode()
    signature = signature_v3.get_signature_v3(secret.encode(), text, nonce).decode()
    return {"X-Plivo-Signature-V3": f"b3RoZXI=,{signature}", "X-Plivo-Signature-V3-Nonce": nonce}


def vonage_headers(_url, secret=SECRETS["vonage_signature_secret"], age_s=0):
    claims = {"iat": int(time.time()) - age_s, "jti": str(uuid.uuid4()), "iss": "Vonage"}
    token = jwt.encode(claims, jwt.Key.load(secret, "HS256"), "HS256")
    return {"Authorization": f"Bearer {token}"}


class AudioHookComponents(HTTPSignatureComponentResolver):
    """AudioHook has no query here, and then signs the path alone."""

    def get_request_target(self):
        return self.get_path()


def genesys_headers(url, secret=SECRETS["genesys_secret"], age_s=0, leave_out=""):
    headers = {
        "audiohook-organization-id": platforms.ORGANISATION,
        "audiohook-session-id": platforms.SESSION,
        "audiohook-correlation-id": str(uuid.uuid4()),
        "x-api-key": SECRETS["genesys_api_key"],
    }
    covered = [name for name in ("@request-target", "@authority", *headers) if name != leave_out]
    keys = SimpleNamespace(resolve_private_key=lambda _: base64.b64decode(secret))
    created = datetime.now(UTC) - timedelta(seconds=age_s)
    HTTPMessageSigner(
        signature_algorithm=algorithms.HMAC_SHA256,
        key_resolver=keys,
        component_resolver_class=AudioHookComponents,
    ).sign(
        SimpleNamespace(url=url.replace("ws", "http", 1), method="GET", headers=headers),
        key_id=headers["x-api-key"],
        created=created,
        expires=created + timedelta(minutes=5),
        nonce=secrets.token_urlsafe(18),
        label="sig1",
        covered_component_ids=covered,
    )
    return headers


CREDENTIALS = {
    "telnyx": lambda _: {"x-telnyx-streaming-auth-token": "sesame"},
    "plivo": plivo_headers,
    "vonage": vonage_headers,
    "exotel": lambda _: {"Authorization": f"Basic {base64.b64encode(b'key:sesame').decode()}"},
    "asterisk": lambda _: {"Authorization": f"Basic {base64.b64encode(b'pbx:sesame').decode()}"},
    "genesys": genesys_headers,
}


def dial(port, target, sign=None):
    url = f"ws://{HOST}:{port}/{target}"
    headers = (sign or CREDENTIALS[target.partition("?")[0]])(url)
    return connect(url, additional_headers=headers, subprotocols=["media"], proxy=None)


@pytest.mark.parametrize("name", platforms.VENDORS)
def test_a_vendor_gives_the_decisions_of_the_file(node, client, call_id, feed, from_file, name):
    client.claim(call_id, "carlo")
    target = name if name == "genesys" else f"{name}?mixType=mono&a=%C3%A9"
    with dial(node.websocket, target) as stream:
        for frame in platforms.VENDORS[name](HEARD, call_id, SAID):
            stream.send(frame)
    events = until(feed)
    assert story(events) == from_file[2 if name in ("telnyx", "plivo", "genesys") else 1]
    assert events[-1].summary.ended_by == "stream_closed"


def test_srtp_gives_the_decisions_of_the_file(node, client, call_id, feed, from_file):
    client.claim(call_id, "carlo")
    with closing(over_udp(node.siprec, call_id)) as sbc, udp_socket() as udp:
        answer = sbc.ask("INVITE", wires.parts(wires.secure(wires.offer(), wires.crypto())))
        sealed = [*map(wires.encrypter().protect, wires.packets(g711(HEARD), 1200))]
        for number, part in enumerate(platforms.pieces(sealed, 40), 1):
            for packet in part:
                udp.sendto(packet, media_addresses(answer)[1])
            eventually(lambda n=number: client.state(call_id).audio_s > 6 * n - 2)
        sbc.ask("BYE")
    assert story(until(feed)) == from_file[1]


@pytest.mark.parametrize(
    ("name", "sign", "cause"),
    [
        *((name, lambda _: {}, "missing credential") for name in platforms.VENDORS),
        ("telnyx", lambda _: {"x-telnyx-streaming-auth-token": "sesam"}, "wrong"),
        ("plivo", lambda url: plivo_headers(url, "another"), "wrong"),
        ("plivo?speaker_id=b", lambda url: plivo_headers(url[:-1] + "a"), "wrong"),
        ("plivo?speaker_id=a&speaker_id=b", plivo_headers, "wrong"),
        ("vonage", lambda url: vonage_headers(url, "another secret, of over 32 bytes."), "wrong"),
        ("vonage", lambda url: vonage_headers(url, age_s=600), "out of date"),
        ("genesys", lambda _: BEARER, "wrong"),
        ("genesys", lambda _: {"X-API-KEY": SECRETS["genesys_api_key"]}, "not signed"),
        ("genesys", lambda url: genesys_headers(url, "a2V5" * 11), "signature is wrong"),
        ("genesys", lambda url: genesys_headers(url, age_s=60), "out of date"),
        ("genesys", lambda url: genesys_headers(url, leave_out="@authority"), "does not cover"),
        ("media", genesys_headers, "wrong"),
    ],
)
def test_a_handshake_without_the_vendors_credential_is_refused(node, name, sign, cause):
    with pytest.raises(InvalidStatus, match="401") as refusal:
        dial(node.websocket, name, sign)
    assert cause in refusal.value.response.body.decode()


@pytest.mark.parametrize("name", ["plivo", "vonage", "genesys"])
def test_a_signature_works_once(node, name):
    headers = CREDENTIALS[name](f"ws://{HOST}:{node.websocket}/{name}")
    with dial(node.websocket, name, lambda _: headers), pytest.raises(InvalidStatus, match="401"):
        dial(node.websocket, name, lambda _: headers)


@contextmanager
def audiohook(node):
    """Yields the connection, and what sends a message and returns the next from the daemon."""
    with dial(node.websocket, "genesys") as stream:

        def ask(message=None):
            stream.send(message) if message else None
            reply = json.loads(stream.recv(20))
            return reply["type"], reply["clientseq"], reply["parameters"]

        yield stream, ask
        with pytest.raises(ConnectionClosed):
            stream.recv(20)


def test_the_probe_of_genesys_makes_no_call(node, client):
    say, probe = AudioHook(), str(uuid.UUID(int=0))
    with audiohook(node) as (_, ask):
        assert ask(say.open(probe))[:2] == ("opened", 1)
        assert probe not in [call.call_id for call in client.calls()]
        assert ask(say("close", reason="end")) == ("closed", 2, {})


def test_genesys_holds_on_a_pause_and_is_asked_to_close_at_the_end(node, client, call_id, feed):
    say = AudioHook()
    with audiohook(node) as (stream, ask):
        opening = say.open(call_id, ["external"], customConfig={"speaker_id": "carlo"})
        assert ask(opening)[2]["media"] == json.loads(opening)["parameters"]["media"]
        stream.send(g711(voice("carlo", 30, 38)))
        until(feed, lambda event: event.decision == "accept")
        stream.send(say("paused"))
        until(feed, lambda event: event.reason == "on_hold")
        assert ask(say("ping")) == ("pong", 3, {})
        stream.send(say("resumed", start="PT8S", discarded="PT12S"))
        resumed = until(feed, lambda event: event.reason != "on_hold")[-1]
        assert (resumed.reason, resumed.audio_s) == ("stale", 20)
        client.end(call_id)
        assert ask() == ("disconnect", 4, {"reason": "completed"})
        assert ask(say("close", reason="disconnect")) == ("closed", 5, {})


def test_genesys_is_told_of_bad_input_and_of_a_call_that_exists(node, call_id, feed):
    say, second = AudioHook(), AudioHook()
    with audiohook(node) as (_, ask):
        ask(say.open(call_id))
        with audiohook(node) as (_, ask_second):
            kind, _, why = ask_second(second.open(call_id))
            assert (kind, why["reason"], "already" in why["info"]) == ("disconnect", "error", True)
            ask_second(second("close", reason="disconnect"))
        assert "not an AudioHook message" in ask("{broken")[2]["info"]
        assert ask(say("close", reason="disconnect"))[0] == "closed"
    assert until(feed)[-1].summary.ended_by == "malformed"
    assert f"{call_id}': not an AudioHook message" in node.log()


def test_the_agents_leg_on_a_second_websocket_joins_only_its_own_vendors_call():
    (port,) = free_ports(1)

    @contextmanager
    def sent(name, query, letter):
        pcm = np.frombuffer(Decoder(Format("PCMU"))(letter * 160).pcm, np.int16)
        with dial(port, f"{name}?mixType=mono{query}") as stream:
            for frame in platforms.VENDORS[name](pcm, "c"):
                stream.send(frame)
            yield

    with (
        closing(Node(Settings(websocket=f"{HOST}:{port}"), port)) as node,
        sent("asterisk", "", b"A"),
    ):
        (call,) = eventually(lambda: node.calls)
        with sent("vonage", "&leg=agent", b"A"), sent("asterisk", "&leg=agent", b"B"):
            eventually(lambda: call.agents and call.story)
        assert (call.agents, call.story, call.ended_by) == ({"B"}, ["A"], None)
        with pytest.raises(InvalidStatus, match="401"):
            connect(
                f"ws://{HOST}:{port}", origin="http://a", user_agent_header="Mozilla", proxy=None
            )


def contact(cloud, call_id, parts, *faults):
    arn = f"{STREAMS}{call_id}/1700000000000"
    cloud.streams[arn], cloud.faults[arn] = parts, list(faults)
    return AmazonConnect(call_id, arn, "1", call_id, "carlo")


def test_amazon_connect_gives_the_decisions_of_the_file_whatever_the_connection_does(
    client, cloud, call_id, feed, from_file
):
    ours = fragments(HEARD, call_id, SAID, first=2)
    parts = [*fragments(SAID[:8192], "earlier"), *ours]
    parts += fragments(SAID[:20000], "later", first=len(parts) + 1)
    error = platforms.tags(AWS_KINESISVIDEO_ERROR_CODE="INTERNAL_ERROR")
    request = contact(cloud, call_id, parts, "throttle", "slow", "cut", "cut", error, "repeat")
    assert client.ask(request).call.call_id == call_id
    events = until(feed)
    assert story(events) == from_file[2]
    assert events[-1].summary.ended_by == "stream_closed"
    starts = [
        r.get("StartSelector") for r in cloud.requests if r["StreamARN"] == request.stream_arn
    ]
    assert [start["AfterFragmentNumber"] for start in starts if start] == list("1123457")


def test_a_stream_that_may_not_or_cannot_be_read_is_refused(node, client, cloud, call_id, feed):
    for arn in (
        STREAMS.replace("eu-west-2", "us-east-1") + "a/1",
        STREAMS.replace("123", "999") + "a/1",
        STREAMS + "a/1@127.0.0.1/",
    ):
        with pytest.raises(StreamdError, match="amazon_connect_streams"):
            client.ask(AmazonConnect(call_id, arn))
        assert not any(request["StreamARN"] == arn for request in cloud.requests)
    try:
        client.ask(AmazonConnect(call_id, f"{STREAMS}missing/1"))
    except StreamdError as error:  # unless a busy machine has answered before Kinesis did
        assert "ResourceNotFound" in str(error)
    assert until(feed)[-1].summary.ended_by == "malformed"
    eventually(lambda: f"{call_id}': Kinesis answered 404" in node.log())


def test_a_contact_ends_when_its_stream_stays_silent(cloud, caplog):
    caplog.set_level("DEBUG", "streamd")
    with closing(Node(Settings(amazon_connect_streams=STREAMS, stream_idle_s=1), 0)) as node:
        request = contact(cloud, "silent", [], *["throttle"] * 100)
        node.on_loop(lambda: node.listeners.read_contact(request, "test"))
        assert eventually(lambda: node.calls[0].ended_by) == "idle"
        eventually(lambda: "'silent': the stream was silent for too long" in caplog.text)


def test_the_lambda_function_starts_a_call_and_reads_its_verdict(
    node, cloud, call_id, feed, monkeypatch
):
    handler = runpy.run_path(ROOT / "config/amazon-connect/lambda_function.py")["lambda_handler"]
    monkeypatch.setenv("STREAMD_URL", f"http://{HOST}:{node.http}")
    monkeypatch.setenv("STREAMD_TOKEN", Keys(Home(node.folder)).add("flow", Role.calls).token)

    def invoke(action, contact_id=call_id, **parameters):
        audio = {"StreamARN": f"{STREAMS}{contact_id}/1700000000000", "StartFragmentNumber": "1"}
        data = {"ContactId": contact_id, "InitialContactId": call_id}
        data["MediaStreams"] = {"Customer": {"Audio": audio}}
        details = {"ContactData": data, "Parameters": {"action": action, **parameters}}
        return handler({"Details": details}, None)

    contact(cloud, call_id, fragments(voice("carlo", 29, 38), call_id))
    assert invoke("start")["reason"] == "no_claim"
    assert invoke("claim", speaker_id="nobody")["status"] == "NotEnrolled"
    invoke("start", speaker_id="carlo")
    until(feed, lambda event: event.decision == "accept")
    assert invoke("verdict", speaker_id="carlo")["status"] == "Authenticated"
    assert invoke("verdict", speaker_id="june")["status"] == "Inconclusive"
    assert invoke("verdict", false_accept="0.01")["status"] == "Authenticated"
    assert invoke("verdict", false_accept="0.001")["status"] == "Inconclusive"

    contact(cloud, "transferred", fragments(voice("allison-call", 20, 30), "transferred"))
    invoke("start", "transferred")
    eventually(lambda: invoke("verdict", "transferred")["status"] == "NotAuthenticated")
    assert invoke("end")["ever_rejected"] == "true"
    with pytest.raises(RuntimeError, match="404"):
        invoke("end")


def test_without_boto3_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(StreamdError, match=r"streamd\[aws\]"):
        aws.client("s3")
