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
    bindparam,
    select,
)

from streamd.store.person import Person, folded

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
    Column("folded", Text),  # the id or account, as searches compare it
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
calls = Table(
    "calls",
    _TABLES,
    Column("record", Text, primary_key=True),  # sorts by the time of the start
    Column("call_id", Text, nullable=False),
    Column("node", Text, nullable=False),
    Column("started", BigInteger, nullable=False),
    Column("ended", Double),
    Column("outcome", Text, nullable=False),
    Column("is_claimed", Boolean, nullable=False),
    Column("verified_s", Double),  # the first accept, if the call has ended and had no reject
    Column("detail", LargeBinary, nullable=False),  # JSON: the record less its claims; the alarms
    Index("ix_calls_call_id", "call_id", "record"),
    Index("ix_calls_outcome", "outcome", "record"),
)
_UNENDED = calls.c.ended.is_(None)
Index("ix_calls_node", calls.c.node, sqlite_where=_UNENDED, postgresql_where=_UNENDED)


def _of_call() -> Column[str]:
    return Column("record", Text, ForeignKey("calls.record", ondelete="CASCADE"), primary_key=True)


call_claims = Table(
    "call_claims",
    _TABLES,
    _of_call(),
    Column("number", Integer, primary_key=True),
    Column("speaker_id", Text, nullable=False),
    Column("holder", Text),
    Column("time", Double, nullable=False),
    Column("audio_s", Double, nullable=False),
    Column("actor", Text, nullable=False),
    Column("accepted", Boolean, nullable=False),
    Column("outcome", Text, nullable=False),  # the call's, so that a search needs only the index
    Index("ix_call_claims_speaker_id", "speaker_id", "record", "outcome"),
)
call_risks = Table(
    "call_risks",
    _TABLES,
    _of_call(),
    Column("risk", Text, primary_key=True),
    Column("outcome", Text, nullable=False),
    Index("ix_call_risks_risk", "risk", "record", "outcome"),
    Index("ix_call_risks_outcome", "outcome", "record"),
)
call_timelines = Table(
    "call_timelines", _TABLES, _of_call(), Column("points", LargeBinary, nullable=False)
)
call_journal = Table(
    "call_journal",
    _TABLES,
    Column("node", Text, primary_key=True),
    Column("time", Double, primary_key=True),
    Column("progress", LargeBinary, nullable=False),
)
traces = Table(  # what an account remembers of its calls
    "traces",
    _TABLES,
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("speaker_id", Text, nullable=False),
    Column("holder", Text),
    Column("time", Double, nullable=False),
    Column("visit", Text, nullable=False),  # the same for all streams of a call
    Column("call_id", Text),
    Column("started", Double),
    Column("speech_s", Double),
    Column("mark", Text),  # confirmed or doubtful; for a stranger, the group
    Column("note", Text),  # why the call must teach nothing
    Column("sealed", LargeBinary),
    Index("ix_traces_kind", "kind", "time"),
    # With less in these, SQLite would choose the one above, and go through all of a kind.
    Index("ix_traces_speaker_id", "speaker_id", "kind", "time"),
    Index("ix_traces_visit", "visit", "kind", "time"),
    Index("ix_traces_call_id", "call_id", "kind", "time"),
)
outbox = Table(  # webhooks that wait
    "outbox",
    _TABLES,
    Column("number", BigInteger, primary_key=True, autoincrement=False),
    Column("line", Text, nullable=False),  # the call, or else the speaker's tag
    Column("due", Double, nullable=False),
    Column("node", Text),  # the one that is sending it
    Column("id", Text, nullable=False),
    Column("type", Text, nullable=False),
    Column("time", Double, nullable=False),
    Column("call_id", Text),
    Column("speaker_id", Text),
    Column("holder", Text),
    Column("data", LargeBinary, nullable=False),
    Index("ix_outbox_line", "line", "number"),
    Index("ix_outbox_due", "due", "number"),
)


def _index_where_set(column: Column[str]) -> Index:
    is_set = column.is_not(None)
    name = f"ix_{column.table.name}_{column.name}"
    return Index(name, column, sqlite_where=is_set, postgresql_where=is_set)


_BY_ACCOUNT, _BY_OTHER_ID = _index_where_set(voices.c.account), _index_where_set(audit.c.other_id)
_BY_FOLDED, _BY_CALL_ID = _index_where_set(voices.c.folded), _index_where_set(audit.c.call_id)

create = _TABLES.create_all


def _add_holders_and_agents(connection: Connection) -> None:
    for table, column in (("voices", "account"), ("audit", "holder"), ("audit", "other_id")):
        connection.exec_driver_sql(f"ALTER TABLE {table} ADD COLUMN {column} TEXT")
    _BY_ACCOUNT.create(connection)
    _BY_OTHER_ID.create(connection)


def _add_call_records(connection: Connection) -> None:
    for table in (calls, call_claims, call_risks, call_timelines, call_journal, outbox):
        table.create(connection)
    connection.exec_driver_sql("ALTER TABLE voices ADD COLUMN folded TEXT")
    if rows := connection.execute(select(voices.c.serial, voices.c.id)).all():
        values = [
            {"own": row.serial, "folded": folded(Person.of(row.id).speaker_id)} for row in rows
        ]
        connection.execute(voices.update().where(voices.c.serial == bindparam("own")), values)
    _BY_FOLDED.create(connection)
    _BY_CALL_ID.create(connection)


def _to_format_2(connection: Connection) -> None:
    _add_holders_and_agents(connection)
    _add_call_records(connection)
    traces.create(connection)


MIGRATIONS: list[Callable[[Connection], None]] = [_to_format_2]
"""The first turns format 1 into format 2, and so on. A new store is made in the latest."""
