"""A real daemon with every listener on, over loopback."""

import asyncio
import base64
import json
import random
import re
import shutil
import socket
import ssl
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import chain, repeat
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import soxr
from twilio.request_validator import RequestValidator
from typer.testing import CliRunner
from websockets import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import wires
from noted import Node
from sbc import Sbc, media_addresses, over_udp, send_udp, udp_socket, wait_until_read
from streamd.base.settings import Settings, load_settings
from streamd.cli.calls import app
from streamd.client import Client, StreamdError
from streamd.demo.conversation import conversation
from streamd.demo.launch import launched
from streamd.ingress.leg import Leg
from streamd.ingress.listeners import listening
from streamd.wire.requests import Audio
from streamd.wire.vendors import AnyStream
from streamd.wire.websocket import Handshake
from support import (
    FORGETFUL,
    HOST,
    ROOT,
    eventually,
    free_ports,
    join,
    needs,
    refused,
    short_folder,
    streamd,
    until,
    verdicts,
    voice,
    write,
)
from wires import g711, metadata, offer, packets, parts

URL = "wss://calls.example/media"
CUSTOMER, THIEF = voice("carlo", 30, 38), voice("allison-call", 20, 28)
TAKEOVER = join(CUSTOMER, THIEF)
HEARD, SAID = conversation(CUSTOMER, THIEF)
"""The customer speaks for 8 s, and so does the agent's echo."""


@pytest.fixture(scope="module")
def node():
    """The daemon's folder, ports and log. TLS is on where openssl can make a certificate."""
    names = ["audiosocket", "audiosocket_agent", "siprec", "websocket", "siprec_tls"]
    ports = dict(zip(names, free_ports(5), strict=True))
    options = {name: f"{HOST}:{port}" for name, port in ports.items()}
    with short_folder() as folder, (folder / "log").open("w") as log:
        if shutil.which("openssl"):
            command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=t -keyout key -out pem"
            subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
            options |= {"tls_certificate": folder / "pem", "tls_key": folder / "key"}
        else:
            del options["siprec_tls"]
        options |= {
            "audiosocket_peers": f"{HOST}, 127.0.1.0/24",
            "rtp": f"{HOST}:23500-23999",
            "siprec_caller": "not-address:@centre",
            "siprec_claim": "header:X-Customer",
            "websocket_token": "sesame",
            "twilio_auth_token": "12345",
            "twilio_url": URL,
            "log_level": "debug",
        }
        with launched(folder, log, **options, **FORGETFUL):
            with Client(folder) as client:
                client.enroll("carlo", voice("carlo", 0, 28).tobytes())
            yield SimpleNamespace(folder=folder, log=(folder / "log").read_text, **ports)
        assert "Traceback" not in (folder / "log").read_text()


@pytest.fixture
def client(node):
    with Client(node.folder) as client:
        yield client


def assert_takeover(events):
    assert verdicts(events) == ["accept", "reject"]
    assert (events[-1].speaker_id, events[-1].reason) == ("carlo", "speaker_changed")
    assert events[-1].audio_s == pytest.approx(16, abs=0.3)


def dial(node, data, source=HOST):
    connection = socket.create_connection((HOST, node.audiosocket), 20, (source, 0))
    connection.sendall(data)
    return connection


def is_hung_up(connection):
    with connection:
        try:
            return connection.recv(1) == b""
        except ConnectionResetError:
            return True


def websocket(node, frames, query="", **headers):
    url = f"ws://{HOST}:{node.websocket}/media{query}"
    with connect(url, additional_headers=headers, subprotocols=["audio.x"], proxy=None) as stream:
        for frame in frames:
            stream.send(frame)


def test_audiosocket(node, client, call_id, feed):
    client.claim(call_id, "carlo")
    dial(node, wires.audiosocket(TAKEOVER, call_id)).close()
    assert_takeover(until(feed))


def test_a_stream_cannot_take_over_a_call_but_may_continue_it(node, client, call_id, feed):
    first = dial(node, wires.audiosocket(voice("allison-call", 9, 25), call_id))
    until(feed, lambda event: event.audio_s > 15)
    assert client.claim(call_id, "carlo").decision == "reject"
    first.sendall(wires.audiosocket(voice("carlo", 29, 45))[19:])
    until(feed, lambda event: event.decision == "accept")

    assert is_hung_up(dial(node, wires.audiosocket(THIEF[:160], call_id)))
    with pytest.raises(StreamdError, match="another sender"):
        client.send(call_id, THIEF.tobytes())
    first.close()
    ended = until(feed)[-1]
    assert (ended.decision, ended.audio_s, ended.summary.ended_by) == (
        "accept",
        32,
        "stream_closed",
    )

    second = dial(node, wires.audiosocket(THIEF[:160], call_id))
    resumed = feed.receive(20)
    assert (resumed.seq, resumed.speaker_id) == (ended.seq + 1, "carlo")
    assert (resumed.decision, resumed.ever_rejected, resumed.speaker_changes) == (
        "undecided",
        True,
        1,
    )
    client.end(call_id)
    assert is_hung_up(second)


def test_bad_and_foreign_streams_end_alone(node, client, call_id, feed):
    client.claim(call_id, "carlo")
    whole = wires.audiosocket(TAKEOVER, call_id)
    good, broken = dial(node, whole[:5000], source="127.0.1.5"), str(uuid.uuid4())
    with client.subscribe(broken) as broken_feed:
        assert is_hung_up(dial(node, wires.audiosocket(THIEF[:160], broken) + b"\x42\x00\x00"))
        assert is_hung_up(dial(node, b"", source="127.0.0.2"))
        with good:
            good.sendall(whole[5000:])
        assert_takeover(until(feed))
        assert until(broken_feed)[-1].summary.ended_by == "malformed"
    assert f"{broken}': a message of an unknown kind" in node.log()
    assert "127.0.0.2: not an allowed peer" in node.log()


def test_an_idle_audiosocket_is_hung_up(call_id):
    (port,) = free_ports(1)
    with closing(Node(Settings(audiosocket=f"{HOST}:{port}", stream_idle_s=0.1), port)) as node:
        opening = wires.audiosocket(SAID[:0], call_id)
        assert is_hung_up(dial(SimpleNamespace(audiosocket=port), opening))
        assert node.calls[0].ended_by == "idle"


def test_rtp_with_loss_reordering_and_an_intruder(client, call_id, feed):
    address, sent, chance = (
        client.lease(call_id, "carlo"),
        packets(g711(TAKEOVER)),
        random.Random(1),
    )
    order = sorted(range(1, len(sent) - 1), key=lambda number: number + chance.uniform(0, 3))
    arriving = [sent[number] for number in order if chance.random() > 0.05]
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        send_udp(sent[:1], address, udp)
        send_udp(packets(g711(THIEF))[:50], address)
        send_udp([*arriving, sent[-1]], address, udp)
    summary = client.end(call_id).summary
    assert_takeover(until(feed))
    assert (summary.lost_packets, summary.dropped_packets) == (len(order) - len(arriving), 50)


def test_a_new_ssrc_or_a_long_suppressed_silence_withdraws_the_accept(client, call_id, feed):
    address, later = client.lease(call_id, "carlo"), voice("carlo", 38, 44)
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        send_udp(packets(g711(CUSTOMER)), address, udp)
        until(feed, lambda event: event.decision == "accept")
        send_udp(second := packets(g711(later), source=8), address, udp)
        until(feed, lambda event: event.reason == "stale")
        until(feed, lambda event: event.decision == "accept")
        send_udp([wires.packet(65530 + len(second), 8000 * 60, bytes(160), source=8)], address, udp)
        assert until(feed, lambda event: event.audio_s > 60)[-1].reason == "stale"
    client.end(call_id)


def test_leases_are_checked_and_an_unknown_codec_is_named(node, client, call_id, feed):
    with pytest.raises(StreamdError, match="not mono PCMU"):
        client.lease(call_id, formats={96: "opus/48000/2"})
    address = client.lease(call_id)
    with pytest.raises(StreamdError, match="already"):
        client.lease(call_id)
    send_udp(packets(bytes(6000), 20, kind=18), address)
    assert until(feed)[-1].summary.ended_by == "malformed"
    assert "payload type 18" in node.log()


@pytest.mark.parametrize(
    "codec",
    ["pcm_mulaw", "pcm_alaw", "g722 -ar 16000", "pcm_s16be -ar 16000 -payload_type 96"],
)
def test_rtp_from_ffmpeg(client, call_id, feed, codec, tmp_path):
    needs("ffmpeg")
    host, port = client.lease(call_id, "carlo", peer=HOST, formats={96: "L16/16000"})
    command = ["ffmpeg", "-readrate", "12", "-i", write(tmp_path / "a.wav", TAKEOVER), "-c:a"]
    command += [*codec.split(), "-f", "rtp", f"rtp://{host}:{port}"]
    subprocess.run(command, check=True, capture_output=True, stdin=subprocess.DEVNULL)
    client.end(call_id)
    assert_takeover(until(feed))


def test_twilio_with_its_own_signature(node, call_id, feed):
    def signed(token, url):
        return {"X-Twilio-Signature": RequestValidator(token).compute_signature(url, {})}

    frames = wires.twilio(TAKEOVER, call_id, voice("june", 0, 16), speaker_id="carlo")
    for headers in ({}, signed("54321", URL), signed("12345", URL + "2"), {"Authorization": "é"}):
        with pytest.raises(InvalidStatus, match="401"):
            websocket(node, frames, **headers)
    websocket(node, frames, **signed("12345", URL))
    assert_takeover(until(feed))
    assert "digit" not in node.log()


def test_freeswitch_and_jambonz(node, client, call_id, feed):
    query = f"?call_id={call_id}&speaker_id=carlo&sampleRate=8k&mixType=mono"
    websocket(node, wires.pieces(TAKEOVER.tobytes(), 320), query, Authorization="Bearer sesame")
    assert_takeover(until(feed))

    opening = {
        "callSid": "jambonz",
        "sampleRate": 8000,
        "mixType": "stereo",
        "speaker_id": "carlo",
    }
    legs = np.column_stack([TAKEOVER, voice("june", 0, 16)]).tobytes()
    basic = "Basic " + base64.b64encode(b"anyone:sesame").decode()
    with client.subscribe("jambonz") as other:
        websocket(node, [json.dumps(opening), *wires.pieces(legs, 640)], Authorization=basic)
        assert_takeover(until(other))


def test_tls_in_real_time_and_a_token_that_is_reloaded(node, home):
    needs("openssl")
    context = ssl.create_default_context(cafile=node.folder / "pem")
    context.check_hostname = False
    (port,) = free_ports(1)
    given = {"tls_certificate": node.folder / "pem", "tls_key": node.folder / "key"}

    def stream(token):
        url = f"wss://{HOST}:{port}/?call_id={token}&sampleRate=8k&mixType=mono"
        return connect(
            url, ssl=context, additional_headers={"Authorization": f"Bearer {token}"}, proxy=None
        )

    (home / "streamd.toml").write_text('websocket_token = "old"')
    with (
        launched(home, websocket=f"{HOST}:{port}", websocket_tls=True, **given),
        Client() as client,
        client.subscribe("old") as feed,
    ):
        with stream("old") as first:
            (home / "streamd.toml").write_text('websocket_token = "new"')
            client.reload()
            with pytest.raises(InvalidStatus, match="401"):
                stream("old")
            with stream("new"):
                pass
            for piece in wires.pieces(CUSTOMER[:12000].tobytes(), 320):
                first.send(piece)
                time.sleep(0.02)
        last = until(feed)[-1]
    assert (last.audio_s, last.summary.ended_by) == (1.5, "stream_closed")


@pytest.mark.parametrize(
    ("frame", "cause"),
    [('{"mixType": "mixed"}', "includes the agent"), (bytes(300_000), "too big")],
    ids=["mixed", "too big"],
)
def test_a_refused_websocket_is_told_why(node, frame, cause):
    url, headers = f"ws://{HOST}:{node.websocket}", {"Authorization": "Bearer sesame"}
    with connect(url, additional_headers=headers, proxy=None) as stream:
        stream.send(frame)
        with pytest.raises(ConnectionClosed, match=cause):
            stream.recv(20)


def sipp_command(scenario, transport, call_id, node):
    media_port = 23200 + 10 * ["sipp-u1", "sipp-t1", "bye-u1", "bye-t1"].index(call_id)
    command = ["sipp", "-sf", ROOT / "tests" / scenario, "-t", transport, "-m", "1"]
    command += ["-i", HOST, "-mi", HOST, "-ci", HOST, "-p", str(*free_ports(1))]
    command += ["-mp", str(media_port), "-cid_str", call_id, "-nostdin", "-timeout", "40"]
    return [*command, f"{HOST}:{node.siprec}"]


def test_siprec_from_sipp_over_udp_and_tcp(node, client, tmp_path):
    needs("sipp")
    (tmp_path / "call.ul").write_bytes(g711(TAKEOVER))
    with ExitStack() as stack:
        runs = []
        for transport in ["u1", "t1"]:
            feed = stack.enter_context(client.subscribe(f"sipp-{transport}"))
            command = sipp_command("siprec.xml", transport, f"sipp-{transport}", node)
            sipp = subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL)
            runs.append((stack.enter_context(sipp), feed, []))
        deadline = time.monotonic() + 60
        while not all(events and events[-1].final for _, _, events in runs):
            assert time.monotonic() < deadline
            for _, feed, events in runs:
                events += filter(None, [feed.receive(0.1)])
        for sipp, _, events in runs:
            assert sipp.wait(20) == 0
            assert_takeover(events)


def test_siprec_over_tls_with_hold_and_resume(node, client, call_id, feed):
    needs("openssl")
    context = ssl.create_default_context(cafile=node.folder / "pem")
    context.check_hostname = False
    connection = context.wrap_socket(socket.create_connection((HOST, node.siprec_tls)))
    with closing(Sbc(connection, call_id)) as sbc:
        headers = ["X-Customer: carlo", "Supported: timer", "Session-Expires: 1800"]
        answer = sbc.ask("INVITE", parts(offer("inactive", "inactive"), metadata("")), headers)
        assert ";transport=tls>;+sip.srs" in answer
        assert "1800;refresher=uac" in answer
        until(feed, lambda event: event.reason == "on_hold")

        answer = sbc.ask("INVITE", parts())
        agent, caller = media_addresses(answer)
        sent = packets(g711(voice("carlo", 30, 45)))
        send_udp(packets(g711(THIEF)), agent)
        send_udp(sent[:400], caller)
        assert verdicts(until(feed, lambda event: event.audio_s > 7)) == ["accept"]

        for hold in (parts(offer("inactive", "inactive")), parts(xml=metadata(caller_sends=""))):
            assert " 200 " in sbc.ask("UPDATE", hold)
            assert client.hold(call_id, False).reason == "on_hold"
            sbc.ask("INVITE", parts())
            assert client.hold(call_id, False).reason == "stale"
        send_udp(sent[400:], caller)
        until(feed, lambda event: event.decision == "accept")
        assert " 200 " in sbc.ask("BYE")
        assert until(feed)[-1].summary.ended_by == "stream_closed"
        assert " 481 " in sbc.ask("BYE")


def test_a_persistent_session_carries_no_accept_to_the_next_caller(node, client, call_id, feed):
    with (
        closing(over_udp(node.siprec, call_id)) as sbc,
        client.subscribe(f"{call_id}~2") as next_feed,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        first = parts(offer().replace("AVP", "AVPF"), wires.session_metadata("one"))
        caller = media_addresses(sbc.ask("INVITE", first, ["X-Customer: carlo"]))[1]
        send_udp(packets(g711(CUSTOMER)), caller, udp)
        until(feed, lambda event: event.decision == "accept")
        sbc.ask("UPDATE", wires.only_metadata(wires.session_metadata("one", "d", "+4421")))
        assert until(feed, lambda event: event.decision != "accept")[-1].reason == "stale"
        sbc.ask("UPDATE", wires.only_metadata(wires.session_metadata("two")))
        assert until(feed)[-1].summary.ended_by == "stream_closed"
        sbc.ask("BYE")
        assert {(event.speaker_id, event.reason) for event in until(next_feed)} == {
            (None, "no_claim")
        }


@pytest.mark.parametrize("transport", ["u1", "t1"])
def test_sipp_ends_a_hold_without_sdp_and_takes_our_bye(node, client, transport, tmp_path):
    needs("sipp")
    with client.subscribe(call_id := f"bye-{transport}") as feed:
        command = sipp_command("siprec-bye.xml", transport, call_id, node)
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as sipp:
            until(feed, lambda event: event.reason == "on_hold")
            until(feed, lambda event: event.reason != "on_hold")
            client.end(call_id)
            assert sipp.wait(20) == 0


def test_tls_greetings_that_wait_for_a_busy_daemon_are_answered(node):
    needs("openssl")
    context = ssl.create_default_context(cafile=node.folder / "pem")
    context.check_hostname = False

    def greet(_):
        with context.wrap_socket(socket.create_connection((HOST, node.siprec_tls), 20)) as tls:
            return tls.version()

    with ThreadPoolExecutor(20) as pool:
        assert all(pool.map(greet, range(40)))


def test_sip_answers_are_repeated_and_refusals_explained(node, call_id):
    with (
        closing(over_udp(node.siprec, call_id)) as sbc,
        closing(over_udp(node.siprec, call_id + "2")) as other,
    ):
        sbc.connection.send(b"\r\n\r\n")
        sbc.connection.send(b"\x00 junk")
        assert " 200 " in sbc.ask("OPTIONS")
        assert " 405 " in sbc.ask("REGISTER")
        assert "Unsupported: 100rel" in sbc.ask("INVITE", parts(), ["Require: siprec, 100rel"])
        both = metadata().replace("@centre", "@elsewhere")
        assert re.search(r"(?s) 488 .*Warning: .*picks 2", sbc.ask("INVITE", parts(xml=both)))

        answer = sbc.ask("INVITE", parts(), acknowledge=False)
        assert sbc.read() == answer  # repeated, for want of an ACK
        sbc.connection.send(sbc.sent)
        assert sbc.read() == answer
        other.connection.send(
            wires.request("INVITE", call_id, parts=parts()).replace(b"=from", b"=2")
        )
        assert " 486 " in other.read()
        other.connection.send(wires.request("BYE", call_id, 99, "guess"))
        assert " 481 " in other.read()

        assert re.search(r"(?s) 400 .*not plain XML", sbc.ask("UPDATE", parts(xml="<broken")))
        assert " 200 " in sbc.ask("BYE")


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        (
            {"AUDIOSOCKET": "0.0.0.0:9092"},
            "audiosocket is bound beyond loopback.*audiosocket_peers",
        ),
        ({"WEBSOCKET": "[::]:9093"}, "needs websocket_token"),
        ({"WEBSOCKET": f"{HOST}:9093", "GENESYS_SECRET": "a2V5"}, "needs genesys_api_key"),
        (
            {"WEBSOCKET": f"{HOST}:9093", "GENESYS_API_KEY": "k", "GENESYS_SECRET": "a key"},
            "must be base64",
        ),
        (
            {"SIPREC_TLS": "0.0.0.0:5061", "SIPREC_CALLER": "label:1"},
            "siprec_tls_ca or siprec_peers",
        ),
        ({"RTP": "0.0.0.0:23100-23109"}, "rtp_peers"),
        ({"SIPREC": "0.0.0.0:5060", "SIPREC_CALLER": "label:1"}, "siprec_peers"),
        ({"SIPREC": f"{HOST}:5060"}, "needs siprec_caller"),
        ({"AUDIOSOCKET": f"{HOST}:9092", "AUDIOSOCKET_PEERS": "pbx"}, "audiosocket_peers: 'pbx'"),
    ],
)
def test_a_listener_that_would_be_open_to_all_does_not_start(monkeypatch, variables, message):
    own_host = "127.3.{}.{}".format(*divmod(*free_ports(1), 256))  # cases may run at once
    for name, value in {"RTP": f"{own_host}:23100-23109", **variables}.items():
        monkeypatch.setenv(f"STREAMD_{name}", value)
    settings = load_settings()

    async def start():
        async with listening(settings, calls=None):
            pass

    with pytest.raises(StreamdError, match=message):
        asyncio.run(start())


def test_a_port_in_use_is_named(node):
    second = streamd("serve", "--audiosocket", f"{HOST}:{node.audiosocket}")
    assert second.returncode == 2
    assert re.search("audiosocket cannot listen.*in use", second.stderr)


@pytest.mark.parametrize("path", sorted(ROOT.glob("config/*/*.toml")), ids=lambda p: p.parent.name)
def test_the_switches_settings_load(path):
    assert load_settings(path) != load_settings()


def assert_only_the_customer_was_heard(events):
    assert verdicts(events) == ["accept"]
    assert events[-1].audio_s == pytest.approx(18, abs=0.3)
    assert 7 < events[-1].speech_s < 8.7


def send_rtp_legs(caller, agent):
    legs = wires.pieces(packets(g711(HEARD)), 50), wires.pieces(packets(g711(SAID), source=8), 50)
    with udp_socket() as one, udp_socket() as other:
        for heard, said in zip(*legs, strict=True):  # a second at a time
            send_udp(said, agent, other)
            send_udp(heard, caller, one)
            wait_until_read("udp", caller)


def test_without_the_agents_leg_the_echo_is_heard(client, call_id):
    client.start(call_id, "carlo")
    client.send(call_id, HEARD.tobytes())
    assert client.end(call_id).speech_s > 14


def test_both_legs_from_the_client(client, call_id, feed):
    client.start(call_id, "carlo")
    for at in range(0, len(HEARD), 250):
        said = SAID[at : at + 250]
        client.send(call_id, HEARD[at : at + 250].tobytes(), said.tobytes() if said.any() else None)
    with refused("bad_audio"):
        client.send(call_id, bytes(4), bytes(2))
    with refused("bad_audio"):
        client.ask(Audio(call_id, "both"), bytes(6))
    client.end(call_id)
    assert_only_the_customer_was_heard(until(feed))


def test_the_agents_leg_in_requests_of_its_own(node, client, call_id, feed):
    client.start(call_id, "carlo")
    with Client(node.folder) as other, refused("not_your_call"):
        other.ask(Audio(call_id, "agent"), bytes(320))
    for at in range(0, len(HEARD), 8000):
        client.ask(Audio(call_id, "agent"), SAID[at : at + 8000].tobytes())
        client.ask(Audio(call_id), HEARD[at : at + 8000].tobytes())
    client.end(call_id)
    assert_only_the_customer_was_heard(until(feed))


def test_both_of_twilios_tracks(node, call_id, feed):
    frames = wires.twilio(HEARD, call_id, other=SAID, speaker_id="carlo")
    websocket(node, frames, Authorization="Bearer sesame")
    assert_only_the_customer_was_heard(until(feed))


def test_twilios_other_track_does_not_keep_the_call_alive():
    async def heard_until_idle():
        call = Mock(ended_by=None, is_held=False, **{"is_behind.return_value": False})
        calls = Mock(settings=SimpleNamespace(stream_idle_s=0.2), **{"start.return_value": call})
        frames = wires.twilio(SAID[:160], other=SAID[:160])[:-2]
        frames = chain(frames, repeat(frames[-1], 500), ['{"event": "stop"}'])
        transport = Mock(**{"is_reading.return_value": False})
        with pytest.raises(TimeoutError):
            await Leg(calls, "test").read_connection(
                transport, lambda: asyncio.sleep(0.01, next(frames)), AnyStream(Handshake()).push
            )
        return call

    call = asyncio.run(heard_until_idle())
    assert call.intake.agent_audio.call_count > call.intake.audio.call_count == 1


def test_a_file_with_both_legs_is_played_and_verified_alike(node, tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMD_HOME", str(node.folder))
    path, lasts = write(tmp_path / "a.wav", np.column_stack([SAID, HEARD])), []
    for command in (["call", "--fast"], ["verify", "--profile", "embedded"]):
        done = CliRunner().invoke(app, [*command, "carlo", str(path), "--channel", "2", "--json"])
        lasts.append(json.loads(done.stdout.splitlines()[-1]))
    assert lasts[0]["decision"] == lasts[1]["decision"] == "accept"
    assert lasts[0]["speech_s"] == lasts[1]["speech_s"] < 8.7


def test_a_stereo_websocket_at_another_rate(node, call_id, feed):
    both = soxr.resample(np.column_stack([HEARD, SAID]), 8000, 16000).tobytes()
    query = f"?call_id={call_id}&speaker_id=carlo&sampleRate=16000&mixType=stereo"
    websocket(node, wires.pieces(both, 3333), query, Authorization="Bearer sesame")
    assert_only_the_customer_was_heard(until(feed))


def test_a_lease_for_both_legs(client, call_id, feed):
    host, caller, agent = client.lease_both_legs(call_id, "carlo")
    send_rtp_legs((host, caller), (host, agent))
    client.end(call_id)
    assert_only_the_customer_was_heard(until(feed))


def test_both_siprec_streams(node, client, call_id, feed):
    with closing(over_udp(node.siprec, call_id)) as sbc:
        agent, caller = media_addresses(sbc.ask("INVITE", parts(), ["X-Customer: carlo"]))
        send_rtp_legs(caller, agent)
        sbc.ask("BYE")
    assert_only_the_customer_was_heard(until(feed))


def test_a_second_audiosocket_for_the_agent(node, client, call_id, feed):
    client.claim(call_id, "carlo")
    opening, address = wires.audiosocket(SAID[:0], call_id), (HOST, node.audiosocket_agent)
    with socket.create_connection(address, 20) as agent, dial(node, opening) as caller:
        agent.sendall(opening)
        until(feed, lambda event: True)
        for connection in (caller, agent):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        legs = [wires.pieces(wires.audiosocket(leg)[19:], 50 * 323) for leg in (HEARD, SAID)]
        # Two connections are lined up by when they are read, so neither may get far ahead.
        for second, (heard, said) in enumerate(zip(*legs, strict=True)):
            agent.sendall(said)
            wait_until_read("tcp", address)
            caller.sendall(heard)
            eventually(lambda sent_s=second: client.state(call_id).audio_s > sent_s)
        agent.sendall(wires.message(0x77))
        assert is_hung_up(agent)
        assert not client.state(call_id).final
    assert_only_the_customer_was_heard(until(feed))
