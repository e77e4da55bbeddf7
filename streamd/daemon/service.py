"""Starts the daemon's parts, keeps time for them, and stops them in order."""

import asyncio
import fcntl
import itertools
import logging
import os
import resource
import signal
import socket
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib.metadata import version

import zmq.asyncio

from streamd.calls import Calls
from streamd.control import Control
from streamd.errors import StreamdError
from streamd.feed import Feed
from streamd.home import Home
from streamd.ingress.listeners import listening
from streamd.settings import Settings
from streamd.speakers import Speakers
from streamd.wire.events import Heartbeat, now
from streamd_pipeline.call import warm_up

log = logging.getLogger(__name__)

_TICKS_PER_S = 4


def serve(settings: Settings) -> None:
    """Runs until SIGINT or SIGTERM."""
    os.umask(0o077)  # sockets and store are the owner's alone, whatever the folder allows
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError, OSError):  # a SIPREC call holds four sockets
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with _only_daemon(settings.folder), Speakers(settings) as speakers:
        warm_up(speakers.profile)
        log.info("profile %s, state folder %s", speakers.profile.name, settings.folder.path)
        if speakers.profile.name == "embedded":
            log.info("`streamd models pull` installs the accurate profile, which errs less")
        asyncio.run(_run(settings, speakers))


async def _run(settings: Settings, speakers: Speakers) -> None:
    home, started, release = settings.folder, now(), version("streamd")
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    def status() -> Heartbeat:
        return Heartbeat(
            time=now(),
            started=started,
            version=release,
            profile=speakers.profile.name,
            calls=len(calls.live),
            valid_for_s=settings.valid_for_s,
        )

    async def keep_time() -> None:
        for tick in itertools.count():
            calls.tick()
            listeners.tick()
            if tick % _TICKS_PER_S == 0:
                control.end_abandoned_calls()
                feed.publish(status())
            await asyncio.sleep(1 / _TICKS_PER_S)

    context = zmq.asyncio.Context()
    try:
        with ThreadPoolExecutor(2) as workers, ThreadPoolExecutor(1) as enrolments:
            feed = Feed(context, home.feed)
            calls = Calls(settings, speakers, workers, feed.publish)
            async with listening(settings, calls) as listeners:
                control = Control(
                    context, home.control, calls, speakers, enrolments, status, listeners.lease
                )
                await _until(stop, control.serve(), feed.greet(status), keep_time())
                await calls.close()
                await control.close()
    finally:
        context.destroy()
    log.info("stopped")


async def _until(stop: asyncio.Event, *jobs: Coroutine[None, None, None]) -> None:
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(job) for job in jobs]
        log.info("ready")
        _notify_systemd("READY=1")
        await stop.wait()
        _notify_systemd("STOPPING=1")
        for task in tasks:
            task.cancel()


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


def _notify_systemd(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.sendto(message.encode(), "\0" + address[1:] if address[0] == "@" else address)
