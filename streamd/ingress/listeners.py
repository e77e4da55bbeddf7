"""Opens the listeners that the settings turn on."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from streamd.daemon.calls import Calls
from streamd.errors import StreamdError
from streamd.ingress import audiosocket, siprec, websocket
from streamd.ingress.dialogs import Dialogs
from streamd.ingress.network import Listener
from streamd.ingress.rtp import Ports
from streamd.settings import Settings
from streamd.wire.requests import Lease, Reply


@dataclass
class Listeners:
    settings: Settings
    calls: Calls
    ports: Ports | None = None
    members: list[Listener] = field(default_factory=list)
    timers: list[Callable[[], None]] = field(default_factory=list)

    def add(self, name: str, peers_key: str) -> Listener:
        def count() -> None:
            self.calls.metrics.refusals.labels(name).inc()

        self.members.append(Listener(name, self.settings, peers_key, count))
        return self.members[-1]

    def lease(self, request: Lease, actor: str) -> Reply:
        if not self.ports:
            raise StreamdError("RTP is off; set rtp to an address and a range of ports")
        return Reply(ok=True, host=self.ports.host, port=self.ports.lease(request, actor))

    def tick(self) -> None:
        for timer in self.timers:
            timer()


@asynccontextmanager
async def listening(settings: Settings, calls: Calls) -> AsyncIterator[Listeners]:
    found = Listeners(settings, calls)
    async with AsyncExitStack() as stack:
        if settings.rtp:
            found.ports = Ports(found.add("rtp", "rtp_peers"), calls)
            found.timers.append(found.ports.tick)
            stack.callback(found.ports.close)
        if names := [name for name in ("siprec", "siprec_tls") if getattr(settings, name)]:
            if not found.ports:
                raise StreamdError("siprec needs rtp, the ports for its audio")
            dialogs = Dialogs(calls, found.ports)
            found.timers.append(dialogs.tick)
            listeners = [found.add(name, "siprec_peers") for name in names]
            await stack.enter_async_context(siprec.listen(listeners, dialogs, found.ports.host))
        for name, listen in (("audiosocket", audiosocket.listen), ("websocket", websocket.listen)):
            if getattr(settings, name):
                await stack.enter_async_context(listen(found.add(name, f"{name}_peers"), calls))
        yield found
