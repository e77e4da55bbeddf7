"""Opens the listeners that the settings turn on."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.calls.registry import Calls
from streamd.host.network import Listener
from streamd.ingress import audiosocket, siprec
from streamd.ingress.agent_stream import Pairs
from streamd.ingress.ports import Ports
from streamd.ingress.rtp import Leases
from streamd.ingress.sip_server import SipServer
from streamd.wire.requests import AmazonConnect, Lease, Reply


@dataclass
class Listeners:
    settings: Settings
    calls: Calls
    leases: Leases | None = None
    start_contact: Callable[[AmazonConnect, str], Awaitable[Reply]] | None = None
    members: list[Listener] = field(default_factory=list)
    timers: list[Callable[[], None]] = field(default_factory=list)

    def add(self, name: str, peers_key: str) -> Listener:
        def count() -> None:
            self.calls.metrics.refusals.labels(name).inc()

        self.members.append(Listener(name, self.settings, peers_key, count))
        return self.members[-1]

    def lease(self, request: Lease, actor: str) -> Reply | Awaitable[Reply]:
        """The reply has to be awaited if no port is quiet yet."""
        if not self.leases:
            raise StreamdError("RTP is off; set rtp to an address and a range of ports")
        if self.leases.ports.must_wait_for(1 + request.with_agent):
            return self.leases.add_when_quiet(request, actor)
        return self.leases.add(request, actor)

    def read_contact(self, request: AmazonConnect, actor: str) -> Awaitable[Reply]:
        if not self.start_contact:
            raise StreamdError("Amazon Connect is off; set amazon_connect_streams")
        return self.start_contact(request, actor)

    def tick(self) -> None:
        for timer in self.timers:
            timer()


@asynccontextmanager
async def listening(settings: Settings, calls: Calls) -> AsyncIterator[Listeners]:
    found = Listeners(settings, calls)
    async with AsyncExitStack() as stack:
        sip_names = [name for name in ("siprec", "siprec_tls") if getattr(settings, name)]
        if settings.rtp:
            rtp = found.add("rtp", "rtp_peers")
            if not sip_names:  # with SIP, each INVITE says who may send
                rtp.require_access_control()
            ports = stack.enter_context(closing(Ports(rtp)))
            found.leases = stack.enter_context(closing(Leases(ports, calls)))
            found.timers += [found.leases.tick, ports.tick]
        if sip_names:
            if not found.leases:
                raise StreamdError("siprec needs rtp, the ports for its audio")
            server = SipServer(calls, found.leases.ports)
            found.timers.append(server.tick)
            listeners = [found.add(name, "siprec_peers") for name in sip_names]
            await stack.enter_async_context(siprec.listen(listeners, server))
        if settings.audiosocket_agent and not settings.audiosocket:
            raise StreamdError("audiosocket_agent needs audiosocket, the port for the caller's leg")
        pairs = Pairs(calls, "audiosocket")
        for name, is_agent in (("audiosocket", False), ("audiosocket_agent", True)):
            if getattr(settings, name):
                listener = found.add(name, "audiosocket_peers")
                await stack.enter_async_context(audiosocket.listen(listener, pairs, is_agent))
        # These two are imported only if they are on, since aiohttp is slow to load.
        if settings.websocket:
            from streamd.ingress import websocket

            listener = found.add("websocket", "websocket_peers")
            await stack.enter_async_context(websocket.listen(listener, calls))
        if settings.amazon_connect_streams:
            from streamd.ingress.amazon_connect import reading_contacts

            contacts = await stack.enter_async_context(reading_contacts(settings, calls))
            found.start_contact = contacts.start
            found.timers.append(contacts.tick)
        yield found
