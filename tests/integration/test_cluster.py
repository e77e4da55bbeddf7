"""Two nodes that share PostgreSQL, behind a real HAProxy or Kamailio as we configure it."""

import shutil
import socket
import subprocess
import uuid
from contextlib import ExitStack, suppress

import psycopg

import wires
from streamd.client import Client, Subscription
from streamd.demo.launch import launched
from support import (
    FORGETFUL,
    HOST,
    ROOT,
    eventually,
    free_ports,
    http,
    needs,
    refused,
    short_folder,
    until,
    voice,
)

ALLISON, CUSTOMER = voice("allison-enrol").tobytes(), voice("allison-call", 36, 46)


def connected(port):
    with suppress(ConnectionRefusedError):
        return socket.create_connection((HOST, port))


def test_two_nodes_share_everything_and_one_may_die(postgres):
    needs("haproxy")
    front, other_front, *ports = free_ports(6)
    config = (ROOT / "config/haproxy/haproxy.cfg").read_text()
    changes = {"10.0.0.1:9092": f"{HOST}:{front}", "10.0.0.1:9093": f"{HOST}:{other_front}"}
    changes |= {"10.0.0.5": HOST, "30000": "100"}
    with ExitStack() as stack:
        folders, nodes = [stack.enter_context(short_folder()) for _ in range(2)], []
        for number, (folder, audio, web) in enumerate(
            zip(folders, ports[:2], ports[2:], strict=True), 11
        ):
            if nodes:
                shutil.copy(folders[0] / "store.key", folder)
            listeners = {"audiosocket": f"{HOST}:{audio}", "http": f"{HOST}:{web}"}
            daemon = stack.enter_context(
                launched(folder, database=postgres, valid_for_s=2, **listeners)
            )
            nodes.append((daemon, stack.enter_context(Client(folder))))
            for port in (9092, 9093):
                changes[f"10.0.0.{number}:{port} port 8080"] = f"{HOST}:{audio} port {web}"
        for old, new in changes.items():
            config = config.replace(old, new)
        assert "10.0." not in config
        (folders[0] / "haproxy.cfg").write_text(config)
        stack.callback(
            stack.enter_context(
                subprocess.Popen(["haproxy", "-f", folders[0] / "haproxy.cfg"])
            ).kill
        )
        feed = stack.enter_context(Subscription([client for _, client in nodes]))

        def dial(call_id, pcm=CUSTOMER):
            stack.enter_context(eventually(lambda: connected(front))).sendall(
                wires.audiosocket(pcm, call_id)
            )

        def wait_for(call_id, reason):
            return until(feed, lambda event: (event.call_id, event.reason) == (call_id, reason))[-1]

        (doomed, one), (_, two) = nodes
        one.enroll("allison", ALLISON)
        for call_id in (str(uuid.uuid4()), str(uuid.uuid4())):
            dial(call_id)
            wait_for(call_id, "no_claim")
        (first,), (second,) = ([event.call_id for event in client.calls()] for client in (one, two))
        for client, elsewhere in ((two, first), (one, second)):
            assert client.claim(elsewhere, "allison") is None
            wait_for(elsewhere, "match")

        one.start("moved", "allison")
        one.send("moved", voice("carlo", 16, 26).tobytes())
        assert one.hold("moved", False).decision == "reject"
        eventually(lambda: [r for r in two.history(call_id="moved") if r.ever_rejected])

        one.watch("fraudster", voice("carlo", 0, 25).tobytes())
        doomed.kill()
        wait_for(first, "stale")
        assert two.state(second).decision == "accept"
        dial(first)  # the switch tries again, and the claim is waiting on the other node
        assert wait_for(first, "match").speech_s < 10
        two.start("moved")
        assert wait_for("moved", "not_enough_speech").ever_rejected
        dial(thief := str(uuid.uuid4()), voice("carlo", 28, 44))
        wait_for(thief, "watchlist")

        with launched(folders[0], database=postgres), Client(folders[0]) as again:
            assert [r.outcome for r in two.history(call_id="moved")] == ["in_progress", "cut_off"]
            again.delete("allison")
            wait_for(second, "not_enrolled")


def test_a_database_outage_fails_closed_and_loses_nothing(postgres, home):
    server, _, name = postgres.rpartition("/")
    (port,) = free_ports(1)
    with (
        psycopg.connect(f"{server}/postgres", autocommit=True) as admin,
        launched(home, database=postgres, http=f"{HOST}:{port}", **FORGETFUL),
        Client() as client,
        client.subscribe("during") as feed,
    ):
        client.enroll("allison", ALLISON)
        client.start("before", "allison")
        client.send("before", CUSTOMER.tobytes())
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        admin.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name]
        )
        with refused("store"):
            client.enroll("allison", ALLISON, replace=True)
        client.start("during", "allison")
        client.send("during", CUSTOMER.tobytes())
        assert client.hold("during", False).reason == "unavailable"
        assert client.end("before").decision == "accept"
        eventually(lambda: http(port, "/readyz") == (503, "no_store\n"))
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        until(feed, lambda event: event.decision == "accept")
        assert [entry.action for entry in client.audit()] == ["enroll", "call"]


def test_kamailio_passes_a_session_on_when_a_node_is_full(tmp_path):
    needs("kamailio")
    front, *ports = free_ports(3)
    config = (ROOT / "config/kamailio/kamailio.cfg").read_text()
    changes = {"10.0.0.1:5060": f"{HOST}:{front}", "10.0.0.5": HOST, "/etc/kamailio": str(tmp_path)}
    for old, new in changes.items():
        config = config.replace(old, new)
    (tmp_path / "kamailio.cfg").write_text(config)
    (tmp_path / "dispatcher.list").write_text(
        "".join(f"1 sip:{HOST}:{port};transport=tcp\n" for port in ports)
    )
    with ExitStack() as stack:
        clients = []
        for port, most, rtp in zip(ports, (1, 9), ("23300-23319", "23320-23339"), strict=True):
            folder = stack.enter_context(short_folder())
            given = {"siprec": f"{HOST}:{port}", "rtp": f"{HOST}:{rtp}", "siprec_caller": "label:2"}
            stack.enter_context(launched(folder, max_calls=most, **given))
            clients.append(stack.enter_context(Client(folder)))
        command = [
            "kamailio",
            "-DD",
            "-E",
            "-n1",
            "-N1",
            "-Y",
            tmp_path,
            "-f",
            tmp_path / "kamailio.cfg",
        ]
        stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)
        sbc = stack.enter_context(eventually(lambda: connected(front)))
        sbc.settimeout(20)
        answers = sbc.makefile("rb")
        for number in range(4):
            headers = ["Max-Forwards: 70"]
            invite = wires.request("INVITE", f"s{number}", number + 1, "", wires.parts(), headers)
            sbc.sendall(invite.replace(b"/UDP", b"/TCP"))
            assert any(line.startswith(b"SIP/2.0 200") for line in answers)
        eventually(lambda: [len(client.calls()) for client in clients] == [1, 3])
