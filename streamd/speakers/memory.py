"""What an account remembers of its calls: failed attempts, lessons and fingerprints."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs
from sqlalchemy import ColumnElement

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.speakers.packing import pack_whole, parts_in, unpack_part, unpack_parts
from streamd.store import call_records, rights, traces, voices
from streamd.store.person import Person
from streamd.store.rights import AuditEvent
from streamd.store.traces import COLUMNS, Kind, Trace, opened
from streamd.store.vault import Transaction
from streamd.store.voices import Packed
from streamd.wire.events import timestamp
from streamd.wire.history import seconds_of
from streamd.wire.records import Lesson, Record
from streamd.wire.requests import Confirm
from streamd_pipeline.decision.history import MOST_LESSONS, RECORDING, Digest, History
from streamd_pipeline.decision.risks import Attempts

MOST_RECORDINGS, MOST_STRANGERS = 10, 2000
CONFIRMED, DOUBTFUL = "confirmed", "doubtful"
_DAY_S = 86400


class Visit(NamedTuple):
    """One call on one account, with all its streams."""

    speaker_id: str
    call_id: str
    started: float

    @property
    def key(self) -> str:
        return hashlib.sha256(repr(tuple(self)).encode()).hexdigest()[:16]

    @property
    def columns(self) -> dict[str, object]:
        return {"visit": self.key, "call_id": self.call_id, "started": self.started}


def recall(t: Transaction, settings: Settings, speaker_id: str, but: str = "") -> History:
    """`but` is the key of a visit, which must not be judged by what it has left itself."""
    is_used = {Kind.LESSON: settings.learn, Kind.RECORDING: settings.replay_check}
    kinds = [kind for kind in is_used if is_used[kind]]
    lessons, recordings = defaultdict(list), []
    for trace in traces.find(t, kinds, COLUMNS.speaker_id == speaker_id, COLUMNS.visit != but):
        if (data := opened(t, trace)) and trace.kind == Kind.LESSON:
            lessons[trace.holder].append(unpack_parts(parts_in(data)))
        elif data:
            recordings.append(data)
    attempts = attempts_of(settings, failures(t, [speaker_id])[speaker_id], but)
    return History(speaker_id, attempts, dict(lessons), recordings)


def failures(t: Transaction, speaker_ids: Collection[str]) -> dict[str, set[str]]:
    """For each account, the keys of the visits that failed in the last day."""
    found = defaultdict(set)
    for trace in traces.listed(t, Kind.ATTEMPT, COLUMNS.speaker_id.in_(speaker_ids), is_recent()):
        found[trace.speaker_id].add(trace.visit)
    return found


def attempts_of(settings: Settings, failed: set[str], but: str) -> Attempts:
    count = len(failed - {but}) if settings.most_attempts else 0
    return Attempts(count, 0 < settings.most_attempts <= count)


def count_attempt(t: Transaction, visit: Visit, has_failed: bool) -> None:
    traces.remove(t, [Kind.ATTEMPT], COLUMNS.visit == visit.key)
    if has_failed and _holders(t, visit) and not _is_confirmed(t, visit):
        traces.add(t, Kind.ATTEMPT, Person(visit.speaker_id), None, **visit.columns)


def remember(t: Transaction, settings: Settings, visit: Visit, digest: Digest, model: str) -> None:
    """Nothing is kept for someone who was erased or enrolled afresh during the call."""
    person = Person(visit.speaker_id, digest.holder)
    if person not in _holders(t, visit):
        return
    if settings.replay_check and digest.fingerprint:
        _keep_recording(t, person, digest.fingerprint, **visit.columns)
    own, columns = COLUMNS.visit == visit.key, visit.columns | {"speech_s": digest.speech_s}
    if settings.remember_voices_h and (digest.stranger or digest.link):
        _keep_stranger(t, visit, digest, columns)
    earlier = traces.listed(t, Kind.ENDING, own)
    if earlier and digest.objection and not digest.is_doubtful:
        return  # this stream heard too little to change what is known of the call
    is_confirmed = any(ending.mark == CONFIRMED for ending in earlier)
    traces.remove(t, [Kind.ENDING], own)
    lesson = pack_whole(digest.lesson) if digest.lesson and settings.learn else None
    mark = DOUBTFUL if digest.is_doubtful else CONFIRMED if is_confirmed else None
    traces.add(t, Kind.ENDING, person, lesson, mark=mark, note=digest.objection, **columns)
    entry = AuditEvent("learn", "streamd", person.speaker_id, visit.call_id, model)
    if lesson and digest.teaches and not is_confirmed:
        _learn(t, person, lesson, columns)
        outcome = f"{digest.speech_s:g} s of speech"
        rights.record(t, replace(entry, outcome=outcome, holder=person.holder))
    elif digest.is_doubtful:  # this undoes what the call has taught, even if it was confirmed
        for taught in traces.listed(t, Kind.LESSON, own):
            traces.remove(t, [Kind.LESSON], COLUMNS.id == taught.id)
            undone = replace(entry, action="unlearn", outcome=digest.objection)
            rights.record(t, replace(undone, holder=taught.holder))


def forget_voiceprint(t: Transaction, person: Person, parts: Packed) -> None:
    """When it is replaced. Its enrolment is still a recording that could be played."""
    unlearn(t, person)
    if RECORDING in parts:
        _keep_recording(t, person, bytes(unpack_part(parts[RECORDING])["fingerprint"]), visit="-")


def _keep_recording(t: Transaction, person: Person, fingerprint: bytes, **columns: object) -> None:
    traces.add(t, Kind.RECORDING, person, fingerprint, **columns)
    traces.keep_latest(t, Kind.RECORDING, MOST_RECORDINGS, traces.of_person(person))


def confirm(t: Transaction, settings: Settings, request: Confirm, actor: str) -> str | StreamdError:
    """Returns why nothing was learnt, if so. A refusal is returned, so that its entry is kept."""
    call_id, ending = request.call_id, _ending_of(t, request)
    person = traces.person_of(ending)
    entry = AuditEvent("confirm", actor, person.speaker_id, call_id, holder=person.holder)
    if ending.mark == DOUBTFUL:
        rights.record(t, replace(entry, outcome="refused"))
        return StreamdError(f"call {call_id!r} is not confirmed: {ending.note}", "not_confirmed")
    traces.remove(t, [Kind.ATTEMPT], COLUMNS.speaker_id == person.speaker_id)
    traces.mark(t, ending, CONFIRMED)
    lesson = opened(t, ending) if settings.learn else None
    why_not = ending.note or ("" if lesson else "learning is off, or the profile has no network")
    if lesson and not why_not:
        columns = Visit(person.speaker_id, call_id, ending.started).columns
        _learn(t, person, lesson, columns | {"speech_s": ending.speech_s, "mark": CONFIRMED})
    rights.record(t, replace(entry, outcome="not learnt" if why_not else "learnt"))
    return why_not and f"the failed attempts are cleared, but nothing was learnt: {why_not}"


def unlearn(t: Transaction, person: Person, call_id: str | None = None) -> int:
    """All lessons, or one call's. Returns how many."""
    tests = [traces.of_person(person), *([COLUMNS.call_id == call_id] if call_id else [])]
    traces.remove(t, [Kind.ENDING], *tests)
    t.has_erased = True
    return traces.remove(t, [Kind.LESSON], *tests)


def described(t: Transaction, settings: Settings, record: Record) -> Record:
    """With what its person's voiceprint has learnt, and the account's failed attempts."""
    lessons = traces.listed(t, Kind.LESSON, traces.of_person(Person(record.id, record.holder)))
    return structs.replace(
        record,
        learnt=[Lesson(x.call_id, timestamp(x.time), x.speech_s, bool(x.mark)) for x in lessons],
        failed_attempts=attempts_of(settings, failures(t, [record.id])[record.id], "").failed,
        holders=[described(t, settings, holder) for holder in record.holders],
    )


def exported(t: Transaction, person: Person) -> dict[str, bytes]:
    """A stranger's voice is not the person's, and stays out."""
    own = traces.find(t, [Kind.LESSON, Kind.ENDING, Kind.RECORDING], traces.of_person(person))
    return {f"{x.kind}-{x.id}": data for x in own if (data := opened(t, x))}


def forget_old(t: Transaction, settings: Settings) -> None:
    removed = traces.remove(t, [Kind.ATTEMPT, Kind.ENDING], ~is_recent())
    removed += traces.remove(t, [Kind.STRANGER], ~is_remembered(settings))
    t.has_erased |= bool(removed)


def is_recent() -> ColumnElement[bool]:
    """The test for an attempt that still counts, and for a call that can still be confirmed."""
    return COLUMNS.time > time.time() - _DAY_S


def is_remembered(settings: Settings) -> ColumnElement[bool]:
    """The test for a stranger's voice that is still within its time."""
    return COLUMNS.time > time.time() - settings.remember_voices_h * 3600


def _holders(t: Transaction, visit: Visit) -> list[Person]:
    stored = voices.of_accounts(t, voices.Kind.SPEAKER, [visit.speaker_id])
    return [Person.of(v.id) for v in stored if not v.is_erased and v.enrolled <= visit.started]


def _ending_of(t: Transaction, request: Confirm) -> Trace:
    """Of the latest call with that id, under its latest claim. An earlier one was someone else."""
    call_id = request.call_id
    found = traces.find(t, [Kind.ENDING], COLUMNS.call_id == call_id, is_recent())
    message = f"no call {call_id!r} has claimed an enrolled speaker in the last day"
    for latest in call_records.load(t, call_records.latest_ids(t, call_id, 1)):
        record, started = latest.record, seconds_of(latest.record.started)
        if request.record not in (None, record.record):
            message = f"a later call has the id {call_id!r}, and only that one can be confirmed"
            raise StreamdError(message, "not_confirmed")
        found = [x for x in found if x.speaker_id == record.speaker_id and x.time >= started]
        if not record.ended:
            message = (
                f"call {call_id!r} has not claimed an enrolled speaker, "
                "or is in progress on another node"
            )
        elif seconds_of(record.ended) > time.time() - _DAY_S:
            message = f"call {call_id!r} did not end with a voice that can be confirmed"
    if not found:
        raise StreamdError(message, "unknown_call")
    return found[-1]


def _is_confirmed(t: Transaction, visit: Visit) -> bool:
    return bool(
        traces.listed(t, Kind.ENDING, COLUMNS.visit == visit.key, COLUMNS.mark == CONFIRMED)
    )


def _learn(t: Transaction, person: Person, lesson: bytes, columns: dict[str, object]) -> None:
    traces.remove(t, [Kind.LESSON], COLUMNS.visit == columns["visit"])
    traces.add(t, Kind.LESSON, person, lesson, **columns)
    traces.keep_latest(t, Kind.LESSON, MOST_LESSONS, traces.of_person(person))


def _keep_stranger(
    t: Transaction, visit: Visit, digest: Digest, columns: dict[str, object]
) -> None:
    """Its `mark` names its group. A linked call that was not rejected leaves no voice."""
    linked = traces.listed(t, Kind.STRANGER, COLUMNS.id == digest.link) if digest.link else []
    voice = pack_whole(digest.stranger) if digest.stranger else None
    traces.remove(t, [Kind.STRANGER], COLUMNS.visit == visit.key)
    group = linked[0].mark if linked else visit.key[:8]
    traces.add(
        t, Kind.STRANGER, Person(visit.speaker_id, digest.holder), voice, mark=group, **columns
    )
    traces.keep_latest(t, Kind.STRANGER, MOST_STRANGERS)
