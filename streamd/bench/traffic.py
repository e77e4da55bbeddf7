"""Callers who speak in real time, in 20 ms packets, and a subscriber who times the answers."""

import socket
import struct
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import cycle
from typing import NamedTuple

import msgspec
import zmq

from streamd.client import Client, StreamdError
from streamd.wire.events import DecisionEvent, topic
from streamd_pipeline.units import SAMPLE_RATE, TICK_SAMPLES, Pcm, seconds, to_bytes

PACKET_SAMPLES = 160
_PHASES = 4  # the calls do not all send at the same instant
_BEAT_S = seconds(PACKET_SAMPLES) / _PHASES
_TICK_PACKETS = TICK_SAMPLES // PACKET_SAMPLES


@dataclass(frozen=True, eq=False)
class Script:
    enrolment: Pcm
    """Of the person who is claimed."""
    pcm: Pcm
    agent: Pcm | None = None
    is_genuine: bool = False

    def packets(self) -> list[Pcm]:
        return _packets(self.pcm)


class Caller(NamedTuple):
    call_id: str
    speaker_id: str
    script: Script


@dataclass
class Line:
    packets: Sequence[bytes]
    send: Callable[[bytes], object]
    hang_up: Callable[[], object]
    agent: "Line | None" = None
    sent: int = 0
    tick_times: list[float] = field(default_factory=list)

    def send_next(self) -> None:
        self.send(self.packets[self.sent])
        self.sent += 1
        if self.agent:
            self.agent.send_next()

    def close(self) -> None:
        self.hang_up()
        if self.agent:
            self.agent.close()


class Ports(NamedTuple):
    caller: int
    agent: int


Dial = Callable[[Client, Ports, Caller], Line]


def dial_audiosocket(client: Client, ports: Ports, caller: Caller) -> Line:
    def connect(port: int, messages: list[bytes]) -> Line:
        link = socket.create_connection(("127.0.0.1", port))
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.sendall(b"\x01\x00\x10" + uuid.UUID(call_id).bytes)
        return Line(messages, link.sendall, link.close)

    call_id, speaker_id, script = caller
    dealer(client).send_json({"op": "claim", "call_id": call_id, "speaker_id": speaker_id})
    own, agents = _messages(script)
    line = connect(ports.caller, own)
    line.agent = connect(ports.agent, agents) if agents else None
    return line


@cache
def dealer(client: Client) -> zmq.Socket[bytes]:
    """For requests whose replies are left unread: waiting for one would hold up every call."""
    link: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
    link.linger, link.rcvhwm = 0, 0
    with client.node.control() as control:
        link.connect(control.getsockopt_string(zmq.LAST_ENDPOINT))
    return link


@cache
def _messages(script: Script) -> list[list[bytes]]:
    legs = script.packets(), [] if script.agent is None else _packets(script.agent)
    return [[struct.pack(">BH", 0x10, p.nbytes) + to_bytes(p) for p in leg] for leg in legs]


def _packets(pcm: Pcm) -> list[Pcm]:
    return list(pcm[: len(pcm) // PACKET_SAMPLES * PACKET_SAMPLES].reshape(-1, PACKET_SAMPLES))


def mean_length_s(scripts: Sequence[Script]) -> float:
    return sum(seconds(len(script.pcm)) for script in scripts) / len(scripts)


@dataclass
class Counts:
    audio_s: float = 0
    latencies_s: list[float] = field(default_factory=list)
    profiles: Counter[str] = field(default_factory=Counter)
    """What each new call was given, or `refused`."""
    verified: int = 0
    """Genuine callers who got their first accept."""
    endings: Counter[str] = field(default_factory=Counter)
    """The last reason of each genuine call that was taken, and has ended."""


class Traffic:
    def __init__(
        self,
        client: Client,
        ports: Ports,
        dial: Dial,
        scripts: Sequence[Script],
        speaker_ids: Iterable[str],
    ) -> None:
        """The scripts are played in turn, each time on the next of the accounts."""
        self._client, self._ports, self._dial = client, ports, dial
        self._accounts = zip(speaker_ids, cycle(scripts), strict=False)
        self.call_s = mean_length_s(scripts)
        self._phases: deque[dict[str, Line]] = deque({} for _ in range(_PHASES))
        self._feed = client.node.feed(None)
        self._feed.subscribe(topic("decision"))
        self._lines: dict[str, Line] = {}
        self._genuine: dict[str, bool] = {}
        """By call id, whether the caller has been accepted yet."""
        self._owed_calls, self._counts = 0.0, Counts()

    @property
    def calls(self) -> int:
        return len(self._lines)

    def run(self, at_once: float, duration_s: float) -> Counts:
        """Calls start at the rate that keeps so many going."""
        self._counts, due = Counts(), time.monotonic()
        for _ in range(round(duration_s / _BEAT_S)):
            self._phases.rotate()
            self._owed_calls += at_once * _BEAT_S / self.call_s
            while self._owed_calls >= 1:
                self._owed_calls -= 1
                self._start(self._phases[0])
            self._speak(self._phases[0])
            due += _BEAT_S
            while self._feed.poll(max(0, round((due - time.monotonic()) * 1000))):
                self._note(msgspec.json.decode(self._feed.recv_multipart()[1], type=DecisionEvent))
        return self._counts

    def close(self) -> None:
        self._feed.close()
        for line in self._lines.values():
            line.close()

    def _start(self, phase: dict[str, Line]) -> None:
        caller = Caller(str(uuid.uuid4()), *next(self._accounts))
        try:
            line = self._dial(self._client, self._ports, caller)
        except StreamdError as error:
            if error.code != "overloaded":
                raise
        else:
            phase[caller.call_id] = self._lines[caller.call_id] = line
            if caller.script.is_genuine:
                self._genuine[caller.call_id] = False

    def _speak(self, phase: dict[str, Line]) -> None:
        for call_id, line in list(phase.items()):
            try:
                line.send_next()
            except (IndexError, ConnectionError):  # it is over, or was refused
                del phase[call_id], self._lines[call_id]
                line.close()
                continue
            if not line.sent % _TICK_PACKETS:
                line.tick_times.append(time.monotonic())
                self._counts.audio_s += seconds(TICK_SAMPLES)

    def _note(self, event: DecisionEvent) -> None:
        counts, call_id = self._counts, event.call_id
        if event.seq == 1:
            counts.profiles["refused" if event.final else event.profile] += 1
        if event.decision == "accept" and self._genuine.get(call_id) is False:
            self._genuine[call_id] = True
            counts.verified += 1
        if event.final and self._genuine.pop(call_id, None) is not None and event.seq > 1:
            counts.endings[event.reason] += 1
        tick = round(event.audio_s * SAMPLE_RATE / TICK_SAMPLES)
        line = self._lines.get(call_id)
        if line and not event.final and 0 < tick <= len(line.tick_times):
            counts.latencies_s.append(time.monotonic() - line.tick_times[tick - 1])
