"""A database together with its key. The other modules here work inside its transactions."""

import hmac
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

import sqlalchemy
from sqlalchemy import Connection, Row, Table

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.store import schema
from streamd.store.database import Database
from streamd.store.keyring import Keyring
from streamd.store.schema import header

_KEY_FILE = "store.key"
# Building a statement costs more than SQLite takes to run it, so the common ones are built once.
_HEADER = header.select()
_COUNT = {
    name: header.update().values({name: header.c[name] + 1}).returning(header.c[name])
    for name in ("changes", "claims")
}
_insertion = cache(Table.insert)


class Transaction:
    def __init__(self, connection: Connection, keyring: Keyring) -> None:
        self.execute, self.scalar, self.keyring = connection.execute, connection.scalar, keyring
        self.has_erased = False

    @cached_property
    def header(self) -> Row[Any]:
        """As it was when first read."""
        return self.execute(_HEADER).one()

    @cached_property
    def pepper(self) -> bytes:
        return self.keyring.open(self.header.pepper, "header")

    def check_key(self) -> None:
        """Fails if the key file does not fit the store."""
        self.tag("")

    def seal(self, data: bytes, *names: str) -> bytes:
        return self.keyring.seal(self.header.key, data, *names)

    def tag(self, speaker_id: str) -> str:
        """Stands for the id where it may not be kept. Without the key it tells nothing."""
        return "~" + hmac.digest(self.pepper, speaker_id.encode(), "sha256")[:16].hex()

    def count(self, counter: str = "changes") -> int:
        """Raises a counter in the header, which every daemon on this store polls."""
        return int(self.execute(_COUNT[counter]).scalar_one())

    def insert(self, table: Table, *rows: Mapping[str, Any]) -> None:
        if rows:
            self.execute(_insertion(table), rows)


class Vault:
    def __init__(self, place: Path | str, keyring: Keyring, makes_key: bool = False) -> None:
        self._database, self.keyring = Database(place), keyring
        self.name, self.close = self._database.name, self._database.close
        self.scrub, self.check_writable = self._database.scrub, self._database.check_writable
        try:
            self._bring_up_to_date(makes_key)
            with self.read() as transaction:
                transaction.check_key()
        except BaseException:
            self.close()
            raise

    @classmethod
    def of(cls, settings: Settings, must_exist: bool = False, makes_key: bool = True) -> Self:
        """The site's store, which is made on first use."""
        home, credentials = settings.folder, os.environ.get("CREDENTIALS_DIRECTORY")
        home.create()
        key = own = home.path / _KEY_FILE
        if settings.key_file:
            key = Path(settings.key_file).expanduser()
        elif credentials and Path(credentials, _KEY_FILE).exists():
            key = Path(credentials, _KEY_FILE)
        file = home.path / "voiceprints.db"
        if must_exist and not settings.database and not file.exists():
            raise StreamdError(f"there is no store in {home.path}", "store")
        return cls(settings.database or file, Keyring(key), makes_key and key == own)

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with self._database.transaction() as connection:
            yield Transaction(connection, self.keyring)

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        with self._database.transaction(write=True) as connection:
            yield (transaction := Transaction(connection, self.keyring))
        if transaction.has_erased:
            self.scrub()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _bring_up_to_date(self, makes_key: bool) -> None:
        latest = 1 + len(schema.MIGRATIONS)
        with self._database.transaction() as connection:
            if self._format(connection) == latest:
                return
        with self._database.transaction(write=True) as connection:
            if (found := self._format(connection)) is None:
                return self._create(connection, latest, makes_key)
            if found > latest:
                raise StreamdError(f"{self.name} was written by a newer streamd", "store")
            for migrate in schema.MIGRATIONS[found - 1 :]:
                migrate(connection)
            connection.execute(header.update().values(format=latest))

    def _format(self, connection: Connection) -> int | None:
        if not (tables := sqlalchemy.inspect(connection).get_table_names()):
            return None
        if header.name not in tables:
            raise StreamdError(f"{self.name} holds tables that are not streamd's", "store")
        return int(connection.execute(sqlalchemy.select(header.c.format)).scalar_one())

    def _create(self, connection: Connection, latest: int, makes_key: bool) -> None:
        if makes_key and not self.keyring.path.exists():
            self.keyring.add()
        key = self.keyring.newest()
        pepper = self.keyring.seal(key, os.urandom(32), "header")
        schema.create(connection)
        row = {"format": latest, "key": key, "pepper": pepper, "changes": 0, "claims": 0}
        connection.execute(header.insert(), row)
