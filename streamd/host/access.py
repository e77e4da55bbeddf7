"""Who may do what over the network: client keys, each with a role."""

import hashlib
import logging
import os
import pwd
import re
import secrets
from dataclasses import dataclass
from enum import Enum
from functools import cache
from pathlib import Path

import msgspec
import zmq

from streamd.base.errors import StreamdError
from streamd.base.files import write_whole
from streamd.base.home import Home
from streamd.wire import requests

log = logging.getLogger(__name__)


class Role(Enum):
    read = 1
    audit = 2
    calls = 3
    manage = 4

    def includes(self, other: "Role") -> bool:
        return other in (self, Role.read) or self is Role.manage


@dataclass(frozen=True)
class Sender:
    name: str
    role: Role

    def permit(self, kind: type) -> None:
        if not self.role.includes(needed := role_for(kind)):
            message = f"this needs the role {needed.name}, and {self.name} has {self.role.name}"
            raise StreamdError(message, "forbidden")


def user_name(uid: int | None = None) -> str:
    """Of a local user, by default this process's."""
    uid = os.getuid() if uid is None else uid
    try:
        return f"user {pwd.getpwuid(uid).pw_name}"
    except KeyError:
        return f"user {uid}"


@cache
def role_for(kind: type) -> Role:
    if issubclass(kind, requests.CallRequest):
        return Role.calls
    if kind is requests.Audit:
        return Role.audit
    return Role.read if issubclass(kind, requests.StateRequest) else Role.manage


class ClientKey(msgspec.Struct):
    """What a client keeps. The daemon has none of its secrets."""

    name: str
    role: str
    server_key: str
    public_key: str
    secret_key: str
    token: str


class _Known(msgspec.Struct):
    role: str
    public_key: str
    token_sha256: str


class Keys:
    """A file for each key. A change holds from the next request on."""

    def __init__(self, home: Home) -> None:
        self._folder, self._seen = home.path / "keys", -1
        self._senders: dict[str, Sender] = {}

    def server_secret(self) -> bytes:
        path = self._folder / "server.secret"
        if not path.exists():
            write_whole(path, zmq.curve_keypair()[1])
        return path.read_bytes()

    def add(self, name: str, role: Role) -> ClientKey:
        if (path := self._path(name)).exists():
            raise StreamdError(f"there is a key named {name} already; revoke it first")
        server = zmq.curve_public(self.server_secret()).decode()
        public, secret = (key.decode() for key in zmq.curve_keypair())
        token = secrets.token_urlsafe(32)
        write_whole(path, msgspec.json.encode(_Known(role.name, public, _digest(token))))
        return ClientKey(name, role.name, server, public, secret, token)

    def revoke(self, name: str) -> None:
        if not self._path(name).exists():
            raise StreamdError(f"there is no key named {name}")
        self._path(name).unlink()

    def senders(self) -> dict[str, Sender]:
        """By public key, and by the digest of the token."""
        changed = self._folder.stat().st_mtime_ns if self._folder.exists() else 0
        if changed != self._seen:
            self._seen = changed
            self.read()
        return self._senders

    def read(self) -> None:
        self._senders = {}
        for path in sorted(self._folder.glob("*.json")):
            try:
                known = msgspec.json.decode(path.read_bytes(), type=_Known)
                sender = Sender(f"key {path.stem}", Role[known.role])
            except (OSError, KeyError, msgspec.DecodeError) as error:
                log.error("%s lets nobody in: %s", path, error)
            else:
                self._senders |= {f"curve {known.public_key}": sender, known.token_sha256: sender}

    def by_public_key(self, key: str) -> Sender | None:
        return self.senders().get(f"curve {key}")

    def by_token(self, token: str) -> Sender | None:
        return self.senders().get(_digest(token))

    def _path(self, name: str) -> Path:
        if not re.fullmatch(r"\w[\w.@-]{0,63}", name):
            raise StreamdError("a key's name is up to 64 letters, digits, and any of _ . @ -")
        return self._folder / f"{name}.json"


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
