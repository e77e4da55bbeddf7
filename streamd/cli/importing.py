"""Commands that store many voices at once."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from streamd.cli import connect
from streamd.cli.enrolment import Override
from streamd.cli.options import By, Channel, Config, Profile

speakers, watchlist = typer.Typer(), typer.Typer()


@speakers.command("import")
def import_speakers(
    source: Annotated[Path, Argument(help="A list with speaker and file, or a folder.")],
    results: Annotated[
        Path, Option(metavar="FILE", help="A row for each speaker. A second run goes on from it.")
    ],
    replace: Annotated[bool, Option("--replace", help="Replace voiceprints.")] = False,
    override: Override = None,
    by: By = None,
    channel: Channel = None,
    profile: Profile = None,
    config: Config = None,
) -> None:
    """Enrol many speakers. Exits 1 if any was refused."""
    from streamd.speakers.bulk import FLAGGED, enrol_all

    with connect.voices(config, by, profile) as api:
        counts = enrol_all(api, source, results, replace, channel, override)
    print(", ".join(f"{result}: {count}" for result, count in counts.items()) + f"; see {results}")
    raise typer.Exit(bool(counts.keys() - {"enrolled", "already_enrolled", "done before", FLAGGED}))
