"""One worker process, as the daemon sees it."""

import asyncio
import os
import pickle
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from typing import Any

from streamd.cores import ONE_THREAD
from streamd.errors import StreamdError
from streamd.worker.messages import LENGTH_BYTES, framed

_LOST = "a worker process ended unexpectedly"


class Remote(asyncio.Protocol):
    """Each message gets one answer, in order. If the process dies, that is a `StreamdError`."""

    def __init__(self, role: str, on_death: Callable[["Remote"], object]) -> None:
        self._on_death, self._loop = on_death, asyncio.get_running_loop()
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-Pm", "streamd.worker", role, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | ONE_THREAD,
                process_group=0,  # Ctrl-C is for the daemon
            )
        self._connecting = asyncio.ensure_future(
            self._loop.connect_accepted_socket(lambda: self, ours)
        )
        self._transport: asyncio.WriteTransport | None = None
        self._outgoing: list[tuple[str, tuple[object, ...]]] = []
        self._incoming = bytearray()
        self._waiting: deque[Callable[[Any], object] | None] = deque()
        self.is_alive, self.silent_ticks = True, 0

    def send(self, then: Callable[[Any], object] | None, method: str, *arguments: object) -> None:
        if not self.is_alive:
            if then:
                self._loop.call_soon(then, StreamdError(_LOST, "internal"))
            return
        if not self._outgoing:
            self._loop.call_soon(self._flush)
        self._outgoing.append((method, arguments))
        self._waiting.append(then)

    async def ask(self, method: str, *arguments: object) -> Any:
        future = self._loop.create_future()
        self.send(
            lambda answer: None if future.done() else future.set_result(answer), method, *arguments
        )
        if isinstance(answer := await future, StreamdError):
            raise answer
        return answer

    def stop(self) -> None:
        self._on_death = lambda _: None
        self.process.kill()
        self.process.wait()

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._flush()

    def data_received(self, data: bytes) -> None:
        buffer, self.silent_ticks = self._incoming, 0
        buffer += data
        while len(buffer) >= (end := LENGTH_BYTES + int.from_bytes(buffer[:LENGTH_BYTES])):
            answers = pickle.loads(buffer[LENGTH_BYTES:end])
            del buffer[:end]
            for answer in answers:
                if then := self._waiting.popleft():
                    self._loop.call_soon(then, answer)  # where a fault harms nothing else

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_alive = False
        self.process.kill()
        self.process.wait()
        for then in filter(None, self._waiting):
            self._loop.call_soon(then, StreamdError(_LOST, "internal"))
        self._loop.call_soon(lambda: self._on_death(self))

    def _flush(self) -> None:
        if self._transport and self._outgoing and not self._transport.is_closing():
            self._transport.write(framed(self._outgoing))
            self._outgoing = []
