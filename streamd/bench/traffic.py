"""Callers who speak in real time, in 20 ms packets, and a subscriber who times the answers."""

import socket
import struct
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import cycle
from typing import Protocol

import msgspec

from streamd.client import Client, StreamdError
from streamd.wire.events import DecisionEvent, topic
from streamd_pipeline.units import SAMPLE_RATE, TICK_SAMPLES, Pcm, seconds, to_bytes

PACKET_SAMPLES = 160
_PHASES = 4  # the calls do not all send at the same instant
_BEAT_S = seconds(PACKET_SAMPLES) / _PHASES
_TICK_PACKETS = TICK_SAMPLES // PACKET_SAMPLES


@dataclass(frozen=True, eq=False)
class Script:
    speaker_id: str
    pcm: Pcm

    def packets(self) -> list[Pcm]:
        return list(
            self.pcm[: len(self.pcm) // PACKET_SAMPLES * PACKET_SAMPLES].reshape(-1, PACKET_SAMPLES)
        )


@dataclass
class Line:
    packets: Sequence[bytes]
    send: Callable[[bytes], object]
    hang_up: Callable[[], object]
    sent: int = 0
    tick_times: list[float] = field(default_factory=list)


class Dial(Protocol):
    def __call__(self, client: Client, port: int, call_id: str, script: Script) -> Line: ...


def dial_audiosocket(client: Client, port: int, call_id: str, script: Script) -> Line:
    client.claim(call_id, script.speaker_id)
    line = socket.create_connection(("127.0.0.1", port))
    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    line.sendall(b"\x01\x00\x10" + uuid.UUID(call_id).bytes)
    return Line(_messages(script), line.sendall, line.close)


@cache
def _messages(script: Script) -> list[bytes]:
    return [struct.pack(">BH", 0x10, pcm.nbytes) + to_bytes(pcm) for pcm in script.packets()]


class Traffic:
    def __init__(self, client: Client, port: int, dial: Dial, scripts: Sequence[Script]) -> None:
        self._client, self._port, self._dial, self._scripts = client, port, dial, cycle(scripts)
        self.call_s = sum(seconds(len(script.pcm)) for script in scripts) / len(scripts)
        self._phases: deque[dict[str, Line]] = deque({} for _ in range(_PHASES))
        self._feed = client.node.feed(None)
        self._feed.subscribe(topic("decision"))
        self._lines: dict[str, Line] = {}
        self._due, self._owed_calls = time.monotonic(), 0.0
        self.audio_s = 0.0
        self.latencies_s: list[float] = []
        self.profiles: Counter[str] = Counter()
        """What each new call was given, or `refused`."""

    def run(self, at_once: float, duration_s: float) -> None:
        """Calls start at the rate that keeps so many going. The counts are for this time alone."""
        self.audio_s, self.latencies_s, self.profiles = 0, [], Counter()
        self._due = time.monotonic()
        for _ in range(round(duration_s / _BEAT_S)):
            self._phases.rotate()
            self._owed_calls += at_once * _BEAT_S / self.call_s
            while self._owed_calls >= 1:
                self._owed_calls -= 1
                self._start(self._phases[0])
            self._speak(self._phases[0])
            self._due += _BEAT_S
            while self._feed.poll(max(0, round((self._due - time.monotonic()) * 1000))):
                self._note(msgspec.json.decode(self._feed.recv_multipart()[1], type=DecisionEvent))

    def close(self) -> None:
        self._feed.close()
        for line in self._lines.values():
            line.hang_up()

    def _start(self, phase: dict[str, Line]) -> None:
        call_id = str(uuid.uuid4())
        try:
            line = self._dial(self._client, self._port, call_id, next(self._scripts))
        except StreamdError as error:
            if error.code != "overloaded":
                raise
        else:
            phase[call_id] = self._lines[call_id] = line

    def _speak(self, phase: dict[str, Line]) -> None:
        for call_id, line in list(phase.items()):
            try:
                line.send(line.packets[line.sent])
            except (IndexError, ConnectionError):  # it is over, or was refused
                del phase[call_id], self._lines[call_id]
                line.hang_up()
                continue
            line.sent += 1
            if not line.sent % _TICK_PACKETS:
                line.tick_times.append(time.monotonic())
                self.audio_s += seconds(TICK_SAMPLES)

    def _note(self, event: DecisionEvent) -> None:
        if event.seq == 1:
            self.profiles["refused" if event.final else event.profile] += 1
        tick = round(event.audio_s * SAMPLE_RATE / TICK_SAMPLES)
        line = self._lines.get(event.call_id)
        if line and not event.final and 0 < tick <= len(line.tick_times):
            self.latencies_s.append(time.monotonic() - line.tick_times[tick - 1])
