"""Commands about stored voices: `speakers`, `watchlist` and `audit`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import msgspec
import typer
from typer import Argument, Option

from streamd.cli import connect
from streamd.cli.enrolment import read_recordings
from streamd.cli.options import (
    By,
    Channel,
    Config,
    FromCall,
    Json,
    Profile,
    Recordings,
    Speaker,
    Yes,
)
from streamd.cli.output import print_json, print_table

app = typer.Typer()
speakers = typer.Typer(help="List, import, export and erase speakers.", no_args_is_help=True)
watchlist = typer.Typer(help="Keep the voices of known fraudsters.", no_args_is_help=True)
app.add_typer(speakers, name="speakers")
app.add_typer(watchlist, name="watchlist")

_Search = Annotated[str, Argument(help="A part of the id.")]
_Entry = Annotated[str, Argument(help="Your name for this voice.")]


@speakers.command("list")
def list_speakers(search: _Search = "", as_json: Json = False, config: Config = None) -> None:
    """List the speakers."""
    with connect.voices(config) as api:
        _print(
            api.speakers(search),
            as_json,
            "id",
            "status",
            "speech_s",
            "enrolled",
            "expires",
            "consent",
        )


@speakers.command()
def show(speaker: Speaker, as_json: Json = False, config: Config = None) -> None:
    """Show one speaker."""
    with connect.voices(config) as api:
        record = api.show(speaker)
    if as_json:
        return print_json(record)
    for name, value in msgspec.structs.asdict(record).items():
        if value is not None:
            print(f"{name}: {value}")


@speakers.command("import")
def import_speakers(
    source: Annotated[Path, Argument(help="A list with speaker and file, or a folder.")],
    results: Annotated[
        Path, Option(metavar="FILE", help="A row for each speaker. A second run goes on from it.")
    ],
    replace: Annotated[bool, Option("--replace", help="Replace voiceprints.")] = False,
    by: By = None,
    channel: Channel = None,
    profile: Profile = None,
    config: Config = None,
) -> None:
    """Enrol many speakers. Exits 1 if any was refused."""
    from streamd.speakers.bulk import enrol_all

    with connect.voices(config, by, profile) as api:
        counts = enrol_all(api, source, results, replace, channel)
    print(", ".join(f"{result}: {count}" for result, count in counts.items()) + f"; see {results}")
    raise typer.Exit(bool(counts.keys() - {"enrolled", "already_enrolled", "done before"}))


@speakers.command()
def export(
    speaker: Speaker,
    file: Annotated[Path, Argument(help="The ZIP file to write.")],
    by: By = None,
    config: Config = None,
) -> None:
    """Write all that is held about one person."""
    from zipfile import ZipFile

    from streamd.base.files import replacing

    with connect.voices(config, by) as api:
        held = api.export(speaker)
    with replacing(file) as new, ZipFile(new, "w") as archive:
        for name, part in (("speaker", held.speaker), ("audit", held.audit)):
            archive.writestr(f"{name}.json", msgspec.json.format(msgspec.json.encode(part)))
        if held.speech:
            archive.writestr("speech.flac", held.speech)
        for model, data in held.voiceprint.items():
            archive.writestr(f"voiceprint/{model}.msgpack", data)
    print(f"wrote {file}")


@speakers.command()
def delete(speaker: Speaker, yes: Yes = False, by: By = None, config: Config = None) -> None:
    """Erase a speaker, and pseudonymise their audit entries. An opt-out stays."""
    connect.confirm(f"Erase {speaker} for good?", yes)
    with connect.voices(config, by) as api:
        api.delete(speaker)
    print(f"deleted {speaker}")


@speakers.command()
def opt_out(speaker: Speaker, yes: Yes = False, by: By = None, config: Config = None) -> None:
    """Erase a speaker's voiceprint and speech, and block enrolment and verification."""
    connect.confirm(f"Erase the voice of {speaker} for good, and block enrolment?", yes)
    with connect.voices(config, by) as api:
        api.opt_out(speaker)
    print(f"{speaker} has opted out")


@speakers.command()
def opt_in(speaker: Speaker, by: By = None, config: Config = None) -> None:
    """End an opt-out, when the person asks to be enrolled after all."""
    with connect.voices(config, by) as api:
        api.opt_in(speaker)
    print(f"{speaker} may be enrolled again")


@watchlist.command()
def add(
    entry: _Entry,
    audio: Recordings = None,
    call: FromCall = None,
    note: Annotated[str | None, Option(metavar="TEXT", help="Such as a case number.")] = None,
    by: By = None,
    channel: Channel = None,
    profile: Profile = None,
    config: Config = None,
) -> None:
    """Put a voice on the watchlist, from files or from a live call."""
    recordings = read_recordings(audio, call, channel)
    with connect.daemon(config) if call else connect.voices(config, by, profile) as api:
        api.by = by
        speech_s = api.watch(entry, *recordings, note=note, call_id=call)
    print(f"{entry} is on the watchlist, from {speech_s} s of speech")


@watchlist.command("list")
def list_watched(search: _Search = "", as_json: Json = False, config: Config = None) -> None:
    """List the watchlist."""
    with connect.voices(config) as api:
        _print(api.watchlist(search), as_json, "id", "speech_s", "enrolled", "note")


@watchlist.command()
def remove(entry: _Entry, yes: Yes = False, by: By = None, config: Config = None) -> None:
    """Erase a voice from the watchlist."""
    connect.confirm(f"Erase {entry} from the watchlist for good?", yes)
    with connect.voices(config, by) as api:
        api.unwatch(entry)
    print(f"removed {entry}")


@app.command()
def audit(
    speaker: Annotated[str | None, Argument(help="Only this speaker's entries.")] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Print the audit trail, oldest first."""
    with connect.voices(config) as api:
        _print(
            api.audit(speaker),
            as_json,
            "time",
            "action",
            "speaker_id",
            "call_id",
            "actor",
            "outcome",
            "note",
        )


def _print(rows: Iterable[msgspec.Struct], as_json: bool, *columns: str) -> None:
    if as_json:
        for row in rows:
            print_json(row)
    else:
        cells = ([str(getattr(row, column) or "-") for column in columns] for row in rows)
        print_table([columns, *cells], str.ljust)
