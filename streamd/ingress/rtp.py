"""Takes a call's audio from an RTP port, and leases ports to senders that do not speak SIP."""

import time
from collections import deque
from collections.abc import Container, Mapping
from contextlib import ExitStack
from dataclasses import dataclass

from streamd.base.errors import StreamdError
from streamd.calls.registry import Calls
from streamd.host.network import Listener, Peers, plain_address
from streamd.ingress.agent_stream import AgentStream
from streamd.ingress.leg import Leg
from streamd.ingress.ports import Peer, Port, Ports
from streamd.wire import requests
from streamd.wire.media import Format, Malformed, NewSource
from streamd.wire.rtp import (
    ASTERISK_FORMATS,
    STATIC_FORMATS,
    Packet,
    Receiver,
    is_sign_of_life,
    parse_packet,
)

_MOST_BEHIND_S = 120  # UDP cannot be slowed, so past this much waiting audio it is dropped
_NOT_AUDIO_PACKETS = 250  # in a row, before the call ends for its unknown codec
_MOVING_PACKETS = 100  # that may still come from the old address after the SDP has changed it
_REMEMBERED_SENDERS = 8
_LONGEST_SIGNAL_BYTES = 16  # comfort noise and telephone events are shorter than any audio


@dataclass(frozen=True)
class Expected:
    """What a lease or an SDP offer says about the stream that is to come."""

    formats: Mapping[int, Format]
    hosts: Container[str]
    """The addresses that may send."""
    offered: Peer | None = None
    """The address and port in the SDP. Most switches send from there, but not all."""

    def closeness(self, peer: Peer) -> tuple[bool, bool]:
        """Whether it has the offered address, and the port too. Closer senders compare greater."""
        if not self.offered or plain_address(peer[0]) != self.offered[0]:
            return False, False
        return True, peer[1] == self.offered[1]

    def is_offered(self, peer: Peer) -> bool:
        return all(self.closeness(peer))


class RtpInput:
    """Passes one sender's audio from a port to a leg.

    That is the first allowed sender of audio, until one comes that is closer to the SDP offer.
    """

    def __init__(self, leg: Leg, port: Port, expected: Expected, listener: Listener) -> None:
        assert leg.call is not None
        self.port, self.last_heard_at = port, time.monotonic()
        self._leg, self._call, self._expected, self._listener = leg, leg.call, expected, listener
        self._receiver = Receiver(expected.formats)
        self._sender: Peer | None = None
        self._turned_away: deque[Peer] = deque(maxlen=_REMEMBERED_SENDERS)
        self._packets_until_fixed = 0  # after new SDP, while another sender may still take over
        self._not_audio = 0
        port.on_packet, port.on_unauthentic, port.call = self._receive, self._drop, self._call
        self._packets = leg.attach(self.flush)

    def renew(self, expected: Expected) -> None:
        """After new SDP the audio may come from elsewhere, unless it comes from where that says."""
        has_moved = expected.offered != self._expected.offered
        self._expected, self._receiver.formats = expected, expected.formats
        if has_moved:
            self._turned_away.clear()
        if self._sender and expected.is_offered(self._sender):
            self._packets_until_fixed = 0
        else:
            self._packets_until_fixed = _MOVING_PACKETS if has_moved else 1

    def flush(self) -> None:
        """Hands the call all the audio that has arrived."""
        self.port.drain()
        self._finish_stream()

    def stop(self) -> None:
        self.flush()
        self.port.detach()
        self._leg.attach(None)

    def _finish_stream(self) -> None:
        self._leg.take(self._receiver.finish())
        self._packets.lost += self._receiver.lost
        self._packets.dropped += self._receiver.dropped
        self._receiver.lost = self._receiver.dropped = 0

    def _receive(self, data: bytes, peer: Peer, is_rtp: bool) -> None:
        if is_rtp and peer != self._sender and not self._may_replace_sender(peer):
            if peer not in self._turned_away:
                self._turned_away.append(peer)
            return self._drop(peer, "not the call's address")
        try:
            packet = parse_packet(data) if is_rtp else None
        except Malformed as error:  # keep-alives look like this too, so the call goes on
            return self._drop(peer, error)
        if not packet:
            if self._sender and peer[0] == self._sender[0] and is_sign_of_life(data):
                self.last_heard_at = time.monotonic()
        elif self.port.is_left_over(packet, peer) and not self._expected.is_offered(peer):
            self._drop(peer, "they continue the stream of an earlier call")
        else:
            self.last_heard_at = time.monotonic()
            self._play(packet, peer)

    def _may_replace_sender(self, peer: Peer) -> bool:
        expected = self._expected
        if peer[0] not in expected.hosts:
            return False
        if not self._sender or (self._packets_until_fixed > 0 and peer not in self._turned_away):
            return True
        return expected.closeness(peer) > expected.closeness(self._sender)

    def _play(self, packet: Packet, peer: Peer) -> None:
        if packet.payload_type in self._receiver.formats:
            if peer != self._sender:
                self._change_sender(peer)
            self._not_audio = 0
            self._packets_until_fixed -= 1
        elif len(packet.payload) > _LONGEST_SIGNAL_BYTES:
            self._not_audio += 1
            if self._not_audio == _NOT_AUDIO_PACKETS:
                cause = f"payload type {packet.payload_type} is not a known format"
                self._listener.log_refusal(peer[0], self._leg.fail(Malformed(cause)))
        if self._call.is_behind(_MOST_BEHIND_S):
            self._drop(peer, "the daemon is behind")
        elif peer == self._sender:
            self._leg.take(self._receiver.push(packet))
            if dropped := self._receiver.dropped:
                self._receiver.dropped = 0
                self._drop(peer, "a second stream is sent to its port", dropped)

    def _change_sender(self, peer: Peer) -> None:
        if self._sender:
            self._finish_stream()
            self._leg.take([NewSource()])
            self._receiver = Receiver(self._expected.formats)
        self._sender, self._packets_until_fixed = peer, 0

    def _drop(self, peer: Peer, cause: object, count: int = 1) -> None:
        if not self._packets.dropped:
            call_id = self._call.latest.call_id
            self._listener.log_refusal(peer[0], f"call {call_id!r} drops packets: {cause}")
        self._packets.dropped += count


class Leases:
    """The calls that have leased a port through the control socket."""

    def __init__(self, ports: Ports, calls: Calls) -> None:
        self.ports, self._calls, self._listener = ports, calls, ports.listener
        self._inputs: dict[Leg, RtpInput] = {}

    def add(self, request: requests.Lease, actor: str) -> requests.Reply:
        formats = STATIC_FORMATS | ASTERISK_FORMATS
        formats |= {number: Format.parse(name) for number, name in request.formats.items()}
        self._listener.check_access_control(self._listener.settings)
        hosts = self._listener.peers or Peers(["127.0.0.0/8", "::1"])
        if request.peer:
            try:
                if request.peer not in hosts:
                    raise ValueError("it is not in rtp_peers")
                hosts = Peers([request.peer])
            except ValueError as error:
                raise StreamdError(f"peer: {error}") from None
        leg, expected = Leg(self._calls, actor), Expected(formats, hosts)
        with ExitStack() as undo:
            undo.callback(self.ports.give_back, port := self.ports.take())
            if agent := self.ports.take() if request.with_agent else None:
                undo.callback(self.ports.give_back, agent)
            leg.open(request.call_id, request.speaker_id, request.false_accept)
            undo.pop_all()
        self._inputs[leg] = RtpInput(leg, port, expected, self._listener)
        if agent and leg.call:
            RtpInput(AgentStream.of(self._calls, leg.call), agent, expected, self._listener)
            port.read_first = agent
        agent_port = agent.number if agent else None
        return requests.Reply(
            ok=True, host=self.ports.host, port=port.number, agent_port=agent_port
        )

    async def add_when_quiet(self, request: requests.Lease, actor: str) -> requests.Reply:
        await self.ports.wait_for(1 + request.with_agent)
        return self.add(request, actor)

    def tick(self) -> None:
        for leg, rtp in list(self._inputs.items()):
            if leg.is_silent(rtp.last_heard_at):
                self._listener.log_refusal(self.ports.host, leg.fail(TimeoutError()))
            if leg.is_over:
                self._give_back(self._inputs.pop(leg).port)

    def close(self) -> None:
        while self._inputs:
            self._give_back(self._inputs.popitem()[1].port)

    def _give_back(self, port: Port) -> None:
        if port.read_first:
            self.ports.give_back(port.read_first)
        self.ports.give_back(port)
