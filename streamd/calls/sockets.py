"""Binds ZeroMQ sockets: the owner's, those that a group may read, and those behind CURVE."""

from pathlib import Path

import zmq
import zmq.asyncio
from zmq.auth.asyncio import AsyncioAuthenticator

from streamd.base.errors import StreamdError
from streamd.base.home import Home
from streamd.base.settings import Settings
from streamd.host.access import Keys
from streamd.host.network import Address
from streamd.wire.keepalive import keep_alive

_DOMAIN = "streamd"


class Sockets:
    def __init__(self, settings: Settings, keys: Keys) -> None:
        self.context, self.keys, self.settings = zmq.asyncio.Context(), keys, settings
        self.context.linger = 1000
        self._authenticator: AsyncioAuthenticator | None = None
        self._admitted: set[str] = set()
        if bool(settings.control_tcp) != bool(settings.feed_tcp):
            raise StreamdError("control_tcp and feed_tcp are needed together")
        if settings.shared_folder and Home.find(settings.shared_folder) == settings.folder:
            raise StreamdError("shared_folder must not be the state folder")

    def bind_own(self, socket: zmq.asyncio.Socket, name: str) -> None:
        self._bind(socket, self.settings.folder.endpoint(name), "the state folder")

    def bind_shared(self, socket: zmq.asyncio.Socket, name: str) -> None:
        folder = Home.find(self.settings.shared_folder)
        if not folder.path.exists():
            folder.path.mkdir()
            folder.path.chmod(0o750)
        self._bind(socket, folder.endpoint(name), "shared_folder")
        Path(folder.path, name).chmod(0o660)

    def bind_curve(self, socket: zmq.asyncio.Socket, setting: str) -> None:
        # Without an authenticator, CURVE lets in whoever knows the server's public key.
        if not self._authenticator:
            self._authenticator = AsyncioAuthenticator(self.context)
            self._authenticator.configure_curve_callback(_DOMAIN, self)
            self._authenticator.start()
        address = Address.parse(getattr(self.settings, setting))
        socket.curve_secretkey, socket.curve_server = self.keys.server_secret(), True
        socket.zap_domain, socket.ipv6 = _DOMAIN.encode(), ":" in address.host
        keep_alive(socket)
        host = f"[{address.host}]" if ":" in address.host else address.host
        self._bind(socket, f"tcp://{host}:{address.ports[0]}", setting)

    def callback(self, _domain: str, key: bytes) -> bool:
        """Whether a client's key is known. ZeroMQ's authenticator calls this by name."""
        if is_known := self.keys.by_public_key(key.decode()) is not None:
            self._admitted.add(f"curve {key.decode()}")
        return is_known

    def forget_revoked(self) -> bool:
        """Whether a key that was let in has been revoked since this was last asked."""
        revoked = self._admitted and self._admitted - self.keys.senders().keys()
        self._admitted -= revoked
        return bool(revoked)

    def close(self) -> None:
        if self._authenticator:
            self._authenticator.stop()
        self.context.destroy()

    def _bind(self, socket: zmq.asyncio.Socket, endpoint: str, name: str) -> None:
        try:
            socket.bind(endpoint)
        except zmq.ZMQError as error:
            socket.close(0)
            raise StreamdError(f"{name} cannot listen: {error}") from None
