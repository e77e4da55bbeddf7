"""Commands that run the daemon, or show it at work."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from streamd.base.errors import StreamdError
from streamd.base.settings import load_settings
from streamd.cli import connect
from streamd.cli.options import Config, Json, Profile
from streamd.cli.output import print_event, print_json

app = typer.Typer()


@app.command()
def demo(
    web: Annotated[bool, Option("--web", help="Open the console on calls that go on.")] = False,
) -> None:
    """Show the whole job on bundled voices, with no set-up."""
    from streamd.demo.calls import run_demo, run_web_demo

    run_web_demo() if web else run_demo()


@app.command()
def mic(
    device: Annotated[str | None, Option(help="An input's number or name.")] = None,
    list_devices: Annotated[bool, Option("--list-devices", help="List the inputs.")] = False,
    seconds: Annotated[float | None, Option(help="Stop verifying after this long.")] = None,
    save: Annotated[
        str | None, Option(metavar="SPEAKER", help="Keep your voiceprint under this id.")
    ] = None,
    profile: Profile = None,
    config: Config = None,
) -> None:
    """Enrol your voice from the microphone, then verify it live. Nothing is kept unless asked."""
    if list_devices:
        from streamd.ingress.microphone import describe_inputs

        return print(describe_inputs())
    from streamd.demo.microphone import run_microphone_demo

    def keep(speech: bytes) -> None:
        if save:
            with connect.voices(config, None, profile) as api:
                api.enroll(save, speech)
            print(f"Kept as {save}; `streamd speakers delete` erases it.")

    run_microphone_demo(connect.with_models(config, profile=profile), device, seconds, keep)


@app.command()
def serve(
    config: Config = None,
    profile: Profile = None,
    audiosocket: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Listen for Asterisk's AudioSocket.")
    ] = None,
    http: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Serve the console, the API and metrics.")
    ] = None,
) -> None:
    """Run the daemon."""
    from streamd.daemon.process import serve

    serve(partial(load_settings, config, profile=profile, audiosocket=audiosocket, http=http))


@app.command()
def status(as_json: Json = False, config: Config = None) -> None:
    """Say whether the daemon is ready. Exits 0 if it is, and 1 if not."""
    load_settings(config)  # a mistake in them is an error, and not an answer
    try:
        with connect.daemon(config, timeout_s=5) as client:
            found = client.status()
    except StreamdError as error:
        typer.echo(f"streamd: {error}", err=True)
        raise typer.Exit(1) from None
    text = f"streamd {found.version}, profile {found.profile}, calls: {found.calls}"
    text += f", load {found.load:.0%}"
    if found.site_share:
        text += f"; the site's calibration counts {found.site_share:.0%}"
        text += f", from {found.site_speakers} speakers"
    else:
        text += f"; the site's calibration starts at 20 speakers, and has {found.site_speakers}"
    if found.damaged_voices or found.repaired_voices:
        text += f"; damaged voices: {found.damaged_voices}, repaired: {found.repaired_voices}"
        text += " (the log names them)"
    print_json(found) if as_json else print(f"{found.state}: {text}")
    raise typer.Exit(found.state != "ready")


@app.command()
def reload(config: Config = None) -> None:
    """Make the daemon read its settings again. Bad ones are refused, and the old ones stay."""
    with connect.daemon(config) as client:
        client.reload()
    print("reloaded")


@app.command()
def watch(as_json: Json = False, config: Config = None) -> None:
    """Follow the decisions of every call."""
    with connect.daemon(config) as client, client.subscribe() as feed:
        if not as_json:
            typer.echo("watching; stop with Ctrl-C", err=True)
        while True:
            if event := feed.receive(0.2):
                print_event(event, as_json, with_ids=True)
            while feed.enrolments:
                print_event(feed.enrolments.popleft(), as_json)


@app.command()
def bench(
    trials: Annotated[
        Path | None, Option(metavar="FILE", help="A trial list to play; by default bundled voices.")
    ] = None,
    calls: Annotated[
        int | None, Option(min=1, help="At once. By default 100 for each core.")
    ] = None,
    seconds: Annotated[float, Option(min=5, help="How long to measure.")] = 30,
    profile: Profile = None,
    config: Config = None,
) -> None:
    """Measure how many calls this machine holds, on a daemon of its own."""
    from streamd.bench.report import report

    report(connect.with_models(config, profile=profile), trials, calls, seconds)
