"""Moves SIPREC's messages over UDP, TCP and TLS."""

import asyncio
import ipaddress
import re
import ssl
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from functools import cache, partial

from streamd.base.errors import StreamdError
from streamd.host.network import Address, Listener, plain_address, udp_socket
from streamd.ingress.dialog import Flow
from streamd.ingress.sip_server import SipServer
from streamd.ingress.tcp import listen_tcp
from streamd.wire import sip
from streamd.wire.media import Malformed

_IDLE_CONNECTION_S = 600
_AUTHORITIES = "siprec_tls_ca"
_DEFAULT_PORTS = {"TCP": 5060, "TLS": 5061}


@asynccontextmanager
async def listen(listeners: list[Listener], server: SipServer) -> AsyncIterator[None]:
    kind, _, pattern = listeners[0].settings.siprec_caller.partition(":")
    if not kind:
        raise StreamdError("siprec needs siprec_caller, the rule that picks the caller's stream")
    try:
        re.compile(pattern if kind.endswith("address") else "")
    except re.error as error:
        raise StreamdError(f"siprec_caller: {error}") from None
    if listeners[0].settings.siprec_tls_ca and not listeners[0].settings.siprec_tls:
        raise StreamdError("siprec_tls_ca needs siprec_tls, the address for SIP over TLS")
    async with AsyncExitStack() as stack:
        for listener in listeners:
            tls = client_tls = None
            if listener.name == "siprec_tls":
                listener.require_access_control(_AUTHORITIES)
                tls, client_tls = listener.tls(_AUTHORITIES), listener.client_tls(_AUTHORITIES)
            else:
                listener.require_access_control()
            serve = partial(_serve_connection, server, listener, client_tls)
            await stack.enter_async_context(listen_tcp(listener, serve, tls))
            if not tls:
                with listener.binding():
                    udp, _ = await asyncio.get_running_loop().create_datagram_endpoint(
                        partial(_Datagrams, server, listener),
                        (listener.address.host, listener.address.ports[0]),
                    )
                stack.callback(udp.close)
        stack.push_async_callback(server.close)  # runs first, since its BYEs need the sockets
        yield


class _Datagrams(asyncio.DatagramProtocol):
    def __init__(self, server: SipServer, listener: Listener) -> None:
        self._server, self._listener = server, listener

    def connection_made(self, transport: asyncio.DatagramTransport) -> None:  # type: ignore[override]
        self._transport = transport

    def datagram_received(self, data: bytes, peer: tuple[str, int]) -> None:
        listener, host = self._listener, peer[0]

        async def send_request(request: bytes, hop: sip.Hop | None) -> None:
            # A hop with another address is behind NAT, so its port would not reach it either.
            port = hop.port if hop and hop.host == plain_address(host) else None
            self._transport.sendto(request, (host, port or peer[1], *peer[2:]))

        if listener.allows(host):
            own_address = _own_address(listener, _local_host(listener.address.host, peer))
            # Responses go where the request came from, never to an address that it names.
            respond = partial(self._transport.sendto, addr=peer)
            flow = Flow(listener, "UDP", host, peer[1], own_address, respond, send_request)
            self._server.receive(data, flow)


async def _serve_connection(
    server: SipServer,
    listener: Listener,
    client_tls: ssl.SSLContext | None,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    host: str,
) -> None:
    """One connection carries many dialogs, and they outlive it."""
    transport = "TLS" if client_tls else "TCP"
    local, peer = writer.get_extra_info("sockname"), writer.get_extra_info("peername")
    if not local or not peer:  # a TLS connection forgets them as soon as it is lost
        return
    local_host, port = local[0], peer[1]

    def send(data: bytes) -> None:
        if not writer.is_closing():
            writer.write(data)

    async def send_request(request: bytes, hop: sip.Hop | None) -> None:
        if not writer.is_closing():
            return send(request)
        if not hop:
            raise ConnectionError("the connection has closed, and the INVITE had no Contact")
        new_reader, new_writer = await asyncio.open_connection(
            host,
            hop.port or _DEFAULT_PORTS[transport],
            local_addr=(local_host, 0),
            ssl=client_tls,
            server_hostname=hop.host if client_tls else None,
        )
        with closing(new_writer):
            new_writer.write(request)
            await _serve_connection(server, listener, client_tls, new_reader, new_writer, host)

    own_address = _own_address(listener, local_host)
    flow = Flow(listener, transport, host, port, own_address, send, send_request)
    splitter = sip.Splitter()
    while True:
        try:
            async with asyncio.timeout(_IDLE_CONNECTION_S):
                await writer.drain()
                data = await reader.read(sip.MOST_BYTES)
            if not data:
                return
            if data == b"\r\n\r\n":
                send(b"\r\n")  # the answer to a keep-alive (RFC 5626, section 3.5.1)
            for message in splitter.push(data):
                server.receive(message, flow)
        except TimeoutError:
            if reader.exception() or not server.uses(flow):
                return
        except Malformed as error:  # where the next message starts is no longer known
            return flow.log_refusal(error)


def _own_address(listener: Listener, local_host: str) -> str:
    """HOST:PORT for Contact and Via: where the request arrived, unless that is behind NAT."""
    host, public = plain_address(local_host), listener.settings.rtp_public_host
    rtp_host = plain_address(Address.parse(listener.settings.rtp).host)
    # With RTP on every interface, rtp_public_host may instead just pick the one for media.
    if public and (rtp_host == host or (_is_wildcard(rtp_host) and not _is_local(public))):
        host = public
    return f"{f'[{host}]' if ':' in host else host}:{listener.address.ports[0]}"


def _local_host(bound_host: str, peer: tuple[str, int]) -> str:
    """The address that our datagrams to this peer come from."""
    if _is_wildcard(bound_host):
        with suppress(OSError), udp_socket(bound_host) as probe:
            probe.connect(peer)  # this only looks up the route, and sends nothing
            return str(probe.getsockname()[0])
    return bound_host


@cache
def _is_local(host: str) -> bool:
    with suppress(OSError), udp_socket(host) as probe:
        probe.bind((host, 0))
        return True
    return False


def _is_wildcard(host: str) -> bool:
    return ipaddress.ip_address(host).is_unspecified
