"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from streamd.base.settings import PROFILES

Speaker = Annotated[str, Argument(help="The speaker's id.")]
Audio = Annotated[Path, Argument(help="An audio file.")]
Config = Annotated[Path | None, Option(metavar="FILE", help="A TOML file of settings.")]
Profile = Annotated[str | None, Option(metavar="NAME", help=f"auto, {', '.join(PROFILES)}.")]
Channel = Annotated[
    int | None,
    Option(metavar="N", help="The caller's leg: 1 is left, 2 right. The other is the agent's."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON event per line, and nothing else.")]
FalseAccept = Annotated[
    float | None, Option(metavar="SHARE", help="A stricter share of impostor calls to accept.")
]
Recordings = Annotated[list[Path] | None, Argument(help="Recordings of that voice alone.")]
FromCall = Annotated[str | None, Option(metavar="CALL_ID", help="Listen to this live call.")]
By = Annotated[str | None, Option(metavar="NAME", help="Who asks, for the audit trail.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask first.")]
Seed = Annotated[int, Option(min=0, help="The same seed and audio give the same result.")]
