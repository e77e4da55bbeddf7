"""Calls per core through the daemon, beside the peer in the same run.

    python benchmarks/capacity.py CORPUS/eval/calls.tsv --model campplus.onnx [PART...]

The parts are cost, ingress, ramp and start.
The daemon gets one core, and the callers another. The CPU of all its processes is counted.
"""

import argparse
import base64
import io
import json
import os
import socket
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import soundfile
import zmq
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.uri import parse_uri

from peer import WINDOW_S, Peer
from streamd.base.settings import Settings
from streamd.bench.measure import cast_of, staged
from streamd.bench.traffic import Line, Script, dial_audiosocket
from streamd.daemon.process import allow_many_files
from streamd.demo.launch import launched
from streamd.offline.lists import read_trials
from streamd_pipeline.units import SAMPLE_RATE, to_bytes

_TO_LOAD = "Genuine calls, then impostors: enough to take 80 percent of a core."
DAEMON_CORE, CALLERS_CORE = sorted(os.sched_getaffinity(0))[:2]


@cache
def plain(script):
    return [to_bytes(pcm) for pcm in script.packets()]


@cache
def ulaw(script):
    file = io.BytesIO()
    soundfile.write(file, script.pcm, SAMPLE_RATE, "ULAW", format="RAW")
    data = file.getvalue()
    return [data[at : at + 160] for at in range(0, len(data) - 159, 160)]


def dial_client(client, _port, call_id, script):
    client.start(call_id, script.speaker_id)
    return Line(plain(script), lambda pcm: client.send(call_id, pcm), lambda: client.end(call_id))


@cache
def dealer(client):
    link = zmq.Context.instance().socket(zmq.DEALER)
    link.linger, link.rcvhwm = 0, 0
    link.connect(client.node.control().last_endpoint)
    return link


def dial_dealer(client, _port, call_id, script):
    """Each packet is a request of its own. The replies are left unread."""
    link, header = dealer(client), json.dumps({"op": "audio", "call_id": call_id}).encode()
    link.send_json({"op": "start", "call_id": call_id, "speaker_id": script.speaker_id})
    return Line(
        plain(script),
        lambda pcm: link.send_multipart([header, pcm]),
        lambda: link.send_json({"op": "end", "call_id": call_id}),
    )


@cache
def rtp_packets(script):
    return [
        struct.pack(">BBHII", 0x80, 0, n, 160 * n, 7) + data for n, data in enumerate(ulaw(script))
    ]


def dial_rtp(client, _port, call_id, script):
    line = socket.socket(type=socket.SOCK_DGRAM)
    line.connect(client.lease(call_id, script.speaker_id))
    return Line(rtp_packets(script), line.send, lambda: (client.end(call_id), line.close()))


def websocket(port, query, frames):
    line, protocol = (
        socket.create_connection(("127.0.0.1", port)),
        ClientProtocol(parse_uri(f"ws://127.0.0.1/?{query}")),
    )
    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    protocol.send_request(protocol.connect())
    line.sendall(b"".join(protocol.data_to_send()))
    line.recv(4096)
    return Line(frames, line.sendall, line.close)


def text(message):
    return Frame(Opcode.TEXT, json.dumps(message).encode()).serialize(mask=True)


@cache
def binary_frames(script):
    return [Frame(Opcode.BINARY, data).serialize(mask=True) for data in plain(script)]


@cache
def twilio_frames(script):
    payloads = enumerate(base64.b64encode(data).decode() for data in ulaw(script))
    media = (
        {"track": "inbound", "chunk": str(n), "timestamp": str(20 * n), "payload": p}
        for n, p in payloads
    )
    return [text({"event": "media", "streamSid": "MZ" + 32 * "0", "media": m}) for m in media]


def dial_binary(_client, port, call_id, script):
    query = f"call_id={call_id}&speaker_id={script.speaker_id}&sampleRate=8k&mixType=mono"
    return websocket(port, query, binary_frames(script))


def dial_twilio(_client, port, call_id, script):
    line = websocket(port, "", twilio_frames(script))
    line.send(
        text(
            {
                "event": "start",
                "start": {
                    "callSid": call_id,
                    "customParameters": {"speaker_id": script.speaker_id},
                },
            }
        )
    )
    return line


INGRESSES = {
    "AudioSocket": (dial_audiosocket, "audiosocket", {}),
    "Python client": (dial_client, "audiosocket", {}),
    "ZeroMQ, a request for each packet": (dial_dealer, "audiosocket", {}),
    "RTP, as also for SIPREC": (dial_rtp, "audiosocket", {"rtp": "127.0.0.1:20000-22999"}),
    "WebSocket, binary": (dial_binary, "websocket", {}),
    "WebSocket, Twilio": (dial_twilio, "websocket", {}),
}


@contextmanager
def on_one_core(settings, cast, *how, **more):
    os.sched_setaffinity(0, {DAEMON_CORE})
    with staged(settings, cast, *how, **more) as stage:
        os.sched_setaffinity(0, {CALLERS_CORE})
        yield stage


def shortened(cast, seconds):
    return replace(
        cast, scripts=[Script(s.speaker_id, s.pcm[: seconds * SAMPLE_RATE]) for s in cast.scripts]
    )


def cost(trials, options):
    genuine = cast_of([t for t in trials if t.truth == "genuine"])

    def peer_calls():
        """A shared machine's speed drifts, so the peer runs just before and after each row."""
        peer = Peer(options.model)  # a new one, as it remembers what it has heard
        for script in genuine.scripts[:2]:
            peer.windows(script.pcm)
        return 1 / np.mean(peer.window_cpu_s)

    print(f"With windows that do not overlap, the peer holds {WINDOW_S} times as many calls.")
    print("| | Calls per core | Peer | Times the peer | Load | Latency p99, ms | MB per call |")
    impostors = cast_of([t for t in trials if t.truth == "impostor"])
    for profile, calls in (
        ("accurate", options.accurate_calls),
        ("embedded", options.embedded_calls),
    ):
        for name, cast in (("genuine", genuine), ("impostors", impostors)):
            if options.only not in f"{profile} {name}":
                continue
            with on_one_core(Settings(profile=profile, model=options.model), cast) as stage:
                before = peer_calls()
                found = stage.measure(calls[name == "impostors"], 20)
            ours, theirs = found.calls_per_core, (before + peer_calls()) / 2
            figures = f"{ours:.0f} | {theirs:.0f} | {ours / theirs:.1f} | "
            figures += f"{found.calls / ours:.0%} | {1000 * found.latency_p99_s:.0f}"
            print(
                f"| `{profile}`, {name} | {figures} | {found.bytes_per_call / 1e6:.2f} |",
                flush=True,
            )
            print(f"main process: {found.calls_per_daemon:.0f} calls; refused: {found.refused}")


def ingress(trials, options):
    cast = shortened(cast_of([t for t in trials if t.truth == "genuine"][::20]), 12)
    print("| `embedded`, calls of 12 s | Calls per core | Main process alone | Latency p99, ms |")
    for name, (dial, listener, more) in INGRESSES.items():
        if options.only.lower() in name.lower():
            with on_one_core(Settings(profile="embedded"), cast, dial, listener, **more) as stage:
                found = stage.measure(150, 8)
            print(
                f"| {name} | {found.calls_per_core:.0f} | {found.calls_per_daemon:.0f} | "
                f"{1000 * found.latency_p99_s:.0f} |",
                flush=True,
            )


def ramp(trials, options):
    cast = shortened(cast_of([t for t in trials if t.truth == "genuine"]), 20)
    print("| Calls offered | In progress | Load | New calls got | Latency p99, ms |")
    with on_one_core(
        Settings(profile="accurate", model=options.model), cast, step_down=True
    ) as stage:
        for share in (0.5, 1, 2, 3, 1, 0.5):
            calls = round(share * options.ramp_calls)
            stage.traffic.run(calls, 10)
            stage.traffic.run(calls, 10)
            status, given = stage.client.status(), stage.traffic.profiles
            shares = ", ".join(
                f"{name} {count / given.total():.0%}" for name, count in sorted(given.items())
            )
            late = 1000 * np.quantile(stage.traffic.latencies_s, 0.99)
            print(
                f"| {calls} | {status.calls} | {status.load:.0%} | {shares} | {late:.0f} |",
                flush=True,
            )


def start(_trials, options):
    os.sched_setaffinity(0, {DAEMON_CORE, CALLERS_CORE})
    for profile in ("accurate", "embedded"):
        with tempfile.TemporaryDirectory() as home:
            for _ in range(2):  # the second is the restart
                started = time.monotonic()
                with launched(
                    Path(home), profile=profile, model=options.model, workers=2, log_level="error"
                ):
                    ready_s = time.monotonic() - started
        print(f"`{profile}` is ready after {ready_s:.1f} s")
    started = time.monotonic()
    subprocess.run([sys.executable, "-m", "streamd", "--help"], capture_output=True, check=True)
    print(f"`streamd --help` takes {time.monotonic() - started:.2f} s")


def main():
    parts = {part.__name__: part for part in (cost, ingress, ramp, start)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--model", required=True)
    parser.add_argument("--only", default="", help="A part of a row's name.")
    parser.add_argument("--accurate-calls", type=int, nargs=2, default=(220, 230), help=_TO_LOAD)
    parser.add_argument("--embedded-calls", type=int, nargs=2, default=(440, 440), help=_TO_LOAD)
    parser.add_argument(
        "--ramp-calls", type=int, default=220, help="What a core holds of 20 s calls."
    )
    options = parser.parse_intermixed_args()
    allow_many_files()
    trials = read_trials(options.trials)
    for name in options.parts:
        parts[name](trials, options)


if __name__ == "__main__":
    main()
