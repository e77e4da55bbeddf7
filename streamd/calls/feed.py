"""The sockets that events go out on."""

import asyncio
import logging
from collections.abc import Callable

import msgspec
import zmq
import zmq.asyncio

from streamd.base.errors import StreamdError
from streamd.base.home import FEED
from streamd.calls.sockets import Sockets
from streamd.wire.events import HEARTBEAT_TOPIC, Event, Heartbeat, topic_of

log = logging.getLogger(__name__)

_BACKLOG_EVENTS = 20_000  # for each subscriber; one that falls further behind loses events
_CONFIRM_PAUSE_S = 0.01
_MORE = int(zmq.SNDMORE)


class Feed:
    def __init__(self, sockets: Sockets, heartbeat: Callable[[], Heartbeat]) -> None:
        self._sockets, self._heartbeat = sockets, heartbeat
        self._open: dict[zmq.asyncio.Socket, asyncio.Task[None]] = {}
        self._remote: zmq.asyncio.Socket | None = None
        self.taps: set[Callable[[Event, bytes], object]] = set()
        """Each is given every event, and its JSON."""
        local = self._socket()
        sockets.bind_own(local, FEED)
        if sockets.settings.shared_folder:
            sockets.bind_shared(local, FEED)
        self._serve(local)
        if sockets.settings.feed_tcp:
            self._open_remote()

    def publish(self, event: Event) -> None:
        topic, body = topic_of(event), msgspec.json.encode(event)
        self._cut_off_revoked()
        for socket in self._open:
            # PUB never blocks, so it can go without the asyncio wrapper and its futures.
            zmq.backend.Socket.send(socket, topic, _MORE)
            zmq.backend.Socket.send(socket, body)
        for tap in self.taps:
            tap(event, body)

    def tick(self) -> None:
        if self._sockets.settings.feed_tcp and not self._remote:
            try:
                self._open_remote()
            except StreamdError as error:
                log.error("%s", error)
        for socket in self._open:
            # A plain send can consume the signal that input is waiting. This raises it again.
            socket.get(zmq.EVENTS)

    def close(self) -> None:
        for task in self._open.values():
            task.cancel()

    def _cut_off_revoked(self) -> None:
        """ZeroMQ cannot drop one subscriber, so the TCP socket is closed until the next tick."""
        if self._remote and self._sockets.forget_revoked():
            self._open.pop(self._remote).cancel()
            self._remote.close(0)
            self._remote = None

    def _open_remote(self) -> None:
        socket = self._socket()
        self._sockets.bind_curve(socket, "feed_tcp")
        self._serve(socket)
        self._remote = socket

    def _socket(self) -> zmq.asyncio.Socket:
        # To subscribers, XPUB is PUB. It also tells us when one arrives.
        socket = self._sockets.context.socket(zmq.XPUB)
        socket.xpub_verbose, socket.sndhwm, socket.maxmsgsize = 1, _BACKLOG_EVENTS, 4096
        return socket

    def _serve(self, socket: zmq.asyncio.Socket) -> None:
        self._open[socket] = asyncio.create_task(self._confirm_subscriptions(socket))

    async def _confirm_subscriptions(self, socket: zmq.asyncio.Socket) -> None:
        """Answers each subscription to heartbeats with one, which proves that it is in place."""
        while True:
            messages = [await socket.recv()]
            while len(messages) < 1000 and await socket.poll(0):
                messages.append(await socket.recv())
            if any(m.startswith(b"\x01") and HEARTBEAT_TOPIC.startswith(m[1:]) for m in messages):
                self.publish(self._heartbeat())
            await asyncio.sleep(_CONFIRM_PAUSE_S)  # a subscriber cannot flood the others
