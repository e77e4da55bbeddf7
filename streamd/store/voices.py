"""Voiceprints and their speech. Each is sealed under its kind, its id and what it holds."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import StrEnum
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Row, bindparam, exists, func, or_, select, union

from streamd.base.errors import StreamdError
from streamd.store import traces
from streamd.store.person import Person, folded
from streamd.store.schema import parts, speech, voices
from streamd.store.vault import Transaction

Voice = Row[Any]
"""A row of `voices`."""

Packed = Mapping[str, bytes]
"""The parts of a voiceprint, by the fingerprint of the model that made each."""

SPEECH = "speech"
_PAGE = 2000
_OF_KIND = voices.c.kind == bindparam("kind")
_NAMED = voices.select().where(_OF_KIND, voices.c.id.in_(bindparam("names")))
_LINKED = voices.select().where(voices.c.account.in_(bindparam("names")))
_DELETE = voices.delete().where(_OF_KIND, voices.c.id == bindparam("name"))
_ALL_PARTS = select(parts.c.model, parts.c.sealed).where(parts.c.serial == bindparam("serial"))
_SOME_PARTS = _ALL_PARTS.where(parts.c.model.in_(bindparam("models")))
_SPEECH = select(speech.c.sealed).where(speech.c.serial == bindparam("serial"))


class Kind(StrEnum):
    SPEAKER = "speaker"
    WATCHED = "watched"
    AGENT = "agent"


class DamagedRow(StreamdError):
    """One sealed value does not open, though the key fits the store."""


class Opened(NamedTuple):
    parts: Packed
    """Those that opened."""
    damage: list[DamagedRow]


def find(t: Transaction, kind: Kind, name: str) -> Voice | None:
    return t.execute(_NAMED, {"kind": kind, "names": [name]}).first()


def where(
    t: Transaction, kind: Kind, *tests: ColumnElement[bool], most: int | None = None
) -> list[Voice]:
    query = voices.select().where(voices.c.kind == kind, *tests).order_by(voices.c.id)
    return list(t.execute(query.limit(most)))


def of_accounts(t: Transaction, kind: Kind, speaker_ids: Collection[str]) -> list[Voice]:
    """The holders of these accounts, or the agents who are named after one or linked to one."""
    # Two queries, since SQLite would answer one with OR by going through every voice.
    given = {"kind": kind, "names": list(speaker_ids)}
    found = {
        v.id: v for each in (_NAMED, _LINKED) for v in t.execute(each, given) if v.kind == kind
    }
    return [found[name] for name in sorted(found)]


def matching(search: str, is_whole: bool = False) -> ColumnElement[bool]:
    """The test for an id that holds this text, or is it, whatever the case and the accents."""
    column, text = voices.c.folded, folded(search)
    return column == text if is_whole else column.contains(text, autoescape=True)


def similar_ids(t: Transaction, name: str) -> list[str]:
    """The speakers whose ids might have been meant."""
    found = t.execute(select(voices.c.kind, voices.c.id).where(matching(name, is_whole=True)))
    ids = {Person.of(key).speaker_id for kind, key in found if kind == Kind.SPEAKER}
    return sorted(ids - {name})[:10]


def speaker_ids(t: Transaction, test: ColumnElement[bool], after: str, most: int) -> list[str]:
    """In order. They include accounts that have only further holders."""

    def listed(name: ColumnElement[str], *tests: ColumnElement[bool]) -> Any:
        tests += (voices.c.kind == Kind.SPEAKER, name > after, test)
        page = select(name.label("id")).where(*tests).distinct().order_by(name).limit(most)
        return select(page.subquery())

    both = union(listed(voices.c.id, voices.c.account.is_(None)), listed(voices.c.account))
    return list(t.execute(both.order_by("id").limit(most)).scalars())


def add(
    t: Transaction, kind: Kind, name: str, packed: Packed, kept: bytes | None, **columns: object
) -> None:
    """Takes the place of any voice of that name, whose traces stay."""
    _delete(t, kind, name)
    serial, now = t.count(), time.time()
    row = {"serial": serial, "kind": kind, "id": name, "enrolled": now, "used": now}
    if kind == Kind.SPEAKER and (person := Person.of(name)).holder:
        row["account"] = person.speaker_id
    row["folded"] = folded(Person.of(name).speaker_id)
    t.insert(voices, row | {"is_erased": False} | columns)
    if kept:
        t.insert(speech, {"serial": serial, "sealed": t.seal(kept, kind, name, SPEECH)})
    insert_parts(t, serial, kind, name, packed)


def add_parts(t: Transaction, voice: Voice, packed: Packed) -> None:
    """Drops damaged parts too. Does nothing if the voice was replaced or erased since."""
    if has_speech(t, voice):
        known = open_parts(t, voice).parts.keys()
        t.execute(parts.delete().where(parts.c.serial == voice.serial, parts.c.model.not_in(known)))
        new = {model: data for model, data in packed.items() if model not in known}
        insert_parts(t, voice.serial, voice.kind, voice.id, new)


def remove(t: Transaction, kind: Kind, name: str) -> bool:
    if kind == Kind.SPEAKER:
        traces.erase(t, Person.of(name))
    return _delete(t, kind, name)


def _delete(t: Transaction, kind: Kind, name: str) -> bool:
    removed = t.execute(_DELETE, {"kind": kind, "name": name}).rowcount
    if removed:
        t.count()
        t.has_erased = True
    return bool(removed)


def unlink_agents(t: Transaction, speaker_id: str) -> bool:
    """Whether any was linked to this account."""
    linked = voices.update().where(voices.c.kind == Kind.AGENT, voices.c.account == speaker_id)
    return bool(t.execute(linked.values(account=None)).rowcount)


def erase_expired(t: Transaction, used_before: float) -> list[Person]:
    """Up to 200, who are returned. Their records stay, so that a claim gets `expired`."""
    found = where(t, Kind.SPEAKER, voices.c.used < used_before, ~voices.c.is_erased, most=200)
    if due := [voice.serial for voice in found]:
        for table in (parts, speech):
            t.execute(table.delete().where(table.c.serial.in_(due)))
        for voice in found:
            traces.erase(t, Person.of(voice.id))
        t.execute(voices.update().where(voices.c.serial.in_(due)).values(is_erased=True))
        t.count()
        t.has_erased = True
    return [Person.of(voice.id) for voice in found]


def note_accepted(t: Transaction, serials: Collection[int]) -> None:
    t.execute(voices.update().where(voices.c.serial.in_(serials)).values(used=time.time()))


def unseal(t: Transaction, voice: Voice, what: str, sealed: object) -> bytes:
    """`what` is a model's fingerprint, or `SPEECH`."""
    try:
        if not isinstance(sealed, bytes):  # SQLite keeps the type in the row, where it can change
            raise StreamdError(f"the stored {what} is damaged")
        return t.keyring.open(sealed, voice.kind, voice.id, what)
    except StreamdError as error:
        t.check_key()
        owner = "watchlist voice" if voice.kind == Kind.WATCHED else voice.kind
        row = f"{owner} {Person.of(voice.id)} (voice number {voice.serial})"
        raise DamagedRow(f"{row} has a damaged row: {error}", "store") from None


def open_parts(t: Transaction, voice: Voice, models: Collection[str] | None = None) -> Opened:
    """By default, those of every model."""
    query = _ALL_PARTS if models is None else _SOME_PARTS
    given = {"serial": voice.serial, "models": list(models or ())}
    packed, damage = {}, []
    for model, sealed in t.execute(query, given).all():
        try:
            packed[model] = unseal(t, voice, model, sealed)
        except DamagedRow as error:
            damage.append(error)
    return Opened(packed, damage)


def open_many(t: Transaction, found: Sequence[Voice], models: Collection[str]) -> dict[str, Packed]:
    """The parts that open, by id."""
    by_serial = {voice.serial: voice for voice in found}
    opened: dict[str, dict[str, bytes]] = {voice.id: {} for voice in found}
    query = parts.select().where(parts.c.serial.in_(by_serial), parts.c.model.in_(models))
    for row in t.execute(query).all():
        with suppress(DamagedRow):
            voice = by_serial[row.serial]
            opened[voice.id][row.model] = unseal(t, voice, row.model, row.sealed)
    return {**opened}


def sample(
    t: Transaction,
    kind: Kind,
    models: Collection[str],
    most: int | None = None,
    used_since: float = 0,
) -> list[Voice]:
    """Of those that have all these parts, in an order that seems random and does not change."""
    tests = voices.c.kind == kind, voices.c.used >= used_since, *map(_has_part, models)
    query = voices.select().where(*tests)
    scrambled = voices.c.serial * 1_327_217_885 % (2**31 - 1)  # steps by the golden ratio
    return list(t.execute(query.order_by(scrambled).limit(most)))


def with_speech(t: Transaction, found: Sequence[Voice]) -> set[int]:
    """The serials of those whose speech is kept."""
    query = select(speech.c.serial).where(speech.c.serial.in_([voice.serial for voice in found]))
    return set(t.execute(query).scalars())


def unusable(
    t: Transaction, found: Sequence[Voice], models: Callable[[], Collection[str]]
) -> set[int]:
    """The serials of those that lack a part, and have no speech to make it from."""
    serials = {voice.serial for voice in found if not voice.is_erased} - with_speech(t, found)
    if not serials or not (needed := models()):
        return set()
    whole = select(parts.c.serial).where(parts.c.serial.in_(serials), parts.c.model.in_(needed))
    whole = whole.group_by(parts.c.serial).having(func.count() == len(needed))
    return serials - set(t.execute(whole).scalars())


def parts_of(t: Transaction, voice: Voice, models: Collection[str] | None = None) -> Packed:
    packed, damage = open_parts(t, voice, models)
    if damage:
        raise damage[0]
    return packed


def open_whole(t: Transaction, voice: Voice) -> tuple[Opened, bytes | None]:
    """All of a voice that opens: its parts, and its speech."""
    packed, damage = open_parts(t, voice)
    try:
        return Opened(packed, damage), speech_of(t, voice)
    except DamagedRow as error:
        return Opened(packed, [*damage, error]), None


def check_after(t: Transaction, after: int, most: int) -> list[tuple[Voice, list[DamagedRow]]]:
    """The next voices by serial, each with its damaged rows."""
    query = voices.select().where(voices.c.serial > after).order_by(voices.c.serial).limit(most)
    return [(voice, open_whole(t, voice)[0].damage) for voice in t.execute(query).all()]


def still_stored(t: Transaction, serials: Collection[int]) -> set[int]:
    query = select(voices.c.serial).where(voices.c.serial.in_(serials), ~voices.c.is_erased)
    return set(t.execute(query).scalars())


def models_of(t: Transaction, voice: Voice) -> list[str]:
    return sorted(t.execute(select(parts.c.model).where(parts.c.serial == voice.serial)).scalars())


def has_speech(t: Transaction, voice: Voice) -> bool:
    return bool(t.scalar(select(exists().where(speech.c.serial == voice.serial))))


def any_without_speech(t: Transaction) -> bool:
    has_own = exists().where(speech.c.serial == voices.c.serial)
    return bool(t.scalar(select(exists().where(~voices.c.is_erased, ~has_own))))


def speech_of(t: Transaction, voice: Voice) -> bytes | None:
    sealed = t.scalar(_SPEECH, {"serial": voice.serial})
    return None if sealed is None else unseal(t, voice, SPEECH, sealed)


def next_outdated(t: Transaction, models: Collection[str], after: int) -> Voice | None:
    """A voice that lacks a part, and has the speech to make it from."""
    lacking = or_(*(~_has_part(model) for model in models))
    query = voices.select().join(speech).where(voices.c.serial > after, lacking)
    return t.execute(query.order_by(voices.c.serial).limit(1)).first()


def written_since(t: Transaction, kind: Kind, model: str, change: int) -> Iterator[list[Any]]:
    """Pages of one model's parts, with `serial`, `kind`, `id`, `written` and `sealed`."""
    columns = voices.c.serial, voices.c.kind, voices.c.id, parts.c.written, parts.c.sealed
    query = select(*columns).join(parts)
    query = query.where(parts.c.model == model, voices.c.kind == kind)
    while page := list(
        t.execute(query.where(parts.c.written > change).order_by(parts.c.written).limit(_PAGE))
    ):
        change = page[-1].written
        yield page


def added_since(t: Transaction, kind: Kind, change: int, most: int) -> list[Voice]:
    """The newest first."""
    tests = voices.c.kind == kind, ~voices.c.is_erased, voices.c.serial > change
    return list(
        t.execute(voices.select().where(*tests).order_by(voices.c.serial.desc()).limit(most))
    )


def serials(t: Transaction, kind: Kind) -> list[int]:
    query = select(voices.c.serial).where(voices.c.kind == kind, ~voices.c.is_erased)
    return list(t.execute(query).scalars())


def count(t: Transaction, kind: Kind) -> int:
    return t.scalar(select(func.count()).where(voices.c.kind == kind, ~voices.c.is_erased)) or 0


def _has_part(model: str) -> ColumnElement[bool]:
    return exists().where(parts.c.serial == voices.c.serial, parts.c.model == model)


def insert_parts(t: Transaction, serial: int, kind: str, name: str, packed: Packed) -> None:
    if packed:
        row = {"serial": serial, "written": t.count()}
        sealed = {model: t.seal(data, kind, name, model) for model, data in packed.items()}
        t.insert(parts, *(row | {"model": k, "sealed": v} for k, v in sealed.items()))
