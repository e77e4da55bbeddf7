"""Plays many hours of calls into one daemon as fast as it takes them, with bad traffic mixed in.

    python benchmarks/soak.py [--hours 100] [--model campplus.onnx]

One call lasts a tenth of the whole. It fails unless memory and descriptors stay flat, and every
well-formed call ends just as its audio did the first time.
"""

import argparse
import json
import random
import socket
import struct
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import psutil
import zmq

from streamd.audio import read_audio
from streamd.bench.measure import usage
from streamd.client import Client
from streamd.demo import VOICES
from streamd.demo.launch import free_port, launched
from streamd_pipeline.units import SAMPLE_RATE, to_bytes

HOST, MOST_GROWTH = "127.0.0.1", 1.05
chance = random.Random(0)


def over_audiosocket(ports, call_id, pcm):
    pieces = (pcm[at : at + 3200] for at in range(0, len(pcm), 3200))
    data = b"".join(struct.pack(">BH", 0x10, len(piece)) + piece for piece in pieces)
    with socket.create_connection((HOST, ports["audiosocket"])) as line:
        line.sendall(b"\x01\x00\x10" + uuid.UUID(call_id).bytes + data)


def make_trouble(ports, home, client):
    junk = chance.randbytes(chance.choice([1, 19, 500, 70_000]))
    openings = [
        b"",
        b"\x01\x00\x10" + chance.randbytes(16),
        b"GET /v1/calls HTTP/1.1\r\n",
        b"INVITE sip:a SIP/2.0\r\n",
    ]
    for port in ports.values():
        with socket.create_connection((HOST, port)) as line, suppress(ConnectionError):
            line.sendall(chance.choice(openings) + junk)
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.sendto(junk[:1400], (HOST, ports["siprec"]))
        udp.sendto(junk[:1400], client.lease(leased := str(uuid.uuid4())))
        client.end(leased)
    with zmq.Context.instance().socket(zmq.DEALER) as raw:  # it leaves its call behind
        raw.connect(f"ipc://{home}/control.sock")
        raw.send(junk)
        raw.send(
            json.dumps(
                {"op": "start", "call_id": str(uuid.uuid4()), "speaker_id": "nobody"}
            ).encode()
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, default=100)
    parser.add_argument("--model", default="")
    options = parser.parse_args()
    names = ("allison-enrol", "allison-call", "carlo", "june")
    enrolment, genuine, carlo, june = (read_audio(VOICES / f"{name}.ogg") for name in names)
    sounds = [to_bytes(pcm) for pcm in (genuine, carlo, june, np.append(genuine[:160_000], carlo))]
    ports = {
        name: free_port()
        for name in ("audiosocket", "websocket", "siprec", "http", "control_tcp", "feed_tcp")
    }
    given = {name: f"{HOST}:{port}" for name, port in ports.items()}
    given |= {"rtp": f"{HOST}:24000-24099", "siprec_caller": "label:1", "claim_wait_s": 2}
    # The same few recordings come again and again, and must end alike each time.
    given |= {"learn": False, "replay_check": False, "most_attempts": 0, "remember_voices_h": 0}
    with (
        tempfile.TemporaryDirectory() as home,
        launched(
            Path(home), model=options.model, log_level="error", step_down=False, **given
        ) as daemon,
        Client(home) as client,
        client.subscribe() as feed,
    ):
        client.enroll("allison", to_bytes(enrolment))
        client.watch("fraudster", to_bytes(read_audio(VOICES / "ivrvoice.ogg")))
        client.enroll("carlo", sounds[1][:400_000])
        client.start("long", "carlo")
        first, changed, samples, hours, long_hours, calls = {}, 0, [], 0, 0, 0
        for round_ in count():
            waiting = {str(uuid.uuid4()): number for number in range(len(sounds))}
            for call_id, number in waiting.items():
                client.claim(call_id, "allison")
                if (round_ + number) % 2:
                    over_audiosocket(ports, call_id, sounds[number])
                else:
                    client.start(call_id)
                    client.send(call_id, sounds[number])
                    client.end(call_id)
            while waiting:
                if (event := feed.receive(60)).final and event.call_id in waiting:
                    ending = (
                        event.decision,
                        event.reason,
                        event.llr,
                        event.audio_s,
                        event.summary.accepted_s,
                    )
                    changed += first.setdefault(waiting.pop(event.call_id), ending) != ending
                    hours, calls = hours + event.audio_s / 3600, calls + 1
            while long_hours < hours / 9:
                client.send("long", sounds[1])
                long_hours += len(carlo) / SAMPLE_RATE / 3600
            make_trouble(ports, home, client)
            if round_ % 50 == 0:
                client.enroll("churn", to_bytes(enrolment))
                client.delete("churn")
            if hours + long_hours >= options.hours * (len(samples) + 1) / 10:
                time.sleep(1.5)  # idle workers return their free memory
                samples.append(used := usage(psutil.Process(daemon.pid)))
                print(
                    f"{hours + long_hours:5.0f} h: {used.memory_bytes / 1e6:.0f} MB, "
                    f"{used.descriptors} descriptors",
                    flush=True,
                )
                if len(samples) == 10:
                    break
        last = client.end("long")
    print(
        f"{calls} calls, {changed} with another ending; "
        f"one of {last.audio_s / 3600:.1f} h ended as {last.decision}"
    )
    early, late = samples[1], samples[-1]
    leaks = (
        late.memory_bytes > MOST_GROWTH * early.memory_bytes
        or late.descriptors > early.descriptors + 10
    )
    sys.exit(int(bool(changed or leaks or last.decision != "accept")))


if __name__ == "__main__":
    main()
