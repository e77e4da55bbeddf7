"""Commands that say what is known of a caller from elsewhere, and the groups of fraudsters."""

from typing import Annotated

import typer
from typer import Argument

from streamd.cli import connect
from streamd.cli.options import By, Config, Json, Yes
from streamd.cli.output import print_event, print_json, print_table

app = typer.Typer()
groups = typer.Typer(
    help="See the voices that have claimed several accounts.", no_args_is_help=True
)
app.add_typer(groups, name="groups")


@app.command()
def confirm(
    call_id: Annotated[str, Argument(help="A call in progress, or of the last day.")],
    by: By = None,
    config: Config = None,
) -> None:
    """Say that a caller proved who they are by other means, so the voiceprint may learn."""
    with connect.voices(config, by) as api:
        has_learnt = api.confirm(call_id)
    print(f"call {call_id} is confirmed" + ", and the voiceprint has learnt from it" * has_learnt)


@app.command()
def risk(
    call_id: Annotated[str, Argument(help="A call in progress.")],
    name: Annotated[str, Argument(help="What was found, such as synthetic_voice.")],
    as_json: Json = False,
    by: By = None,
    config: Config = None,
) -> None:
    """Add a risk that another system has found. The call is then not accepted."""
    with connect.daemon(config) as client:
        client.by = by
        print_event(client.add_risk(call_id, name), as_json, with_ids=True)


@groups.command("list")
def list_groups(as_json: Json = False, config: Config = None) -> None:
    """List the groups with their calls. `watchlist add NAME --group ID` puts one on the list."""
    with connect.voices(config) as api:
        found = api.fraud_groups()
    if as_json:
        for group in found:
            print_json(group)
    else:
        rows = [(g.id, call.time, call.speaker_id, call.call_id) for g in found for call in g.calls]
        print_table([("group", "time", "speaker_id", "call_id"), *rows], str.ljust)


@groups.command()
def forget(
    group: Annotated[str, Argument(help="The group's id.")],
    yes: Yes = False,
    by: By = None,
    config: Config = None,
) -> None:
    """Erase a group's remembered voices."""
    connect.confirm(f"Forget the group {group}?", yes)
    with connect.voices(config, by) as api:
        api.forget_group(group)
    print(f"forgot {group}")
