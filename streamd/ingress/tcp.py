"""A TCP server that admits only allowed peers, and closes its connections when it stops."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from streamd.host.network import OPENING_S, Listener

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter, str], Awaitable[None]]
"""Serves one connection, given the peer's address."""


@asynccontextmanager
async def listen_tcp(
    listener: Listener, handle: Handler, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    tasks: set[asyncio.Task[None]] = set()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, host: str) -> None:
        try:
            with suppress(ConnectionError):
                await handle(reader, writer, host)
        except OSError as error:
            listener.log_refusal(host, error)
        finally:
            listener.release()
            writer.close()

    def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer = writer.get_extra_info("peername")
        if not peer or not listener.admit(peer[0]):
            writer.close()
            return
        tasks.add(task := asyncio.create_task(serve(reader, writer, peer[0])))
        task.add_done_callback(tasks.discard)

    with listener.binding():
        address = listener.address
        server = await asyncio.start_server(
            connected,
            address.host,
            address.ports[0],
            backlog=1024,
            ssl=tls,  # `start_tls` would lose a ClientHello that had been read before it
            ssl_handshake_timeout=OPENING_S if tls else None,
        )
    try:
        yield
    finally:
        server.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
