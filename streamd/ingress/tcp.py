"""A TCP listener behind a door, whose connections end with it."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from streamd.ingress.network import OPENING_S, Door

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter, str], Awaitable[None]]
"""Serves one connection, given the peer's address."""


@asynccontextmanager
async def listen_tcp(
    door: Door, handle: Handler, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    tasks: set[asyncio.Task[None]] = set()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, host: str) -> None:
        try:
            with suppress(ConnectionError):
                await handle(reader, writer, host)
        except OSError as error:
            door.complain(host, error)
        finally:
            door.leave()
            writer.close()

    def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer = writer.get_extra_info("peername")
        if not peer or not door.enter(peer[0]):
            writer.close()
            return
        tasks.add(task := asyncio.create_task(serve(reader, writer, peer[0])))
        task.add_done_callback(tasks.discard)

    with door.binding():
        address = door.address
        server = await asyncio.start_server(
            connected,
            address.host,
            address.ports[0],
            backlog=1024,
            ssl=tls,  # not started later, or a greeting that is already there would be lost
            ssl_handshake_timeout=OPENING_S if tls else None,
        )
    try:
        yield
    finally:
        server.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
