"""Calls per core through the daemon, beside the peer in the same run.

    python benchmarks/capacity.py CORPUS/eval/calls.tsv --model campplus.onnx \\
        --conversations CONVERSATIONS/two-legs.tsv [PART...]

The parts are cost, ingress, ramp and start.
The daemon gets one core, and the callers another. The CPU of all its processes is counted.
Calls are played in real time, so a row of cost takes two or three minutes, and one of ingress half
of one. The ingress part needs the `test` extra.
"""

import argparse
import json
import os
import queue
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.uri import parse_uri

sys.path.append(str(Path(__file__).parent.parent / "tests"))  # for what the switches send

import platforms
import wires
from aws import STREAMS, standing_in
from peer import WINDOW_S, Peer
from sbc import media_addresses, over_udp
from streamd.base.settings import Settings
from streamd.bench.cast import cast_of
from streamd.bench.measure import staged
from streamd.bench.traffic import Line, dealer, dial_audiosocket
from streamd.daemon.process import allow_many_files
from streamd.demo.launch import launched
from streamd.offline.lists import read_trials
from streamd.wire.requests import AmazonConnect
from streamd_pipeline.units import SAMPLE_RATE, to_bytes

LOAD = 0.75
RAMP_SHARES, RAMP_CALL_S = (1, 2, 3, 1), 20
DAEMON_CORE, CALLERS_CORE = sorted(os.sched_getaffinity(0))[:2]


@cache
def plain(script):
    return [to_bytes(pcm) for pcm in script.packets()]


def dial_client(client, _ports, caller):
    call_id, speaker_id, script = caller
    client.start(call_id, speaker_id)
    return Line(plain(script), lambda pcm: client.send(call_id, pcm), lambda: client.end(call_id))


def dial_dealer(client, _ports, caller):
    """Each packet is a request of its own. The replies are left unread."""
    call_id, speaker_id, script = caller
    link, header = dealer(client), json.dumps({"op": "audio", "call_id": call_id}).encode()
    link.send_json({"op": "start", "call_id": call_id, "speaker_id": speaker_id})
    return Line(
        plain(script),
        lambda pcm: link.send_multipart([header, pcm]),
        lambda: link.send_json({"op": "end", "call_id": call_id}),
    )


@cache
def rtp_packets(script):
    return wires.packets(platforms.g711(script.pcm))


def dial_rtp(client, _ports, caller):
    call_id, speaker_id, script = caller
    line = socket.socket(type=socket.SOCK_DGRAM)
    line.connect(client.lease(call_id, speaker_id))
    return Line(rtp_packets(script), line.send, lambda: (client.end(call_id), line.close()))


@cache
def srtp_packets(script):
    return [*map(wires.encrypter().protect, rtp_packets(script))]


def dial_srtp(client, ports, caller):
    call_id, speaker_id, script = caller
    client.claim(call_id, speaker_id)
    sbc, line = over_udp(ports.caller, call_id), socket.socket(type=socket.SOCK_DGRAM)
    answer = sbc.ask("INVITE", wires.parts(wires.secure(wires.offer(), wires.crypto())))
    line.connect(media_addresses(answer)[1])
    return Line(
        srtp_packets(script), line.send, lambda: (sbc.ask("BYE"), sbc.close(), line.close())
    )


def freeswitch(pcm, call_id):
    first = {"call_id": call_id, "sampleRate": 8000}
    return [json.dumps(first), *platforms.pieces(to_bytes(pcm), 320)]


def genesys(pcm, call_id):
    """In frames of 200 ms."""
    opening = platforms.AudioHook().open(call_id, ["external"])
    return [opening, *platforms.pieces(platforms.g711(pcm), 1600)]


WEBSOCKETS = platforms.VENDORS | {
    "twilio": wires.twilio,
    "freeswitch": freeswitch,
    "genesys": genesys,
}


def framed(message):
    if isinstance(message, str):
        return Frame(Opcode.TEXT, message.encode()).serialize(mask=True)
    return Frame(Opcode.BINARY, message).serialize(mask=True)


def is_audio(message):
    return isinstance(message, bytes) or '"payload"' in message


def in_beats(parts, script):
    """One item for each 20 ms. A longer part is sent at its end, and the others are empty."""
    beats = [b""] * len(plain(script))
    every = round(len(beats) / len(parts))
    for number, part in enumerate(parts, 1):
        beats[min(number * every, len(beats)) - 1] += part
    return beats


@cache
def websocket_audio(vendor, script):
    messages = WEBSOCKETS[vendor](script.pcm, "")
    return in_beats([framed(message) for message in messages if is_audio(message)], script)


def dial_websocket(vendor, client, ports, caller):
    call_id, speaker_id, script = caller
    client.claim(call_id, speaker_id)
    line = socket.create_connection(("127.0.0.1", ports.caller))
    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    protocol = ClientProtocol(parse_uri(f"ws://127.0.0.1/{vendor}?mixType=mono"))
    protocol.send_request(protocol.connect())
    line.sendall(b"".join(protocol.data_to_send()))
    line.recv(4096)
    for message in WEBSOCKETS[vendor](script.pcm[:160], call_id):
        if is_audio(message):
            break
        line.sendall(framed(message))
    return Line(
        websocket_audio(vendor, script), lambda data: data and line.sendall(data), line.close
    )


@cache
def fragments(script):
    return in_beats(platforms.fragments(script.pcm, None, samples=SAMPLE_RATE), script)


def dial_amazon(cloud, client, _ports, caller):
    call_id, speaker_id, script = caller
    arn = f"{STREAMS}{call_id}/1"
    stream = cloud.streams[arn] = queue.SimpleQueue()
    client.ask(AmazonConnect(call_id, arn, speaker_id=speaker_id))
    return Line(
        fragments(script),
        lambda data: data and stream.put(data),
        lambda: (client.end(call_id), stream.put(None)),
    )


def ingresses(cloud):
    """Each one's way of dialling, its listener, and its other settings."""
    rtp = {"rtp": "127.0.0.1:20000-22999"}
    return {
        "AudioSocket": (dial_audiosocket, "audiosocket", {}),
        "Python client": (dial_client, "audiosocket", {}),
        "ZeroMQ, a request for each packet": (dial_dealer, "audiosocket", {}),
        "RTP": (dial_rtp, "audiosocket", rtp),
        "SIPREC with SRTP": (dial_srtp, "siprec", rtp | {"siprec_caller": "label:2"}),
        **{f"WebSocket, {v}": (partial(dial_websocket, v), "websocket", {}) for v in WEBSOCKETS},
        "Amazon Connect": (
            partial(dial_amazon, cloud),
            "audiosocket",
            {"amazon_connect_streams": STREAMS},
        ),
    }


@contextmanager
def on_one_core(*given, **more):
    os.sched_setaffinity(0, {DAEMON_CORE})
    with staged(*given, **more) as stage:
        os.sched_setaffinity(0, {CALLERS_CORE})
        yield stage


def shortened(cast, seconds):
    return [replace(script, pcm=script.pcm[: seconds * SAMPLE_RATE]) for script in cast]


def cast_that_is(truth, trials, channel=None):
    return cast_of([trial for trial in trials if trial.truth == truth], channel)


def peer_calls(model, cast):
    peer = Peer(model)  # a new one, as it remembers what it has heard
    peer.windows(cast[0].pcm)
    return 1 / np.mean(peer.window_cpu_s)


def rows(trials, options):
    """Each one's profile, its calls, and about how many times the peer's calls a core holds."""
    genuine = partial(cast_that_is, "genuine", trials)
    impostors = partial(cast_that_is, "impostor", trials)
    found = {
        "`accurate`, dense speech": ("accurate", genuine, 8),
        "`embedded`, dense speech": ("embedded", genuine, 15),
        "`accurate`, impostors": ("accurate", impostors, 8),
        "`embedded`, impostors": ("embedded", impostors, 15),
    }
    if options.conversations:

        def both_legs():
            return cast_that_is("genuine", read_trials(options.conversations), channel=1)

        def one_leg():
            return [replace(script, agent=None) for script in both_legs()]

        found["`accurate`, conversations, both legs"] = ("accurate", both_legs, 10)
        found["`accurate`, conversations, one leg"] = ("accurate", one_leg, 12)
    return found


def cost(trials, options):
    print(f"With windows that do not overlap, the peer holds {WINDOW_S} times as many calls.")
    print("| | Calls per core | Peer | Times the peer | Load | Latency p99, ms | MB per call |")
    for name, (profile, make_cast, ratio) in rows(trials, options).items():
        if not re.search(options.only, name):
            continue
        # A shared machine's speed drifts, so the peer runs before and after each row.
        before = peer_calls(options.model, cast := make_cast())
        calls = options.calls or round(LOAD * ratio * before)
        settings = Settings(profile=profile, model=options.model)
        with on_one_core(settings, cast, calls, options.seconds) as stage:
            found = stage.measure(calls, options.seconds)
        ours, theirs = found.calls_per_core, (before + peer_calls(options.model, cast)) / 2
        print(
            f"| {name} | {ours:.0f} | {theirs:.0f} | {ours / theirs:.1f} "
            f"| {found.calls / ours:.0%} | {1000 * found.latency_p99_s:.0f} "
            f"| {found.bytes_per_call / 1e6:.2f} |\n"
            f"main process: {found.calls_per_daemon:.0f} calls; refused: {found.refused}; "
            f"genuine calls that ended accepted: {found.accepted} of {found.endings.total()}",
            flush=True,
        )


def ingress(trials, options):
    # Few calls are accepted so soon in `embedded`, and none has to be for this comparison.
    cast = [replace(s, is_genuine=False) for s in shortened(cast_that_is("genuine", trials), 12)]
    settings, calls = Settings(profile="embedded"), options.calls or 150
    print("| `embedded`, calls of 12 s | Calls per core | Main process alone | Latency p99, ms |")
    with standing_in() as cloud:
        os.environ.update(cloud.variables)
        for name, (dial, listener, more) in ingresses(cloud).items():
            if not re.search(options.only, name, re.IGNORECASE):
                continue
            with on_one_core(settings, cast[:20], calls, 8, dial, listener, **more) as stage:
                found = stage.measure(calls, 8)
            print(
                f"| {name} | {found.calls_per_core:.0f} | {found.calls_per_daemon:.0f} | "
                f"{1000 * found.latency_p99_s:.0f} |",
                flush=True,
            )


def ramp(trials, options):
    """Each step is left to settle for one call's length, and is measured for another."""
    cast = shortened(cast_that_is("genuine", trials), RAMP_CALL_S)
    capacity = options.calls or round(4.5 * peer_calls(options.model, cast))
    settings = Settings(profile="accurate", model=options.model)
    total_s = 2 * RAMP_CALL_S * sum(RAMP_SHARES)
    print("| Calls offered | In progress | Load | Refused | Verified a minute | Latency p99, ms |")
    with on_one_core(settings, cast, capacity, total_s, step_down=True) as stage:
        for calls in (share * capacity for share in RAMP_SHARES):
            stage.traffic.run(calls, RAMP_CALL_S)
            counts, status = stage.traffic.run(calls, RAMP_CALL_S), stage.client.status()
            print(
                f"| {calls} | {counts.audio_s / RAMP_CALL_S:.0f} | {status.load:.0%} "
                f"| {counts.profiles['refused'] / counts.profiles.total():.0%} "
                f"| {60 * counts.verified / RAMP_CALL_S:.0f} "
                f"| {1000 * np.quantile(counts.latencies_s, 0.99):.0f} |",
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
    parser.add_argument("--conversations", type=Path, help="A trial list of stereo calls.")
    parser.add_argument("--only", default="", help="A pattern for the rows' names.")
    parser.add_argument("--calls", type=int, help="At once; for the ramp, what a core holds.")
    parser.add_argument("--seconds", type=float, default=30, help="How long cost is measured.")
    options = parser.parse_intermixed_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the daemon's folder goes too
    allow_many_files()
    trials = read_trials(options.trials)
    for name in options.parts:
        parts[name](trials, options)


if __name__ == "__main__":
    main()
