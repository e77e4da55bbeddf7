"""The store's keys: one on each line of a file, the newest first."""

import base64
import hashlib
import os
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from streamd.base.errors import StreamdError
from streamd.base.files import write_whole

ID_LENGTH = 8
_NONCE_END = ID_LENGTH + 12


class Keyring:
    """What is sealed is the key's id, a nonce, and AES-256-GCM's output."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._keys: dict[str, AESGCM] = {}

    def newest(self) -> str:
        self._read()
        return next(iter(self._keys))

    def add(self) -> None:
        older = self.path.read_bytes() if self.path.exists() else b""
        write_whole(self.path, base64.b64encode(os.urandom(32)) + b"\n" + older)

    def seal(self, key_id: str, data: bytes, *names: str) -> bytes:
        """It opens only under the same `names`."""
        nonce = os.urandom(_NONCE_END - ID_LENGTH)
        return key_id.encode() + nonce + self._key(key_id).encrypt(nonce, data, _joined(names))

    def open(self, sealed: bytes, *names: str) -> bytes:
        key = self._key(sealed[:ID_LENGTH].decode("ascii", "replace"))
        try:
            return key.decrypt(sealed[ID_LENGTH:_NONCE_END], sealed[_NONCE_END:], _joined(names))
        except (InvalidTag, ValueError):
            message = f"the stored {names[-1]} is damaged, or was made for another speaker"
            raise StreamdError(message, "store") from None

    def _key(self, key_id: str) -> AESGCM:
        if key_id not in self._keys:
            self._read()  # it may have been rotated
        if key_id not in self._keys:
            raise StreamdError(f"{self.path} is the wrong key: the data needs {key_id}", "store")
        return self._keys[key_id]

    def _read(self) -> None:
        if not self.path.exists():
            raise StreamdError(f"the store's key, {self.path}, is missing", "store")
        try:
            lines = self.path.read_text(encoding="utf-8-sig").split()
            secrets = [base64.b64decode(line, validate=True) for line in lines]
        except ValueError:
            secrets = []
        if {len(secret) for secret in secrets} != {32}:
            raise StreamdError(f"{self.path} is not a key: a line is 32 bytes in base64", "store")
        self._keys = {hashlib.sha256(s).hexdigest()[:ID_LENGTH]: AESGCM(s) for s in secrets}


def _joined(names: tuple[str, ...]) -> bytes:
    return "\0".join(names).encode()
