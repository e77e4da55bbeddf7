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
    with subprocess.Popen(
        [sys.executable, "-m", "streamd", "serve"], env=variables, stderr=log, process_group=0
    ) as daemon:
        try:
            while not Home(home).has_daemon():
                if daemon.poll() is not None:
                    raise StreamdError("the daemon did not start")
                time.sleep(0.02)
            yield daemon
        finally:
            daemon.terminate()
