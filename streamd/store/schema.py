"""The tables, and the steps from each format to the next. Times are seconds since 1970."""

from collections.abc import Callable

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

_TABLES = MetaData()


def _owner() -> Column[int]:
    return Column(
        "serial", BigInteger, ForeignKey("voices.serial", ondelete="CASCADE"), primary_key=True
    )


header = Table(  # one row
    "header",
    _TABLES,
    Column("format", Integer, nullable=False),
    Column("key", Text, nullable=False),  # the id of the key that seals
    Column("pepper", LargeBinary, nullable=False),  # sealed; it makes tags of speaker ids
    Column("changes", BigInteger, nullable=False),  # counts the writes to voices and erasures
    Column("claims", BigInteger, nullable=False),
)
voices = Table(
    "voices",
    _TABLES,
    Column("serial", BigInteger, primary_key=True, autoincrement=False),  # new at each enrolment
    Column("kind", Text, nullable=False),
    Column("id", Text, nullable=False),  # for a speaker, the key of a `Person`
    Column("enrolled", Double, nullable=False),
    Column("used", Double, nullable=False),
    Column("is_erased", Boolean, nullable=False),  # after it has expired
    Column("speech_s", Double, nullable=False),
    Column("consent", Text),
    Column("note", Text),
    Column("call_id", Text),
    Column("account", Text),  # the speaker id of a further holder, or the one an agent is linked to
    UniqueConstraint("kind", "id"),
    Index("ix_voices_kind", "kind", "is_erased", "serial"),
)
speech = Table("speech", _TABLES, _owner(), Column("sealed", LargeBinary, nullable=False))
parts = Table(
    "parts",
    _TABLES,
    _owner(),
    Column("model", Text, primary_key=True),
    Column("written", BigInteger, nullable=False),
    Column("sealed", LargeBinary, nullable=False),
    Index("ix_parts_model", "model", "written", "serial"),
)
erasures = Table(
    "erasures",
    _TABLES,
    Column("tag", Text, primary_key=True),
    Column("erased", Double, nullable=False),
    Column("is_deleted", Boolean, nullable=False),
    Column("is_opted_out", Boolean, nullable=False),
)
audit = Table(
    "audit",
    _TABLES,
    Column("entry", Text, primary_key=True),  # sorts by time
    Column("time", Double, nullable=False, index=True),
    Column("action", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("speaker_id", Text, index=True),
    Column("call_id", Text),
    Column("model", Text),
    Column("outcome", Text),
    Column("note", Text),
    Column("holder", Text),
    Column("other_id", Text),  # an agent, or another speaker id that has the same voice
)
claims = Table(
    "claims",
    _TABLES,
    Column("number", BigInteger, primary_key=True, autoincrement=False),
    Column("call_id", Text, nullable=False),
    Column("speaker_id", Text, nullable=False),
    Column("false_accept", Double),
    Column("actor", Text, nullable=False),
    Column("expires", Double, nullable=False),
)


def _index_where_set(column: Column[str]) -> Index:
    is_set = column.is_not(None)
    name = f"ix_{column.table.name}_{column.name}"
    return Index(name, column, sqlite_where=is_set, postgresql_where=is_set)


_BY_ACCOUNT, _BY_OTHER_ID = _index_where_set(voices.c.account), _index_where_set(audit.c.other_id)

create = _TABLES.create_all


def _add_holders_and_agents(connection: Connection) -> None:
    for table, column in (("voices", "account"), ("audit", "holder"), ("audit", "other_id")):
        connection.exec_driver_sql(f"ALTER TABLE {table} ADD COLUMN {column} TEXT")
    _BY_ACCOUNT.create(connection)
    _BY_OTHER_ID.create(connection)


MIGRATIONS: list[Callable[[Connection], None]] = [_add_holders_and_agents]
"""The first turns format 1 into format 2, and so on. A new store is made in the latest."""
