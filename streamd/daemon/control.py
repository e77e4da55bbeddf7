"""A control socket: tells who sent each request, and ties calls to their connections."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import msgspec
import zmq
import zmq.asyncio
from zmq.utils.monitor import parse_monitor_message

from streamd.base.errors import StreamdError
from streamd.base.home import CONTROL
from streamd.calls.audio_budget import AudioBudget
from streamd.calls.live_call import LiveCall
from streamd.calls.operations import Operations
from streamd.calls.sockets import Sockets
from streamd.host.access import Role, Sender, user_name
from streamd.wire import requests, stereo
from streamd.wire.requests import OK, Frame, Reply, Request

_SLOW_DOWN_S = 2
"""Seconds of a call's audio that may wait before its sender's reply does."""
_MOST_WAITING_REPLIES, _MESSAGES_AT_ONCE = 10_000, 64
_MORE, _NOW = int(zmq.SNDMORE), int(zmq.DONTWAIT)
_RECEIVE, _SEND = zmq.backend.Socket.recv, zmq.backend.Socket.send  # without asyncio's futures


@dataclass(frozen=True)
class _Owner:
    """The connection that started a call."""

    identity: bytes
    descriptor: int
    connection: object
    """Descriptors are reused, so each connection gets an object of its own."""


def open_controls(sockets: Sockets, operations: Operations) -> list["Control"]:
    """The state folder's socket is bound last, since clients take it to mean that all is ready."""

    def keyed(frame: zmq.Frame) -> Sender:
        if sender := sockets.keys.by_public_key(str(frame.get("User-Id"))):
            return sender
        raise StreamdError("this key has been revoked", "forbidden")

    def router(most_bytes: int) -> zmq.asyncio.Socket:
        socket = sockets.context.socket(zmq.ROUTER)
        # ZeroMQ drops the sender of a larger frame with no reply, so leave room to give one.
        socket.maxmsgsize, socket.rcvhwm = 2 * most_bytes, 64
        return socket

    controls, budget = [], AudioBudget()
    if sockets.settings.control_tcp:
        socket = router(requests.MOST_AUDIO_BYTES)
        controls.append(Control(socket, operations, budget, keyed))
        sockets.bind_curve(socket, "control_tcp")
    if sockets.settings.shared_folder:
        socket = router(requests.MOST_JSON_BYTES)
        socket.sndhwm = 16  # replies about all calls are large
        controls.append(Control(socket, operations, budget, partial(_local, Role.read)))
        sockets.bind_shared(socket, CONTROL)
    socket = router(requests.MOST_AUDIO_BYTES)
    controls.append(Control(socket, operations, budget, partial(_local, Role.manage)))
    sockets.bind_own(socket, CONTROL)
    return controls


class Control:
    def __init__(
        self,
        socket: zmq.asyncio.Socket,
        operations: Operations,
        budget: AudioBudget,
        who: Callable[[zmq.Frame], Sender],
    ) -> None:
        self._socket, self._operations, self._calls = socket, operations, operations.calls
        self._budget, self._who = budget, who
        self._held_replies = 0
        self._monitor = socket.get_monitor_socket(zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED)
        self._monitor_now: zmq.Socket[bytes] = zmq.Socket.shadow(self._monitor)
        self._connections: dict[int, object] = {}
        self._owners: dict[LiveCall, _Owner] = {}
        self._abandoned: set[LiveCall] = set()
        self._waiting: set[asyncio.Task[None]] = set()

    async def serve(self) -> None:
        while True:
            await self._socket.poll()
            for _ in range(_MESSAGES_AT_ONCE):
                try:
                    frames = [_RECEIVE(self._socket, _NOW, False)]
                except zmq.Again:
                    break
                while frames[-1].more:
                    frames.append(_RECEIVE(self._socket, _NOW, False))
                await self._take(frames)
                del frames  # or the largest message would be kept until the next one
            # While messages wait, polling never yields to the calls or the timer.
            await asyncio.sleep(0)
            if len(self._waiting) >= _MOST_WAITING_REPLIES:
                await asyncio.wait(self._waiting, return_when=asyncio.FIRST_COMPLETED)

    def end_abandoned_calls(self) -> None:
        """Ends a call whose sender had gone by the last check, and has had no audio read since."""
        self._note_connections()
        for live, owner in list(self._owners.items()):
            if live.ended_by:
                del self._owners[live]
                self._abandoned.discard(live)
            elif live in self._abandoned:
                live.end("sender_gone")
            elif self._connections.get(owner.descriptor) is not owner.connection:
                self._abandoned.add(live)

    async def close(self, patience_s: float) -> None:
        if self._waiting:
            await asyncio.wait(self._waiting, timeout=patience_s)
        for task in self._waiting:
            task.cancel()
        self._socket.disable_monitor()

    async def _take(self, frames: list[zmq.Frame]) -> None:
        parts = [frame.buffer for frame in frames]
        # REQ sockets end their envelope with an empty frame; a DEALER need not send one.
        body = 2 if _is_delimiter(parts, 1) else 3 if _is_delimiter(parts, 2) else 1
        envelope = [frame.bytes for frame in frames[:body]]
        try:
            request, audio = requests.parse_request(parts[body:])
            sender = self._who(frames[-1])
            self._operations.admit(request, sender)
            if isinstance(request, requests.Audio):
                return await self._hear(request, audio[0], envelope)
            answer = self._handle(request, audio, sender, envelope[0], frames[-1])
        except Exception as error:
            answer = self._operations.refusal(error)
        if isinstance(answer, Reply):
            self._reply(envelope, answer)
        else:
            task = asyncio.create_task(self._reply_later(envelope, answer))
            self._waiting.add(task)
            task.add_done_callback(self._waiting.discard)

    async def _hear(self, request: requests.Audio, pcm: Frame, envelope: list[bytes]) -> None:
        live, agent = self._calls.get(call_id := request.call_id), b""
        if live not in self._owners or self._owners[live].identity != envelope[0]:
            raise StreamdError(f"another sender started {call_id!r}", "not_your_call")
        if request.leg == "agent":
            self._abandoned.discard(live)
            live.intake.agent_audio(pcm)
            return self._reply(envelope, OK)
        if request.leg == "both":
            pcm, agent = stereo.split(pcm)
        if excess_s := self._budget.excess_s(live, len(pcm)):
            self._abandoned.clear()  # their senders' last messages may be unread
            await self._budget.make_room(live, len(pcm), excess_s)
        self._abandoned.discard(live)
        live.intake.audio(pcm, agent)
        # So many replies are held only for a sender that does not wait for them anyway.
        if live.is_behind(_SLOW_DOWN_S) and self._held_replies < _MOST_WAITING_REPLIES:
            self._held_replies += 1
            live.caught_up(_SLOW_DOWN_S).add_done_callback(partial(self._release, envelope))
        else:
            self._reply(envelope, OK)

    def _release(self, envelope: list[bytes], _: object) -> None:
        self._held_replies -= 1
        self._reply(envelope, OK)
        # A plain send can consume the signal that `serve` waits for. This raises it again.
        self._socket.get(zmq.EVENTS)

    def _reply(self, envelope: list[bytes], reply: Reply) -> None:
        for part in envelope:
            _SEND(self._socket, part, _MORE)  # ROUTER never blocks
        _SEND(self._socket, msgspec.json.encode(reply))

    def _handle(
        self,
        request: Request,
        audio: Sequence[Frame],
        sender: Sender,
        identity: bytes,
        frame: zmq.Frame,
    ) -> Reply | Awaitable[Reply]:
        if not isinstance(request, requests.Start):
            return self._operations.perform(request, audio, sender)
        actor = requests.actor_of(request, sender.name)
        live = self._calls.start(request.call_id, request.speaker_id, request.false_accept, actor)
        self._note_connections()
        descriptor = frame.get(zmq.SRCFD)
        self._owners[live] = _Owner(
            identity, descriptor, self._connections.get(descriptor, object())
        )
        return OK

    def _note_connections(self) -> None:
        while self._monitor_now.poll(0):
            message = parse_monitor_message(self._monitor_now.recv_multipart())
            if message["event"] == zmq.EVENT_ACCEPTED:
                self._connections[message["value"]] = object()
            else:
                self._connections.pop(message["value"], None)

    async def _reply_later(self, envelope: list[bytes], answer: Awaitable[Reply]) -> None:
        try:
            reply = await answer
        except Exception as error:
            reply = self._operations.refusal(error)
        await self._socket.send_multipart([*envelope, msgspec.json.encode(reply)])


def _local(role: Role, frame: zmq.Frame) -> Sender:
    return _user(str(frame.get("Peer-Address")), role)


@lru_cache(maxsize=1024)
def _user(address: str, role: Role) -> Sender:
    """On Linux, ZeroMQ gives a local peer's address as HOST:UID:GID:PID."""
    uid = re.search(r":(\d+):\d+:\d+$", address)
    return Sender(user_name(int(uid[1])) if uid else "a local user", role)


def _is_delimiter(parts: Sequence[Frame], at: int) -> bool:
    """Whether this is the empty frame after the identity and any 4-byte REQ_CORRELATE number."""
    return at < len(parts) and not parts[at] and (at == 1 or len(parts[1]) == 4)
