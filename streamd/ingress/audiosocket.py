"""Listens for Asterisk's AudioSocket. Nothing is ever sent back.

A connection carries one leg and names only its call, so the agent's leg has a port of its own.
"""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from streamd.base.errors import StreamdError
from streamd.calls.live_call import LiveCall
from streamd.calls.registry import Calls
from streamd.host.network import Listener
from streamd.ingress.agent_stream import AgentStream
from streamd.ingress.leg import Leg
from streamd.ingress.tcp import listen_tcp
from streamd.wire.audiosocket import AudioSocket
from streamd.wire.media import Format


class Server:
    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._open: set[Leg] = set()

    def listen_for_callers(self, listener: Listener) -> AbstractAsyncContextManager[None]:
        return self._listen(listener, lambda: Leg(self._calls, "audiosocket"))

    def listen_for_agents(self, listener: Listener) -> AbstractAsyncContextManager[None]:
        return self._listen(listener, lambda: AgentStream(self._calls, self._join))

    def _join(self, call_id: str) -> LiveCall | None:
        """Only a call that came by AudioSocket is joined, and a new agent replaces the last."""
        call = self._calls.live.get(call_id)
        legs = [leg for leg in self._open if call and leg.call is call and not leg.is_over]
        for leg in legs:
            if isinstance(leg, AgentStream):
                leg.close("stream_closed")
        return call if legs else None

    def _listen(
        self, listener: Listener, new_leg: Callable[[], Leg]
    ) -> AbstractAsyncContextManager[None]:
        listener.require_access_control()
        try:
            unlabelled = Format.parse(listener.settings.audiosocket_format)
        except StreamdError as error:
            raise StreamdError(f"audiosocket_format: {error}") from None

        async def handle(
            reader: asyncio.StreamReader, writer: asyncio.StreamWriter, host: str
        ) -> None:
            leg, parser = new_leg(), AudioSocket(unlabelled)
            self._open.add(leg)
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
            finally:
                self._open.remove(leg)

        return listen_tcp(listener, handle)
