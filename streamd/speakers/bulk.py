"""Enrols many speakers from a list or a folder, with a result for each."""

import csv
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cache, partial
from itertools import chain, groupby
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
from streamd.wire.requests import Enroll, Reply, Watch
from streamd.wire.tables import inert
from streamd_pipeline.units import Pcm

FLAGGED = "enrolled with a warning"
SUCCESSES = {"enrolled", "already_enrolled", FLAGGED, "done before"}
SUCCESSES |= {"listed", "already_listed", "listed with a warning"}
"""Any other kind of result is the code of a refusal."""

_COLUMNS = ("speaker", "result", "speech_s", "message")
_WORTH_PROCESSES = 40  # speakers
_NOT_THE_ROWS_FAULT = ("store", "no_daemon", "forbidden", "internal", "rate_limited")

_People = Mapping[Person, list[Entry]]


class _Row(NamedTuple):
    result: str
    speech_s: str = ""
    message: str = ""
    is_flagged: bool = False


class Job(NamedTuple):
    """A voice to store. It may be sent to another process."""

    account: str
    request: Callable[[], Enroll | Watch]
    """Makes the request, which may refuse an id. That is this job's matter alone."""
    read: Callable[[], Iterable[Pcm]]


class Store(Protocol):
    """A daemon's client, or the store itself."""

    by: str | None

    def speakers(self) -> Iterator[Record]: ...

    def watchlist(self) -> Iterator[Record]: ...

    def ask(self, request: Enroll | Watch, *audio: bytes) -> Reply: ...


def enrol_all(
    api: Store,
    source: Path,
    results: Path,
    replace: bool,
    channel: int | None,
    override: str | None = None,
    consent: str | None = None,
) -> Counter[str]:
    """Goes on after those that `results` has as enrolled. Counts each kind of result."""
    listed = _by_person(read_recordings(source, to_enrol=True))
    columns = (*_COLUMNS, "holder") if any(person.holder for person in listed) else _COLUMNS
    done = set(_enrolled_in(results, columns))
    records = (record for first in api.speakers() for record in (first, *first.holders))
    known = {Person(record.id, record.holder) for record in records if record.status == "enrolled"}
    people = [p for p in listed if (inert(p.speaker_id), inert(p.holder or "")) not in done]
    new = {
        person: Job(
            person.speaker_id,
            partial(
                Enroll,
                person.speaker_id,
                replace,
                consent=_consent(listed[person]) or consent,
                override=override,
                holder=person.holder,
                by=api.by,
            ),
            partial(_read, listed[person], channel),
        )
        for person in people
        if replace or person not in known
    }
    counts = +Counter({"done before": len(listed) - len(people)})
    with (
        results.open("a", encoding="utf-8-sig", newline="", buffering=1) as file,
        closing(store_each(api, list(new.values()))) as outcomes,
    ):
        table = csv.writer(file)
        if not file.tell():
            table.writerow(columns)
        for person in (people[index] for index in track(range(len(people)), "enrolling")):
            row = (
                _row(next(outcomes), listed[person]) if person in new else _Row("already_enrolled")
            )
            counts.update([row.result, FLAGGED] if row.is_flagged else [row.result])
            cells = person.speaker_id, row.result, row.speech_s, row.message, person.holder or ""
            table.writerow(map(inert, cells[: len(columns)]))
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


def store_each(api: Store, jobs: Sequence[Job]) -> Generator[Reply | StreamdError, None, None]:
    """Each job's reply or refusal, in order. The jobs of one account must be next to each other.

    A daemon gives enrolment one core, and the rest to calls. Without one, all are free.
    """
    if isinstance(api, Local) and len(jobs) >= _WORTH_PROCESSES:
        api.registrar.refresh()  # a bad model fails here, and not in every process
        accounts = [list(own) for _, own in groupby(jobs, lambda job: job.account)]
        with on_every_core() as pool:
            store = partial(_store_account, api.records.settings)
            yield from chain.from_iterable(pool.map(store, accounts))
    else:
        yield from map(partial(_store, api), jobs)


_local = cache(Local)


def _store_account(settings: Settings, jobs: list[Job]) -> list[Reply | StreamdError]:
    return [_store(_local(settings), job) for job in jobs]


def _store(api: Store, job: Job) -> Reply | StreamdError:
    try:
        return api.ask(job.request(), *useful_audio(job.read()))
    except StreamdError as error:
        if error.code in _NOT_THE_ROWS_FAULT:
            raise
        return error


def _consent(entries: list[Entry]) -> str:
    return "; ".join(dict.fromkeys(entry.consent for entry in entries if entry.consent))


def _read(entries: list[Entry], channel: int | None) -> Iterator[Pcm]:
    for entry in entries:
        if entry.problem:
            raise StreamdError(entry.problem, "bad_audio")
    return (read_clip(clip, channel) for clip in dict.fromkeys(entry.clip for entry in entries))


def _row(outcome: Reply | StreamdError, entries: list[Entry]) -> _Row:
    if isinstance(outcome, StreamdError):
        return _Row(outcome.code, message=str(outcome))
    skipped = ", ".join(name for entry in entries for name in entry.not_audio)
    notes = filter(None, [outcome.warning, skipped and f"skipped, as not audio: {skipped}"])
    return _Row("enrolled", str(outcome.speech_s), "; ".join(notes), bool(outcome.warning))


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
