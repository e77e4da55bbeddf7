"""The Python client: send calls to the daemon, and follow its decisions.

Audio is 8 kHz mono, signed 16-bit little-endian. Use each object from one thread at a time.
"""

import math
import os
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Self, TypeVar

import msgspec
import zmq

from streamd.errors import StreamdError
from streamd.home import Home
from streamd.wire import requests
from streamd.wire.events import HEARTBEAT_TOPIC, DecisionEvent, Heartbeat, decision_topic

__all__ = ["Client", "DecisionEvent", "StreamdError", "Subscription"]

_T = TypeVar("_T")
_SEND_BYTES = 160_000


class _Connection:
    def __init__(self, home: Home, kind: int, endpoint: str) -> None:
        if not home.has_daemon():
            message = f"no daemon is running in {home.path}; start one with `streamd serve`"
            raise StreamdError(message, "no_daemon")
        self._socket: zmq.Socket[bytes] = zmq.Context.instance().socket(kind)
        self._socket.set(zmq.LINGER, 0)
        self._socket.connect(endpoint)

    def close(self) -> None:
        self._socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Client(_Connection):
    """Calls that it starts stay open until `end`, or until it is closed."""

    def __init__(self, home: str | os.PathLike[str] | None = None, timeout_s: float = 60) -> None:
        self._home, self._timeout_s = Home.find(home), timeout_s
        super().__init__(self._home, zmq.REQ, self._home.control)
        # After a time-out the next request goes out, and the late reply is not mistaken for its.
        self._socket.req_relaxed = self._socket.req_correlate = 1

    def start(
        self, call_id: str, speaker_id: str | None = None, false_accept: float | None = None
    ) -> None:
        self._ask(requests.Start(call_id, speaker_id, false_accept))

    def lease(
        self,
        call_id: str,
        speaker_id: str | None = None,
        false_accept: float | None = None,
        peer: str | None = None,
        formats: dict[int, str] | None = None,
    ) -> tuple[str, int]:
        """Starts a call whose audio comes by RTP, and returns the host and port to send it to."""
        reply = self._ask(requests.Lease(call_id, speaker_id, false_accept, peer, formats or {}))
        return _present(reply.host), _present(reply.port)

    def claim(
        self, call_id: str, speaker_id: str, false_accept: float | None = None
    ) -> DecisionEvent | None:
        """The call's state under the new claim, or None if the claim waits for its call."""
        return self._ask(requests.Claim(call_id, speaker_id, false_accept)).call

    def send(self, call_id: str, pcm: bytes) -> None:
        """Blocks while the daemon is behind with this call."""
        for start in range(0, len(pcm), _SEND_BYTES):
            self._ask(requests.Audio(call_id), pcm[start : start + _SEND_BYTES])

    def hold(self, call_id: str, held: bool = True) -> DecisionEvent:
        return _present(self._ask(requests.Hold(call_id, held)).call)

    def end(self, call_id: str) -> DecisionEvent:
        """The call's last event."""
        return _present(self._ask(requests.End(call_id)).call)

    def enroll(self, speaker_id: str, *recordings: bytes, replace: bool = False) -> float:
        """The seconds of speech in the new voiceprint."""
        return _present(self._ask(requests.Enroll(speaker_id, replace), *recordings).speech_s)

    def state(self, call_id: str) -> DecisionEvent:
        return _present(self._ask(requests.State(call_id)).call)

    def calls(self) -> list[DecisionEvent]:
        return _present(self._ask(requests.State()).calls)

    def status(self) -> Heartbeat:
        return _present(self._ask(requests.Status()).status)

    def subscribe(self, call_id: str | None = None) -> "Subscription":
        return Subscription(call_id, self._home.path)

    def _ask(self, request: requests.Request, *audio: bytes) -> requests.Reply:
        if sum(map(len, audio)) > requests.MOST_AUDIO_BYTES:
            minutes = requests.MOST_AUDIO_BYTES // (16000 * 60)
            raise StreamdError(f"a request holds at most {minutes} minutes of audio", "bad_audio")
        self._socket.send_multipart([msgspec.json.encode(request), *audio])
        deadline = time.monotonic() + self._timeout_s
        while not self._socket.poll(min(1000, int(self._timeout_s * 1000))):
            if time.monotonic() > deadline or not self._home.has_daemon():
                raise StreamdError(f"the daemon in {self._home.path} did not answer", "no_daemon")
        reply = msgspec.json.decode(self._socket.recv(), type=requests.Reply)
        if not reply.ok:
            raise StreamdError(_present(reply.message), _present(reply.error))
        return reply


class Subscription(_Connection):
    """The decisions of one call or of all, from the moment that it is made.

    When a call's decision runs out with no newer one, it comes once more as `undecided` and
    `stale`. So acting on the last event of each call is safe, even if the daemon dies.
    """

    def __init__(
        self, call_id: str | None = None, home: str | os.PathLike[str] | None = None
    ) -> None:
        folder = Home.find(home)
        super().__init__(folder, zmq.SUB, folder.feed)
        self._call_id = call_id
        self._valid: dict[str, tuple[float, DecisionEvent]] = {}  # oldest first
        self._socket.subscribe(decision_topic(call_id))
        self._socket.subscribe(HEARTBEAT_TOPIC)
        # The daemon answers a subscription with a heartbeat; after that nothing can be missed.
        if not self._socket.poll(5000):
            self.close()
            raise StreamdError(f"the feed in {folder.path} is silent", "no_daemon")

    def receive(self, timeout_s: float) -> DecisionEvent | None:
        """The next event, or None if there is none in time."""
        deadline = time.monotonic() + timeout_s
        while True:
            expiry, oldest = next(iter(self._valid.values()), (deadline, None))
            wait_s = min(expiry, deadline) - time.monotonic()
            if oldest and expiry <= time.monotonic() and not self._socket.poll(0):
                del self._valid[oldest.call_id]
                return _run_out(oldest)
            if self._socket.poll(max(0, math.ceil(wait_s * 1000))):
                topic, body = self._socket.recv_multipart()
                if topic != HEARTBEAT_TOPIC:
                    return self._note(msgspec.json.decode(body, type=DecisionEvent))
            elif deadline <= time.monotonic():
                return None

    def __iter__(self) -> Iterator[DecisionEvent]:
        """Ends with the last event of the one call, or never."""
        while True:
            if event := self.receive(60):
                yield event
                if event.final and self._call_id is not None:
                    return

    def _note(self, event: DecisionEvent) -> DecisionEvent:
        self._valid.pop(event.call_id, None)
        # It may have waited in our queue. The sockets are local, so the daemon's clock is ours.
        age_s = max(0, time.time() - datetime.fromisoformat(event.time).timestamp())
        if age_s >= event.valid_for_s:
            return _run_out(event) if event.decision == "accept" else event
        if not event.final:
            self._valid[event.call_id] = time.monotonic() + event.valid_for_s - age_s, event
        return event


def _run_out(event: DecisionEvent) -> DecisionEvent:
    return msgspec.structs.replace(event, decision="undecided", reason="stale")


def _present(value: _T | None) -> _T:
    if value is None:
        raise StreamdError("the daemon's reply is incomplete", "internal")
    return value
