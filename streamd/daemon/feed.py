"""The socket that decisions and heartbeats go out on."""

from collections.abc import Callable

import msgspec
import zmq
import zmq.asyncio

from streamd.wire.events import HEARTBEAT_TOPIC, DecisionEvent, Heartbeat, decision_topic

_BACKLOG_EVENTS = 20_000  # for each subscriber; one that falls further behind loses events


class Feed:
    def __init__(self, context: zmq.asyncio.Context, endpoint: str) -> None:
        # To subscribers, XPUB is PUB. It also tells us when one arrives.
        self._socket = context.socket(zmq.XPUB)
        self._socket.xpub_verbose = 1
        self._socket.sndhwm = _BACKLOG_EVENTS
        self._socket.maxmsgsize = 4096
        self._socket.linger = 1000
        self._socket.bind(endpoint)

    def publish(self, event: DecisionEvent | Heartbeat) -> None:
        topic = HEARTBEAT_TOPIC if isinstance(event, Heartbeat) else decision_topic(event.call_id)
        self._socket.send_multipart([topic, msgspec.json.encode(event)])  # PUB never blocks

    async def greet(self, heartbeat: Callable[[], Heartbeat]) -> None:
        """Answers each subscription to heartbeats with one, which proves that it is in place."""
        while True:
            message = await self._socket.recv()
            if message.startswith(b"\x01") and HEARTBEAT_TOPIC.startswith(message[1:]):
                self.publish(heartbeat())
