"""What the main process does before it loads anything: it takes the folder and starts workers."""

import asyncio
import fcntl
import os
import resource
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import uvloop

from streamd.base.errors import StreamdError
from streamd.base.home import Home
from streamd.base.settings import Settings
from streamd.calls.workers import Workers
from streamd.host.logs import set_up_logs
from streamd.speakers.fetching import fetch_if_wanted


def serve(read_settings: Callable[[], Settings]) -> None:
    """Runs until SIGINT or SIGTERM."""
    settings = read_settings()
    set_up_logs(settings.log_level, settings.log_format)
    os.umask(0o077)  # sockets and store are the owner's alone, whatever the folder allows
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until there is something to reload
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core would hold audio and keys
    allow_many_files()
    fetch_if_wanted(settings)
    with _only_daemon(settings.folder):
        uvloop.run(_run(settings, read_settings))


def allow_many_files() -> None:
    """A SIPREC call holds four sockets."""
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))


async def _run(settings: Settings, read_settings: Callable[[], Settings]) -> None:
    workers = Workers(settings)
    starting = asyncio.create_task(workers.start())
    try:
        await asyncio.sleep(0.01)  # so that they load their models while we import the rest
        from streamd.daemon.service import Service

        await Service(settings, read_settings, workers).run(starting)
    finally:
        starting.cancel()
        workers.stop()


@contextmanager
def _only_daemon(home: Home) -> Iterator[None]:
    """ZeroMQ would take over the sockets of a running daemon without a word."""
    home.create()
    with (home.path / "daemon.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StreamdError(f"another daemon is already running in {home.path}") from None
        yield
