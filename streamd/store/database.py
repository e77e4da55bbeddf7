"""Transactions on SQLite or PostgreSQL. All that differs between the two is here."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy import URL, Connection
from sqlalchemy.exc import SQLAlchemyError

from streamd.errors import StreamdError

_READ = {"sqlite": ["BEGIN"], "postgresql": ["BEGIN ISOLATION LEVEL REPEATABLE READ"]}
# One writer at a time, so that the counters in the header give changes an order.
_WRITE = {
    "sqlite": ["BEGIN IMMEDIATE"],
    "postgresql": ["BEGIN", "SET LOCAL lock_timeout = '30s'", "SELECT pg_advisory_xact_lock(8000)"],
}
_PRAGMAS = ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON", "secure_delete = ON")


class Database:
    """Safe to share between threads, and to open from several processes."""

    def __init__(self, place: Path | str) -> None:
        """A file, or a postgresql:// URL."""
        if isinstance(place, Path):
            if not place.exists():  # closing a file would drop this process's locks on it
                place.touch(mode=0o600)
            self.name, url = str(place), URL.create("sqlite", database=str(place))
            options = {"timeout": 30}
        else:
            try:
                url = sqlalchemy.make_url(place).set(drivername="postgresql+psycopg")
            except (SQLAlchemyError, ValueError):
                raise StreamdError("database is not a valid URL", "store") from None
            self.name = f"the PostgreSQL database {url.database}"
            options = {"connect_timeout": 5, "tcp_user_timeout": 10_000}
        self._engine = sqlalchemy.create_engine(
            url,
            connect_args=options,
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
            pool_pre_ping=isinstance(place, str),
        )
        if isinstance(place, Path):
            sqlalchemy.event.listen(self._engine, "connect", _prepare_sqlite)

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[Connection]:
        with self._connected() as connection:
            for statement in (_WRITE if write else _READ)[self._engine.name]:
                connection.exec_driver_sql(statement)
            yield connection
            connection.exec_driver_sql("COMMIT")

    def scrub(self) -> None:
        """Takes erased rows out of SQLite's log. While a backup reads it, they stay."""
        if self._engine.name == "sqlite":
            with self._connected() as connection:
                connection.exec_driver_sql("PRAGMA busy_timeout = 2000")  # writers wait meanwhile
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
                connection.exec_driver_sql("PRAGMA busy_timeout = 30000")

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except SQLAlchemyError as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise StreamdError(f"{self.name}: {cause}", "store") from None


def _prepare_sqlite(connection: Any, _: object) -> None:
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
