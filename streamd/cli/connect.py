"""How commands reach the daemon, or do without it."""

from pathlib import Path
from typing import TYPE_CHECKING

import typer

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings, load_settings

if TYPE_CHECKING:
    from streamd.client import Client
    from streamd.client.speakers import SpeakerRequests


def daemon(config: Path | None, timeout_s: float = 60) -> "Client":
    return _client(load_settings(config), timeout_s)


def voices(
    config: Path | None, by: str | None = None, profile: str | None = None
) -> "SpeakerRequests":
    """Through the daemon if there is one, so that a change holds for its calls at once."""
    settings = load_settings(config, profile=profile)
    api: SpeakerRequests
    if settings.server or settings.folder.has_daemon():
        api = _client(settings, 300)
    else:
        from streamd.speakers.local import Local

        api = Local(settings)
    api.by = by
    return api


def with_models(config: Path | None, **flags: object) -> Settings:
    """The settings of a command that is about to load the models."""
    from streamd.speakers.fetching import fetch_if_wanted

    fetch_if_wanted(settings := load_settings(config, **flags))
    return settings


def confirm(question: str, yes: bool) -> None:
    try:
        if yes or typer.confirm(question, err=True):
            return
    except typer.Abort:
        typer.echo(err=True)
    raise StreamdError("nothing was changed; --yes skips the question")


def _client(settings: Settings, timeout_s: float) -> "Client":
    from streamd.client import Client

    return Client(settings.folder.path, timeout_s, server=settings.server, key=settings.client_key)
