"""Lists of recordings and of trials: tables as people save them, or folders of speakers."""

import csv
import difflib
import logging
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from streamd.audio import SUFFIXES, declared_seconds, is_audio_file, read_legs
from streamd.audio.channels import caller_alone
from streamd.base.errors import StreamdError
from streamd_pipeline.frontend.legs import Legs
from streamd_pipeline.units import SAMPLE_RATE, Pcm

log = logging.getLogger(__name__)

TRUTHS = ("genuine", "impostor", "takeover", "line-change")
CROSSED = "crossed"
"""The truth of a trial that a pilot makes up: a customer's call, against another customer."""

_PART = re.compile(r"(.+)@(\d+(?:\.\d*)?)-(\d+(?:\.\d*)?)")
_MOST_PROBLEMS = 10
_LABELS = ("speaker", "session", "sex", "line", "consent", "holder")
_SIDES = {"left": 1, "right": 2}
_PAPERWORK = re.compile(r".*\.(txt|csv|tsv|md|json|pdf|xlsx?|log|ini|db)", re.IGNORECASE)


@dataclass(frozen=True, order=True)
class Part:
    path: Path
    start_s: float = 0
    end_s: float = math.inf
    channel: int = 0
    """The caller's, from 1, if the list names it."""


Clip = tuple[Part, ...]
"""Parts of files, joined end to end."""


@dataclass(frozen=True)
class Entry:
    """A row of a list of recordings. All but the clip may be empty."""

    clip: Clip
    speaker: str
    session: str = ""
    sex: str = ""
    line: str = ""
    consent: str = ""
    holder: str = ""
    problem: str = ""
    """Why a list that is to be enrolled has no clip here."""
    not_audio: tuple[str, ...] = ()
    """The names of the other files in the speaker's folder."""


@dataclass(frozen=True)
class Trial:
    name: str
    enroll: Clip
    call: Clip
    truth: str
    change_s: float | None
    speaker: str = ""
    """The stored speaker who is claimed, in a list that has no `enroll`."""
    cells: Mapping[str, str] = field(default_factory=dict, compare=False)
    """Its whole row, by the columns' names in lower case."""


_read_file = lru_cache(maxsize=8)(read_legs)


def read_clip(clip: Clip, channel: int | None = None) -> Pcm:
    """The caller's leg, with the agent's echo cut out where a file has both legs."""
    return np.concatenate([caller_alone(_read_part(part, channel)) for part in clip])


def read_call(clip: Clip, channel: int | None = None) -> Legs:
    """Both legs as they were recorded, so that times in the call are those of the clip."""
    parts = [_read_part(part, channel) for part in clip]
    caller = np.concatenate([part.caller for part in parts])
    if all(part.agent is None for part in parts):
        return Legs(caller)
    said = [np.zeros_like(pcm) if agent is None else agent for pcm, agent in parts]
    return Legs(caller, np.concatenate(said))


def _read_part(part: Part, channel: int | None) -> Legs:
    caller, agent = _read_file(part.path, part.channel or channel)
    end = None if part.end_s == math.inf else round(part.end_s * SAMPLE_RATE)
    span = slice(round(part.start_s * SAMPLE_RATE), end)
    return Legs(caller[span], None if agent is None else agent[span])


def read_recordings(source: Path, to_enrol: bool = False) -> list[Entry]:
    """A table with a `file` column, or a folder with one sub-folder for each speaker.

    When they are to be enrolled, bad audio is its own row's matter, and a loose file is a speaker.
    """
    if (source / "recordings.tsv").is_file():
        source /= "recordings.tsv"
    if source.is_dir():
        entries = _speakers_in(source) if to_enrol else _recordings_in(source)
        if not entries:
            raise StreamdError(f"{source}: no audio files")
        return entries
    table, entries = _Table(source, ["file", "speaker"] if to_enrol else ["file"]), []
    for row in table.rows():
        if to_enrol and not entries:
            _name_unread_columns(source, table.titles)
        speaker, session, sex, line, consent, holder = (row.get(name, "") for name in _LABELS)
        entry = Entry((), speaker, session, sex, line, consent, holder)
        try:
            channel = _channel(row.get("channel", ""))
            clip = tuple(replace(part, channel=channel) for part in table.parts(row, "file"))
            entries.append(replace(entry, clip=clip))
        except StreamdError as error:
            if not to_enrol:
                table.complain(str(error))
            entries.append(replace(entry, problem=str(error)))
        if "speaker" in row and not row["speaker"]:
            table.complain("speaker is empty")
    table.finish()
    return entries


def read_trials(source: Path) -> list[Trial]:
    table, trials = _Table(source, ["trial", "call"]), {}
    for row in table.rows():
        if not row.keys() & {"enroll", "speaker"}:
            raise StreamdError(f"{source}: the header has neither enroll nor speaker")
        name, truth, change_s = row["trial"], row.get("truth", "").lower(), None
        if not name or name in trials:
            table.complain(f"trial {name!r} is listed twice" if name else "trial is empty")
        if truth and truth not in TRUTHS:
            table.complain(f"truth is {truth!r}, but must be one of {', '.join(TRUTHS)}")
        if truth in TRUTHS[2:]:
            text = row.get("change_s", "")
            if re.fullmatch(r"\d+([.,]\d+)?([eE][+-]?\d\d?)?", text):
                change_s = float(text.replace(",", "."))
            else:
                table.complain(f"change_s is {text!r}, but a {truth} needs a time in seconds")
        enroll, speaker = (
            (table.clip(row, "enroll"), "") if "enroll" in row else ((), row["speaker"])
        )
        if "enroll" not in row and not speaker:
            table.complain("speaker is empty")
        trials[name] = Trial(name, enroll, table.clip(row, "call"), truth, change_s, speaker, row)
    table.finish()
    return list(trials.values())


def audio_files(folder: Path) -> list[Path]:
    return [path for path in _visible_files(folder) if is_audio_file(path)]


def _visible_files(folder: Path) -> list[Path]:
    """Links to folders are followed, unless they lead back up."""
    files = []
    for path in sorted(folder.glob("[!.]*")):
        if not path.is_dir():
            files.append(path)
        elif not any(above.samefile(path) for above in path.absolute().parents):
            files += _visible_files(path)
    return files


def _recordings_in(folder: Path) -> list[Entry]:
    entries = []
    for path in audio_files(folder):
        declared_seconds(path)  # a bad file fails now, and not after the long work
        top, *below = path.relative_to(folder).parts
        entries.append(Entry((Part(path),), top if below else ""))
    return entries


def _speakers_in(folder: Path) -> list[Entry]:
    """Each sub-folder or loose file is a speaker, who gets an entry even if it holds no audio."""
    files: dict[str, list[Path]] = {}
    for path in sorted(folder.glob("[!.]*")):
        if path.is_dir():
            if path.name != "__MACOSX":  # what unzipping leaves of a Mac's own notes
                files.setdefault(path.name, []).extend(_visible_files(path))
        elif _PAPERWORK.fullmatch(path.name) and not is_audio_file(path):
            log.warning("%s is not audio, and is skipped", path)
        else:
            files.setdefault(path.stem, []).append(path)
    entries = []
    for speaker, paths in files.items():
        audio = [path for path in paths if is_audio_file(path)]
        others = tuple(path.name for path in paths if path not in audio)
        entries += [
            Entry((Part(path),), speaker, not_audio=() if place else others)
            for place, path in enumerate(audio)
        ]
        if not audio:
            cause = f"not audio that can be read: {', '.join(others)}" if others else "no files"
            entries.append(Entry((), speaker, problem=f"{folder / speaker}: {cause}"))
    return entries


def _channel(cell: str) -> int:
    if number := re.fullmatch(r"0*([1-9]\d?)([.,]0+)?", cell):
        return int(number[1])
    if cell and cell.lower() not in _SIDES:
        raise StreamdError(f"channel is {cell!r}, but must be a number from 1, left or right")
    return _SIDES.get(cell.lower(), 0)


def _name_unread_columns(source: Path, titles: Sequence[str]) -> None:
    """One that was probably meant to be read stops the import: enrolments are not easily redone."""
    names = [title.lower() for title in titles]
    unread = [title for title in titles if title.lower() not in ("", "file", "channel", *_LABELS)]
    for title in unread:
        problem, name = f"{source}: the column {title!r} is not understood", title.lower()
        if re.fullmatch(r"file[ _-]?\d+", name):
            raise StreamdError(f"{problem}; give each file a row of its own")
        for wanted in ("consent", "channel"):
            is_alike = wanted in name or difflib.get_close_matches(name, [wanted], cutoff=0.8)
            if is_alike and wanted not in names:
                raise StreamdError(f"{problem}; name it {wanted}, or remove it")
    if unread:
        log.warning(
            "%s: these columns are not understood, and are not imported: %s",
            source,
            ", ".join(map(repr, unread)),
        )


class _Table:
    """Collects what is wrong with the rows, so that one run names it all."""

    def __init__(self, path: Path, required: Sequence[str]) -> None:
        self._path, self._required = path, required
        self._problems: list[str] = []
        self._files: dict[str, tuple[Path, float]] = {}
        self._line = self._count = 0
        self.titles: list[str] = []
        """The header as it was written. In a row, the names are in lower case."""

    def rows(self) -> Iterator[dict[str, str]]:
        try:
            lines = self._path.read_text(encoding="utf-8-sig").split("\n")
        except UnicodeDecodeError:
            raise StreamdError(f"{self._path}: not UTF-8 text; save it as CSV UTF-8") from None
        start, delimiter, header = self._header(lines)
        reader = csv.reader(
            (f"{line}\n" for line in lines[start:]), delimiter=delimiter, skipinitialspace=True
        )
        try:
            for row in reader:
                self._line, cells = start + reader.line_num, [cell.strip() for cell in row]
                if any(cells[len(header) :]):
                    self.complain(f"{len(cells)} cells, but {len(header)} columns")
                elif any(cells):
                    self._count += 1
                    yield dict(zip(header, cells + [""] * len(header), strict=False))
        except csv.Error as error:
            raise StreamdError(f"{self._path}, line {start + reader.line_num}: {error}") from None

    def clip(self, row: dict[str, str], column: str) -> Clip:
        try:
            return self.parts(row, column)
        except StreamdError as error:
            self.complain(str(error))
            return ()

    def parts(self, row: dict[str, str], column: str) -> Clip:
        if not (text := row[column].replace("\\", "/")):
            raise StreamdError(f"{column} is empty")
        return tuple(self._part(piece) for piece in self._pieces(text))

    def complain(self, problem: str) -> None:
        self._problems.append(f"{self._path}, line {self._line}: {problem}")
        if len(self._problems) == _MOST_PROBLEMS:
            self.finish()

    def finish(self) -> None:
        if self._problems:
            raise StreamdError("\n".join(self._problems))
        if not self._count:
            raise StreamdError(f"{self._path}: no rows under the header")

    def _header(self, lines: Sequence[str]) -> tuple[int, str, list[str]]:
        """The first line with the required names, split by whatever the spreadsheet wrote."""
        for number, line in enumerate(lines[:20], 1):
            for delimiter in "\t,;":
                cells = csv.reader([line[:9999]], delimiter=delimiter, skipinitialspace=True)
                self.titles = [title.strip() for title in next(cells, [])]
                names = [title.lower() for title in self.titles]
                if set(self._required) <= set(names):
                    if twice := [name for name in names if name and names.count(name) > 1]:
                        raise StreamdError(f"{self._path}, line {number}: two {twice[0]} columns")
                    return number, delimiter, names
        raise StreamdError(f"{self._path}: no header line with {', '.join(self._required)}")

    def _pieces(self, text: str) -> Iterator[str]:
        """Splits at `+`, except inside a file's name: recordings are often named +4420…."""
        piece = ""
        for fragment in text.split("+"):
            piece += fragment
            if _PART.fullmatch(piece.strip()) or Path(piece.strip()).suffix.lower() in SUFFIXES:
                yield piece.strip()
                piece = ""
            else:
                piece += "+"
        if piece:
            yield piece[:-1].strip()

    def _part(self, text: str) -> Part:
        match = _PART.fullmatch(text)
        name = match[1] if match else text
        if name not in self._files:
            path = self._path.parent / name
            self._files[name] = path, declared_seconds(path)
        path, length_s = self._files[name]
        if not match:
            return Part(path)
        if float(match[2]) >= length_s:  # the header may not know of all that the file holds
            length_s = len(read_legs(path, 1).caller) / SAMPLE_RATE
            self._files[name] = path, length_s
        if not float(match[2]) < min(float(match[3]), length_s):
            raise StreamdError(f"{text} selects nothing of a file of {length_s:.1f} s")
        return Part(path, float(match[2]), float(match[3]))
