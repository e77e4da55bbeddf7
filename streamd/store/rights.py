"""Deletion, opt-out and the audit trail."""

import math
import secrets
import time
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from sqlalchemy import Row, select

from streamd.store import voices
from streamd.store.schema import audit, claims, erasures
from streamd.store.vault import Transaction
from streamd.store.voices import Kind


@dataclass(frozen=True)
class AuditEvent:
    """A row of the audit trail. Deletion clears `note`, which may name the person."""

    action: str
    actor: str
    speaker_id: str | None = None
    call_id: str | None = None
    model: str | None = None
    outcome: str | None = None
    note: str | None = None
    time: float = field(default_factory=time.time)
    nonce: str = field(default_factory=lambda: secrets.token_hex(4))

    @property
    def entry(self) -> str:
        """The row's key, which sorts by time."""
        return f"{int(self.time * 1e6):014x}{self.nonce}"


def tag_of(t: Transaction, kind: Kind, name: str) -> str:
    return t.tag(name if kind == Kind.SPEAKER else f"\0{name}")


def erasure(t: Transaction, kind: Kind, name: str) -> Row[Any] | None:
    return t.execute(erasures.select().where(erasures.c.tag == tag_of(t, kind, name))).first()


def opted_out(t: Transaction, speaker_ids: Iterable[str]) -> set[str]:
    return _marked(t, speaker_ids, "is_opted_out")


def erase(t: Transaction, kind: Kind, name: str, **marks: bool) -> bool:
    """Whether there was a voice. The time is kept under the tag, to stop it from coming back."""
    row = {"tag": tag_of(t, kind, name), "is_deleted": False, "is_opted_out": False}
    if before := erasure(t, kind, name):
        row = before._asdict()
        t.execute(erasures.delete().where(erasures.c.tag == before.tag))
    t.execute(erasures.insert(), row | {"erased": time.time()} | marks)
    t.count()
    return voices.remove(t, kind, name)


def opt_in(t: Transaction, speaker_id: str) -> None:
    own = erasures.c.tag == t.tag(speaker_id)
    t.execute(erasures.update().where(own).values(is_opted_out=False))
    t.count()


def pseudonymise(t: Transaction, speaker_id: str, until: float = math.inf) -> bool:
    """Replaces the id with its tag in the audit trail. Returns whether it was there."""
    t.has_erased = True
    t.execute(claims.delete().where(claims.c.speaker_id == speaker_id))
    own = audit.update().where(audit.c.speaker_id == speaker_id, audit.c.time <= until)
    return bool(t.execute(own.values(speaker_id=t.tag(speaker_id), note=None)).rowcount)


def record(t: Transaction, *events: AuditEvent) -> None:
    """A call may end after its speaker was deleted, and must not bring the id back."""
    deleted = _marked(t, {event.speaker_id for event in events if event.speaker_id}, "is_deleted")
    deleted = {name for name in deleted if not voices.find(t, Kind.SPEAKER, name)}
    rows = []
    for event in events:
        row = asdict(event) | {"entry": event.entry}
        del row["nonce"]
        if event.speaker_id and event.speaker_id in deleted:
            row |= {"speaker_id": t.tag(event.speaker_id), "note": None}
        rows.append(row)
    if rows:
        t.execute(audit.insert(), rows)


def unrecorded(t: Transaction, events: Collection[AuditEvent]) -> list[AuditEvent]:
    query = select(audit.c.entry).where(audit.c.entry.in_([event.entry for event in events]))
    known = set(t.execute(query).scalars())
    return [event for event in events if event.entry not in known]


def trail(
    t: Transaction, speaker_id: str | None, after: str = "", most: int | None = None
) -> list[Row[Any]]:
    query = audit.select().where(audit.c.entry > after).order_by(audit.c.entry).limit(most)
    if speaker_id is not None:
        query = query.where(audit.c.speaker_id.in_([speaker_id, t.tag(speaker_id)]))
    return list(t.execute(query))


def forget_before(t: Transaction, moment: float) -> int:
    """Drops some of the older entries, so that no statement takes long. Returns how many."""
    due = select(audit.c.entry).where(audit.c.time < moment).limit(10_000)
    t.has_erased = True
    return t.execute(audit.delete().where(audit.c.entry.in_(due))).rowcount


def _marked(t: Transaction, speaker_ids: Iterable[str], mark: str) -> set[str]:
    names = {t.tag(name): name for name in speaker_ids}
    query = select(erasures.c.tag).where(erasures.c.tag.in_(names), erasures.c[mark])
    tags: Collection[str] = t.execute(query).scalars().all() if names else ()
    return {names[tag] for tag in tags}
