"""What is kept of the calls on an account, beside their records. It goes with the voiceprint."""

import logging
import secrets
import time
from collections.abc import Collection
from enum import StrEnum
from typing import Any

from sqlalchemy import ColumnElement, Row, func, select

from streamd.base.errors import StreamdError
from streamd.store.person import Person
from streamd.store.schema import traces
from streamd.store.vault import Transaction

log = logging.getLogger(__name__)

Trace = Row[Any]
"""A row of `traces`."""
COLUMNS = traces.c


class Kind(StrEnum):
    ATTEMPT = "attempt"
    """A call that failed."""
    ENDING = "ending"
    """What a call could teach, in case it is confirmed."""
    LESSON = "lesson"
    RECORDING = "recording"
    """A fingerprint, to know a replay by."""
    STRANGER = "stranger"
    """The voice of a caller who was not the account's owner."""


def of_person(person: Person) -> ColumnElement[bool]:
    return (traces.c.speaker_id == person.speaker_id) & (traces.c.holder == person.holder)


def person_of(trace: Trace) -> Person:
    return Person(trace.speaker_id, trace.holder)


def add(
    t: Transaction, kind: Kind, person: Person, data: bytes | None, /, **columns: object
) -> None:
    row = {"id": secrets.token_hex(8), "time": time.time(), **columns}
    sealed = None if data is None else t.seal(data, kind, person.key, str(row["id"]))
    t.insert(traces, row | person._asdict() | {"kind": kind, "sealed": sealed})


def find(t: Transaction, kinds: Collection[Kind], *tests: ColumnElement[bool]) -> list[Trace]:
    """The oldest first."""
    query = traces.select().where(traces.c.kind.in_(kinds), *tests)
    return list(t.execute(query.order_by(traces.c.time, traces.c.id)))


def listed(t: Transaction, kind: Kind, *tests: ColumnElement[bool]) -> list[Trace]:
    """Like `find`, but without reading what is sealed."""
    query = select(*(column for column in traces.c if column.name != "sealed"))
    return list(t.execute(query.where(traces.c.kind == kind, *tests).order_by(traces.c.time)))


def checksum(t: Transaction, kind: Kind, *tests: ColumnElement[bool]) -> tuple[Any, ...]:
    """Changes when these rows do."""
    query = select(func.count(), func.sum(traces.c.time)).where(traces.c.kind == kind, *tests)
    return tuple(t.execute(query).one())


def opened(t: Transaction, trace: Trace) -> bytes | None:
    """None if it holds nothing, or is damaged: the voiceprint works without it."""
    if not isinstance(trace.sealed, bytes):
        return None
    try:
        return t.keyring.open(trace.sealed, trace.kind, person_of(trace).key, trace.id)
    except StreamdError as error:
        log.error("a %s of %r is left out: %s", trace.kind, trace.speaker_id, error)
        return None


def reseal(t: Transaction, trace: Trace, data: bytes) -> None:
    sealed = t.seal(data, trace.kind, person_of(trace).key, trace.id)
    t.execute(traces.update().where(traces.c.id == trace.id).values(sealed=sealed))


def mark(t: Transaction, trace: Trace, text: str) -> None:
    t.execute(traces.update().where(traces.c.id == trace.id).values(mark=text))


def remove(t: Transaction, kinds: Collection[Kind], *tests: ColumnElement[bool]) -> int:
    return t.execute(traces.delete().where(traces.c.kind.in_(kinds), *tests)).rowcount


def erase(t: Transaction, person: Person) -> None:
    t.has_erased |= bool(remove(t, list(Kind), of_person(person)))


def keep_latest(t: Transaction, kind: Kind, most: int, *tests: ColumnElement[bool]) -> None:
    own = select(traces.c.id).where(traces.c.kind == kind, *tests)
    older = own.order_by(traces.c.time.desc()).offset(most)
    t.execute(traces.delete().where(traces.c.id.in_(older)))
