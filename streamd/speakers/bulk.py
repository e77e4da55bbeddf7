"""Enrols many speakers from a list or a folder, with a result for each."""

import csv
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Protocol

from streamd.audio import useful_audio
from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.host.cores import on_every_core
from streamd.offline.lists import Entry, read_clip, read_recordings
from streamd.offline.progress import track
from streamd.speakers.local import Local
from streamd.store.person import Person
from streamd.wire.records import Record
from streamd.wire.requests import Enroll, Reply

FLAGGED = "enrolled with a warning"

_COLUMNS = ("speaker", "result", "speech_s", "message")
_WORTH_PROCESSES = 40  # speakers
_NOT_THE_ROWS_FAULT = ("store", "no_daemon", "forbidden", "internal", "rate_limited")

_People = Mapping[Person, list[Entry]]


class _Row(NamedTuple):
    result: str
    speech_s: str = ""
    message: str = ""
    is_flagged: bool = False


class _Options(NamedTuple):
    replace: bool
    channel: int | None
    override: str | None
    by: str | None


class Store(Protocol):
    """A daemon's client, or the store itself."""

    by: str | None

    def speakers(self) -> Iterator[Record]: ...

    def ask(self, request: Enroll, *audio: bytes) -> Reply: ...


def enrol_all(
    api: Store,
    source: Path,
    results: Path,
    replace: bool,
    channel: int | None,
    override: str | None = None,
) -> Counter[str]:
    """Goes on after those that `results` has as enrolled. Counts each kind of result."""
    listed = _by_person(read_recordings(source, to_enrol=True))
    columns = (*_COLUMNS, "holder") if any(person.holder for person in listed) else _COLUMNS
    done = set(_enrolled_in(results, columns))
    records = (record for first in api.speakers() for record in (first, *first.holders))
    known = {Person(record.id, record.holder) for record in records if record.status == "enrolled"}
    people = [p for p in listed if (_as_text(p.speaker_id), _as_text(p.holder or "")) not in done]
    new = {person: listed[person] for person in people if replace or person not in known}
    counts = +Counter({"done before": len(listed) - len(people)})
    with (
        results.open("a", encoding="utf-8-sig", newline="", buffering=1) as file,
        closing(_enrol_each(api, new, _Options(replace, channel, override, api.by))) as rows,
    ):
        table = csv.writer(file)
        if not file.tell():
            table.writerow(columns)
        for person in (people[index] for index in track(range(len(people)), "enrolling")):
            row = next(rows) if person in new else _Row("already_enrolled")
            counts.update([row.result, FLAGGED] if row.is_flagged else [row.result])
            cells = person.speaker_id, row.result, row.speech_s, row.message, person.holder or ""
            table.writerow(map(_as_text, cells[: len(columns)]))
    return counts


def _by_person(entries: Iterable[Entry]) -> _People:
    """An account's people come together, and its first holder before the others."""
    accounts: dict[str, dict[str, list[Entry]]] = {}
    for entry in entries:
        accounts.setdefault(entry.speaker, {"": []}).setdefault(entry.holder, []).append(entry)
    return {
        Person(speaker_id, holder or None): own
        for speaker_id, holders in accounts.items()
        for holder, own in holders.items()
        if own
    }


def _enrol_each(api: Store, people: _People, options: _Options) -> Generator[_Row, None, None]:
    """A daemon gives enrolment one core, and the rest to calls. Without one, all are free."""
    if isinstance(api, Local) and len(people) >= _WORTH_PROCESSES:
        api.registrar.refresh()  # a bad model fails here, and not in every process
        accounts: dict[str, dict[Person, list[Entry]]] = {}
        for person, entries in people.items():
            accounts.setdefault(person.speaker_id, {})[person] = entries
        enrol = partial(_enrol_account, api.records.settings, options)
        with on_every_core() as pool:
            yield from chain.from_iterable(pool.map(enrol, accounts.values()))
    else:
        yield from map(partial(_enrol, api, options), people, people.values())


_local = cache(Local)


def _enrol_account(settings: Settings, options: _Options, people: _People) -> list[_Row]:
    return [_enrol(_local(settings), options, *each) for each in people.items()]


def _enrol(api: Store, options: _Options, person: Person, entries: list[Entry]) -> _Row:
    consent = "; ".join(dict.fromkeys(entry.consent for entry in entries if entry.consent)) or None
    skipped = ", ".join(name for entry in entries for name in entry.not_audio)
    try:
        for entry in entries:
            if entry.problem:
                raise StreamdError(entry.problem, "bad_audio")
        audio = useful_audio(
            read_clip(clip, options.channel) for clip in dict.fromkeys(e.clip for e in entries)
        )
        request = Enroll(
            person.speaker_id,
            options.replace,
            consent=consent,
            override=options.override,
            holder=person.holder,
            by=options.by,
        )
        reply = api.ask(request, *audio)
    except StreamdError as error:
        if error.code in _NOT_THE_ROWS_FAULT:
            raise
        return _Row(error.code, message=str(error))
    notes = filter(None, [reply.warning, skipped and f"skipped, as not audio: {skipped}"])
    return _Row("enrolled", str(reply.speech_s), "; ".join(notes), bool(reply.warning))


def _enrolled_in(results: Path, columns: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The cells of the speaker and the holder."""
    if results.exists() and results.stat().st_size:
        with results.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            rows = csv.reader(file)
            if tuple(next(rows, ())) != columns:
                raise StreamdError(
                    f"{results} is not the results of an earlier import of this list"
                )
            yield from ((row[0], "".join(row[4:5])) for row in rows if row[1:2] == ["enrolled"])


def _as_text(cell: str) -> str:
    """A spreadsheet would run these as formulas."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "'")) else cell
