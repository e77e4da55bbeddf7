"""Commands about one call."""

import uuid
from typing import Annotated

import typer

from streamd.base.settings import load_settings
from streamd.cli import connect
from streamd.cli.options import Audio, Channel, Config, FalseAccept, Json, Profile, Speaker
from streamd.cli.output import print_call, print_event
from streamd.wire.requests import Claim, check_id

app = typer.Typer()


@app.command()
def verify(
    speaker: Speaker,
    audio: Audio,
    as_json: Json = False,
    channel: Channel = None,
    false_accept: FalseAccept = None,
    profile: Profile = None,
    config: Config = None,
) -> None:
    """Judge a recording without a daemon. Exits 0 if it ends accepted, 1 if not, 2 on an error."""
    from streamd.audio import read_legs
    from streamd.speakers.verify import verify

    check_id("speaker_id", speaker)
    settings = load_settings(config, profile=profile, false_accept=false_accept)
    last = print_call(verify(settings, speaker, audio.name, *read_legs(audio, channel)), as_json)
    raise typer.Exit(last.decision != "accept")


@app.command()
def call(
    speaker: Speaker,
    audio: Audio,
    as_json: Json = False,
    fast: Annotated[bool, typer.Option("--fast", help="Do not wait for real time.")] = False,
    call_id: Annotated[str | None, typer.Option(help="By default a new one.")] = None,
    channel: Channel = None,
    false_accept: FalseAccept = None,
    config: Config = None,
) -> None:
    """Play a file into the running daemon as a live call, and print its events."""
    from streamd.audio import read_legs
    from streamd.ingress.player import play

    call_id = call_id or str(uuid.uuid4())
    with connect.daemon(config) as client:
        (pcm, agent), speed = read_legs(audio, channel), None if fast else 1
        print_call(play(client, call_id, speaker, pcm, speed, false_accept, agent), as_json)


@app.command()
def claim(
    call_id: Annotated[str, typer.Argument(help="A call that is present or about to arrive.")],
    speaker: Speaker,
    false_accept: FalseAccept = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Say who a call claims to be."""
    with connect.daemon(config) as client:
        reply = client.ask(Claim(call_id, speaker, false_accept))
    if reply.warning:
        typer.echo(f"warning: {reply.warning}", err=True)
    if reply.call:
        print_event(reply.call, as_json, with_ids=True)
    elif not as_json:
        print(f"the claim waits for call {call_id}")


@app.command()
def lease(
    call_id: Annotated[str, typer.Argument(help="The new call's id.")],
    speaker: Annotated[str | None, typer.Argument(help="Who it claims to be.")] = None,
    with_agent: Annotated[
        bool, typer.Option("--with-agent", help="Print a second HOST:PORT, for the agent's leg.")
    ] = False,
    config: Config = None,
) -> None:
    """Start a call whose audio comes by RTP, and print the HOST:PORT to send it to."""
    with connect.daemon(config) as client:
        host, *ports = (client.lease_both_legs if with_agent else client.lease)(call_id, speaker)
    for port in ports:
        print(f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
