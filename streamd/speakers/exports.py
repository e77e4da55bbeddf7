"""All that is held about one person, to be handed to them."""

import msgspec

from streamd.base.errors import StreamdError
from streamd.speakers import listing, memory
from streamd.speakers.records import Records, event_about
from streamd.store import call_records, call_search, rights, voices
from streamd.store.person import Person
from streamd.store.rights import SAME_VOICE, AuditEvent
from streamd.store.vault import Transaction
from streamd.store.voices import Kind
from streamd.wire.events import Moment
from streamd.wire.history import CallRecord
from streamd.wire.records import Export

_PAGE = 1000


def of_person(records: Records, t: Transaction, person: Person, actor: str) -> Export:
    """It goes to that person, so it leaves out other holders and other speakers' ids."""
    own_ids, own_holders = _names(t, person)
    audit = [
        msgspec.structs.replace(entry, other_id=None)
        for entry in listing.entries(rights.trail(t, person.speaker_id))
        if entry.speaker_id in own_ids and entry.holder in own_holders
    ]
    record, calls = listing.person_record(records, t, person), _calls_of(t, person)
    if record.status == "not_enrolled" and not (audit or calls[0]):
        raise StreamdError(f"{person} is not enrolled", "unknown_speaker")
    rights.record(t, event_about(person, "export", actor))
    if not (voice := voices.find(t, Kind.SPEAKER, person.key)):
        return Export(record, audit, None, {}, *calls)
    speech, parts = voices.speech_of(t, voice), dict(voices.parts_of(t, voice))
    record = memory.described(t, records.settings, record)
    return Export(record, audit, speech, parts | memory.exported(t, person), *calls)


def of_agent(t: Transaction, name: str, actor: str) -> Export:
    if not (voice := voices.find(t, Kind.AGENT, name)):
        raise StreamdError(f"{name!r} is not an agent", "unknown_speaker")
    audit = listing.entries(
        row for row in rights.trail(t, name) if row.other_id and row.action != SAME_VOICE
    )
    rights.record(t, AuditEvent("export_agent", actor, other_id=name))
    return Export(
        listing.voice_record(voice),
        audit,
        voices.speech_of(t, voice),
        dict(voices.parts_of(t, voice)),
    )


def _calls_of(t: Transaction, person: Person) -> tuple[list[CallRecord], dict[str, list[Moment]]]:
    """They show no claim but this person's. The latest have their timelines."""
    speaker_ids, holders = _names(t, person)
    ids, found, timelines = call_search.claiming(t, speaker_ids), [], {}
    for start in range(0, len(ids), _PAGE):
        for each in call_records.load(t, ids[start : start + _PAGE], with_timelines=not start):
            claims = each.record.claims
            if own := [c for c in claims if c.speaker_id in speaker_ids and c.holder in holders]:
                found.append(call_records.with_claims(each.record, own))
                if moments := [m for m in each.timeline() if m.speaker_id in speaker_ids]:
                    timelines[each.record.record] = moments
    return found, timelines


def _names(t: Transaction, person: Person) -> tuple[tuple[str, str], tuple[str | None, ...]]:
    """Their speaker id and their holder's name, each also as the tag that a deletion leaves."""
    holders = (person.holder, t.tag(person.key)) if person.holder else (None,)
    return (person.speaker_id, t.tag(person.speaker_id)), holders
