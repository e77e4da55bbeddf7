"""Voiceprints and their speech. Each is sealed under its kind, its id and what it holds."""

import time
from collections.abc import Collection, Iterator, Mapping
from enum import StrEnum
from typing import Any

from sqlalchemy import ColumnElement, Row, exists, func, or_, select

from streamd.store.schema import parts, speech, voices
from streamd.store.vault import Transaction

Voice = Row[Any]
"""A row of `voices`."""

Packed = Mapping[str, bytes]
"""The parts of a voiceprint, by the fingerprint of the model that made each."""

SPEECH = "speech"
_PAGE = 2000


class Kind(StrEnum):
    SPEAKER = "speaker"
    WATCHED = "watched"


def find(t: Transaction, kind: Kind, name: str) -> Voice | None:
    return t.execute(voices.select().where(voices.c.kind == kind, voices.c.id == name)).first()


def where(
    t: Transaction, kind: Kind, *tests: ColumnElement[bool], most: int | None = None
) -> list[Voice]:
    query = voices.select().where(voices.c.kind == kind, *tests).order_by(voices.c.id)
    return list(t.execute(query.limit(most)))


def add(
    t: Transaction, kind: Kind, name: str, packed: Packed, kept: bytes | None, **columns: object
) -> None:
    """Takes the place of any voice of that name."""
    remove(t, kind, name)
    serial, now = t.count(), time.time()
    row = {"serial": serial, "kind": kind, "id": name, "enrolled": now, "used": now}
    t.execute(voices.insert(), row | {"is_erased": False} | columns)
    if kept:
        t.execute(speech.insert(), {"serial": serial, "sealed": t.seal(kept, kind, name, SPEECH)})
    _insert_parts(t, serial, kind, name, packed)


def add_parts(t: Transaction, voice: Voice, packed: Packed) -> None:
    """Does nothing if the voice has been replaced or erased since it was read."""
    if has_speech(t, voice):
        known = models_of(t, voice)
        new = {model: data for model, data in packed.items() if model not in known}
        _insert_parts(t, voice.serial, voice.kind, voice.id, new)


def remove(t: Transaction, kind: Kind, name: str) -> bool:
    removed = t.execute(voices.delete().where(voices.c.kind == kind, voices.c.id == name)).rowcount
    if removed:
        t.count()
        t.has_erased = True
    return bool(removed)


def erase_expired(t: Transaction, used_before: float) -> list[str]:
    """Some of them. The rows stay, so that a claim is told why there is no voiceprint."""
    found = where(t, Kind.SPEAKER, voices.c.used < used_before, ~voices.c.is_erased, most=200)
    if due := [voice.serial for voice in found]:
        for table in (parts, speech):
            t.execute(table.delete().where(table.c.serial.in_(due)))
        t.execute(voices.update().where(voices.c.serial.in_(due)).values(is_erased=True))
        t.count()
        t.has_erased = True
    return [voice.id for voice in found]


def note_accepted(t: Transaction, serials: Collection[int]) -> None:
    t.execute(voices.update().where(voices.c.serial.in_(serials)).values(used=time.time()))


def parts_of(t: Transaction, voice: Voice, models: Collection[str]) -> Packed:
    query = select(parts.c.model, parts.c.sealed)
    rows = t.execute(query.where(parts.c.serial == voice.serial, parts.c.model.in_(models)))
    return {model: t.keyring.open(sealed, voice.kind, voice.id, model) for model, sealed in rows}


def models_of(t: Transaction, voice: Voice) -> list[str]:
    return sorted(t.execute(select(parts.c.model).where(parts.c.serial == voice.serial)).scalars())


def has_speech(t: Transaction, voice: Voice) -> bool:
    return bool(t.scalar(select(exists().where(speech.c.serial == voice.serial))))


def speech_of(t: Transaction, voice: Voice) -> bytes | None:
    sealed = t.scalar(select(speech.c.sealed).where(speech.c.serial == voice.serial))
    return t.keyring.open(sealed, voice.kind, voice.id, SPEECH) if sealed else None


def next_outdated(t: Transaction, models: Collection[str], after: int) -> Voice | None:
    """A voice that lacks a part, and has the speech to make it from."""
    own = parts.c.serial == voices.c.serial
    lacking = or_(*(~exists().where(own, parts.c.model == model) for model in models))
    query = voices.select().join(speech).where(voices.c.serial > after, lacking)
    return t.execute(query.order_by(voices.c.serial).limit(1)).first()


def written_since(t: Transaction, kind: Kind, model: str, change: int) -> Iterator[list[Any]]:
    """Pages of one model's parts, with `serial`, `id`, `written` and `sealed`."""
    query = select(voices.c.serial, voices.c.id, parts.c.written, parts.c.sealed).join(parts)
    query = query.where(parts.c.model == model, voices.c.kind == kind)
    while page := list(
        t.execute(query.where(parts.c.written > change).order_by(parts.c.written).limit(_PAGE))
    ):
        change = page[-1].written
        yield page


def serials(t: Transaction, kind: Kind) -> list[int]:
    query = select(voices.c.serial).where(voices.c.kind == kind, ~voices.c.is_erased)
    return list(t.execute(query).scalars())


def count(t: Transaction, kind: Kind) -> int:
    return t.scalar(select(func.count()).where(voices.c.kind == kind, ~voices.c.is_erased)) or 0


def _insert_parts(t: Transaction, serial: int, kind: str, name: str, packed: Packed) -> None:
    if packed:
        row = {"serial": serial, "written": t.count()}
        sealed = {model: t.seal(data, kind, name, model) for model, data in packed.items()}
        t.execute(parts.insert(), [row | {"model": k, "sealed": v} for k, v in sealed.items()])
