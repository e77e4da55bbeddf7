"""Keys and roles, over CURVE and HTTP, and the sockets that a group may use."""

import asyncio
import json
import stat
from contextlib import closing
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import quote

import msgspec
import pytest
import zmq
from openapi_spec_validator import validate

from streamd.base.home import Home
from streamd.base.settings import Settings
from streamd.calls.sockets import Sockets
from streamd.client import Client
from streamd.demo import VOICES
from streamd.demo.launch import launched
from streamd.host.access import Keys, Role
from streamd.web.routes import ROUTES
from support import (
    FORGETFUL,
    HOST,
    eventually,
    free_ports,
    http,
    refused,
    short_folder,
    streamd,
    until,
    voice,
)

CUSTOMER = voice("allison-call", 36, 46).tobytes()


@pytest.fixture(scope="module")
def site():
    ports = dict(zip(("control_tcp", "feed_tcp", "http"), free_ports(3), strict=True))
    addresses = {name: f"{HOST}:{port}" for name, port in ports.items()}
    with short_folder() as folder, short_folder() as shared:
        keys = Keys(Home(folder))

        def key(name, role):
            made = keys.add(name, Role[role])
            (folder / name).write_bytes(msgspec.json.encode(made))
            return made

        def remote(name):
            return Client(server=addresses["control_tcp"], key=folder / name)

        tokens = {role: key(role, role).token for role in Role.__members__}
        with launched(folder, shared_folder=shared, **addresses, **FORGETFUL):
            with Client(folder) as owner:
                owner.enroll("allison", voice("allison-enrol").tobytes())
            yield SimpleNamespace(
                folder=folder, shared=shared, keys=keys, key=key, remote=remote, **ports, **tokens
            )


def test_each_role_can_do_its_part_and_no_more(site):
    with site.remote("read") as reader, site.remote("calls") as pbx, site.remote("manage") as admin:
        with reader.subscribe("tcp") as feed:
            pbx.start("tcp", "allison")
            pbx.send("tcp", CUSTOMER)
            until(feed, lambda event: event.decision == "accept")
        assert reader.state("tcp").speaker_id == "allison"
        forbidden = [
            lambda: reader.claim("tcp", "bob"),
            lambda: reader.end("tcp"),
            lambda: list(reader.speakers()),
            lambda: pbx.delete("allison"),
            lambda: pbx.enroll_from_call("bob", "tcp"),
            pbx.reload,
        ]
        for attempt in forbidden:
            with refused("forbidden"):
                attempt()
        pbx.end("tcp")
        assert list(admin.audit("allison"))[-1].actor == "key calls"


def test_neither_end_of_a_remote_connection_sends_zeromq_heartbeats(site):
    """One that times out on a full queue aborts the whole process."""

    async def options_of_the_daemon():
        control, feed = (f"{HOST}:{port}" for port in free_ports(2))
        sockets = Sockets(Settings(control_tcp=control, feed_tcp=feed), site.keys)
        with closing(sockets):
            bound = {"control_tcp": zmq.ROUTER, "feed_tcp": zmq.XPUB}
            for setting, kind in bound.items():
                sockets.bind_curve(socket := sockets.context.socket(kind), setting)
                options.append((socket.heartbeat_ivl, socket.tcp_keepalive))

    with (
        site.remote("read") as reader,
        reader.node.control() as control,
        reader.node.feed(site.feed_tcp) as feed,
    ):
        options = [(socket.heartbeat_ivl, socket.tcp_keepalive) for socket in (control, feed)]
    asyncio.run(options_of_the_daemon())
    assert options == [(0, 1)] * 4


def test_without_a_key_there_is_only_silence(site):
    context, sockets = zmq.Context.instance(), []
    for kind, port in ((zmq.DEALER, site.control_tcp), (zmq.SUB, site.feed_tcp)):
        for has_curve in (False, True):
            sockets.append(socket := context.socket(kind))
            socket.linger = 0
            if has_curve:
                socket.curve_serverkey = zmq.curve_public(site.keys.server_secret())
                socket.curve_publickey, socket.curve_secretkey = zmq.curve_keypair()
            socket.connect(f"tcp://{HOST}:{port}")
            socket.subscribe(b"") if kind == zmq.SUB else socket.send(b'{"op": "status"}')
    assert zmq.select(sockets, [], [], 1.5)[0] == []
    for socket in sockets:
        socket.close()


def test_revoking_cuts_off_open_connections_and_only_those(site, monkeypatch):
    token = site.key("leaver", "manage").token
    with (
        site.remote("leaver") as leaver,
        leaver.subscribe("secret") as cut_off,
        site.remote("calls") as other,
        other.subscribe("secret") as kept,
        closing(HTTPConnection(HOST, site.http, timeout=20)) as web,
    ):
        web.request("GET", "/v1/events", headers={"Authorization": f"Bearer {token}"})
        stream = web.getresponse()
        assert json.loads(stream.readline().removeprefix(b"data: "))["type"] == "heartbeat"
        monkeypatch.setenv("STREAMD_HOME", str(site.folder))
        assert streamd("keys", "revoke", "leaver", "--yes").returncode == 0
        with refused("forbidden"):
            leaver.status()
        stream.read()  # it ends
        assert http(site.http, "/v1/calls", token)[0] == 401
        other.start("secret")
        assert kept.receive(20).call_id == "secret"
        assert cut_off.receive(0.5) is None


def test_commands_make_a_key_and_use_it_from_elsewhere(site, tmp_path, monkeypatch, home):
    monkeypatch.setenv("STREAMD_HOME", str(site.folder))
    assert (
        streamd("keys", "add", "desk", "--role", "manage", "--out", tmp_path / "k").returncode == 0
    )
    assert "a key's name" in streamd("keys", "add", "../x").stderr
    secrets = json.loads((tmp_path / "k").read_text())
    assert not any(
        secrets[k] in (site.folder / "keys/desk.json").read_text() for k in ("token", "secret_key")
    )
    monkeypatch.setenv("STREAMD_HOME", str(home))
    monkeypatch.setenv("STREAMD_SERVER", f"{HOST}:{site.control_tcp}")
    monkeypatch.setenv("STREAMD_CLIENT_KEY", str(tmp_path / "k"))
    assert "allison" in streamd("speakers", "list").stdout


def test_the_shared_sockets_only_read(site):
    assert {stat.S_IMODE(path.stat().st_mode) for path in site.shared.iterdir()} == {0o660}
    with Client(site.shared) as member, Client(site.folder) as owner, member.subscribe("s") as feed:
        owner.start("s")
        assert feed.receive(20) == member.state("s")
        for attempt in (member.end, member.delete, member.export):
            with refused("forbidden"):
                attempt("s")


def test_every_route_needs_a_token_and_its_role(site):
    others = [("GET", "/v1/events"), ("GET", "/v1/openapi.json"), ("PUT", "/v1/nothing")]
    for method, path, *_ in [*ROUTES, *others]:
        for token in (None, "wrong", "é"):
            assert http(site.http, path.replace("{", "").replace("}", ""), token, method)[0] == 401
    assert http(site.http, "/v1/speakers", site.calls)[0] == 403
    assert http(site.http, "/v1/calls/c/claim?speaker_id=a", site.read, "POST")[0] == 403
    description = http(site.http, "/v1/openapi.json", site.read)[1]
    validate(description)
    assert {path for _, path, _ in ROUTES} < description["paths"].keys()


def test_the_api_is_a_view_of_the_same_operations(site):
    def ask(method, path, body=None, **headers):
        return http(site.http, f"/v1/{path}", site.manage, method, body, **headers)

    name, carlo = "<b>/{é} ?%2F", (VOICES / "carlo.ogg").read_bytes()
    speaker = f"speakers/{quote(name, safe='')}"
    assert ask("POST", f"{speaker}/enroll?consent=7&by=Ann", carlo)[1]["speech_s"] > 20
    assert ask("GET", speaker)[1]["speaker"]["id"] == name
    assert ask("POST", "identify", carlo)[1]["identification"]["speaker_id"] == name
    with Client(site.folder) as owner:
        owner.start("web")
        owner.send("web", CUSTOMER)
        assert (
            ask("POST", "calls/web/claim", {"speaker_id": "allison"})[1]["call"]["decision"]
            == "accept"
        )
        assert "web" in [call["call_id"] for call in ask("GET", "calls")[1]["calls"]]
        assert ask("GET", "calls/web/timeline")[1]["timeline"][-1]["decision"] == "accept"
    refusals = [
        (409, "POST", f"{speaker}/enroll", carlo),
        (400, "POST", "speakers/x/enroll", b"not audio"),
        (400, "POST", "speakers/x/enroll", None),
        (400, "POST", "calls/web/claim", b"[" * 9999),
        (400, "GET", "speakers?limit=many", None),
        (400, "GET", "speakers?search=%00", None),
        (404, "GET", "calls/none", None),
        (413, "POST", "calls/web/claim", bytes(99999)),
    ]
    for status, *request in refusals:
        found, reply = ask(*request)
        assert (found, reply["ok"], bool(reply["message"])) == (status, False, True)
    assert ask("DELETE", speaker) == (200, {"ok": True})
    assert ask("GET", "audit?limit=999")[1]["audit"][-1]["actor"] == "key manage"


def test_an_ended_call_can_be_read_and_the_audit_role_changes_nothing(site):
    def ask(token, path, method="GET"):
        return http(site.http, f"/v1/{path}", token, method)

    with Client(site.folder) as owner:
        owner.start("past", "Allison")
        assert ask(site.calls, "calls/past/claim?speaker_id=Allison", "POST")[1]["similar"] == [
            "allison"
        ]
        owner.claim("past", "allison")
        owner.send("past", CUSTOMER)
        last = owner.end("past")
        eventually(lambda: [record for record in owner.history(call_id="past") if record.ended])
    reply = ask(site.read, "calls/past")[1]
    assert [reply["call"][name] for name in ("final", "valid_for_s", "llr")] == [True, 0, last.llr]
    assert reply["call"]["summary"] == pytest.approx(msgspec.to_builtins(last.summary), abs=0.01)
    assert [claim["speaker_id"] for claim in reply["record"]["claims"]] == ["Allison", "allison"]
    assert ask(site.read, "calls/past/timeline")[1]["timeline"][-1]["decision"] == "accept"
    assert ask(site.read, "history?call_id=past&format=json")[1] == [reply["record"]]
    assert ask(site.read, "history?call_id=past&format=csv")[1].count("\r\n") == 2
    assert ask(site.calls, "calls/past/claim?speaker_id=a&wait=false", "POST")[0] == 404

    entries = ask(site.audit, "audit?call_id=past")[1]["audit"]
    assert [(e["action"], e["actor"]) for e in entries][1:] == [("view_call", "key read")]
    assert ask(site.audit, "whoami")[1]["key"] == {"name": "key audit", "role": "audit"}
    assert [ask(token, "audit")[0] for token in (site.read, site.calls)] == [403, 403]
    for method, path, _ in ROUTES:
        if method != "GET" or "export" in path:
            assert (
                http(site.http, path.replace("{", "").replace("}", ""), site.audit, method)[0]
                == 403
            )


def test_agents_and_holders_over_http(site):
    def ask(method, path, body=None):
        return http(site.http, f"/v1/{path}", site.manage, method, body)

    june = (VOICES / "june.ogg").read_bytes()
    assert http(site.http, "/v1/agents", site.calls)[0] == 403
    assert ask("POST", "speakers/joint/enroll?holder=June", june)[0] == 200
    assert ask("GET", "speakers/joint")[1]["speaker"]["holders"][0]["holder"] == "June"
    assert ask("POST", "agents/desk%201", june)[1]["other_ids"] == ["joint"]
    assert ask("DELETE", "speakers/joint?holder=June")[0] == 200
    status, reply = ask("POST", "speakers/joint/enroll?holder=June", june)
    assert (status, reply["error"]) == (422, "agent_voice")
    assert [agent["id"] for agent in ask("GET", "agents")[1]["agents"]] == ["desk 1"]
    assert ask("GET", "agents/desk%201/export")[1]["export"]["speech"]
    assert [ask("DELETE", "agents/desk%201")[0] for _ in range(2)] == [200, 404]


def test_health_and_metrics_name_nobody(site):
    with Client(site.folder) as owner:
        owner.start("call-to-count", "allison")
        owner.send("call-to-count", CUSTOMER)
        owner.end("call-to-count")
    assert (http(site.http, "/healthz")[0], http(site.http, "/readyz")) == (200, (200, "ready\n"))
    metrics = http(site.http, "/metrics")[1]
    for name in (
        'decisions_total{decision="accept",reason="match"}',
        "latency_seconds_bucket",
        "backlog_seconds",
        "packets_lost",
    ):
        assert f"streamd_{name}" in metrics
    assert "allison" not in metrics and "call-to-count" not in metrics
