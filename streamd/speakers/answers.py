"""The requests that read or erase records: lists, exports, the audit trail and people's rights."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import msgspec
from sqlalchemy import Row

from streamd.base.errors import StreamdError
from streamd.speakers import groups, history, memory
from streamd.speakers.records import Records, event_about, person_of
from streamd.store import rights, schema, voices
from streamd.store.person import Person, folded
from streamd.store.rights import SAME_VOICE, AuditEvent
from streamd.store.vault import Transaction
from streamd.store.voices import Kind, Voice
from streamd.wire import requests
from streamd.wire.events import timestamp
from streamd.wire.records import AuditEntry, Export, Record
from streamd.wire.requests import Reply


def answer(
    records: Records, request: requests.Request, actor: str, is_being_stored: bool = False
) -> Reply:
    """`is_being_stored` says that the voice to be erased is just being enrolled."""
    if isinstance(request, requests.ReadRequest):
        with records.vault.read() as t:
            return _read(records, t, request)
    if isinstance(request, requests.Confirm):
        with records.vault.write() as t:
            outcome = memory.confirm(t, records.settings, request.call_id, actor)
        if isinstance(outcome, StreamdError):
            raise outcome
        return Reply(ok=True, warning=outcome or None)
    with records.vault.write() as t:
        if isinstance(request, requests.Export):
            return Reply(ok=True, export=_export(records, t, person_of(request), actor))
        if isinstance(request, requests.ExportAgent):
            return Reply(ok=True, export=_export_agent(t, request.name, actor))
        reply = _reply_to_change(t, request, is_being_stored)
        refusal = _change(t, request, actor, is_being_stored)
    if refusal:
        raise StreamdError(refusal + _suggestion(reply.similar), "unknown_speaker")
    return reply


def not_enrolled(person: Person, similar: Sequence[str]) -> str:
    return f"{person} is not enrolled{_suggestion(similar)}"


def _suggestion(similar: Sequence[str] | None) -> str:
    return f"; did you mean {' or '.join(map(repr, similar))}?" if similar else ""


def _reply_to_change(t: Transaction, request: requests.Request, is_being_stored: bool) -> Reply:
    """Says whether an erasure finds a voiceprint, since a mistyped id would leave the real one."""
    if not isinstance(request, requests.Delete | requests.OptOut):
        return requests.OK
    person, is_deletion = person_of(request), isinstance(request, requests.Delete)
    is_account = is_deletion and not person.holder
    stored = voices.of_accounts(t, Kind.SPEAKER, [person.speaker_id])
    if is_being_stored or any(is_account or voice.id == person.key for voice in stored):
        return requests.OK if is_deletion else Reply(ok=True, erased=True)
    similar = voices.similar_ids(t, person.speaker_id)
    warning = f"no voiceprint was erased: {not_enrolled(person, similar)}"
    return Reply(ok=True, erased=False, warning=warning, similar=similar or None)


def _read(records: Records, t: Transaction, request: requests.ReadRequest) -> Reply:
    match request:
        case requests.Speakers(search, after, limit, whole):
            names = voices.speaker_ids(t, voices.matching(search, whole), after, limit)
            if search and not after:  # an opt-out leaves only a hash, which the whole id finds
                spellings = {search, search.strip(), folded(search)} - set(names)
                names = [*sorted(rights.opted_out(t, spellings)), *names]
            return Reply(ok=True, speakers=_accounts(records, t, names))
        case requests.Watchlist():
            return Reply(ok=True, watchlist=_listed(t, Kind.WATCHED, request))
        case requests.Agents():
            return Reply(ok=True, agents=_listed(t, Kind.AGENT, request))
        case requests.Show(speaker_id, holder):
            person = person_of(request)
            record = (
                _person(records, t, person) if holder else _accounts(records, t, [speaker_id])[0]
            )
            if record.status == "not_enrolled" and not record.holders:
                message = not_enrolled(person, voices.similar_ids(t, speaker_id))
                raise StreamdError(message, "unknown_speaker")
            return Reply(ok=True, speaker=memory.described(t, records.settings, record))
        case requests.FraudGroups():
            return Reply(ok=True, groups=groups.listed(t, records.settings))
        case requests.Audit():
            return Reply(ok=True, audit=_entries(rights.search(t, request)))
    return history.answer(records.settings, t, request)


def _change(
    t: Transaction, request: requests.Request, actor: str, is_being_stored: bool
) -> str | None:
    """Returns why there was nothing to change, if so.

    An erasure's time is committed even then, since another node or command may be enrolling
    that voice, and checks the time before it stores anything.
    """
    match request:
        case requests.Delete():
            if not rights.delete(t, person := person_of(request), is_being_stored):
                return f"nothing is held about {person}"
            rights.record(t, event_about(person, "delete", actor))
        case requests.OptOut():
            rights.erase(t, Kind.SPEAKER, (person := person_of(request)).key, is_opted_out=True)
            rights.record(t, event_about(person, "opt_out", actor))
        case requests.OptIn():
            if not rights.opted_out(t, [(person := person_of(request)).key]):
                return f"{person} has not opted out"
            rights.opt_in(t, person)
            rights.record(t, event_about(person, "opt_in", actor))
        case requests.Unlearn():
            if not (count := memory.unlearn(t, person := person_of(request), request.call_id)):
                return f"{person} has learnt nothing" + " from that call" * bool(request.call_id)
            entry = event_about(person, "unlearn", actor)
            rights.record(t, replace(entry, call_id=request.call_id, outcome=f"calls: {count}"))
        case requests.ForgetGroup(group):
            if not groups.forget(t, group):
                return groups.unknown(group)
            rights.record(t, AuditEvent("forget_group", actor, outcome=group))
        case requests.Unwatch(name):
            if not rights.erase(t, Kind.WATCHED, name) and not is_being_stored:
                return f"{name!r} is not on the watchlist"
            rights.record(t, AuditEvent("unwatch", actor, outcome=name))
        case requests.RemoveAgent(name):
            if not rights.erase(t, Kind.AGENT, name) and not is_being_stored:
                return f"{name!r} is not an agent"
            rights.record(t, AuditEvent("remove_agent", actor, other_id=name))
            rights.pseudonymise_agent(t, name)
        case _:
            raise TypeError(request)
    return None


def _listed(t: Transaction, kind: Kind, request: requests.ListRequest) -> list[Record]:
    tests = schema.voices.c.id > request.after, voices.matching(request.search)
    return [_record(voice) for voice in voices.where(t, kind, *tests, most=request.limit)]


def _accounts(records: Records, t: Transaction, speaker_ids: Sequence[str]) -> list[Record]:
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
            firsts.get(name) or _person(records, t, Person(name)), holders=holders[name]
        )
        for name in speaker_ids
    ]


def _person(records: Records, t: Transaction, person: Person) -> Record:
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
        _record(voice),
        id=person.speaker_id,
        holder=person.holder,
        status="expired" if records.has_expired(voice) else status,
        has_speech=has_speech,
        last_used=_date(voice.used),
        expires=_date(voice.used + records.lifetime_s),
    )


def _record(voice: Voice) -> Record:
    return Record(
        id=voice.id,
        status=voice.kind,
        enrolled=_date(voice.enrolled),
        speech_s=voice.speech_s,
        consent=voice.consent,
        note=voice.note,
        call_id=voice.call_id,
        speaker_id=voice.account if voice.kind == Kind.AGENT else None,
    )


def _export(records: Records, t: Transaction, person: Person, actor: str) -> Export:
    """It goes to that person, so it leaves out other holders and other speakers' ids."""
    own_ids = person.speaker_id, t.tag(person.speaker_id)
    own_holders = (person.holder, t.tag(person.key)) if person.holder else (None,)
    audit = [
        msgspec.structs.replace(entry, other_id=None)
        for entry in _entries(rights.trail(t, person.speaker_id))
        if entry.speaker_id in own_ids and entry.holder in own_holders
    ]
    calls = history.calls_of(t, person)
    if (record := _person(records, t, person)).status == "not_enrolled" and not (audit or calls[0]):
        raise StreamdError(f"{person} is not enrolled", "unknown_speaker")
    rights.record(t, event_about(person, "export", actor))
    if not (voice := voices.find(t, Kind.SPEAKER, person.key)):
        return Export(record, audit, None, {}, *calls)
    speech, parts = voices.speech_of(t, voice), dict(voices.parts_of(t, voice))
    record = memory.described(t, records.settings, record)
    return Export(record, audit, speech, parts | memory.exported(t, person), *calls)


def _export_agent(t: Transaction, name: str, actor: str) -> Export:
    if not (voice := voices.find(t, Kind.AGENT, name)):
        raise StreamdError(f"{name!r} is not an agent", "unknown_speaker")
    audit = _entries(
        row for row in rights.trail(t, name) if row.other_id and row.action != SAME_VOICE
    )
    rights.record(t, AuditEvent("export_agent", actor, other_id=name))
    return Export(
        _record(voice), audit, voices.speech_of(t, voice), dict(voices.parts_of(t, voice))
    )


def _entries(rows: Iterable[Row[Any]]) -> list[AuditEntry]:
    return [AuditEntry(**row._asdict() | {"time": _date(row.time) or ""}) for row in rows]


def _date(seconds: float) -> str | None:
    """None for a damaged value, so that one row cannot stop a whole list."""
    try:
        return timestamp(seconds)
    except (ValueError, OverflowError, OSError):
        return None
