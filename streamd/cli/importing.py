"""Commands that store many voices at once."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from streamd.base.errors import StreamdError
from streamd.cli import connect
from streamd.cli.enrolment import Override
from streamd.cli.options import By, Channel, Config, Profile

speakers, watchlist = typer.Typer(), typer.Typer()


_Copy = Annotated[
    Path | None,
    Option("--audio", metavar="FOLDER", help="For a Voice ID batch: a copy of its S3 bucket."),
]


@speakers.command("import")
def import_speakers(
    source: Annotated[
        Path, Argument(help="A list with speaker and file, a folder, or a Voice ID batch.")
    ],
    results: Annotated[
        Path, Option(metavar="FILE", help="A row for each speaker. A second run goes on from it.")
    ],
    replace: Annotated[bool, Option("--replace", help="Replace voiceprints.")] = False,
    consent: Annotated[
        str | None, Option(metavar="TEXT", help="The consent reference of all who have none.")
    ] = None,
    audio: _Copy = None,
    override: Override = None,
    by: By = None,
    channel: Channel = None,
    profile: Profile = None,
    config: Config = None,
) -> None:
    """Enrol many speakers. Exits 1 if any was refused."""
    from streamd.speakers import voice_id
    from streamd.speakers.bulk import enrol_all

    is_batch = voice_id.is_batch(source)
    if is_batch and channel:
        raise StreamdError("a Voice ID batch names its own channels, so leave out --channel")
    if audio and not is_batch:
        raise StreamdError("--audio is for a Voice ID batch, and a list names its own files")
    with connect.voices(config, by, profile) as api:
        if is_batch:
            counts = voice_id.enrol_batch(api, source, results, audio, replace, override, consent)
        else:
            counts = enrol_all(api, source, results, replace, channel, override, consent)
    _report(counts, results)


@watchlist.command("import")
def import_watchlist(
    source: Annotated[Path, Argument(help="A Voice ID batch of fraudsters.")],
    results: Annotated[Path, Option(metavar="FILE", help="The outcome, in Voice ID's form.")],
    audio: _Copy = None,
    by: By = None,
    profile: Profile = None,
    config: Config = None,
) -> None:
    """Put many voices on the watchlist. Exits 1 if any was refused."""
    from streamd.speakers.voice_id import register_batch

    with connect.voices(config, by, profile) as api:
        counts = register_batch(api, source, results, audio)
    _report(counts, results)


def _report(counts: Counter[str], results: Path) -> None:
    from streamd.speakers.bulk import SUCCESSES

    summary = ", ".join(f"{result}: {count}" for result, count in counts.items())
    print(f"{summary or 'nothing to import'}; see {results}")
    raise typer.Exit(bool(counts.keys() - SUCCESSES))
