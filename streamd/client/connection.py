"""A connection to one daemon's control socket."""

from streamd.base.errors import StreamdError
from streamd.client.node import FilePath, Node, present
from streamd.client.speakers import SpeakerRequests
from streamd.client.subscription import Subscription
from streamd.wire import requests, stereo
from streamd.wire.events import DecisionEvent, EnrolmentEvent, Heartbeat

_SEND_BYTES = 160_000
_TICK_BYTES = 3840  # the daemon scores nothing shorter, so nothing shorter is worth a request


class _Unsent(bytearray):
    missing = _TICK_BYTES
    """Until the daemon's next tick is whole."""
    agent = b""
    """The agent's leg, as far as any of it was given."""


class Client(SpeakerRequests):
    """Calls that it starts stay open until `end`, or until it is closed."""

    def __init__(
        self,
        home: FilePath | None = None,
        timeout_s: float = 60,
        *,
        server: str | None = None,
        key: FilePath | None = None,
    ) -> None:
        """`server` is the HOST:PORT of a daemon's `control_tcp`, and `key` a file for it."""
        self.node, self._timeout_s = Node(home, server, key), timeout_s
        self._socket = self.node.control()
        self._unsent: dict[str, _Unsent] = {}  # of the calls that it started
        if server:  # a wrong key is met with silence, so find out now
            try:
                self.node.ask(self._socket, requests.Status())
            except StreamdError:
                self.close()
                raise

    def start(
        self, call_id: str, speaker_id: str | None = None, false_accept: float | None = None
    ) -> None:
        self.ask(requests.Start(call_id, speaker_id, false_accept, by=self.by))
        self._unsent[call_id] = _Unsent()

    def lease(
        self,
        call_id: str,
        speaker_id: str | None = None,
        false_accept: float | None = None,
        peer: str | None = None,
        formats: dict[int, str] | None = None,
    ) -> tuple[str, int]:
        """Starts a call whose audio comes by RTP, and returns the host and port to send it to."""
        request = requests.Lease(call_id, speaker_id, false_accept, peer, formats or {}, by=self.by)
        reply = self.ask(request)
        return present(reply.host), present(reply.port)

    def lease_both_legs(
        self,
        call_id: str,
        speaker_id: str | None = None,
        false_accept: float | None = None,
        peer: str | None = None,
        formats: dict[int, str] | None = None,
    ) -> tuple[str, int, int]:
        """Like `lease`, but returns the host, the caller's port and the agent's."""
        fields = call_id, speaker_id, false_accept, peer, formats or {}
        reply = self.ask(requests.Lease(*fields, with_agent=True, by=self.by))
        return present(reply.host), present(reply.port), present(reply.agent_port)

    def claim(
        self, call_id: str, speaker_id: str, false_accept: float | None = None
    ) -> DecisionEvent | None:
        """The call's state under the new claim, or None if the claim waits for its call."""
        return self.ask(requests.Claim(call_id, speaker_id, false_accept, by=self.by)).call

    def send(self, call_id: str, pcm: bytes, agent: bytes | None = None) -> None:
        """Gathers small packets into 240 ms. Blocks while the daemon is behind with this call.

        `agent` is the agent's leg over the same time, which keeps its echo out of the evidence.
        """
        if agent is not None and len(agent) != len(pcm):
            cause = f"the agent's leg has {len(agent)} bytes, but the caller's has {len(pcm)}"
            raise StreamdError(cause, "bad_audio")
        unsent = self._unsent.get(call_id)
        if unsent is None or len(pcm) % 2:
            self.ask(requests.Audio(call_id), pcm)  # the daemon says what is wrong
            return
        if agent:
            unsent.agent = unsent.agent.ljust(len(unsent), b"\0") + agent
        unsent += pcm
        unsent.missing -= len(pcm)
        if unsent.missing <= 0:
            unsent.missing = unsent.missing % _TICK_BYTES or _TICK_BYTES
            self._flush(call_id)

    def hold(self, call_id: str, held: bool = True) -> DecisionEvent:
        self._flush(call_id)
        if call_id in self._unsent:
            self._unsent[call_id] = _Unsent()  # ticks are counted afresh
        return present(self.ask(requests.Hold(call_id, held)).call)

    def add_risk(self, call_id: str, risk: str) -> DecisionEvent:
        """Names what another system has found. The call is not accepted from now on."""
        return present(self.ask(requests.AddRisk(call_id, risk, by=self.by)).call)

    def end(self, call_id: str) -> DecisionEvent:
        """The call's last event."""
        self._flush(call_id)
        self._unsent.pop(call_id, None)
        return present(self.ask(requests.End(call_id)).call)

    def enroll_from_call(
        self,
        speaker_id: str,
        call_id: str,
        *,
        replace: bool = False,
        add: bool = False,
        consent: str | None = None,
        override: str | None = None,
        holder: str | None = None,
    ) -> EnrolmentEvent:
        """Starts listening. A subscription's `enrolments` tell how it goes on."""
        request = requests.Enroll(
            speaker_id, replace, add, consent, call_id, override, holder, by=self.by
        )
        return present(self.ask(request).enrolment)

    def cancel_enrolment(self, call_id: str) -> None:
        self.ask(requests.CancelEnrolment(call_id, by=self.by))

    def state(self, call_id: str) -> DecisionEvent:
        return present(self.ask(requests.State(call_id)).call)

    def calls(self) -> list[DecisionEvent]:
        return present(self.ask(requests.State()).calls)

    def status(self) -> Heartbeat:
        return present(self.ask(requests.Status()).status)

    def reload(self) -> None:
        self.ask(requests.Reload())

    def subscribe(self, call_id: str | None = None) -> Subscription:
        return Subscription([self], call_id)

    def ask(self, request: requests.Request, *audio: bytes) -> requests.Reply:
        return self.node.ask(self._socket, request, audio, self._timeout_s)

    def close(self) -> None:
        self._timeout_s = min(self._timeout_s, 2)
        for call_id in list(self._unsent):
            try:
                self._flush(call_id)
            except StreamdError as error:
                if error.code == "no_daemon":
                    break
        self._unsent.clear()
        self._socket.close()

    def _flush(self, call_id: str) -> None:
        unsent = self._unsent.get(call_id, _Unsent())
        pcm, request = bytes(unsent), requests.Audio(call_id, "both" if unsent.agent else "caller")
        if unsent.agent:
            pcm, unsent.agent = stereo.join(pcm, unsent.agent.ljust(len(pcm), b"\0")), b""
        unsent.clear()
        try:
            for start in range(0, len(pcm), _SEND_BYTES):
                self.ask(request, pcm[start : start + _SEND_BYTES])
        except StreamdError as error:
            if error.code in ("unknown_call", "not_your_call"):
                del self._unsent[call_id]
            raise
