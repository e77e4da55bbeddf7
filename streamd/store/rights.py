"""Deletion, opt-out and the audit trail."""

import math
import re
import secrets
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from sqlalchemy import ColumnElement, Row, Table, bindparam, or_, select

from streamd.store import voices
from streamd.store.person import Person
from streamd.store.schema import audit, call_claims, claims, erasures, outbox
from streamd.store.vault import Transaction
from streamd.store.voices import Kind
from streamd.wire import requests
from streamd.wire.history import INTERRUPTIONS, span_of

SAME_VOICE = "same_voice"
"""The one action whose `other_id` is a speaker's. In all others it is an agent's."""
_NAMING = audit, call_claims, outbox
"""The tables with a `speaker_id`, a `holder` and a `time`, whose rows outlive a deletion."""
_TAG = re.compile("~[0-9a-f]{32}")
_TAG_PREFIXES = {Kind.SPEAKER: "", Kind.AGENT: "\0\0"}  # and one NUL for any other kind
_ERASURES = erasures.select().where(erasures.c.tag.in_(bindparam("tags")))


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
    holder: str | None = None
    other_id: str | None = None
    time: float = field(default_factory=time.time)
    nonce: str = field(default_factory=lambda: secrets.token_hex(4))

    @property
    def entry(self) -> str:
        """The row's key, which sorts by time."""
        return key_at(self.time) + self.nonce


def key_at(moment: float) -> str:
    """What the key of an entry or a call's record starts with. Later ones sort after it."""
    return f"{min(max(0, int(moment * 1e6)), 16**14 - 1):014x}"


def is_tag(name: str | None) -> bool:
    return bool(_TAG.fullmatch(name or ""))


def tag_of(t: Transaction, kind: Kind, name: str) -> str:
    return t.tag(_TAG_PREFIXES.get(kind, "\0") + name)


def erasure(t: Transaction, kind: Kind, name: str) -> Row[Any] | None:
    return next(iter(_erasures(t, [tag_of(t, kind, name)])), None)


def erasure_tags(t: Transaction, kind: Kind, name: str) -> list[str]:
    """An erasure under any of these holds for this voice."""
    is_holder = kind == Kind.SPEAKER and (person := Person.of(name)).holder
    return [tag_of(t, kind, name), *([t.tag(person.all_holders_key)] if is_holder else [])]


def erased_at(t: Transaction, kind: Kind, name: str) -> float:
    """When this voice was last erased, or 0."""
    return max((row.erased for row in _erasures(t, erasure_tags(t, kind, name))), default=0.0)


def opted_out(t: Transaction, keys: Iterable[str]) -> set[str]:
    return _marked(t, keys, "is_opted_out")


def erase(t: Transaction, kind: Kind, name: str, **marks: bool) -> bool:
    """Whether there was a voice. The time is kept under the tag, to stop it from coming back."""
    row = {"tag": tag_of(t, kind, name), "is_deleted": False, "is_opted_out": False}
    if before := erasure(t, kind, name):
        row = before._asdict()
        t.execute(erasures.delete().where(erasures.c.tag == before.tag))
    t.insert(erasures, row | {"erased": time.time()} | marks)
    t.count()
    return voices.remove(t, kind, name)


def delete(t: Transaction, person: Person, is_being_stored: bool) -> bool:
    """A further holder, or else the whole account. Returns whether anything was held."""
    is_held = pseudonymise(t, person) or is_being_stored or bool(opted_out(t, [person.key]))
    is_held |= voices.remove(t, Kind.SPEAKER, person.key)
    if not person.holder:
        is_held |= voices.unlink_agents(t, person.speaker_id)
        for voice in voices.of_accounts(t, Kind.SPEAKER, [person.speaker_id]):
            is_held |= erase(t, Kind.SPEAKER, voice.id, is_deleted=True)
        erase(t, Kind.SPEAKER, person.all_holders_key)
    erase(t, Kind.SPEAKER, person.key, **({"is_deleted": True} if is_held else {}))
    return is_held


def opt_in(t: Transaction, person: Person) -> None:
    own = erasures.c.tag == t.tag(person.key)
    t.execute(erasures.update().where(own).values(is_opted_out=False))
    t.count()


def pseudonymise(t: Transaction, person: Person, until: float = math.inf) -> bool:
    """Replaces a further holder's name, or else the account's id and all its holders' names,
    with tags in the audit trail and the records of calls. Returns whether any was there."""
    t.has_erased = True
    was_named = [_pseudonymise_in(t, table, person, until) for table in _NAMING]
    if not person.holder:
        name = person.speaker_id
        t.execute(claims.delete().where(claims.c.speaker_id == name))
        as_other = audit.c.other_id == name, audit.c.action == SAME_VOICE, audit.c.time <= until
        was_named.append(_rewrite(t, audit, *as_other, other_id=t.tag(name)))
    return any(was_named)


def pseudonymise_agent(t: Transaction, name: str, until: float = math.inf) -> bool:
    t.has_erased = True
    own = audit.c.other_id == name, audit.c.action != SAME_VOICE, audit.c.time <= until
    return _rewrite(t, audit, *own, other_id=tag_of(t, Kind.AGENT, name), note=None)


def is_pseudonymised(entry: Row[Any]) -> bool:
    return any(map(is_tag, (entry.speaker_id, entry.holder, entry.other_id)))


def hide_deleted(t: Transaction, rows: Sequence[dict[str, Any]]) -> None:
    """Puts tags in rows that are about to be written, as a deletion since their `time` would.

    A call may go on or end after its speaker was deleted, and must not bring the id back.
    """
    named = [row for row in rows if row["speaker_id"]]
    keys = {Person(row["speaker_id"], h).key for row in named for h in (None, row["holder"])}
    tags = {t.tag(key): key for key in keys}
    hidden_until = {}
    for erased in (row for row in _erasures(t, tags) if row.is_deleted):
        is_back = voices.of_accounts(t, Kind.SPEAKER, [key := tags[erased.tag]])
        hidden_until[key] = erased.erased if is_back else math.inf
    for row in named:
        person = Person(row["speaker_id"], row["holder"])
        is_account_hidden = row["time"] <= hidden_until.get(person.speaker_id, 0)
        if is_account_hidden or row["time"] <= hidden_until.get(person.key, 0):
            row["holder"] = person.holder and t.tag(person.key)
            if "note" in row:
                row["note"] = None
        if is_account_hidden:
            row["speaker_id"] = t.tag(person.speaker_id)


def pseudonymise_again(t: Transaction, entries: Iterable[Row[Any]]) -> None:
    """For entries from a backup, which may name people who have been deleted since."""
    people, agents = set(), set()
    for row in entries:
        if row.speaker_id:
            people |= {Person(row.speaker_id), Person(row.speaker_id, row.holder)}
        if row.other_id and row.action == SAME_VOICE:
            people.add(Person(row.other_id))
        elif row.other_id:
            agents.add(row.other_id)
    pseudonymise_deleted(t, people)
    for name in agents:
        if erased := erasure(t, Kind.AGENT, name):
            pseudonymise_agent(t, name, erased.erased)


def pseudonymise_deleted(t: Transaction, people: Iterable[Person]) -> None:
    for key in _marked(t, (person.key for person in people), "is_deleted"):
        if erased := erasure(t, Kind.SPEAKER, key):
            pseudonymise(t, Person.of(key), erased.erased)


def pseudonymised(t: Transaction, event: AuditEvent, whole_account: bool = True) -> AuditEvent:
    """The event as a deletion of its holder, or of its whole account, would leave it."""
    if not (speaker_id := event.speaker_id):
        return event
    holder = event.holder and t.tag(Person(speaker_id, event.holder).key)
    speaker_id = t.tag(speaker_id) if whole_account else speaker_id
    return replace(event, speaker_id=speaker_id, holder=holder, note=None)


def record(t: Transaction, *events: AuditEvent) -> None:
    rows = [asdict(event) | {"entry": event.entry} for event in events]
    for row in rows:
        del row["nonce"]
    hide_deleted(t, rows)
    t.insert(audit, *rows)


def unrecorded(t: Transaction, events: Collection[AuditEvent]) -> list[AuditEvent]:
    query = select(audit.c.entry).where(audit.c.entry.in_([event.entry for event in events]))
    known = set(t.execute(query).scalars())
    return [event for event in events if event.entry not in known]


def trail(t: Transaction, name: str) -> list[Row[Any]]:
    """All the entries about the speaker or agent of that name."""
    return list(t.execute(audit.select().where(_about(t, name)).order_by(audit.c.entry)))


def search(t: Transaction, request: requests.Audit) -> list[Row[Any]]:
    key, (since, until) = audit.c.entry, span_of(request.since, request.until)
    tests = [key >= key_at(since), key < key_at(until)]
    if request.after:
        tests.append(key < request.after if request.newest_first else key > request.after)
    if request.speaker_id:
        tests.append(_about(t, request.speaker_id))
    if request.call_id:
        tests.append(audit.c.call_id == request.call_id)
    if request.action:
        tests.append(audit.c.action.in_(request.action.split(",")))
    facts = audit.c.outcome + ";"  # as in "reject (replay); ended by end; risk replay;"
    if request.outcome == "cut_off":
        tests.append(or_(*(facts.contains(f"; ended by {cause};") for cause in INTERRUPTIONS)))
    elif word := request.outcome:
        tests.append(or_(*(facts.startswith(word + end, autoescape=True) for end in " ,;")))
    if request.risk:
        part = "; risk " if request.risk == "any" else f"; risk {request.risk};"
        tests.append(facts.contains(part, autoescape=True))
    query = audit.select().where(*tests).order_by(key.desc() if request.newest_first else key)
    return list(t.execute(query.limit(request.limit)))


def forget_before(t: Transaction, moment: float) -> int:
    """Drops some of the older entries, so that no statement takes long. Returns how many."""
    due = select(audit.c.entry).where(audit.c.time < moment).limit(10_000)
    t.has_erased = True
    return t.execute(audit.delete().where(audit.c.entry.in_(due))).rowcount


def _pseudonymise_in(t: Transaction, table: Table, person: Person, until: float) -> bool:
    tag, note = t.tag(person.key), {"note": None} if "note" in table.c else {}
    own = table.c.speaker_id == person.speaker_id, table.c.time <= until
    if person.holder:
        return _rewrite(t, table, *own, table.c.holder == person.holder, holder=tag, **note)
    named = select(table.c.holder).where(*own, table.c.holder.is_not(None)).distinct()
    for holder in t.execute(named).scalars().all():
        if not is_tag(holder):
            _pseudonymise_in(t, table, Person(person.speaker_id, holder), until)
    return _rewrite(t, table, *own, speaker_id=tag, **note)


def _rewrite(
    t: Transaction, table: Table, *tests: ColumnElement[bool], **values: str | None
) -> bool:
    return bool(t.execute(table.update().where(*tests).values(values)).rowcount)


def _about(t: Transaction, name: str) -> ColumnElement[bool]:
    as_agent = audit.c.other_id.in_([name, tag_of(t, Kind.AGENT, name)])
    as_speaker = audit.c.speaker_id.in_([name, t.tag(name)])
    return as_speaker | (as_agent & (audit.c.action != SAME_VOICE))


def _marked(t: Transaction, keys: Iterable[str], mark: str) -> set[str]:
    names = {t.tag(key): key for key in keys}
    return {names[row.tag] for row in _erasures(t, names) if getattr(row, mark)}


def _erasures(t: Transaction, tags: Collection[str]) -> Sequence[Row[Any]]:
    return t.execute(_ERASURES, {"tags": list(tags)}).all() if tags else []
