"""Listens for Asterisk's AudioSocket. Nothing is ever sent back.

A connection carries one leg and names only its call, so the agent's leg has a port of its own.
"""

import asyncio
from contextlib import AbstractAsyncContextManager

from streamd.base.errors import StreamdError
from streamd.host.network import Listener
from streamd.ingress.agent_stream import Pairs
from streamd.ingress.tcp import listen_tcp
from streamd.wire.audiosocket import AudioSocket
from streamd.wire.media import Format


def listen(listener: Listener, pairs: Pairs, is_agent: bool) -> AbstractAsyncContextManager[None]:
    listener.require_access_control()
    try:
        unlabelled = Format.parse(listener.settings.audiosocket_format)
    except StreamdError as error:
        raise StreamdError(f"audiosocket_format: {error}") from None

    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, host: str) -> None:
        parser = AudioSocket(unlabelled)
        with pairs.leg(is_agent) as leg:
            try:
                await leg.read_connection(
                    writer.transport,
                    lambda: reader.read(1 << 16),
                    lambda data: parser.push(data) if data else parser.finish(),
                )
            except ConnectionError:
                leg.take(parser.finish())
            except Exception as error:
                listener.log_refusal(host, leg.fail(error))

    return listen_tcp(listener, handle)
