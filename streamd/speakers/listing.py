"""Stored voices and audit entries as replies show them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from sqlalchemy import Row

from streamd.speakers.records import Records
from streamd.store import rights, schema, voices
from streamd.store.person import Person
from streamd.store.vault import Transaction
from streamd.store.voices import Kind, Voice
from streamd.wire import requests
from streamd.wire.events import timestamp
from streamd.wire.records import AuditEntry, Record


def listed(
    records: Records, t: Transaction, kind: Kind, request: requests.ListRequest
) -> list[Record]:
    """A page of the watchlist, or of the agents."""
    tests = schema.voices.c.id > request.after, voices.matching(request.search)
    found = voices.where(t, kind, *tests, most=request.limit)
    unusable = voices.unusable(t, found, records.models)
    return [voice_record(voice, voice.serial not in unusable) for voice in found]


def accounts(records: Records, t: Transaction, speaker_ids: Sequence[str]) -> list[Record]:
    """The record of each first holder, with those of the further holders."""
    firsts, holders = {}, defaultdict(list)
    found = voices.of_accounts(t, Kind.SPEAKER, speaker_ids) if speaker_ids else []
    for record in _speakers(records, t, found):
        if record.holder:
            holders[record.id].append(record)
        else:
            firsts[record.id] = record
    return [
        msgspec.structs.replace(
            firsts.get(name) or person_record(records, t, Person(name)), holders=holders[name]
        )
        for name in speaker_ids
    ]


def person_record(records: Records, t: Transaction, person: Person) -> Record:
    if voice := voices.find(t, Kind.SPEAKER, person.key):
        return _speakers(records, t, [voice])[0]
    status = "opted_out" if rights.opted_out(t, [person.key]) else "not_enrolled"
    return Record(person.speaker_id, status, holder=person.holder)


def _speakers(records: Records, t: Transaction, found: Sequence[Voice]) -> list[Record]:
    unusable, kept = voices.unusable(t, found, records.models), voices.with_speech(t, found)
    return [
        _speaker(records, voice, voice.serial not in unusable, voice.serial in kept)
        for voice in found
    ]


def _speaker(records: Records, voice: Voice, is_usable: bool, has_speech: bool) -> Record:
    person, status = Person.of(voice.id), "enrolled" if is_usable else "needs_enrolment"
    return msgspec.structs.replace(
        voice_record(voice),
        id=person.speaker_id,
        holder=person.holder,
        status="expired" if records.has_expired(voice) else status,
        has_speech=has_speech,
        last_used=_date(voice.used),
        expires=_date(voice.used + records.lifetime_s),
    )


def voice_record(voice: Voice, is_usable: bool = True) -> Record:
    return Record(
        id=voice.id,
        status=voice.kind if is_usable else "needs_enrolment",
        enrolled=_date(voice.enrolled),
        speech_s=voice.speech_s,
        consent=voice.consent,
        note=voice.note,
        call_id=voice.call_id,
        speaker_id=voice.account if voice.kind == Kind.AGENT else None,
    )


def entries(rows: Iterable[Row[Any]]) -> list[AuditEntry]:
    return [AuditEntry(**row._asdict() | {"time": _date(row.time) or ""}) for row in rows]


def _date(seconds: float) -> str | None:
    """None for a damaged value, so that one row cannot stop a whole list."""
    try:
        return timestamp(seconds)
    except (ValueError, OverflowError, OSError):
        return None
