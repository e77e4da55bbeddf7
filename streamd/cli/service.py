"""Commands that run the daemon, or show it at work."""

import logging
from typing import Annotated

import typer

from streamd.cli.options import Config, Json, Profile
from streamd.cli.output import print_event
from streamd.errors import StreamdError
from streamd.settings import load_settings

app = typer.Typer()


@app.command()
def demo() -> None:
    """Show the whole job on bundled voices, with no set-up."""
    from streamd.demo.calls import run_demo

    run_demo(print_event)


@app.command()
def mic(
    device: Annotated[str | None, typer.Option(help="An input's number or name.")] = None,
    seconds: Annotated[float | None, typer.Option(help="Stop verifying after this long.")] = None,
    profile: Profile = None,
    config: Config = None,
) -> None:
    """Enrol your voice from the microphone, then verify it live. Nothing is kept."""
    from streamd.demo.microphone import run_microphone_demo

    run_microphone_demo(load_settings(config, profile=profile), device, seconds, print_event)


@app.command()
def serve(
    config: Config = None,
    profile: Profile = None,
    audiosocket: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Listen for Asterisk's AudioSocket.")
    ] = None,
) -> None:
    """Run the daemon."""
    settings = load_settings(config, profile=profile, audiosocket=audiosocket)
    logging.getLogger("streamd").setLevel(settings.log_level.upper())
    from streamd import daemon

    daemon.serve(settings)


@app.command()
def status(as_json: Json = False, config: Config = None) -> None:
    """Say whether the daemon is ready. Exits 0 if it is, and 1 if not."""
    import msgspec

    from streamd.client import Client

    home = load_settings(config).folder
    try:
        with Client(home.path, timeout_s=5) as client:
            found = client.status()
    except StreamdError as error:
        typer.echo(f"streamd: {error}", err=True)
        raise typer.Exit(1) from None
    text = f"ready: streamd {found.version}, profile {found.profile}, calls: {found.calls}"
    print(msgspec.json.encode(found).decode() if as_json else text)


@app.command()
def watch(as_json: Json = False, config: Config = None) -> None:
    """Follow the decisions of every call."""
    from streamd.client import Subscription

    with Subscription(home=load_settings(config).folder.path) as feed:
        if not as_json:
            typer.echo("watching; stop with Ctrl-C", err=True)
        for event in feed:
            print_event(event, as_json, with_ids=True)
