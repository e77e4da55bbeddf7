"""Runs a daemon as a child process."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from streamd.base.errors import StreamdError
from streamd.base.home import Home


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def launched(
    home: Path, log: IO[str] | None = None, **settings: object
) -> Iterator[subprocess.Popen[bytes]]:
    """Ready on entry and stopped on exit. The user's own `STREAMD_*` variables do not reach it."""
    variables = {name: text for name, text in os.environ.items() if not name.startswith("STREAMD_")}
    for key, value in {"home": home, "workers": 1, "drain_s": 0, **settings}.items():
        variables[f"STREAMD_{key.upper()}"] = str(value)
    command = [sys.executable, "-m", "streamd", "serve"]
    with (
        subprocess.Popen(command, env=variables, stderr=log, process_group=0) as daemon,
        tied_to_us(daemon.pid),
    ):
        try:
            while not Home(home).has_daemon():
                if daemon.poll() is not None:
                    raise StreamdError("the daemon did not start")
                time.sleep(0.02)
            yield daemon
        finally:
            daemon.terminate()


@contextmanager
def tied_to_us(pid: int) -> Iterator[None]:
    """Stops a process if this one is killed, as by a time limit.

    A daemon that is left behind keeps our output open, and whatever reads that waits for ever.
    """
    command = ["sh", "-c", f"read line; kill {pid}"]  # the read ends when we do
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as guard:
        try:
            yield
        finally:
            guard.kill()
