"""UDP ports for RTP, each leased to one stream."""

import asyncio
import ipaddress
import itertools
import socket
import time
from collections.abc import Callable, Container, Mapping
from contextlib import ExitStack

from streamd.daemon.calls import Calls
from streamd.daemon.live_call import LiveCall
from streamd.errors import StreamdError
from streamd.ingress.batching import pause_until_next_batch
from streamd.ingress.leg import Leg
from streamd.ingress.network import Listener, Peers
from streamd.wire import requests
from streamd.wire.media import Format, Malformed
from streamd.wire.rtp import ASTERISK_FORMATS, STATIC_FORMATS, Receiver, parse_packet

_MOST_BEHIND_S = 120  # UDP cannot be slowed, so past this much waiting audio it is dropped
_LONGEST_PACKET_BYTES = 1 << 16
_NOT_AUDIO_PACKETS = 250  # in a row, before the call ends for its unknown codec
_LONGEST_SIGNAL_BYTES = 16  # comfort noise and telephone events are shorter than any audio

Peer = tuple[str, int]


class Port:
    """An even port for RTP and the next for RTCP. Without `on_packet`, packets are discarded."""

    def __init__(self, host: str, number: int) -> None:
        self.number = number
        self.on_packet: Callable[[bytes, Peer, bool], None] | None = None
        self._sockets: list[socket.socket] = []
        with ExitStack() as failed:
            for port in (number, number + 1):
                family = socket.AF_INET6 if ":" in host else socket.AF_INET
                self._sockets.append(failed.enter_context(socket.socket(family, socket.SOCK_DGRAM)))
                self._sockets[-1].setblocking(False)
                self._sockets[-1].bind((host, port))
            failed.pop_all()
        self._sockets[0].setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
        self.call: LiveCall | None = None
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._sockets[1], self._read, self._sockets[1])
        self._resume()

    def drain(self) -> None:
        """Takes what has arrived, as signalling may overtake the last packets."""
        for _ in range(2000):
            if not self._sockets or not self._read(self._sockets[0]):
                return

    def close(self) -> None:
        while self._sockets:
            self._loop.remove_reader(udp := self._sockets.pop())
            udp.close()

    def _wake(self) -> None:
        self.drain()
        if self._sockets:
            pause_until_next_batch(
                self.call, lambda: self._loop.remove_reader(self._sockets[0]), self._resume
            )

    def _resume(self) -> None:
        if self._sockets:
            self._loop.add_reader(self._sockets[0], self._wake)

    def _read(self, udp: socket.socket) -> bool:
        try:
            data, peer = udp.recvfrom(_LONGEST_PACKET_BYTES)
        except OSError:
            return False
        if self.on_packet:
            self.on_packet(data, peer[:2], udp is self._sockets[0])
        return True


class Inlet:
    """Feeds a leg from a port. The first allowed address to send audio is the call's."""

    def __init__(
        self,
        leg: Leg,
        port: Port,
        formats: Mapping[int, Format],
        peers: Container[str],
        listener: Listener,
    ) -> None:
        assert leg.call is not None
        self.port, self.heard = port, time.monotonic()
        self._leg, self._call, self._peers, self._listener = leg, leg.call, peers, listener
        self._receiver = Receiver(formats)
        self._peer: Peer | None = None
        self._not_audio = 0
        port.on_packet, port.call = self._receive, self._call
        self._call.before_end = self.flush

    def renew(self, formats: Mapping[int, Format], peers: Container[str]) -> None:
        """After a new offer the audio may come from another address."""
        self._receiver.formats, self._peers, self._peer = formats, peers, None
        self.heard = time.monotonic()

    def flush(self) -> None:
        self.port.drain()
        self._leg.take(self._receiver.finish())
        self._call.packets.lost += self._receiver.lost
        self._receiver.lost = 0

    def stop(self) -> None:
        self.flush()
        self._call.doubt()
        self.port.on_packet = self.port.call = None

    def _receive(self, data: bytes, peer: Peer, is_rtp: bool) -> None:
        if not is_rtp:
            if self._peer and peer[0] == self._peer[0]:
                self.heard = time.monotonic()
            return
        if peer != self._peer and (self._peer or peer[0] not in self._peers):
            return self._drop(peer, "not the call's address")
        try:
            packet = parse_packet(data)
        except Malformed as error:  # keep-alives look like this too, so the call goes on
            return self._drop(peer, error)
        self.heard = time.monotonic()
        if packet and packet.payload_type in self._receiver.formats:
            self._peer, self._not_audio = peer, 0
        elif packet and len(packet.payload) > _LONGEST_SIGNAL_BYTES:
            self._not_audio += 1
            if self._not_audio == _NOT_AUDIO_PACKETS:
                cause = f"payload type {packet.payload_type} is not a known format"
                self._listener.log_refusal(peer[0], self._leg.fail(Malformed(cause)))
        if packet and self._call.is_behind(_MOST_BEHIND_S):
            self._drop(peer, "the daemon is behind")
        elif packet and self._peer:
            self._leg.take(self._receiver.push(packet))

    def _drop(self, peer: Peer, cause: object) -> None:
        if not self._call.packets.dropped:
            call_id = self._call.latest.call_id
            self._listener.log_refusal(peer[0], f"call {call_id!r} drops packets: {cause}")
        self._call.packets.dropped += 1


class Ports:
    """The range of ports, and the leases that the control socket has made."""

    def __init__(self, listener: Listener, calls: Calls) -> None:
        self.listener, self._calls, settings = listener, calls, listener.settings
        ports = self.listener.address.ports
        self._numbers = range(ports[0] + ports[0] % 2, ports[-1], 2)
        if not self._numbers:
            raise StreamdError("rtp needs an even port and the one after it for each stream")
        # Going round gives the last call's stragglers time to stop.
        self._turns = itertools.cycle(self._numbers)
        self._leases: dict[Leg, Inlet] = {}
        self.host = settings.rtp_public_host or self.listener.address.host
        if not settings.siprec and not settings.siprec_tls:
            listener.require_access_control()
        try:
            if ipaddress.ip_address(self.host).is_unspecified:
                raise ValueError("senders cannot be told to send to every interface")
        except ValueError as error:
            raise StreamdError(f"rtp_public_host must be this machine's address: {error}") from None
        with self.listener.binding():
            self.take().close()

    def take(self) -> Port:
        failure = None
        for number in itertools.islice(self._turns, len(self._numbers)):
            try:
                return Port(self.listener.address.host, number)
            except OSError as error:
                failure = error
        raise StreamdError(f"no RTP port is free: {failure}", "overloaded")

    def lease(self, request: requests.Lease, actor: str) -> int:
        formats = STATIC_FORMATS | ASTERISK_FORMATS
        formats |= {number: Format.parse(name) for number, name in request.formats.items()}
        self.listener.check_access_control(self.listener.settings)
        peers = self.listener.peers or Peers(["127.0.0.0/8", "::1"])
        if request.peer:
            try:
                if request.peer not in peers:
                    raise ValueError("it is not in rtp_peers")
                peers = Peers([request.peer])
            except ValueError as error:
                raise StreamdError(f"peer: {error}") from None
        leg, port = Leg(self._calls, actor), self.take()
        try:
            leg.open(request.call_id, request.speaker_id, request.false_accept)
        except StreamdError:
            port.close()
            raise
        self._leases[leg] = Inlet(leg, port, formats, peers, self.listener)
        return port.number

    def tick(self) -> None:
        for leg, inlet in list(self._leases.items()):
            if leg.is_silent(inlet.heard):
                self.listener.log_refusal(self.host, leg.fail(TimeoutError()))
            if leg.is_over:
                self._leases.pop(leg).port.close()

    def close(self) -> None:
        while self._leases:
            self._leases.popitem()[1].port.close()
