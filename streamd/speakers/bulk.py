"""Enrols many speakers from a list or a folder, with a result for each."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from streamd.client.speakers import SpeakerRequests
from streamd.errors import StreamdError
from streamd.offline.lists import Entry, read_clip, read_recordings
from streamd.offline.progress import track
from streamd_pipeline.units import SAMPLE_RATE, Pcm, to_bytes

_COLUMNS = ("speaker", "result", "speech_s", "message")
_USEFUL_SAMPLES = SAMPLE_RATE * 3600  # far more than holds the speech that a voiceprint takes
_NOT_THE_ROWS_FAULT = ("store", "no_daemon", "forbidden", "internal", "rate_limited")


def useful_audio(recordings: Iterable[Pcm]) -> list[bytes]:
    found, room = [], _USEFUL_SAMPLES
    for pcm in recordings:
        found.append(to_bytes(pcm[:room]))
        room -= len(found[-1]) // 2
    return found


def enrol_all(
    api: SpeakerRequests, source: Path, results: Path, replace: bool, channel: int | None
) -> Counter[str]:
    """Goes on after those that `results` has as enrolled. Counts each kind of result."""
    by_speaker: dict[str, list[Entry]] = {}
    for entry in read_recordings(source, to_enrol=True):
        by_speaker.setdefault(entry.speaker, []).append(entry)
    names, done = list(by_speaker), set(_enrolled_in(results))
    known = {record.id for record in api.speakers() if record.status == "enrolled"}
    counts: Counter[str] = Counter()
    with results.open("a", encoding="utf-8-sig", newline="", buffering=1) as file:
        table = csv.writer(file)
        if not file.tell():
            table.writerow(_COLUMNS)
        for name in (names[index] for index in track(range(len(names)), "enrolling")):
            if _as_text(name) in done:
                counts["done before"] += 1
                continue
            row = "already_enrolled", "", ""
            if replace or name not in known:
                row = _enrol(api, name, by_speaker[name], replace, channel)
            counts[row[0]] += 1
            table.writerow(map(_as_text, (name, *row)))
    return counts


def _enrol(
    api: SpeakerRequests, name: str, entries: list[Entry], replace: bool, channel: int | None
) -> tuple[str, str, str]:
    consent = next((entry.consent for entry in entries if entry.consent), None)
    try:
        for entry in entries:
            if entry.problem:
                raise StreamdError(entry.problem, "bad_audio")
        audio = useful_audio(
            read_clip(clip, channel) for clip in dict.fromkeys(e.clip for e in entries)
        )
        return "enrolled", str(api.enroll(name, *audio, replace=replace, consent=consent)), ""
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
