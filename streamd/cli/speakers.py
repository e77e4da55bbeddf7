"""Commands about voiceprints."""

from pathlib import Path
from typing import Annotated

import typer

from streamd.cli.options import Channel, Config, Profile, Speaker
from streamd.errors import StreamdError
from streamd.settings import load_settings

app = typer.Typer()

_USEFUL_SAMPLES = 8000 * 60 * 60  # far more than holds the speech that a voiceprint takes


@app.command()
def enroll(
    speaker: Speaker,
    audio: Annotated[list[Path], typer.Argument(help="Recordings of that speaker alone.")],
    replace: Annotated[bool, typer.Option("--replace", help="Replace a voiceprint.")] = False,
    channel: Channel = None,
    profile: Profile = None,
    config: Config = None,
) -> None:
    """Enrol a speaker from files, with or without a running daemon."""
    from streamd.audio import read_audio
    from streamd.client import Client

    settings = load_settings(config, profile=profile)
    recordings, room = [], _USEFUL_SAMPLES
    for path in dict.fromkeys(audio):
        recordings.append(read_audio(path, channel)[:room].copy())
        room -= len(recordings[-1])
    try:
        if settings.folder.has_daemon():
            with Client(settings.folder.path) as client:
                data = (pcm.astype("<i2").tobytes() for pcm in recordings)
                speech_s = client.enroll(speaker, *data, replace=replace)
        else:
            from streamd.speakers import Speakers

            with Speakers(settings) as speakers:
                speech_s = speakers.enrol(speaker, recordings, replace)
    except StreamdError as error:
        if error.code != "too_little_speech":
            raise
        raise StreamdError(f"{', '.join(map(str, audio))}: {error}") from None
    print(f"enrolled {speaker} from {speech_s} s of speech")
