"""Listens for WebSockets. The path picks the vendor, whose module knows the protocol."""

import asyncio
import time
from collections import OrderedDict, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aiohttp import WebSocketError, WSCloseCode, WSMsgType, web

from streamd.calls.registry import Calls
from streamd.host.http import serve_http
from streamd.host.network import Listener
from streamd.ingress.agent_stream import Pairs
from streamd.ingress.leg import Leg
from streamd.wire.media import Malformed
from streamd.wire.vendors import VENDORS, vendor_at
from streamd.wire.websocket import Frame, Handshake, Stream, Unauthorized

_MOST_BYTES = 256 * 1024
_REMEMBERED_NONCES = 100_000
_GOODBYE_S = 2  # for a sender to close its stream once it is asked to
_CREDENTIALS = list(dict.fromkeys(key for each in VENDORS.values() for key in each.CREDENTIALS))
_AUDIO_OR_TEXT = WSMsgType.BINARY, WSMsgType.TEXT


@asynccontextmanager
async def listen(listener: Listener, calls: Calls) -> AsyncIterator[None]:
    for vendor in VENDORS.values():
        listener.require(vendor.check)
    listener.require_access_control(*sorted(_CREDENTIALS, reverse=True))
    streams = _Streams(listener, calls)
    handler = web.Server(streams.handle)
    server = await serve_http(listener, handler, listener.settings.websocket_tls)
    try:
        yield
    finally:
        server.close()
        if streams.tasks:  # their calls have ended, and they are saying so
            await asyncio.wait(streams.tasks, timeout=_GOODBYE_S)
        await handler.shutdown(0.1)


class _Streams:
    def __init__(self, listener: Listener, calls: Calls) -> None:
        self._listener = listener
        self._pairs: dict[type[Stream], Pairs] = defaultdict(lambda: Pairs(calls, "websocket"))
        self._nonces: OrderedDict[str, None] = OrderedDict()
        self.tasks: set[asyncio.Task[object]] = set()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        handshake = Handshake(request.raw_path, list(request.headers.items()), time.time())
        vendor, host = vendor_at(handshake.path), request.remote or ""
        try:
            self._authenticate(vendor, handshake)
        except Unauthorized as refusal:
            self._listener.log_refusal(host, refusal)
            response = web.Response(status=401, text=f"{refusal}\n")
            response.force_close()
            return response
        offered = [name.strip() for name in handshake.header("sec-websocket-protocol").split(",")]
        socket = web.WebSocketResponse(
            timeout=1, protocols=offered, compress=False, max_msg_size=_MOST_BYTES + 1
        )
        transport = request.transport
        await socket.prepare(request)
        if task := asyncio.current_task():
            self.tasks.add(task)
            task.add_done_callback(self.tasks.discard)
        with self._pairs[vendor].leg(is_agent=handshake.query.get("leg") == "agent") as leg:
            connection = _Connection(socket, vendor(handshake))
            if cause := await connection.feed(leg, transport):
                self._listener.log_refusal(host, cause)
        await connection.close(cause)
        return socket

    def _authenticate(self, vendor: type[Stream], handshake: Handshake) -> None:
        """Once any vendor has a credential, no path is open without one."""
        settings = self._listener.settings
        if not any(getattr(settings, key) for key in _CREDENTIALS):
            # Any site can make a browser reach loopback.
            if handshake.all("origin") and "Mozilla" in handshake.header("user-agent"):
                raise Unauthorized("a web page may not send calls")
        elif (nonce := vendor.authenticate(handshake, settings)) is not None:
            if nonce in self._nonces:
                raise Unauthorized("the signature has been used before")
            self._nonces[nonce] = None
            if len(self._nonces) > _REMEMBERED_NONCES:
                self._nonces.popitem(last=False)


class _Connection:
    def __init__(self, socket: web.WebSocketResponse, stream: Stream) -> None:
        self._socket, self._stream = socket, stream

    async def feed(self, leg: Leg, transport: object) -> str | None:
        """Runs until the call is over. Returns the cause, if that was a fault."""
        try:
            try:
                await leg.read_connection(transport, self._read, self._stream.push)
            except ConnectionError:
                leg.take(self._stream.finish())
        except Exception as error:
            return leg.fail(error)
        return None

    async def close(self, cause: str | None) -> None:
        self._stream.leave(cause)
        with suppress(ConnectionError, TimeoutError):
            async with asyncio.timeout(_GOODBYE_S):
                while self._stream.awaits_goodbye:
                    with suppress(Malformed):
                        list(self._stream.push(await self._read()))
                await self._reply()
        reason = (cause or "").encode("ascii", "replace")[-120:]  # a close frame holds 123 bytes
        code = WSCloseCode.POLICY_VIOLATION if cause else WSCloseCode.OK
        await self._socket.close(code=code, message=reason, drain=False)

    async def _read(self) -> Frame:
        """Sends what the last frame asked for first. A closed connection is a ConnectionError."""
        if self._stream.replies:
            await self._reply()
        kind, data, _ = await self._socket.receive()
        if kind in _AUDIO_OR_TEXT:
            frame: Frame = data
            return frame
        if isinstance(data, WebSocketError):
            raise Malformed(f"WebSocket error {data.code}: {data}")
        raise ConnectionResetError

    async def _reply(self) -> None:
        while self._stream.replies:
            with suppress(ConnectionError):  # audio that came before the hang-up is still read
                await self._socket.send_str(self._stream.replies.pop(0))
