"""One SIPREC recording session: its ports, and the calls that its caller's stream carries."""

import secrets
import time
from contextlib import ExitStack, suppress
from copy import copy
from dataclasses import replace

from streamd.base.errors import StreamdError
from streamd.calls.live_call import LiveCall
from streamd.calls.registry import Calls
from streamd.host.network import Peers, plain_address
from streamd.ingress.agent_stream import AgentStream
from streamd.ingress.leg import LONGEST_HOLD_S, Leg
from streamd.ingress.ports import Port, Ports
from streamd.ingress.rtp import Expected, RtpInput
from streamd.wire import sdp
from streamd.wire.media import Malformed, NewSource
from streamd.wire.requests import check_id
from streamd.wire.sip import Request
from streamd.wire.siprec import Conversation, NoCaller, Recording


class Session:
    """Most sessions carry one call. A persistent one (RFC 7866) carries one after another."""

    def __init__(self, calls: Calls, ports: Ports, host: str) -> None:
        self._settings, self._calls, self._pool, self._host = calls.settings, calls, ports, host
        self._recording = Recording()
        self._ports: dict[int, Port] = {}  # of every stream that we take, by its m-line's index
        self._caller_input: RtpInput | None = None
        self._agent_input: RtpInput | None = None  # any further streams are discarded
        self._leg = Leg(calls, "siprec")
        self._conversation = Conversation()  # the leg's
        self._is_between_calls, self._is_persistent, self._is_closed = True, False, False
        self._given_id, self._calls_with_that_id = "", 0
        self._claimed: str | None = None
        self._sdp, self._sdp_version, self._signalled_at = b"", 0, time.monotonic()
        self._key_seed = secrets.token_bytes(32)
        self.no_caller: NoCaller | None = None
        """Why nothing is scored just now."""

    @property
    def is_over(self) -> bool:
        """A persistent session outlives a call that is ended here, for the calls that follow."""
        return self._is_closed or (self._leg.is_over and not self._is_persistent)

    @property
    def is_silent(self) -> bool:
        heard_at = self._caller_input.last_heard_at if self._caller_input else 0
        if self._leg.call and not self._leg.is_over:
            return self._leg.is_silent(max(heard_at, self._signalled_at))
        return time.monotonic() - max(heard_at, self._signalled_at) > LONGEST_HOLD_S

    def update(self, request: Request) -> bool:
        """Takes an INVITE, an UPDATE, or an ACK with a body. Returns whether it had SDP.

        If it raises, the streams stay as they were, which is what the switch assumes too.
        """
        self._signalled_at = time.monotonic()
        # Audio that was sent before this request belongs to the state before it. An ACK is
        # different: the audio that it announces may have arrived along with it.
        if self._caller_input and request.method != "ACK":
            self._caller_input.port.drain()
        recording = copy(self._recording)
        try:
            has_sdp = recording.update(request)
            caller = self._find_caller(recording)
            with ExitStack() as undo:
                ports = self._take_ports(recording, undo)
                self._follow_call(recording, caller)
                undo.pop_all()
        except Exception:
            if self._recording.streams:
                self._go_on_after_refusal(recording)
            raise
        self._recording, unwanted = recording, self._ports.items() - ports.items()
        self._ports = ports
        for index, port in ports.items():
            port.use_key(recording.streams[index].crypto)
        self._follow_caller(caller, has_sdp)
        for _, port in unwanted:
            self._pool.give_back(port)
        return has_sdp

    def describe(self, as_offer: bool) -> bytes:
        """Our SDP. An offer asks for every stream, so that the switch's answer can end a hold."""
        streams, host = self._recording.streams, self._pool.host
        if as_offer:
            streams = [replace(stream, is_sending=True) for stream in streams]
        ports = [port.number if (port := self._ports.get(i)) else 0 for i in range(len(streams))]
        if sdp.answer(streams, ports, host, self._sdp_version, self._key_seed) != self._sdp:
            self._sdp_version += 1
            self._sdp = sdp.answer(streams, ports, host, self._sdp_version, self._key_seed)
        return self._sdp

    def fail(self, error: Exception) -> str:
        """Ends the session, and returns the cause to log."""
        cause = self._leg.fail(error)
        self.close()
        return cause

    def close(self) -> None:
        self._end_call()
        self._is_closed = True
        while self._ports:
            self._pool.give_back(self._ports.popitem()[1])

    def _go_on_after_refusal(self, refused: Recording) -> None:
        """Metadata that could be read is still true. Any other may have told of a new speaker."""
        self._recording = replace(refused, streams=self._recording.streams)
        self._withdraw_accept()
        caller = None
        try:
            caller = self._find_caller(self._recording)
            self._end_call_if_over(self._recording, caller)
        finally:
            self._follow_caller(caller, has_sdp=False)

    def _find_caller(self, recording: Recording) -> int | None:
        """A first INVITE must name the caller, unless it has no call or no audio for now."""
        try:
            caller, self.no_caller = recording.caller(self._settings.siprec_caller), None
        except NoCaller as cause:
            is_sending = any(s.is_sending and not s.is_removed for s in recording.streams)
            if not self._recording.streams and is_sending and not recording.metadata.is_idle:
                raise
            caller, self.no_caller = None, cause
        return caller

    def _take_ports(self, recording: Recording, undo: ExitStack) -> dict[int, Port]:
        wanted = [index for index, stream in enumerate(recording.streams) if stream.formats]
        ports = {index: port for index, port in self._ports.items() if index in wanted}
        for index in wanted:
            if index not in ports:
                ports[index] = self._pool.take()
                undo.callback(self._pool.give_back, ports[index])
        return ports

    def _end_call_if_over(self, recording: Recording, caller: int | None) -> Conversation | None:
        """Returns the conversation that is being recorded now, if there is one."""
        sender = None if caller is None else recording.sender(caller)
        now = recording.conversation(sender, self._conversation)
        if not now and sender and not self._conversation.id and not self._is_persistent:
            now = Conversation(caller=sender)  # the rule needs no metadata, and this has none
        if not now or (self._leg.call and self._is_next_call(now, recording)):
            self._is_persistent = True
            self._end_call()
        return now

    def _follow_call(self, recording: Recording, caller: int | None) -> None:
        """Ends, starts or continues the call, as the metadata says."""
        before = self._conversation
        if not (now := self._end_call_if_over(recording, caller)):
            return
        if self._is_between_calls:
            self._start_call(now, recording)
            self._conversation = now
            return
        if now.id not in ("", before.id) or now.caller not in (None, before.caller):
            self._withdraw_accept()
        self._conversation = replace(now if now.id else before, caller=now.caller or before.caller)
        claimed = recording.latest.get(self._settings.siprec_claim)
        if claimed and claimed != self._claimed and self._leg.call and not self._leg.is_over:
            check_id("the speaker id", claimed)
            self._calls.claim(self._leg.call.latest.call_id, claimed, None, "siprec")
            self._claimed = claimed

    def _is_next_call(self, now: Conversation, recording: Recording) -> bool:
        if not now.continues(self._conversation):
            return True
        if not now.id:  # the metadata names no sessions, so only the site's own id can tell
            with suppress(Malformed):
                given_id = recording.latest.get(self._settings.siprec_call_id)
                return given_id not in (None, self._given_id)
        return False

    def _start_call(self, conversation: Conversation, recording: Recording) -> None:
        """A later call takes nothing from the requests of an earlier one, least of all a claim."""
        settings, before = self._settings, self._conversation
        value = recording.latest.get if self._leg.call else recording.value
        given_id = value(settings.siprec_call_id) or self._given_id
        if not given_id:
            raise StreamdError(f"the INVITE lacks {settings.siprec_call_id}, the call id")
        number = 1
        if given_id == self._given_id:
            is_resumed = (  # a client may pause its recording by ending the session for a while
                conversation.id
                and before.id
                and conversation.continues(before)
                and conversation.may_have_caller_of(before)
            )
            number = self._calls_with_that_id + (not is_resumed)
        leg, claimed = Leg(self._calls, "siprec"), value(settings.siprec_claim)
        leg.open(given_id if number == 1 else f"{given_id}~{number}", claimed)
        self._leg, self._claimed, self._is_between_calls = leg, claimed, False
        self._given_id, self._calls_with_that_id = given_id, number

    def _end_call(self) -> None:
        self._drop_agent()
        if self._caller_input:
            self._caller_input.stop()
        if self._leg.call:
            self._leg.close("stream_closed")
        self._caller_input, self._is_between_calls = None, True

    def _withdraw_accept(self) -> None:
        if self._caller_input:
            self._caller_input.flush()
        self._leg.take([NewSource()])

    def _follow_caller(self, caller: int | None, has_sdp: bool) -> None:
        """Connects the caller's stream to the call, or puts the call on hold."""
        call = None if self._leg.is_over else self._leg.call
        port = self._ports[caller] if call and caller is not None else None
        agent = self._recording.agent(caller) if port and caller is not None else None
        if self._agent_input and (
            agent is None or self._ports[agent] is not self._agent_input.port
        ):
            self._drop_agent()
        if self._caller_input and self._caller_input.port is not port:
            self._withdraw_accept()
            self._caller_input.stop()
            self._caller_input = None
        stream = None if caller is None else self._recording.streams[caller]
        if port and stream and not self._caller_input:
            port.drain()  # what came before was someone else's
            expected = self._expected(stream)
            self._caller_input = RtpInput(self._leg, port, expected, self._pool.listener)
        elif stream and self._caller_input and has_sdp:
            self._caller_input.renew(self._expected(stream))
        if call and agent is not None:
            self._follow_agent(call, agent, has_sdp)
        if call:
            call.hold(not (stream and stream.is_sending), by="protocol")

    def _follow_agent(self, call: LiveCall, agent: int, has_sdp: bool) -> None:
        port, expected = self._ports[agent], self._expected(self._recording.streams[agent])
        if not self._agent_input:
            port.drain()
            stream = AgentStream.of(self._calls, call)
            self._agent_input = RtpInput(stream, port, expected, self._pool.listener)
        elif has_sdp:
            self._agent_input.renew(expected)
        if self._caller_input:
            self._caller_input.port.read_first = port

    def _drop_agent(self) -> None:
        if self._agent_input:
            self._agent_input.stop()
        if self._caller_input:
            self._caller_input.port.read_first = None
        self._agent_input = None

    def _expected(self, stream: sdp.Stream) -> Expected:
        """Without rtp_peers, audio may come from where the INVITE did, or where its SDP says."""
        hosts, offered = [plain_address(self._host)], None
        with suppress(ValueError):  # the SDP may have a name there, or nothing
            offered = plain_address(stream.address), stream.port
            hosts.append(offered[0])
        return Expected(stream.formats, self._pool.listener.peers or Peers(hosts), offered)
