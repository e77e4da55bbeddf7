"""Commands that listen to a voice: enrolling it, and searching for it."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from streamd.base.errors import StreamdError
from streamd.cli import connect
from streamd.cli.options import By, Channel, Config, FromCall, Json, Profile, Recordings, Speaker
from streamd.cli.output import named, print_json, print_table
from streamd.wire.events import EnrolmentEvent
from streamd.wire.requests import Enroll, Reply

app = typer.Typer()

Holder = Annotated[str | None, Option(metavar="NAME", help="A further person on a joint account.")]
Override = Annotated[
    str | None,
    Option(metavar="REASON", help="Take a voice that is not accepted, or is on other accounts."),
]
_ABOUT_THE_AUDIO = (
    "too_little_speech",
    "unusable_audio",
    "two_voices",
    "watchlist",
    "agent_voice",
    "voice_on_other_accounts",
)


@app.command()
def enroll(
    speaker: Speaker,
    audio: Recordings = None,
    replace: Annotated[bool, Option("--replace", help="Replace a voiceprint.")] = False,
    add: Annotated[bool, Option("--add", help="Add to a voiceprint.")] = False,
    consent: Annotated[str | None, Option(metavar="TEXT", help="Your consent reference.")] = None,
    call: FromCall = None,
    holder: Holder = None,
    override: Override = None,
    by: By = None,
    channel: Channel = None,
    profile: Profile = None,
    config: Config = None,
) -> None:
    """Enrol a speaker from files, with or without a daemon, or from a live call."""
    recordings = read_recordings(audio, call, channel)
    request = Enroll(speaker, replace, add, consent, call, override, holder, by=by)
    done: EnrolmentEvent | Reply
    if call:
        done = _enrol_live(request, config)
    else:
        with connect.voices(config, by, profile) as api:
            try:
                done = api.ask(request, *recordings)
            except StreamdError as error:
                if error.code not in _ABOUT_THE_AUDIO:
                    raise
                raise StreamdError(f"{', '.join(map(str, audio or ()))}: {error}") from None
    print(f"enrolled {named(speaker, holder)} from {done.speech_s} s of speech")
    if done.warning:
        print(f"warning: {done.warning}")


@app.command()
def identify(
    audio: Annotated[Path | None, Argument(help="An audio file.")] = None,
    call: FromCall = None,
    closed: Annotated[
        bool, Option("--closed", help="1:n: the voice is known to be enrolled.")
    ] = False,
    claim: Annotated[
        str | None, Option(metavar="SPEAKER", help="Verify this speaker against all the others.")
    ] = None,
    as_json: Json = False,
    by: By = None,
    channel: Channel = None,
    profile: Profile = None,
    config: Config = None,
) -> None:
    """Search all speakers for a voice. Exits 0 if one is named or accepted, 1 if not."""
    from msgspec.structs import replace

    recordings = read_recordings([audio] if audio else None, call, channel)
    with connect.daemon(config) if call else connect.voices(config, by, profile) as api:
        api.by = by
        found = api.identify(*recordings, call_id=call, speaker_id=claim)
    if closed and found.candidates:
        best = found.candidates[0]
        found = replace(found, speaker_id=best.speaker_id, holder=best.holder)
    if as_json:
        print_json(found)
    else:
        verdict = named(found.speaker_id or "nobody who is enrolled", found.holder)
        print(f"{claim} is {'' if found.accepted else 'not '}accepted" if claim else verdict)
        rows = [
            (named(each.speaker_id, each.holder), f"{each.llr:+.1f}") for each in found.candidates
        ]
        print_table([(f"the nearest of {found.searched}", "llr"), *rows[:5]])
        if found.unsearched:
            print(f"{found.unsearched} more have no voiceprint for this profile yet")
    raise typer.Exit(not (found.accepted if claim else found.speaker_id))


def _enrol_live(request: Enroll, config: Path | None) -> EnrolmentEvent:
    """Shows how far it has come, and returns its last event."""
    with connect.daemon(config) as client, client.subscribe(request.call_id) as feed:
        event = client.ask(request).enrolment
        assert event
        while event.state == "listening":
            if (state := feed.receive(0.2)) and state.reason == "stale":
                client.status()  # fails if the daemon has gone
            while feed.enrolments:
                event = feed.enrolments.popleft()
                typer.echo(f"\r{event.speech_s:.0f} of {event.needed_s:.0f} s", nl=False, err=True)
    typer.echo(err=True)
    if event.message:
        raise StreamdError(event.message)
    return event


def read_recordings(paths: list[Path] | None, call: str | None, channel: int | None) -> list[bytes]:
    from streamd.audio import read_audio, useful_audio

    if bool(paths) == bool(call):
        raise StreamdError("give either audio files or --call")
    return useful_audio(read_audio(path, channel) for path in dict.fromkeys(paths or ()))
