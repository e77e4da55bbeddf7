"""Transactions on SQLite or PostgreSQL. All that differs between the two is here."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy import URL, Connection
from sqlalchemy.exc import SQLAlchemyError

from streamd.base.errors import StreamdError

_LOCK_WAIT_S = 30
_ANSWER_S = 10
"""How long PostgreSQL may take over any statement but the wait for the write lock."""
_IDLE_WRITER_S = 15
"""After this, PostgreSQL takes the write lock from a node that has died or frozen."""
_ROOM_BYTES = 1 << 20  # more than one enrolment needs
_PRAGMAS = ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON", "secure_delete = ON")


class Database:
    """Safe to share between threads, and to open from several processes."""

    def __init__(self, place: Path | str) -> None:
        """A file, or a postgresql:// URL."""
        self._file = place if isinstance(place, Path) else None
        self._closing = threading.Event()
        if isinstance(place, Path):
            if not place.exists():  # closing a file would drop this process's locks on it
                place.touch(mode=0o600)
            self.name, url = str(place), URL.create("sqlite", database=str(place))
            options = {"timeout": _LOCK_WAIT_S}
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
            pool_pre_ping=not self._file,
        )
        if self._file:
            sqlalchemy.event.listen(self._engine, "connect", _prepare_sqlite)
        else:
            sqlalchemy.event.listen(self._engine, "do_connect", self._connect_postgres)

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[Connection]:
        """There is one writer at a time, so that the header's counters give changes an order."""
        with self._connected() as connection:
            if self._file:
                connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
            elif write:
                _begin_postgres_write(connection)
            else:
                connection.exec_driver_sql("BEGIN ISOLATION LEVEL REPEATABLE READ")
            yield connection
            connection.exec_driver_sql("COMMIT")

    def check_writable(self) -> None:
        """Fails if the file has no room to grow, or if the server is read-only. Changes nothing."""
        if not self._file:
            with self._connected() as connection:
                connection.exec_driver_sql("UPDATE header SET format = format WHERE false")
            return
        try:
            with tempfile.TemporaryFile(dir=self._file.parent) as probe:
                # Past the store's own size, so that a limit on the size of a file shows too.
                probe.seek(self._file.stat().st_size)
                probe.write(bytes(_ROOM_BYTES))
        except OSError as error:
            raise StreamdError(f"{self.name}: {error.strerror}", "store") from None

    def scrub(self) -> None:
        """Takes erased rows out of SQLite's log. While a backup reads it, they stay."""
        if self._file:
            with self._connected() as connection:
                connection.exec_driver_sql("PRAGMA busy_timeout = 2000")  # writers wait meanwhile
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {1000 * _LOCK_WAIT_S}")

    def close(self) -> None:
        """Threads that are waiting for PostgreSQL get an error."""
        self._closing.set()
        self._engine.dispose()

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except SQLAlchemyError as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise StreamdError(f"{self.name}: {cause}", "store") from None

    def _connect_postgres(self, _dialect: object, _record: object, args: Any, options: Any) -> Any:
        from streamd.store.postgres import ImpatientConnection

        if self._closing.is_set():
            raise StreamdError(f"{self.name} has been closed", "store")
        connection = ImpatientConnection.connect(*args, **options)
        connection.limit_s, connection.closing = _ANSWER_S, self._closing
        return connection


def _begin_postgres_write(connection: Connection) -> None:
    limits_s = {
        "lock_timeout": _LOCK_WAIT_S,
        "idle_in_transaction_session_timeout": _IDLE_WRITER_S,
        # A node that vanishes in the middle of a statement does not count as idle.
        "tcp_user_timeout": _IDLE_WRITER_S,
        "tcp_keepalives_idle": 5,
        "tcp_keepalives_interval": 5,
    }
    settings = "".join(f"; SET LOCAL {name} = '{value}s'" for name, value in limits_s.items())
    connection.exec_driver_sql(f"BEGIN{settings}")
    driver: Any = connection.connection.driver_connection
    driver.limit_s = _LOCK_WAIT_S + _ANSWER_S
    try:
        connection.exec_driver_sql("SELECT pg_advisory_xact_lock(8000)")
    finally:
        driver.limit_s = _ANSWER_S


def _prepare_sqlite(connection: Any, _: object) -> None:
    # Otherwise one damaged id would fail every query that lists its row.
    connection.text_factory = lambda data: data.decode(errors="replace")
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
