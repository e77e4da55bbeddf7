"""What every listener needs: its address, who may reach it, and limits on its connections."""

import ipaddress
import logging
import socket
import ssl
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings

log = logging.getLogger(__name__)

OPENING_S = 10
"""How long a new connection may take to say which call it brings."""
_SPARE_CONNECTIONS = 100


@dataclass(frozen=True)
class Address:
    host: str
    ports: range

    @classmethod
    def parse(cls, text: str) -> "Address":
        """From HOST:PORT or HOST:LOW-HIGH, which the settings have checked."""
        host, _, ports = text.rpartition(":")
        low, _, high = ports.partition("-")
        host = "127.0.0.1" if host == "localhost" else host.strip("[]")
        return cls(host, range(int(low), int(high or low) + 1))


class Listener:
    """A network listener's address, access rules and TLS. `name` is the setting that turns it on.

    Each protocol's module binds the socket itself, and asks this object whom to let in.
    """

    def __init__(
        self, name: str, settings: Settings, peers_key: str, count: Callable[[], None]
    ) -> None:
        self.name, self.address = name, Address.parse(getattr(settings, name))
        self._peers_key, self._count_refusal = peers_key, count
        self._rules: list[Callable[[Settings], None]] = []
        self._tls: list[ssl.SSLContext] = []
        self._connections, self._next_log_at, self._unlogged = 0, 0.0, 0
        self.settings, self.peers = settings, self._peers_in(settings)
        try:
            self.is_local = ipaddress.ip_address(self.address.host).is_loopback
        except ValueError as error:
            raise StreamdError(f"{name}: {error}") from None
        if not self.address.ports or self.address.ports[0] < 1 or self.address.ports[-1] > 65535:
            raise StreamdError(f"{name}: ports run from 1 to 65535, the lower first")

    def require(self, rule: Callable[[Settings], None]) -> None:
        """Runs a check of the settings now, and again before every reload."""
        rule(self.settings)
        self._rules.append(rule)

    def require_access_control(self, *others: str) -> None:
        """Beyond loopback, demands a list of peers or one of the settings named in `others`."""
        self.require(lambda settings: self.check_access_control(settings, *others))

    def check_access_control(self, settings: Settings, *others: str) -> None:
        keys = [*others, self._peers_key]
        if not self.is_local and not any(getattr(settings, key) for key in keys):
            needed = " or ".join(keys)
            raise StreamdError(f"{self.name} is bound beyond loopback, so it needs {needed}")

    def tls(self, authorities_key: str = "") -> ssl.SSLContext:
        """If the setting named by `authorities_key` is set, clients need a certificate too."""
        context = self._presenting(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        if authorities_key and self._trust(context, authorities_key):
            context.verify_mode = ssl.CERT_REQUIRED
            context.sslobject_class = _telling(partial(self.log_refusal, "a TLS client"))
        return context

    def client_tls(self, authorities_key: str) -> ssl.SSLContext:
        """For connections that we open. It trusts those authorities, or else the system's."""
        context = self._presenting(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        if not self._trust(context, authorities_key):
            context.load_default_certs()
        return context

    def prepare(self, settings: Settings) -> Callable[[], None]:
        """Checks new settings, and returns what applies them. Open connections stay."""
        peers = self._peers_in(settings)
        for rule in self._rules:
            rule(settings)
        if self._tls:
            _with_certificate(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), settings)

        def apply() -> None:
            self.settings, self.peers = settings, peers
            for context in self._tls:
                _with_certificate(context, settings)

        return apply

    def allows(self, host: str) -> bool:
        if self.peers and host not in self.peers:
            self.log_refusal(host, "not an allowed peer")
            return False
        return True

    def admit(self, host: str) -> bool:
        """Whether a new connection may stay. If so, call `release` when it closes."""
        if self._connections >= self.settings.max_calls + _SPARE_CONNECTIONS:
            self.log_refusal(host, f"{self._connections} connections are open already")
        elif self.allows(host):
            self._connections += 1
            return True
        return False

    def release(self) -> None:
        self._connections -= 1

    def log_refusal(self, host: str, cause: object) -> None:
        """Counts it in the metrics. At most twenty are logged a second, to spare the disk."""
        self._count_refusal()
        now = time.monotonic()
        if self._next_log_at > now:
            self._unlogged += 1
            return
        more = f" ({self._unlogged} earlier lines were left out)" if self._unlogged else ""
        self._next_log_at, self._unlogged = max(self._next_log_at, now - 1) + 0.05, 0
        log.warning("%s from %s: %s%s", self.name, host, cause, more)

    @contextmanager
    def binding(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StreamdError(f"{self.name} cannot listen: {error.strerror or error}") from None
        log.info("%s listens on %s, port %d", self.name, self.address.host, self.address.ports[0])

    def _presenting(self, context: ssl.SSLContext) -> ssl.SSLContext:
        """Gives it our certificate, now and at every reload."""
        self._tls.append(_with_certificate(context, self.settings))
        return context

    def _trust(self, context: ssl.SSLContext, authorities_key: str) -> bool:
        """Returns whether the setting names any authorities."""
        if path := getattr(self.settings, authorities_key):
            try:
                context.load_verify_locations(path)
            except OSError as error:
                raise StreamdError(f"{authorities_key} cannot be used: {error}") from None
        return bool(path)

    def _peers_in(self, settings: Settings) -> "Peers":
        try:
            return Peers(getattr(settings, self._peers_key))
        except ValueError as error:
            raise StreamdError(f"{self._peers_key}: {error}") from None


class Peers:
    """A set of IP addresses, given as single addresses and networks."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._networks = [ipaddress.ip_network(text, strict=False) for text in texts]

    def __bool__(self) -> bool:
        return bool(self._networks)

    def __contains__(self, host: object) -> bool:
        address = _address(str(host))
        return any(address in network for network in self._networks)


def plain_address(host: str) -> str:
    """One spelling for each IP address, so that they can be compared. ValueError if it is none."""
    return str(_address(host))


def udp_socket(host: str) -> socket.socket:
    """An unbound socket of this address's family."""
    return socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    address = ipaddress.ip_address(host.partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address


def _telling(on_failure: Callable[[ssl.SSLError], None]) -> type[ssl.SSLObject]:
    """asyncio drops a connection whose handshake fails without a word."""

    class Telling(ssl.SSLObject):
        def do_handshake(self) -> None:
            try:
                super().do_handshake()
            except ssl.SSLError as error:
                if not isinstance(error, ssl.SSLWantReadError | ssl.SSLWantWriteError):
                    on_failure(error)
                raise

    return Telling


def _with_certificate(context: ssl.SSLContext, settings: Settings) -> ssl.SSLContext:
    if not settings.tls_certificate:
        raise StreamdError("TLS needs tls_certificate")
    try:
        context.load_cert_chain(settings.tls_certificate, settings.tls_key or None, password="")
    except OSError as error:
        raise StreamdError(f"tls_certificate or tls_key cannot be used: {error}") from None
    return context
