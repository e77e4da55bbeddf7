"""The control socket: calls and their audio, enrolment, and questions about state."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

import msgspec
import numpy as np
import zmq
import zmq.asyncio
from zmq.utils.monitor import parse_monitor_message

from streamd.calls import Calls
from streamd.errors import StreamdError
from streamd.live_call import LiveCall
from streamd.speakers import Speakers
from streamd.wire import requests
from streamd.wire.events import DecisionEvent, Heartbeat
from streamd.wire.requests import Reply, Request

log = logging.getLogger(__name__)

_OK = Reply(ok=True)
_SLOW_DOWN_S = 2
"""Seconds of a call's audio that may wait before its sender's reply does."""
_STOP_READING_S = 30
"""The same for a sender that does not wait for replies: the socket is not read for a moment."""
_MOST_WAITING_REPLIES = 10_000


@dataclass(frozen=True)
class _Sender:
    identity: bytes
    descriptor: int
    connection: object
    """Descriptors are reused, so each connection gets an object of its own."""


class Control:
    def __init__(
        self,
        context: zmq.asyncio.Context,
        endpoint: str,
        calls: Calls,
        speakers: Speakers,
        enrolments: Executor,
        status: Callable[[], Heartbeat],
        lease: Callable[[requests.Lease], Reply],
    ) -> None:
        self._calls, self._speakers, self._status = calls, speakers, status
        self._enrolments, self._lease = enrolments, lease
        self._socket = context.socket(zmq.ROUTER)
        # A larger frame drops the connection without a word; up to here we can say what is wrong.
        self._socket.maxmsgsize = 2 * requests.MOST_AUDIO_BYTES
        self._socket.rcvhwm = 64
        self._socket.linger = 1000
        self._monitor = self._socket.get_monitor_socket(zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED)
        self._monitor_now: zmq.Socket[bytes] = zmq.Socket.shadow(self._monitor)
        self._socket.bind(endpoint)
        self._connections: dict[int, object] = {}
        self._senders: dict[LiveCall, _Sender] = {}
        self._abandoned: set[LiveCall] = set()
        self._waiting: set[asyncio.Task[None]] = set()

    async def serve(self) -> None:
        while True:
            frames = await self._socket.recv_multipart(copy=False)
            parts = [frame.bytes for frame in frames]
            # REQ sockets end their envelope with an empty frame; a DEALER need not send one.
            body = next((at + 1 for at in (1, 2) if _is_delimiter(parts, at)), 1)
            try:
                request, audio = requests.parse_request(parts[body:])
                answer = await self._handle(request, audio, parts[0], frames[-1])
            except Exception as error:
                answer = _refusal(error)
            if isinstance(answer, Reply):
                self._reply(parts[:body], answer)
            else:
                task = asyncio.create_task(self._reply_later(parts[:body], answer))
                self._waiting.add(task)
                task.add_done_callback(self._waiting.discard)
            # While messages wait, receiving never yields to the calls or the timer.
            await asyncio.sleep(0)
            if len(self._waiting) >= _MOST_WAITING_REPLIES:
                await asyncio.wait(self._waiting, return_when=asyncio.FIRST_COMPLETED)

    def end_abandoned_calls(self) -> None:
        """Ends a call once its sender is gone and a whole tick has brought nothing more from it."""
        self._note_connections()
        for live, sender in list(self._senders.items()):
            if live.ended_by:
                del self._senders[live]
                self._abandoned.discard(live)
            elif live in self._abandoned:
                live.end("sender_gone")
            elif self._connections.get(sender.descriptor) is not sender.connection:
                self._abandoned.add(live)

    async def close(self) -> None:
        await asyncio.gather(*self._waiting)
        self._socket.disable_monitor()

    async def _handle(
        self, request: Request, audio: Sequence[bytes], identity: bytes, frame: zmq.Frame
    ) -> Reply | Awaitable[Reply]:
        match request:
            case requests.Audio(call_id):
                live = self._calls.get(call_id)
                if live not in self._senders or self._senders[live].identity != identity:
                    raise StreamdError(f"another sender started {call_id!r}", "not_your_call")
                live.audio(audio[0])
                while live.is_behind(_STOP_READING_S):
                    self._abandoned.clear()  # their senders' last messages may be unread
                    await live.catch_up(_STOP_READING_S)
                self._abandoned.discard(live)
                return _caught_up(live) if live.is_behind(_SLOW_DOWN_S) else _OK
            case requests.Start(call_id, speaker_id, false_accept):
                live = self._calls.start(call_id, speaker_id, false_accept)
                self._note_connections()
                descriptor = frame.get(zmq.SRCFD)
                connection = self._connections.get(descriptor, object())
                self._senders[live] = _Sender(identity, descriptor, connection)
                return _OK
            case requests.Claim(call_id, speaker_id, false_accept):
                claimed = self._calls.claim(call_id, speaker_id, false_accept)
                return _with_call(claimed) if claimed else _OK
            case requests.Hold(call_id, held):
                return _with_call(self._calls.get(call_id).hold(held, by="control"))
            case requests.End(call_id):
                return _with_call(self._calls.get(call_id).end("end"))
            case requests.Lease():
                return self._lease(request)
            case requests.Enroll():
                return self._enrol(request, audio)
            case requests.State(None):
                return Reply(ok=True, calls=[live.latest for live in self._calls.live.values()])
            case requests.State(str(call_id)):
                return Reply(ok=True, call=self._calls.get(call_id).latest)
            case _:
                return Reply(ok=True, status=self._status())

    async def _enrol(self, request: requests.Enroll, audio: Sequence[bytes]) -> Reply:
        recordings = [np.frombuffer(frame, "<i2") for frame in audio]
        speech_s = await asyncio.get_running_loop().run_in_executor(
            self._enrolments, self._speakers.enrol, request.speaker_id, recordings, request.replace
        )
        return Reply(ok=True, speech_s=speech_s)

    def _note_connections(self) -> None:
        while self._monitor_now.poll(0):
            message = parse_monitor_message(self._monitor_now.recv_multipart())
            if message["event"] == zmq.EVENT_ACCEPTED:
                self._connections[message["value"]] = object()
            else:
                self._connections.pop(message["value"], None)

    def _reply(self, envelope: list[bytes], reply: Reply) -> None:
        self._socket.send_multipart([*envelope, msgspec.json.encode(reply)])  # ROUTER never blocks

    async def _reply_later(self, envelope: list[bytes], answer: Awaitable[Reply]) -> None:
        try:
            self._reply(envelope, await answer)
        except Exception as error:
            self._reply(envelope, _refusal(error))


def _is_delimiter(parts: Sequence[bytes], at: int) -> bool:
    """Before it there is the identity, and perhaps the four bytes of a REQ_CORRELATE number."""
    return at < len(parts) and not parts[at] and (at == 1 or len(parts[1]) == 4)


async def _caught_up(live: LiveCall) -> Reply:
    await live.catch_up(_SLOW_DOWN_S)
    return _OK


async def _with_call(event: Awaitable[DecisionEvent]) -> Reply:
    return Reply(ok=True, call=await event)


def _refusal(error: Exception) -> Reply:
    if isinstance(error, StreamdError):
        return Reply(ok=False, error=error.code, message=str(error))
    log.error("a request failed", exc_info=error)
    return Reply(ok=False, error="internal", message="the request failed; see the daemon's log")
