"""Enrols many speakers from a list or a folder, with a result for each."""

import csv
from collections import Counter
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol

from streamd.audio import useful_audio
from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.host.cores import on_every_core
from streamd.offline.lists import Entry, read_clip, read_recordings
from streamd.offline.progress import track
from streamd.speakers.local import Local
from streamd.wire.records import Record

_COLUMNS = ("speaker", "result", "speech_s", "message")
_WORTH_PROCESSES = 40  # speakers
_NOT_THE_ROWS_FAULT = ("store", "no_daemon", "forbidden", "internal", "rate_limited")

_Row = tuple[str, str, str]


class Enroller(Protocol):
    """A daemon's client, or the store itself."""

    def speakers(self) -> Iterator[Record]: ...

    def enroll(
        self, speaker_id: str, *recordings: bytes, replace: bool = ..., consent: str | None = ...
    ) -> float: ...


def enrol_all(
    api: Enroller, source: Path, results: Path, replace: bool, channel: int | None
) -> Counter[str]:
    """Goes on after those that `results` has as enrolled. Counts each kind of result."""
    by_speaker: dict[str, list[Entry]] = {}
    for entry in read_recordings(source, to_enrol=True):
        by_speaker.setdefault(entry.speaker, []).append(entry)
    done = set(_enrolled_in(results))
    known = {record.id for record in api.speakers() if record.status == "enrolled"}
    names = [name for name in by_speaker if _as_text(name) not in done]
    new = {name: by_speaker[name] for name in names if replace or name not in known}
    counts = +Counter({"done before": len(by_speaker) - len(names)})
    with (
        results.open("a", encoding="utf-8-sig", newline="", buffering=1) as file,
        closing(_enrol_each(api, new, replace, channel)) as rows,
    ):
        table = csv.writer(file)
        if not file.tell():
            table.writerow(_COLUMNS)
        for name in (names[index] for index in track(range(len(names)), "enrolling")):
            row = next(rows) if name in new else ("already_enrolled", "", "")
            counts[row[0]] += 1
            table.writerow(map(_as_text, (name, *row)))
    return counts


def _enrol_each(
    api: Enroller, speakers: Mapping[str, list[Entry]], replace: bool, channel: int | None
) -> Generator[_Row, None, None]:
    """A daemon gives enrolment one core, and the rest to calls. Without one, all are free."""
    if isinstance(api, Local) and len(speakers) >= _WORTH_PROCESSES:
        api.registrar.search.refresh()  # a bad model fails here, and not in every process
        enrol = partial(_enrol_here, api.records.settings, api.by, replace, channel)
        with on_every_core() as pool:
            yield from pool.map(enrol, speakers, speakers.values())
    else:
        yield from map(partial(_enrol, api, replace, channel), speakers, speakers.values())


_local = cache(Local)


def _enrol_here(settings: Settings, by: str | None, *job: Any) -> _Row:
    api = _local(settings)
    api.by = by
    return _enrol(api, *job)


def _enrol(
    api: Enroller, replace: bool, channel: int | None, name: str, entries: list[Entry]
) -> _Row:
    consent = "; ".join(dict.fromkeys(entry.consent for entry in entries if entry.consent)) or None
    skipped = ", ".join(name for entry in entries for name in entry.not_audio)
    try:
        for entry in entries:
            if entry.problem:
                raise StreamdError(entry.problem, "bad_audio")
        audio = useful_audio(
            read_clip(clip, channel) for clip in dict.fromkeys(e.clip for e in entries)
        )
        speech_s = api.enroll(name, *audio, replace=replace, consent=consent)
        return "enrolled", str(speech_s), skipped and f"skipped, as not audio: {skipped}"
    except StreamdError as error:
        if error.code in _NOT_THE_ROWS_FAULT:
            raise
        return error.code, "", str(error)


def _enrolled_in(results: Path) -> Iterator[str]:
    if results.exists() and results.stat().st_size:
        with results.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            rows = csv.reader(file)
            if tuple(next(rows, ())) != _COLUMNS:
                raise StreamdError(f"{results} is not the results of an earlier import")
            yield from (row[0] for row in rows if row[1:2] == ["enrolled"])


def _as_text(cell: str) -> str:
    """A spreadsheet would run these as formulas."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "'")) else cell
