"""The UDP ports for RTP, and which of them is safe to give to a new stream.

A switch may go on sending after its call has ended here, or after a restart. A new call on that
port would be scored on the earlier caller's voice. So ports are bound and watched before they are
needed, and one is handed out only once it has been quiet.
"""

import asyncio
import ipaddress
import itertools
import socket
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress

from streamd.base.errors import StreamdError
from streamd.calls.live_call import LiveCall
from streamd.host.network import Listener, udp_socket
from streamd.ingress.batching import pause_until_next_batch
from streamd.wire.media import Malformed
from streamd.wire.rtp import Packet, is_in_sequence
from streamd.wire.srtp import Crypto, Decrypter

QUIET_S = 0.5  # well over the 200 ms of the longest packets
_UNBIND_AFTER_S = 10  # of quiet, which is longer than the interval between RTCP reports
_PATIENCE_S = 1.5  # for a port to become quiet, before a call is refused
_FEWEST_SPARES, _MOST_SPARES = 8, 256
_LONGEST_PACKET_BYTES = 1 << 16
_MOST_READS = 2000  # at a time, so that a flood cannot hold up the other calls
_REMEMBERED_STREAMS = 8  # for each port

Peer = tuple[str, int]
_Streams = dict[tuple[Peer, bytes], bytes]
"""The last sequence number by sender and SSRC, both as the bytes of the RTP header."""


class Port:
    """An even port for RTP and the next for RTCP. Without `on_packet`, packets are discarded."""

    def __init__(self, host: str, number: int, seen: _Streams) -> None:
        self.number, self._seen = number, seen
        self.on_packet: Callable[[bytes, Peer, bool], None] | None = None
        """Takes a datagram, its sender, and whether it came to the RTP port."""
        self.on_unauthentic: Callable[[Peer, Malformed], None] | None = None
        self._decrypter: Decrypter | None = None
        self.call: LiveCall | None = None
        self.read_first: Port | None = None
        """The agent's port of the same call, whose audio is needed before the caller's."""
        self.quiet_since, self.has_received = time.monotonic(), False
        self._earlier: _Streams = {}
        self._sockets: list[socket.socket] = []
        with ExitStack() as failed:
            for port in (number, number + 1):
                self._sockets.append(failed.enter_context(udp_socket(host)))
                self._sockets[-1].setblocking(False)
                self._sockets[-1].bind((host, port))
            failed.pop_all()
        self._sockets[0].setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._sockets[1], self._read, self._sockets[1])
        self._resume()

    def is_quiet_for(self, seconds: float) -> bool:
        return time.monotonic() - self.quiet_since >= seconds

    def use_key(self, crypto: Crypto | None) -> None:
        """SRTP is decrypted even while it is discarded, so that its count of packets is kept."""
        if not crypto:
            self._decrypter = None
        elif self._decrypter:
            self._decrypter.rekey(crypto)
        else:
            self._decrypter = Decrypter(crypto)

    def detach(self) -> None:
        self.on_packet = self.on_unauthentic = self.call = self.read_first = None

    def begin_lease(self) -> None:
        self._earlier = dict(self._seen)

    def is_left_over(self, packet: Packet, peer: Peer) -> bool:
        """Whether it continues a stream from before this lease, such as one that had paused."""
        if not self._earlier:
            return False
        stream = peer, packet.source.to_bytes(4)
        last = self._earlier.get(stream)
        if last is None or not is_in_sequence(int.from_bytes(last), packet.sequence):
            self._earlier.pop(stream, None)  # a sender with a fixed SSRC has started anew
            return False
        self._earlier[stream] = packet.sequence.to_bytes(2)
        return True

    def drain(self) -> None:
        """Reads all that has arrived, which batching would otherwise leave for later."""
        if self.read_first:
            self.read_first.drain()
        for _ in range(_MOST_READS):
            if not self._sockets or not self._read(self._sockets[0]):
                return

    def close(self) -> None:
        while self._sockets:
            self._loop.remove_reader(udp := self._sockets.pop())
            udp.close()

    def _read_batch(self) -> None:
        self.drain()
        if self._sockets:
            pause_until_next_batch(self.call, self._pause, self._resume)

    def _pause(self) -> None:
        self._loop.remove_reader(self._sockets[0])

    def _resume(self) -> None:
        if self._sockets:
            self._loop.add_reader(self._sockets[0], self._read_batch)

    def _read(self, udp: socket.socket) -> bool:
        try:
            data, address = udp.recvfrom(_LONGEST_PACKET_BYTES)
        except OSError:
            return False
        peer, is_rtp = address[:2], udp is self._sockets[0]
        self.quiet_since, self.has_received = time.monotonic(), True
        if is_rtp:
            self._seen[peer, data[8:12]] = data[2:4]
            if len(self._seen) > _REMEMBERED_STREAMS:
                del self._seen[next(iter(self._seen))]
        if self._decrypter:
            try:
                data = self._decrypter(data)
            except Malformed as error:
                if self.on_unauthentic:
                    self.on_unauthentic(peer, error)
                return True
        if self.on_packet:
            self.on_packet(data, peer, is_rtp)
        return True


class Ports:
    """Hands out the range's ports in turn, which leaves each unused for as long as possible."""

    def __init__(self, listener: Listener) -> None:
        self.listener, ports = listener, listener.address.ports
        self._unbound = deque(range(ports[0] + ports[0] % 2, ports[-1], 2))
        if not self._unbound:
            raise StreamdError("rtp needs an even port and the one after it for each stream")
        self.host = listener.settings.rtp_public_host or listener.address.host
        """The address that senders are told."""
        try:
            if ipaddress.ip_address(self.host).is_unspecified:
                raise ValueError("senders cannot be told to send to every interface")
        except ValueError as error:
            raise StreamdError(f"rtp_public_host must be this machine's address: {error}") from None
        # Not the whole range, so that several nodes on one machine can share it.
        self._spares_wanted = min(max(len(self._unbound) // 4, _FEWEST_SPARES), _MOST_SPARES)
        self._spares: list[Port] = []  # bound ahead of need
        self._used: list[Port] = []  # given back, or found to be receiving
        self._seen: defaultdict[int, _Streams] = defaultdict(dict)  # outlives a port's sockets
        with listener.binding():
            self._bind_spares(len(self._unbound))

    @property
    def has_any(self) -> bool:
        """Whether a port is free, or is likely to be in a moment."""
        return bool(self._spares) or any(port.is_quiet_for(QUIET_S) for port in self._used)

    def must_wait_for(self, count: int) -> bool:
        """Whether fewer than so many ports are quiet now, but more may be in a moment."""
        quiet = len(list(itertools.islice(self._quiet(), count)))
        return quiet < min(count, len(self._spares) + len(self._used))

    async def wait_for(self, count: int) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while self.must_wait_for(count) and time.monotonic() < deadline:
            await asyncio.sleep(QUIET_S / 10)

    def take(self) -> Port:
        if not (port := next(self._quiet(), None)):
            cause = "each is in use, or still receives an earlier call's packets"
            raise StreamdError(f"no RTP port is free: {cause}", "overloaded")
        (self._spares if port in self._spares else self._used).remove(port)
        port.begin_lease()
        self._top_up()
        return port

    def give_back(self, port: Port) -> None:
        port.detach()
        port.use_key(None)
        port.quiet_since = time.monotonic()
        self._used.append(port)

    def tick(self) -> None:
        self._used += [port for port in self._spares if port.has_received]
        self._spares = [port for port in self._spares if not port.has_received]
        for port in [port for port in self._used if port.is_quiet_for(_UNBIND_AFTER_S)]:
            self._used.remove(port)
            self._unbound.append(port.number)
            port.close()
        self._top_up()

    def close(self) -> None:
        for port in (*self._spares, *self._used):
            port.close()

    def _quiet(self) -> Iterator[Port]:
        """Those that have never received come first, and then the longest quiet."""
        for port in self._spares:
            if port.is_quiet_for(QUIET_S):
                port.drain()
                if not port.has_received:
                    yield port
        used = [*self._used, *(port for port in self._spares if port.has_received)]
        for port in sorted(used, key=lambda port: port.quiet_since):
            if not port.is_quiet_for(QUIET_S):
                return
            port.drain()
            if port.is_quiet_for(QUIET_S):
                yield port

    def _top_up(self) -> None:
        with suppress(OSError):  # other programs hold them, and they are tried again later
            self._bind_spares(min(len(self._unbound), _MOST_SPARES))

    def _bind_spares(self, attempts: int) -> None:
        """Raises the last failure if there is no spare at the end."""
        failure = None
        for _ in range(attempts):
            if len(self._spares) >= self._spares_wanted:
                break
            number = self._unbound.popleft()
            try:
                self._spares.append(Port(self.listener.address.host, number, self._seen[number]))
            except OSError as error:
                failure = error
                self._unbound.append(number)
        if failure and not self._spares:
            raise failure
