"""Opens the listeners that the settings turn on."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from streamd.calls import Calls
from streamd.errors import StreamdError
from streamd.ingress import audiosocket, siprec, websocket
from streamd.ingress.dialogs import Dialogs
from streamd.ingress.rtp import Ports
from streamd.settings import Settings
from streamd.wire.requests import Lease, Reply


@dataclass
class Listeners:
    ports: Ports | None = None
    timers: list[Callable[[], None]] = field(default_factory=list)

    def lease(self, request: Lease) -> Reply:
        if not self.ports:
            raise StreamdError("RTP is off; set rtp to an address and a range of ports")
        return Reply(ok=True, host=self.ports.host, port=self.ports.lease(request))

    def tick(self) -> None:
        for timer in self.timers:
            timer()


@asynccontextmanager
async def listening(settings: Settings, calls: Calls) -> AsyncIterator[Listeners]:
    found = Listeners()
    async with AsyncExitStack() as stack:
        if settings.rtp:
            found.ports = Ports(settings, calls)
            found.timers.append(found.ports.tick)
            stack.callback(found.ports.close)
        if settings.siprec or settings.siprec_tls:
            if not found.ports:
                raise StreamdError("siprec needs rtp, the ports for its audio")
            dialogs = Dialogs(settings, calls, found.ports)
            found.timers.append(dialogs.tick)
            await stack.enter_async_context(siprec.listen(settings, dialogs, found.ports.host))
        if settings.audiosocket:
            await stack.enter_async_context(audiosocket.listen(settings, calls))
        if settings.websocket:
            await stack.enter_async_context(websocket.listen(settings, calls))
        yield found
