"""A stream that carries only the agent's leg of a call that another stream feeds."""

from collections.abc import Callable, Iterable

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
                    self.call.agent_audio(pcm, is_paced=True)
                case media.Gap(samples) if self.call:
                    self.call.agent_gap(samples)
                case media.Opened(call_id):
                    self.call_id = call_id
                case media.Closed():
                    self.close("stream_closed")
        return True

    def close(self, ended_by: str) -> None:
        self._is_closed = True

    def fail(self, error: Exception) -> str:
        return f"the agent's leg: {super().fail(error)}"
