"""SIP dialogs and RTP ports over loopback, with short timers and a stand-in for the scoring."""

import re
import socket
import ssl
import subprocess
import threading
import time
from contextlib import ExitStack, closing, contextmanager

import pytest

import wires
from noted import Node
from sbc import Sbc, media_addresses, over_udp, send_udp, udp_socket
from streamd.base.settings import Settings
from streamd.ingress import dialog, ports, sip_server
from streamd.wire.requests import Lease
from support import HOST, ROOT, eventually, free_ports, needs, refused
from wires import metadata, offer, only_metadata, partial, parts, session_metadata, stopped

STALL_S = 1.5
"""Longer than a busy machine leaves a sender waiting, for limits that it must not run into."""
IDLE = "<recording><datamode>complete</datamode></recording>"


def speech(name, start=0, count=10, source=7):
    """Packets whose every byte is the speaker's name."""
    numbers = range(start, start + count)
    return [wires.packet(n, 160 * n, name.encode() * 160, source=source) for n in numbers]


@pytest.fixture
def stack(monkeypatch):
    for name, seconds in {"QUIET_S": 0.05, "_PATIENCE_S": 0.3}.items():
        monkeypatch.setattr(ports, name, seconds)
    monkeypatch.setattr(dialog, "T1_S", 0.05)
    monkeypatch.setattr(sip_server, "T1_S", 0.01)
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(stack):
    """Each node has an address of its own for RTP, so tests that run at once share no port."""

    def start(pairs=4, sip_host=HOST, **settings):
        (port,) = free_ports(1)
        rtp_host = f"127.1.{port >> 8}.{port & 255}"
        given = {
            "siprec": f"{sip_host}:{port}",
            "rtp": f"{rtp_host}:23400-{23399 + 2 * pairs}",
            "siprec_caller": "not-address:@centre",
            "siprec_claim": "header:X-Customer",
        }
        return stack.enter_context(closing(Node(Settings(**given | settings), port)))

    return start


@pytest.fixture
def node(start):
    return start()


@pytest.fixture
def sbc(node, stack):
    return stack.enter_context(closing(over_udp(node.port, "id")))


@pytest.fixture
def udp(stack):
    return stack.enter_context(udp_socket())


def status(response):
    return int(response.split()[1])


def invite(sbc, body=None, headers=("X-Customer: ann",)):
    """Returns where the caller's audio is to go."""
    return media_addresses(sbc.ask("INVITE", body or parts(), headers))[1]


def stories(node):
    return [(call.latest.call_id, call.speaker_id, call.story) for call in node.calls]


def is_silent(sbc):
    """Whether no BYE is on its way. The daemon answers in order, so OPTIONS marks the end."""
    sbc.connection.sendall(wires.request("OPTIONS", f"probe-{time.monotonic()}"))
    has_bye = False
    while "OPTIONS" not in (message := sbc.read()).partition("CSeq")[2][:15]:
        has_bye |= message.startswith("BYE")
    return not has_bye


@contextmanager
def streaming(name, address):
    """A switch that goes on sending."""
    must_stop = threading.Event()

    def send():
        number = 0
        while not must_stop.wait(0.002):
            udp.sendto(*speech(name, number := number + 1, 1), address)

    with udp_socket() as udp:
        (thread := threading.Thread(target=send)).start()
        try:
            yield
        finally:
            must_stop.set()
            thread.join()


def test_a_call_that_we_end_gets_a_bye_until_it_is_answered(node, sbc):
    own = f"{HOST}:{sbc.connection.getsockname()[1]}"
    invite(sbc, headers=[f"Contact: <sip:src@{own}>;+sip.src"])
    node.end()
    bye = sbc.read_bye()
    assert bye.startswith(f"BYE sip:src@{own} SIP/2.0\r\nVia: SIP/2.0/UDP {HOST}:{node.port};")
    assert f"From: <sip:srs@127.0.0.1>;tag={sbc.tag}\r\nTo: <sip:sbc@127.0.0.1>;tag=from" in bye
    assert sbc.read_bye() == bye
    sbc.confirm(bye)
    is_silent(sbc)  # passes over any repeats that crossed the response
    time.sleep(0.25)
    assert is_silent(sbc)


@pytest.mark.parametrize("transport", ["UDP", "TCP"])
def test_a_node_that_stops_says_bye(node, sbc, stack, transport):
    if transport == "TCP":
        sbc = stack.enter_context(closing(Sbc(socket.create_connection((HOST, node.port)), "id")))
    invite(sbc)
    node.close()
    assert f"Via: SIP/2.0/{transport}" in sbc.read_bye()


def test_a_silent_stream_gets_a_bye(start, stack):
    node = start(stream_idle_s=0.1)
    sbc = stack.enter_context(closing(over_udp(node.port, "id")))
    invite(sbc)
    sbc.read_bye()
    assert node.calls[0].ended_by == "idle"


def test_the_bye_waits_for_the_ack_but_not_for_ever(node, sbc, monkeypatch):
    sbc.ask("INVITE", parts(), acknowledge=False)
    node.end()
    assert is_silent(sbc)
    sbc.acknowledge()
    sbc.confirm(sbc.read_bye())

    monkeypatch.setattr(dialog, "TRANSACTION_S", 0.1)
    with closing(over_udp(node.port, "unacknowledged")) as other:
        other.ask("INVITE", parts(), acknowledge=False)
        other.read_bye()
    assert node.calls[1].ended_by == "malformed"


def test_the_bye_goes_to_the_contacts_port_but_never_to_another_host(node, sbc, udp, stack):
    invite(sbc, headers=[f"Contact: <sip:{HOST}:{udp.getsockname()[1]}>"])
    node.end()
    assert "Call-ID: id" in Sbc(udp, "id").read_bye()

    elsewhere = stack.enter_context(udp_socket("127.0.0.2")).getsockname()
    with closing(over_udp(node.port, "behind NAT")) as other:
        invite(other, headers=["Contact: <sip:{}:{}>".format(*elsewhere)])
        node.end()
        assert other.read_bye().startswith("BYE sip:127.0.0.2:")


def test_the_bye_opens_a_connection_if_the_switch_has_closed_its_own(node):
    with socket.create_server((HOST, 0)) as server:
        contact = f"Contact: <sip:{HOST}:{server.getsockname()[1]};transport=tcp>"
        with closing(Sbc(socket.create_connection((HOST, node.port)), "id")) as sbc:
            invite(sbc, headers=[contact])
            sbc.connection.shutdown(socket.SHUT_WR)
            while sbc.connection.recv(65536):
                pass
        node.end()
        server.settimeout(20)
        with closing(Sbc(server.accept()[0], "id")) as called_back:
            called_back.confirm(called_back.read_bye())
            assert called_back.connection.recv(1) == b""


def test_the_bye_opens_a_tls_connection_too(start, stack, tmp_path, monkeypatch):
    needs("openssl")
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=sbc -keyout key -out pem"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    pem, key, (port,) = str(tmp_path / "pem"), str(tmp_path / "key"), free_ports(1)
    trusting, serving = (
        ssl.create_default_context(cafile=pem),
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
    )
    serving.load_cert_chain(pem, key)
    monkeypatch.setenv("SSL_CERT_FILE", pem)
    node = start(siprec_tls=f"{HOST}:{port}", tls_certificate=pem, tls_key=key)
    server = stack.enter_context(socket.create_server((HOST, 0)))
    server.settimeout(20)
    tls = trusting.wrap_socket(socket.create_connection((HOST, port)), server_hostname="sbc")
    with closing(Sbc(tls, "id")) as sbc:
        invite(sbc, headers=[f"Contact: <sips:sbc:{server.getsockname()[1]}>"])
        sbc.ask("OPTIONS")
        tls.shutdown(socket.SHUT_WR)
        while tls.recv(65536):
            pass
    node.end()
    with closing(Sbc(serving.wrap_socket(server.accept()[0], server_side=True), "id")) as sbc:
        assert "Via: SIP/2.0/TLS" in sbc.read_bye()


def test_kamailio_passes_on_the_bye_of_a_node(node, stack, tmp_path):
    needs("kamailio")
    (front,) = free_ports(1)
    config = (ROOT / "config/kamailio/kamailio.cfg").read_text()
    changes = {
        "10.0.0.1:5060": f"{HOST}:{front}",
        "10.0.0.5": "127.0.0.5",
        "/etc/kamailio": tmp_path,
    }
    for old, new in changes.items():
        config = config.replace(old, str(new))
    (tmp_path / "cfg").write_text(config)
    (tmp_path / "dispatcher.list").write_text(f"1 sip:{HOST}:{node.port};transport=tcp\n")
    command = ["kamailio", "-DD", "-E", "-n1", "-N1", "-Y", tmp_path, "-f", tmp_path / "cfg"]
    stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex((HOST, front)) == 0

    eventually(is_listening)
    udp = stack.enter_context(udp_socket("127.0.0.5"))
    udp.connect((HOST, front))
    sbc, own = Sbc(udp, "id"), "{}:{}".format(*udp.getsockname())
    opening = wires.request("INVITE", "id", parts=parts(), headers=[f"Contact: <sip:{own}>"])
    udp.send(opening.replace(b"UDP 127.0.0.1", f"UDP {own}".encode()))
    while status(sbc.read()) != 200:
        pass
    node.close()
    assert sbc.read_bye().startswith(f"BYE sip:{own} ")


def test_a_port_that_still_receives_is_not_leased(start, monkeypatch):
    node = start(pairs=1)
    address = node.lease("first")
    monkeypatch.setattr(ports, "QUIET_S", STALL_S)
    monkeypatch.setattr(ports, "_PATIENCE_S", STALL_S + 0.3)
    with streaming("A", address):
        eventually(lambda: node.calls[0].story)
        node.end()
        with refused("overloaded"):
            node.lease("second")
    assert node.lease("second") == address


def test_a_stream_from_before_a_restart_is_not_given_to_a_new_call(start, monkeypatch):
    before = start(pairs=2)
    address = before.lease("first")
    monkeypatch.setattr(ports, "QUIET_S", STALL_S)
    monkeypatch.setattr(ports, "_PATIENCE_S", STALL_S + 0.3)
    with streaming("A", address):
        before.close()
        after = start(rtp=before.settings.rtp)
        assert after.lease("second") != address


def test_an_earlier_stream_that_resumes_after_a_pause_is_dropped(start, udp):
    node = start(pairs=1)
    send_udp(speech("A"), address := node.lease("first"), udp)
    node.end()
    assert node.lease("second") == address
    send_udp([*speech("A", 10), *speech("B", source=8), *speech("A", 20)], address, udp)
    node.end()
    assert (node.calls[1].story, node.calls[1].packets.dropped) == (["B"], 20)


def test_a_burst_of_calls_gets_the_whole_range(start, monkeypatch):
    monkeypatch.setattr(ports, "_FEWEST_SPARES", 2)
    node = start(pairs=6)
    assert len({node.lease(str(number)) for number in range(6)}) == 6
    with refused("overloaded"), closing(over_udp(node.port, "id")) as sbc:
        assert status(sbc.ask("OPTIONS")) == 503
        node.lease("one more")


def test_the_offered_address_and_port_win_over_an_earlier_sender(node, sbc, udp, stack):
    body, stranger = (
        parts(offer(caller_port=udp.getsockname()[1])),
        stack.enter_context(udp_socket()),
    )
    caller = invite(sbc, body)
    send_udp(speech("B"), caller, stranger)
    send_udp(speech("A"), caller, udp)
    sbc.ask("INVITE", body)
    send_udp(speech("B", 10), caller, stranger)
    send_udp(speech("A", 10), caller, udp)
    sbc.ask("BYE")
    assert node.calls[0].story == ["B", "doubt", "A"]


def test_a_refresh_does_not_let_in_a_sender_that_was_turned_away(node, sbc, udp, stack):
    caller, stranger = invite(sbc), stack.enter_context(udp_socket())
    for start in (0, 10):
        send_udp(speech("B", start) if start else [], caller, stranger)
        send_udp(speech("A", start), caller, udp)
        send_udp(speech("B", start), caller, stranger)
        sbc.ask("INVITE", parts())
    send_udp(speech("B", 20), caller)  # the switch may move its stream with any offer
    sbc.ask("BYE")
    assert node.calls[0].story == ["A", "doubt", "B"]


def test_an_rtcp_bye_is_no_sign_of_life(start, udp):
    node, report = start(stream_idle_s=STALL_S), b"\x80\xc9\x00\x01" + bytes(4)
    staying, leaving = node.lease("staying"), node.lease("leaving")
    for address in (staying, leaving):
        send_udp(speech("A"), address, udp)

    def has_ended():
        udp.sendto(report, (staying[0], staying[1] + 1))
        for port in (leaving[1], leaving[1] + 1):
            udp.sendto(report + b"\x81\xcb\x00\x01" + bytes(4), (leaving[0], port))
        return node.calls[1].ended_by

    assert eventually(has_ended) == "idle"
    assert not node.calls[0].ended_by


@pytest.mark.parametrize(
    ("update", "story"),
    [
        (metadata(), ["A", "B"]),
        (metadata().replace("agent7", "agent8"), ["A", "B"]),
        (metadata().replace('"c"', '"d"'), ["A", "doubt", "B"]),
        (metadata().replace("+4420", "+4421"), ["A", "doubt", "B"]),
        (
            partial(
                '<participant participant_id="d"><nameID aor="sip:9@x"/></participant>'
                '<participantstreamassoc participant_id="d"><send>s2</send>'
                '</participantstreamassoc><participantstreamassoc participant_id="c">'
                "<send>s2</send><disassociate-time/></participantstreamassoc>"
            ),
            ["A", "doubt", "B"],
        ),
        ("<broken", ["A", "doubt", "B"]),
    ],
    ids=["same", "new agent", "new id", "new address", "partial", "unreadable"],
)
def test_another_participant_on_the_stream_withdraws_the_accept(node, sbc, udp, update, story):
    send_udp(speech("A"), caller := invite(sbc), udp)
    sbc.ask("UPDATE", only_metadata(update))
    send_udp(speech("B", 10), caller, udp)
    assert status(sbc.ask("BYE")) == 200
    assert stories(node) == [("id", "ann", story)]


SECOND = {"session": "two", "caller": "d", "address": "+4421"}


@pytest.mark.parametrize(
    "updates",
    [
        [session_metadata(**SECOND)],
        [session_metadata("two")],
        [session_metadata(**SECOND, group="g")],
        [session_metadata(**SECOND, mode="partial", more=stopped("one"))],
        [partial(stopped("one")), session_metadata(**SECOND, mode="partial")],
        [IDLE, session_metadata(**SECOND)],
        [IDLE, metadata()],
        [IDLE, session_metadata("one", "d", "+4421")],
        [partial('<stream stream_id="one2" session_id="two"><label>2</label></stream>')],
    ],
    ids=[
        "replaced",
        "same number",
        "same group",
        "partial",
        "stop first",
        "idle",
        "no sessions",
        "session id used again",
        "only the stream",
    ],
)
def test_each_call_of_a_persistent_session_has_its_own_id_and_claim(node, sbc, udp, updates):
    send_udp(speech("A"), caller := invite(sbc, parts(xml=session_metadata("one", group="g"))), udp)
    for update in updates:
        assert status(sbc.ask("UPDATE", only_metadata(update))) == 200
    send_udp(speech("B", 10), caller, udp)
    sbc.ask("UPDATE", only_metadata(session_metadata("three", "e", "+4422")), ["X-Customer: cy"])
    assert stories(node) == [("id", "ann", ["A"]), ("id~2", None, ["B"]), ("id~3", "cy", [])]
    assert [call.ended_by for call in node.calls] == ["stream_closed", "stream_closed", None]


def test_without_sessions_a_new_value_of_the_id_is_a_new_call(start, stack):
    node = start(siprec_call_id="header:X-Call")
    sbc = stack.enter_context(closing(over_udp(node.port, "id")))
    for headers in (["X-Call: 1", "X-Customer: ann"], [], ["X-Call: 1"], ["X-Call: 2"]):
        invite(sbc, headers=headers)
    assert stories(node) == [("1", "ann", []), ("2", None, [])]


def test_a_recording_that_resumes_keeps_its_id_and_another_session_leaves_it_alone(node, sbc):
    invite(sbc, parts(xml=session_metadata("one")))
    for update in (partial(stopped("one")), session_metadata("one"), partial('<session id="2"/>')):
        sbc.ask("UPDATE", only_metadata(update))
    calls = [(call.latest.call_id, call.ended_by) for call in node.calls]
    assert calls == [("id", "stream_closed"), ("id", None)]


def test_a_transfer_within_a_group_is_the_same_call(node, sbc, udp):
    send_udp(speech("A"), caller := invite(sbc, parts(xml=session_metadata("one", group="g"))), udp)
    moved = session_metadata("two", group="g", mode="partial", more=stopped("one"))
    sbc.ask("UPDATE", only_metadata(moved))
    send_udp(speech("A", 10), caller, udp)
    sbc.ask("BYE")
    assert stories(node) == [("id", "ann", ["A", "doubt", "A"])]


def test_a_persistent_session_starts_idle_and_outlives_the_calls_that_we_end(start, stack):
    node = start(siprec_call_id="metadata:session_id")
    sbc = stack.enter_context(closing(over_udp(node.port, "id")))
    assert status(sbc.ask("INVITE", parts(xml=IDLE))) == 200
    for number in range(200):  # more streams and participants than the metadata may hold at once
        earlier = stopped(f"call{number - 1}")
        update = session_metadata(f"call{number}", f"p{number}", mode="partial", more=earlier)
        assert status(sbc.ask("UPDATE", only_metadata(update))) == 200
        assert not node.calls[-1].is_held
        node.end()
    assert [call.latest.call_id for call in node.calls] == [f"call{n}" for n in range(200)]
    assert is_silent(sbc)


@pytest.mark.parametrize("cause", ["full", "bad SDP"])
def test_a_next_call_that_is_refused_is_not_scored_as_the_last(node, sbc, udp, cause):
    send_udp(speech("A"), caller := invite(sbc, parts(xml=session_metadata("one"))), udp)
    node.is_taking_calls = cause != "full"
    body = parts("m=audio" if cause == "bad SDP" else None, session_metadata(**SECOND))
    assert status(sbc.ask("INVITE", body)) == {"full": 503, "bad SDP": 400}[cause]
    send_udp(speech("B", 10), caller, udp)
    node.is_taking_calls = True
    sbc.ask("UPDATE")
    assert [(*call[:2], "B" in call[2]) for call in stories(node)] == [
        ("id", "ann", False),
        ("id~2", None, False),
    ]


def test_an_invite_without_sdp_ends_and_starts_a_hold_by_its_ack(node, sbc, udp):
    caller = invite(sbc, parts(offer("inactive", "inactive")))
    for direction, name, start in [("sendonly", "A", 0), ("inactive", "B", 10)]:
        assert sbc.ask("INVITE", acknowledge=False).count("a=recvonly") == 2
        sbc.acknowledge({"application/sdp": offer(direction, direction)})
        sbc.ask("OPTIONS")
        assert node.calls[0].is_held == (direction == "inactive")
        send_udp(speech(name, start), caller, udp)
    sbc.ask("INVITE", acknowledge=False)
    acknowledged = sbc.sequence
    assert status(sbc.ask("UPDATE", parts())) == 491
    sbc.sequence = acknowledged
    sbc.acknowledge({"application/sdp": offer("sendonly")})  # an m-line is missing
    sbc.read_bye()
    assert (node.calls[0].story, node.calls[0].ended_by) == (["A", "doubt"], "malformed")


@pytest.mark.parametrize(
    ("body", "headers", "expected"),
    [
        (parts("v=0"), [], 400),
        (parts(offer("inactive", "inactive"), "<broken"), [], 400),
        (parts(offer("inactive", "inactive")), ["X-Customer: " + "x" * 300], 400),
        (parts(offer(*["inactive"] * 5)), [], 503),
    ],
    ids=["SDP", "metadata", "claim", "ports"],
)
def test_a_refused_reinvite_changes_no_stream(node, sbc, udp, body, headers, expected):
    send_udp(speech("A"), caller := invite(sbc), udp)
    assert status(sbc.ask("INVITE", body, headers)) == expected
    send_udp(speech("A", 10), caller, udp)
    assert invite(sbc) == caller
    assert (stories(node), node.calls[0].ended_by) == ([("id", "ann", ["A", "doubt", "A"])], None)
    assert node.lease("the ports that it took are free again")


def test_transactions_are_told_apart_by_their_branch(node, sbc):
    def send(data, branch):
        sbc.connection.send(re.sub(rb"branch=\w+", b"branch=z9hG4bK" + branch, data))
        while f"z9hG4bK{branch.decode()}\r\n" not in (response := sbc.read()):
            pass
        return status(response)

    first = wires.request("INVITE", "id", parts=parts())
    node.is_taking_calls = False
    assert send(first, b"a") == 503
    node.is_taking_calls = True
    assert [send(first, branch) for branch in (b"a", b"b", b"c")] == [503, 200, 482]
    assert [send(wires.request("CANCEL", "id"), branch) for branch in (b"d", b"a")] == [481, 200]
    assert len(node.calls) == 1


def test_a_response_says_where_the_request_came_from(sbc):
    sbc.connection.send(wires.request("OPTIONS").replace(b";branch", b";rport;branch"))
    port = sbc.connection.getsockname()[1]
    assert f";received={HOST};rport={port}\r\n" in sbc.read()


@pytest.mark.parametrize("transport", ["UDP", "TCP"])
@pytest.mark.parametrize("is_behind_nat", [False, True])
def test_contact_names_the_sip_address(start, transport, is_behind_nat):
    if is_behind_nat:
        node = start(sip_host="127.0.0.3", rtp="127.0.0.3:23400-23499", rtp_public_host="127.0.0.4")
    else:
        node = start(sip_host="127.0.0.3")
    connection = socket.socket(type=socket.SOCK_DGRAM if transport == "UDP" else socket.SOCK_STREAM)
    connection.connect(("127.0.0.3", node.port))
    with closing(Sbc(connection, "id")) as sbc:
        host = "127.0.0.4" if is_behind_nat else "127.0.0.3"
        assert f"Contact: <sip:streamd@{host}:{node.port}" in sbc.ask("INVITE", parts())


def test_options_tells_whether_a_call_would_be_taken_or_still_exists(node, sbc):
    with closing(over_udp(node.port, "probe")) as probe:
        assert status(probe.ask("OPTIONS")) == 200
        invite(sbc)
        node.is_taking_calls = False
        assert [status(asker.ask("OPTIONS")) for asker in (probe, sbc)] == [503, 200]
    sbc.ask("BYE")
    assert status(sbc.ask("OPTIONS")) == 481


def test_the_legs_follow_the_metadata_when_the_streams_change_places(node, sbc, udp):
    first, second = media_addresses(sbc.ask("INVITE", parts()))
    send_udp(speech("B"), first, udp)
    send_udp(speech("A"), second, udp)
    swapped = metadata().replace("<label>1", "<label>x").replace("<label>2", "<label>1")
    sbc.ask("UPDATE", only_metadata(swapped.replace("<label>x", "<label>2")))
    assert node.calls[0].agents == {"B"}
    node.calls[0].agents.clear()
    send_udp(speech("A", 10), first, udp)
    send_udp(speech("B", 10), second, udp)
    sbc.ask("BYE")
    assert (node.calls[0].story, node.calls[0].agents) == (["A", "doubt", "A"], {"B"})


def test_the_agents_stream_neither_harms_the_call_nor_keeps_it_alive(start, stack, udp):
    node = start(stream_idle_s=STALL_S)
    sbc = stack.enter_context(closing(over_udp(node.port, "id")))
    agent, caller = media_addresses(sbc.ask("INVITE", parts()))
    send_udp(speech("A"), caller, udp)
    send_udp(speech("B") + speech("B", 20) + speech("B", source=8) + [b"junk"], agent, udp)
    with streaming("B", agent):
        assert eventually(lambda: node.calls[0].ended_by) == "idle"
    call = node.calls[0]
    assert (call.story, call.packets.lost, call.packets.dropped) == (["A"], 0, 0)


def test_a_lease_for_both_legs_takes_two_ports_or_none(start):
    node = start(pairs=3)

    def lease(call_id):
        return node.on_loop(lambda: node.listeners.lease(Lease(call_id, with_agent=True), "test"))

    reply = lease("one")
    assert reply.port != reply.agent_port
    with refused("overloaded"):
        lease("two")
    node.end()
    assert lease("three").agent_port
    assert node.lease("four")


def test_srtp_drops_and_counts_what_is_forged_and_follows_a_new_key(node, sbc, udp, caplog):
    caplog.set_level("DEBUG", "streamd")
    lines = wires.crypto(suite="F8_128_HMAC_SHA1_80"), wires.crypto(tag=2)
    answer = sbc.ask("INVITE", parts(wires.secure(offer(), *lines)))
    ours = re.findall(r"a=crypto:2 AES_CM_128_HMAC_SHA1_80 inline:(\S{40})\r", answer)
    assert len(set(ours)) == answer.count("RTP/SAVP") == answer.count("a=crypto") == 2
    (agent, caller), new_key = media_addresses(answer), wires.KEY[::-1]
    good = [*map(wires.encrypter().protect, speech("A"))]
    forged = [*map(wires.encrypter(new_key).protect, speech("B", 10)), *speech("B", 10), good[3]]
    send_udp(map(wires.encrypter().protect, speech("B", source=8)), agent)
    send_udp([*good, *forged], caller, udp)

    again = sbc.ask("INVITE", parts(wires.secure(offer(), wires.crypto(new_key, tag=2))))
    assert ours[1] in again
    (call,) = node.calls
    assert (call.story, call.agents, call.packets.dropped) == (["A"], {"B"}, 21)
    send_udp(map(wires.encrypter(new_key).protect, speech("B", 10)), caller, udp)
    sbc.ask("BYE")
    assert (call.story, call.packets.dropped) == (["A", "B"], 21)
    assert "authentication failure" in caplog.text
    assert not any(key in caplog.text for key in [*ours, lines[1][-40:], wires.KEY.decode()])


def test_srtp_that_wraps_during_a_hold_is_heard_after_it(node, sbc, udp):
    held = parts(wires.secure(offer("inactive", "inactive"), wires.crypto()), metadata(""))
    caller, sender = invite(sbc, held), wires.encrypter()
    send_udp(map(sender.protect, speech("B", 65530)), caller, udp)
    invite(sbc, parts(wires.secure(offer(), wires.crypto())))
    send_udp(map(sender.protect, speech("A", 65540)), caller, udp)
    sbc.ask("BYE")
    assert node.calls[0].story == ["A"]


def test_mutual_tls_lets_in_only_certificates_of_the_sites_authority(
    start, stack, tmp_path, caplog
):
    needs("openssl")
    contexts = {}
    for name in ("ours", "other"):
        command = f"openssl req -x509 -newkey ed25519 -nodes -subj /CN=sbc -keyout {name}.key"
        command += f" -out {name}"
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    for name in ("ours", "other", None):
        contexts[name] = ssl.create_default_context(cafile=tmp_path / "ours")
        if name:
            contexts[name].load_cert_chain(tmp_path / name, tmp_path / f"{name}.key")
    pem, key, (port,) = str(tmp_path / "ours"), str(tmp_path / "ours.key"), free_ports(1)
    node = start(siprec_tls=f"{HOST}:{port}", siprec_tls_ca=pem, tls_certificate=pem, tls_key=key)

    def dial(name):
        plain = socket.create_connection((HOST, port), 20)
        return closing(Sbc(contexts[name].wrap_socket(plain, server_hostname="sbc"), "id"))

    for name in ("other", None):
        with pytest.raises((OSError, AssertionError)), dial(name) as sbc:
            invite(sbc)
    assert not node.calls
    assert "certificate verify failed" in caplog.text
    assert "did not return a certificate" in caplog.text

    server = stack.enter_context(socket.create_server((HOST, 0)))
    server.settimeout(20)
    with dial("ours") as sbc:
        invite(sbc, headers=[f"Contact: <sips:sbc:{server.getsockname()[1]}>"])
        sbc.ask("OPTIONS")
        sbc.connection.shutdown(socket.SHUT_WR)
        while sbc.connection.recv(65536):
            pass
    node.end()
    demanding = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pem)
    demanding.verify_mode = ssl.CERT_REQUIRED
    demanding.load_cert_chain(pem, key)
    with closing(Sbc(demanding.wrap_socket(server.accept()[0], server_side=True), "id")) as sbc:
        assert sbc.read_bye()
