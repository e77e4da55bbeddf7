"""A stream that carries only the agent's leg of a call that another stream feeds."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from streamd.calls.live_call import LiveCall
from streamd.calls.registry import Calls
from streamd.ingress.leg import Leg
from streamd.wire import media
from streamd.wire.reporter import Packets


class AgentStream(Leg):
    """Whatever happens to it, it never starts, ends or prolongs the call."""

    def __init__(self, calls: Calls, find_call: Callable[[str], LiveCall | None]) -> None:
        """`find_call` is given the id that the stream names, until it has found that call."""
        super().__init__(calls, "")
        self._find_call, self.call_id = find_call, ""

    @classmethod
    def of(cls, calls: Calls, call: LiveCall) -> "AgentStream":
        stream = cls(calls, lambda _: call)
        stream.call = call
        return stream

    def attach(self, flush: Callable[[], None] | None) -> Packets:
        return Packets()  # the call's summary counts only the caller's

    def take(self, events: Iterable[media.Event]) -> bool:
        for event in events:
            self.call = self.call or self._find_call(self.call_id)
            if self.is_over:
                break
            match event:
                case media.Sound(pcm) if self.call:
                    self.call.intake.agent_audio(pcm, is_paced=True)
                case media.Gap(samples) if self.call:
                    self.call.intake.agent_gap(samples)
                case media.Opened(call_id):
                    self.call_id = call_id
                case media.Closed():
                    self.close("stream_closed")
        return True

    def close(self, ended_by: str) -> None:
        self._is_closed = True

    def fail(self, error: Exception) -> str:
        return f"the agent's leg: {super().fail(error)}"


class Pairs:
    """One protocol's connections. The agent's leg joins the caller's by the call's id."""

    def __init__(self, calls: Calls, actor: str) -> None:
        self._calls, self._actor = calls, actor
        self._open: set[Leg] = set()

    @contextmanager
    def leg(self, is_agent: bool) -> Iterator[Leg]:
        leg = AgentStream(self._calls, self._join) if is_agent else Leg(self._calls, self._actor)
        self._open.add(leg)
        try:
            yield leg
        finally:
            self._open.remove(leg)

    def _join(self, call_id: str) -> LiveCall | None:
        """Only a call that came by this protocol is joined, and a new agent replaces the last."""
        if not (call := self._calls.live.get(call_id)):
            return None
        legs = [leg for leg in self._open if leg.call is call and not leg.is_over]
        for leg in legs:
            if isinstance(leg, AgentStream):
                leg.close("stream_closed")
        return call if legs else None
