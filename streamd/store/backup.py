"""Backup, restore and key rotation. A backup is a store in an SQLite file, still sealed."""

import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from sqlalchemy import Row, Table, select

from streamd.base.errors import StreamdError
from streamd.base.files import replacing
from streamd.store import rights, schema, traces, voices
from streamd.store.keyring import ID_LENGTH
from streamd.store.person import Person
from streamd.store.rights import AuditEvent
from streamd.store.schema import audit, call_claims, erasures, header, parts, speech
from streamd.store.vault import Transaction, Vault
from streamd.store.voices import SPEECH, DamagedRow, Kind, Voice

log = logging.getLogger(__name__)

_PAGE = 200

OnDamage = Callable[[DamagedRow], object]
"""Is told of each row that does not open. Unless it raises, the work goes on without the row."""


def _log(error: DamagedRow) -> None:
    log.error("%s", error)


def _refuse(error: DamagedRow) -> None:
    raise StreamdError(
        f"{error}; nothing was restored, but --skip-damaged restores the rest", "store"
    )


def backup(vault: Vault, path: Path, actor: str, on_damage: OnDamage = _log) -> int:
    """The store as it was at one moment. Returns the number of voices."""
    with (
        replacing(path) as new,
        Vault(new, vault.keyring) as copy,
        vault.read() as source,
        copy.write() as target,
    ):
        count = _merge(source, target, on_damage)
    with vault.write() as t:
        rights.record(t, AuditEvent("backup", actor))
    return count


def restore(
    vault: Vault, path: Path, actor: str, scratch: Path, on_damage: OnDamage | None = None
) -> int:
    """All or nothing. It is opened as a copy, since an old format is migrated in place."""
    if not path.is_file() or not path.stat().st_size:
        raise StreamdError(f"{path}: no such file, or it is empty")
    with tempfile.TemporaryDirectory(dir=scratch, prefix=".") as folder:
        copy = shutil.copyfile(path, Path(folder, path.name))
        with Vault(copy, vault.keyring) as old, old.read() as source, vault.write() as target:
            count = _merge(source, target, on_damage or _refuse)
            rights.record(target, AuditEvent("restore", actor))
    return count


def rotate(vault: Vault, actor: str, on_damage: OnDamage = _log) -> str:
    """Seals everything under a new key: the file's first if it is new, or else one made now."""
    with vault.write() as t:
        if vault.keyring.newest() == t.header.key:
            vault.keyring.add()
        key = vault.keyring.newest()
        t.execute(
            header.update().values(key=key, pepper=vault.keyring.seal(key, t.pepper, "header"))
        )
        rights.record(t, AuditEvent("rotate_key", actor, outcome=key))
    after = 0
    while True:
        with vault.write() as t:  # a page at a time, so that enrolment goes on
            page = next(_pages(t, schema.voices, after), [])
            for voice in page:
                _reseal(t, voice, on_damage)
        if not page:
            break
        after = page[-1].serial
    _reseal_traces(vault)
    vault.scrub()
    return key


def _merge(source: Transaction, target: Transaction, on_damage: OnDamage) -> int:
    """The source's voices take the place of the target's, unless they were erased since."""
    _share_pepper(source, target)
    _merge_erasures(source, target)
    count, people = 0, []
    for voice in (voice for page in _pages(source, schema.voices, 0) for voice in page):
        if _was_erased(source, target, voice.kind, voice.id):
            continue
        columns = voice._asdict()
        del columns["serial"], columns["kind"], columns["id"]
        if (link := _link_of(voice)) and _was_erased(source, target, Kind.SPEAKER, link):
            columns["account"] = None
        (packed, damage), kept = voices.open_whole(source, voice)
        for error in damage:
            on_damage(error)
        if present := voices.find(target, voice.kind, voice.id):
            if damage:
                continue  # what is left of a voice must not replace a whole one
            columns["used"] = max(voice.used, present.used)
        voices.add(target, voice.kind, voice.id, packed, kept, **columns)
        if voice.kind == Kind.SPEAKER:
            people.append(Person.of(voice.id))
        count += 1
    for start in range(0, len(people), _PAGE):
        _copy_traces(source, target, set(people[start : start + _PAGE]))
    for page in _pages(source, audit, ""):
        # The target may have these from an older backup, with the names still in them.
        if hidden := [row.entry for row in page if rights.is_pseudonymised(row)]:
            target.execute(audit.delete().where(audit.c.entry.in_(hidden)))
        rights.pseudonymise_again(target, _add_missing(target, audit, page))
    _merge_calls(source, target)
    target.count()
    return count


def _copy_traces(source: Transaction, target: Transaction, people: set[Person]) -> None:
    """The target's lessons were of the voiceprints that have just been replaced.

    What is kept for only a short time stays out, or a backup would keep it for long.
    """
    accounts = traces.COLUMNS.speaker_id.in_({person.speaker_id for person in people})

    def own(t: Transaction, *kinds: traces.Kind) -> list[traces.Trace]:
        return [x for x in traces.find(t, kinds, accounts) if traces.person_of(x) in people]

    outdated = traces.Kind.LESSON, traces.Kind.ENDING
    traces.remove(target, outdated, traces.COLUMNS.id.in_([x.id for x in own(target, *outdated)]))
    known = {trace.id for trace in own(target, traces.Kind.RECORDING)}
    for trace in own(source, traces.Kind.LESSON, traces.Kind.RECORDING):
        if trace.id not in known and (data := traces.opened(source, trace)):
            traces.add(target, trace.kind, traces.person_of(trace), data, **trace._asdict())


def _merge_calls(source: Transaction, target: Transaction) -> None:
    """Adds the records that the target lacks. Calls that were in progress will be cut off."""
    for page in _pages(source, schema.calls, ""):
        new = {row.record for row in _add_missing(target, schema.calls, page)}
        for table in (schema.call_timelines, schema.call_risks, call_claims):
            query = table.select().where(table.c.record.in_(new))
            target.insert(table, *(row._asdict() for row in source.execute(query)))
        query = call_claims.select().where(call_claims.c.record.in_([row.record for row in page]))
        people = set()
        for claim in source.execute(query).all():
            if claim.record in new:
                people |= {Person(claim.speaker_id), Person(claim.speaker_id, claim.holder)}
                continue
            # The target may have it from an older backup, with the names still in it.
            names = {"speaker_id": claim.speaker_id, "holder": claim.holder}
            if tags := {column: name for column, name in names.items() if rights.is_tag(name)}:
                own = call_claims.c.record == claim.record, call_claims.c.number == claim.number
                target.execute(call_claims.update().where(*own).values(tags))
        rights.pseudonymise_deleted(target, people)


def _merge_erasures(source: Transaction, target: Transaction) -> None:
    """Applies the source's erasures to the target, which may hold an older backup's voices."""
    learnt = []
    for page in _pages(source, erasures, ""):
        for row in page:
            older = erasures.c.tag == row.tag, erasures.c.erased < row.erased
            target.execute(erasures.delete().where(*older))
        learnt += _add_missing(target, erasures, page)
    erased = {row.tag: row.erased for row in learnt}
    for page in _pages(target, schema.voices, 0) if erased else ():
        for voice in page:
            tags = rights.erasure_tags(target, voice.kind, voice.id)
            if any(erased.get(tag, 0) > voice.enrolled for tag in tags):
                voices.remove(target, voice.kind, voice.id)
            elif (link := _link_of(voice)) and erased.get(target.tag(link), 0) > voice.enrolled:
                voices.unlink_agents(target, voice.account)


def _link_of(voice: Voice) -> str | None:
    """For an agent who is linked to an account, the key under which its deletion is kept."""
    is_linked = voice.kind == Kind.AGENT and voice.account
    return Person(voice.account).all_holders_key if is_linked else None


def _was_erased(source: Transaction, target: Transaction, kind: Kind, name: str) -> bool:
    """Whether the target has erased this voice since the source was written."""
    erased = rights.erased_at(target, kind, name)
    return erased > 0 and erased > rights.erased_at(source, kind, name)


def _share_pepper(source: Transaction, target: Transaction) -> None:
    """Gives an empty target the source's secret for tags, so that they mean the same in both."""
    if source.pepper != target.pepper:
        marked = erasures.select().where(erasures.c.is_deleted | erasures.c.is_opted_out)
        if target.scalar(select(marked.exists() | schema.voices.select().exists())):
            raise StreamdError("the backup is of another store; restore it into an empty one")
        target.pepper = source.pepper
        target.execute(header.update().values(pepper=target.seal(source.pepper, "header")))


def _add_missing(target: Transaction, table: Table, page: list[Row[Any]]) -> list[Row[Any]]:
    key = table.c[0]
    known = set(target.execute(select(key).where(key.in_([row[0] for row in page]))).scalars())
    missing = [row for row in page if row[0] not in known]
    target.insert(table, *(row._asdict() for row in missing))
    return missing


def _pages(t: Transaction, table: Table, after: object) -> Iterator[list[Row[Any]]]:
    """In the order of the first column."""
    query = table.select().order_by(table.c[0]).limit(_PAGE)
    while page := list(t.execute(query.where(table.c[0] > after))):
        yield page
        after = page[-1][0]


def _reseal_traces(vault: Vault) -> None:
    after = ""
    while True:
        with vault.write() as t:
            if not (page := next(_pages(t, schema.traces, after), [])):
                return
            for trace in page:
                if data := traces.opened(t, trace):
                    traces.reseal(t, trace, data)
        after = page[-1].id


def _reseal(t: Transaction, voice: Voice, on_damage: OnDamage) -> None:
    for table in (speech, parts):
        own = table.c.serial == voice.serial
        for row in t.execute(table.select().where(own)).all():
            if row.sealed[:ID_LENGTH] == t.header.key.encode():
                continue
            what = row.model if table is parts else SPEECH
            try:
                data = voices.unseal(t, voice, what, row.sealed)
            except DamagedRow as error:
                on_damage(error)
                continue
            which = own & (parts.c.model == what) if table is parts else own
            sealed = t.seal(data, voice.kind, voice.id, what)
            t.execute(table.update().where(which).values(sealed=sealed))
