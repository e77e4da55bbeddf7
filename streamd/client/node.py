"""The way to one daemon: a folder with its sockets, or an address and a key."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import msgspec
import zmq

from streamd.base.errors import StreamdError
from streamd.base.home import CONTROL, FEED, Home
from streamd.host.access import ClientKey
from streamd.wire import requests
from streamd.wire.keepalive import keep_alive

FilePath = str | os.PathLike[str]
_T = TypeVar("_T")
_GREETING_S = 5


class Node:
    def __init__(self, home: FilePath | None, server: str | None, key: FilePath | None) -> None:
        self._home, self._server = Home.find(home), server
        self._key = _read_key(key) if server else None
        self.name = f"at {server}" if server else f"in {self._home.path}"
        if not self._may_be_there():
            message = f"no daemon is running {self.name}; start one with `streamd serve`"
            raise StreamdError(message, "no_daemon")

    def control(self) -> zmq.Socket[bytes]:
        socket = self._socket(zmq.REQ)
        # After a time-out the next request goes out, and the late reply is not mistaken for its.
        socket.req_relaxed = socket.req_correlate = 1
        socket.connect(f"tcp://{self._server}" if self._server else self._home.endpoint(CONTROL))
        return socket

    def feed(self, port: int | None) -> zmq.Socket[bytes]:
        socket, host = self._socket(zmq.SUB), (self._server or "").rpartition(":")[0]
        socket.connect(f"tcp://{host}:{port}" if host else self._home.endpoint(FEED))
        return socket

    def ask(
        self,
        socket: zmq.Socket[bytes],
        request: requests.Request,
        audio: Sequence[bytes] = (),
        timeout_s: float = _GREETING_S,
    ) -> requests.Reply:
        requests.check_audio(request, audio)
        deadline = time.monotonic() + timeout_s
        try:
            socket.send_multipart([msgspec.json.encode(request), *audio])
            while not socket.poll(min(1000, int(timeout_s * 1000))):
                if time.monotonic() > deadline or not self._may_be_there():
                    raise zmq.Again
        except zmq.Again:
            hint = ", or does not know this key" if self._server else ""
            raise StreamdError(
                f"the daemon {self.name} did not answer{hint}", "no_daemon"
            ) from None
        reply = msgspec.json.decode(socket.recv(), type=requests.Reply)
        if not reply.ok:
            raise StreamdError(present(reply.message), present(reply.error))
        return reply

    def _may_be_there(self) -> bool:
        return bool(self._server) or self._home.has_daemon()

    def _socket(self, kind: int) -> zmq.Socket[bytes]:
        socket: zmq.Socket[bytes] = zmq.Context.instance().socket(kind)
        socket.linger, socket.sndtimeo = 0, 1000
        if key := self._key:
            socket.curve_serverkey = key.server_key.encode()
            socket.curve_publickey = key.public_key.encode()
            socket.curve_secretkey = key.secret_key.encode()
            socket.ipv6 = "[" in (self._server or "")
            keep_alive(socket)
        return socket


def present(value: _T | None) -> _T:
    if value is None:
        raise StreamdError("the daemon's reply is incomplete", "internal")
    return value


def _read_key(path: FilePath | None) -> ClientKey:
    if not path:
        raise StreamdError("a daemon on the network needs a key file from `streamd keys add`")
    try:
        return msgspec.json.decode(Path(path).read_text(encoding="utf-8-sig"), type=ClientKey)
    except ValueError as error:
        raise StreamdError(f"{path} is not a key from `streamd keys add`: {error}") from None
