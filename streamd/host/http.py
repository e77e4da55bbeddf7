"""Serves HTTP on a listener, to the peers that it admits."""

import asyncio
import logging
from functools import partial

from aiohttp import web

from streamd.host.network import OPENING_S, Listener

_LIBRARY_LOG = logging.Logger("aiohttp", logging.CRITICAL)  # it would quote malformed requests


async def serve_http(listener: Listener, handler: web.Server, has_tls: bool) -> asyncio.Server:
    tls = listener.tls() if has_tls else None
    with listener.binding():
        return await asyncio.get_running_loop().create_server(
            partial(_Connection, listener, handler),
            listener.address.host,
            listener.address.ports[0],
            backlog=1024,
            ssl=tls,
            ssl_handshake_timeout=OPENING_S if tls else None,
        )


class _Connection(web.RequestHandler):
    def __init__(self, listener: Listener, handler: web.Server) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(
            handler, loop=loop, keepalive_timeout=75, logger=_LIBRARY_LOG, access_log=_LIBRARY_LOG
        )
        self._listener, self._is_counted = listener, False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        peer = transport.get_extra_info("peername")
        self._is_counted = bool(peer) and self._listener.admit(peer[0])
        if self._is_counted:
            self._loop.call_later(
                OPENING_S, lambda: None if self._request_count else transport.close()
            )
        else:
            transport.close()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        if self._is_counted:
            self._listener.release()
