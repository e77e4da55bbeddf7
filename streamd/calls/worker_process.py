"""One worker process, as the daemon sees it."""

import asyncio
import os
import pickle
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Any, Literal

from streamd.base.errors import StreamdError
from streamd.host.cores import ONE_THREAD
from streamd.worker.messages import LENGTH_BYTES, Answer, Message, framed

_LOST = "a worker process ended unexpectedly"


class WorkerProcess(asyncio.Protocol):
    """Each message gets one answer, in order. If the process dies, that is a `StreamdError`."""

    def __init__(
        self, role: Literal["scoring", "enrolling"], on_death: Callable[["WorkerProcess"], object]
    ) -> None:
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
        self._outgoing: list[Message[Any]] = []
        self._incoming = bytearray()
        self._waiting: deque[Callable[[Any], object] | None] = deque()
        self._occupied_s = self._occupied_since = 0.0
        self.is_alive = True
        self.silent_s = 0.0
        """Since its last heartbeat or answer."""
        self.unanswered_s = 0.0
        """How long it has been at its present message."""

    def send(
        self,
        message: Message[Answer],
        on_answer: Callable[[Answer | StreamdError], object] | None = None,
    ) -> None:
        if not self.is_alive:
            if on_answer:
                self._loop.call_soon(on_answer, StreamdError(_LOST, "internal"))
            return
        if not self._outgoing:
            self._loop.call_soon(self._flush)
        if not self._waiting:
            self._occupied_since = time.monotonic()
        self._outgoing.append(message)
        self._waiting.append(on_answer)

    async def ask(self, message: Message[Answer]) -> Answer:
        future: asyncio.Future[Answer | StreamdError] = self._loop.create_future()
        self.send(message, lambda answer: None if future.done() else future.set_result(answer))
        if isinstance(answer := await future, StreamdError):
            raise answer
        return answer

    def count_time(self, seconds: float) -> None:
        """No clock is read, so that a pause of the daemon itself is not held against the worker."""
        self.silent_s += seconds
        self.unanswered_s += seconds if self._waiting else 0

    def take_occupied_s(self) -> float:
        """For how long it has owed an answer, since this was last asked."""
        self._count_occupied()
        taken, self._occupied_s = self._occupied_s, 0
        return taken

    def stop(self) -> None:
        self._on_death = lambda _: None
        self.process.kill()
        self.process.wait()

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._flush()

    def data_received(self, data: bytes) -> None:
        self._count_occupied()
        buffer, self.silent_s = self._incoming, 0
        buffer += data
        while len(buffer) >= (end := LENGTH_BYTES + int.from_bytes(buffer[:LENGTH_BYTES])):
            answers = pickle.loads(buffer[LENGTH_BYTES:end])
            del buffer[:end]
            for answer in answers:
                self.unanswered_s = 0
                if on_answer := self._waiting.popleft():
                    # Called from here, an exception in it would close the worker's socket.
                    self._loop.call_soon(on_answer, answer)

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_alive = False
        self.process.kill()
        self.process.wait()
        for on_answer in filter(None, self._waiting):
            self._loop.call_soon(on_answer, StreamdError(_LOST, "internal"))
        self._loop.call_soon(lambda: self._on_death(self))

    def _count_occupied(self) -> None:
        before, self._occupied_since = self._occupied_since, time.monotonic()
        self._occupied_s += self._occupied_since - before if self._waiting else 0

    def _flush(self) -> None:
        if self._transport and self._outgoing and not self._transport.is_closing():
            self._transport.writelines(framed(self._outgoing))
            self._outgoing = []
