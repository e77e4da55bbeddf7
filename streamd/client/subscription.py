"""Follows one or more daemons' feeds, and makes up for what a feed can lose."""

import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from datetime import datetime
from typing import NamedTuple, Protocol, Self

import msgspec
import zmq

from streamd.base.errors import StreamdError
from streamd.client.node import Node, present
from streamd.wire import requests
from streamd.wire.events import HEARTBEAT_TOPIC, DecisionEvent, EnrolmentEvent, Heartbeat, topic

_CATCH_UP_EVERY_S = 1.0


class _Client(Protocol):
    """All that a subscription needs of a `Client`."""

    node: Node


class _Source:
    """One daemon."""

    def __init__(self, node: Node, call_id: str | None, stack: ExitStack) -> None:
        self.node, self.control = node, stack.enter_context(node.control())
        status = self.read_clock(5)
        self.started, self.feed = status.started, stack.enter_context(node.feed(status.feed_port))
        for prefix in (topic("decision", call_id), topic("enrolment", call_id), HEARTBEAT_TOPIC):
            self.feed.subscribe(prefix)
        # The daemon answers a subscription with a heartbeat; after that nothing can be missed.
        if not self.feed.poll(5000):
            raise StreamdError(f"the feed {node.name} is silent", "no_daemon")
        self.has_missed, self.caught_up, self.heard = True, -math.inf, time.monotonic()

    def read_clock(self, timeout_s: float) -> Heartbeat:
        """Measures the daemon's clock against ours, erring so that events seem older."""
        asked = time.monotonic()
        status = present(self.node.ask(self.control, requests.Status(), (), timeout_s).status)
        self._offset_s = asked - _seconds(status.time)
        return status

    def sent(self, event: DecisionEvent | Heartbeat) -> float:
        """On our monotonic clock."""
        return min(time.monotonic(), _seconds(event.time) + self._offset_s)


class _Known(NamedTuple):
    event: DecisionEvent
    source: _Source
    expiry: float


class Subscription:
    """The decisions of one call or of all, starting with those in progress.

    When a call's decision runs out with no newer one, it comes once more as `undecided` and
    `stale`. So acting on the last event of each call is safe, even if a daemon dies.
    """

    def __init__(self, clients: Sequence[_Client], call_id: str | None = None) -> None:
        """One client for each node. They may be closed afterwards."""
        self._call_id, self._poller = call_id, zmq.Poller()
        self._valid: dict[str, _Known] = {}
        self._next_expiry = math.inf
        self._ready: deque[tuple[DecisionEvent, float]] = deque()
        self.enrolments: deque[EnrolmentEvent] = deque(maxlen=10_000)
        """Progress of enrolments from live calls, gathered while `receive` runs."""
        self.gaps = self.restarts = 0
        with ExitStack() as stack:
            sources = [_Source(client.node, call_id, stack) for client in clients]
            self.close = stack.pop_all().close
        self._sources = {source.feed: source for source in sources}
        for source in sources:
            self._poller.register(source.feed, zmq.POLLIN)
            self._catch_up(source)

    def receive(self, timeout_s: float) -> DecisionEvent | None:
        """The next event, or None if there is none in time."""
        deadline = time.monotonic() + timeout_s
        while not self._ready:
            wait_s = min(deadline, self._next_expiry) - time.monotonic()
            sockets = self._poller.poll(max(0, math.ceil(wait_s * 1000)))
            for socket, _ in sockets:
                self._take(self._sources[socket], *socket.recv_multipart())
            self._run_out(busy=[self._sources[socket] for socket, _ in sockets])
            if not sockets and not self._ready and deadline <= time.monotonic():
                return None
        event, expiry = self._ready.popleft()
        return _stale(event) if event.decision == "accept" and expiry <= time.monotonic() else event

    def __iter__(self) -> Iterator[DecisionEvent]:
        """Ends with the last event of the one call, or never."""
        while True:
            if event := self.receive(60):
                yield event
                if event.final and self._call_id is not None:
                    return

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _take(self, source: _Source, subject: bytes, body: bytes) -> None:
        if subject == HEARTBEAT_TOPIC:
            beat = msgspec.json.decode(body, type=Heartbeat)
            self._notice_restart(source, beat)
            # Heartbeats come every second, so these mean a lost connection, or a changed clock.
            source.has_missed |= source.sent(beat) - source.heard > 2.5
            source.has_missed |= time.monotonic() - source.sent(beat) > 1
            source.heard = source.sent(beat)
        elif subject.startswith(b"enrolment/"):
            self.enrolments.append(msgspec.json.decode(body, type=EnrolmentEvent))
        else:
            self._note(source, msgspec.json.decode(body, type=DecisionEvent))
        if source.has_missed and time.monotonic() - source.caught_up > _CATCH_UP_EVERY_S:
            self._catch_up(source)

    def _notice_restart(self, source: _Source, beat: Heartbeat) -> None:
        if beat.started != source.started:
            source.started, source.has_missed = beat.started, True
            self.restarts += 1
            for known in [known for known in self._valid.values() if known.source is source]:
                self._expire(known)

    def _note(self, source: _Source, event: DecisionEvent) -> None:
        known, expiry = self._valid.get(event.call_id), source.sent(event) + event.valid_for_s
        if known and known.source is source:
            if event.seq <= known.event.seq and event.time <= known.event.time:
                return  # the state query was ahead of the feed
            if event.seq > known.event.seq + 1:
                self.gaps, source.has_missed = self.gaps + 1, True
        self._valid[event.call_id] = _Known(event, source, expiry)
        self._next_expiry = min(self._next_expiry, expiry)
        self._ready.append((event, expiry))

    def _catch_up(self, source: _Source) -> None:
        """Only once the feed is read out, or its events would come after newer ones."""
        if source.feed.poll(0):
            return
        source.caught_up = time.monotonic()
        try:
            self._notice_restart(source, source.read_clock(0.5))
            reply = source.node.ask(source.control, requests.State(self._call_id), (), 0.5)
        except StreamdError as error:
            source.has_missed = error.code != "unknown_call"
            return
        # What was published meanwhile comes first, so that the answer adds only what was missed.
        while source.feed.poll(0) and time.monotonic() - source.caught_up < _CATCH_UP_EVERY_S / 2:
            self._take(source, *source.feed.recv_multipart())
        for event in [reply.call] if reply.call else present(reply.calls):
            self._note(source, event)
        source.has_missed = False

    def _run_out(self, busy: list[_Source]) -> None:
        """A feed that is being read may still hold a newer event."""
        if self._next_expiry <= (now := time.monotonic()):
            for known in list(self._valid.values()):
                is_overtaken = known.source.heard > known.expiry
                if known.expiry <= now and (known.source not in busy or is_overtaken):
                    self._expire(known)
            soonest = min((known.expiry for known in self._valid.values()), default=math.inf)
            self._next_expiry = max(soonest, now + 0.02)

    def _expire(self, known: _Known) -> None:
        del self._valid[known.event.call_id]
        if not known.event.final:
            self._ready.append((_stale(known.event), 0))


def _stale(event: DecisionEvent) -> DecisionEvent:
    return msgspec.structs.replace(event, decision="undecided", reason="stale")


def _seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()
