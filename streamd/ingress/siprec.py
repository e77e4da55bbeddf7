"""Listens for SIPREC over UDP, TCP and TLS."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from streamd.errors import StreamdError
from streamd.ingress.dialogs import Dialogs, Link
from streamd.ingress.network import Listener
from streamd.ingress.tcp import listen_tcp
from streamd.wire import sip
from streamd.wire.media import Malformed

_IDLE_CONNECTION_S = 600


@asynccontextmanager
async def listen(
    listeners: list[Listener], dialogs: Dialogs, public_host: str
) -> AsyncIterator[None]:
    kind, _, pattern = listeners[0].settings.siprec_caller.partition(":")
    if not kind:
        raise StreamdError("siprec needs siprec_caller, the rule that picks the caller's stream")
    try:
        re.compile(pattern if kind.endswith("address") else "")
    except re.error as error:
        raise StreamdError(f"siprec_caller: {error}") from None
    host = f"[{public_host}]" if ":" in public_host else public_host
    async with AsyncExitStack() as stack:
        stack.callback(dialogs.close)
        for listener in listeners:
            listener.require_access_control()
            transport = "tls" if listener.name == "siprec_tls" else "tcp"
            address = listener.address.host, listener.address.ports[0]
            uri = f"sip:streamd@{host}:{address[1]}"
            tls = listener.tls() if transport == "tls" else None
            handle = partial(_serve_connection, dialogs, listener, f"{uri};transport={transport}")
            await stack.enter_async_context(listen_tcp(listener, handle, tls))
            if not tls:
                with listener.binding():
                    udp, _ = await asyncio.get_running_loop().create_datagram_endpoint(
                        partial(_Datagrams, dialogs, listener, uri), address
                    )
                stack.callback(udp.close)
        yield


class _Datagrams(asyncio.DatagramProtocol):
    def __init__(self, dialogs: Dialogs, listener: Listener, contact: str) -> None:
        self._dialogs, self._listener, self._contact = dialogs, listener, contact

    def connection_made(self, transport: asyncio.DatagramTransport) -> None:  # type: ignore[override]
        self._transport = transport

    def datagram_received(self, data: bytes, peer: tuple[str, int]) -> None:
        try:
            if self._listener.allows(peer[0]) and (request := sip.parse_request(data)):
                # Answers go where the request came from, never to an address that it names.
                send = partial(self._transport.sendto, addr=peer)
                self._dialogs.receive(request, Link(self._listener, peer[0], self._contact, send))
        except Malformed as error:
            self._listener.log_refusal(peer[0], error)


async def _serve_connection(
    dialogs: Dialogs,
    listener: Listener,
    contact: str,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    host: str,
) -> None:
    """One connection carries many dialogs, and they outlive it."""

    def send(data: bytes) -> None:
        if not writer.is_closing():
            writer.write(data)

    link, splitter = Link(listener, host, contact, send), sip.Splitter()
    while True:
        try:
            async with asyncio.timeout(_IDLE_CONNECTION_S):
                await writer.drain()
                data = await reader.read(sip.MOST_BYTES)
            if not data:
                return
            if data == b"\r\n\r\n":
                send(b"\r\n")  # RFC 5626, section 3.5.1
            for message in splitter.push(data):
                try:
                    if request := sip.parse_request(message):
                        dialogs.receive(request, link)
                except Malformed as error:
                    listener.log_refusal(host, error)
        except TimeoutError:
            if reader.exception() or not dialogs.uses(link):
                return
        except Malformed as error:  # where the next message starts is no longer known
            return listener.log_refusal(host, error)
