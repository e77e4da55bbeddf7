"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import logging
import sys
import time
from collections.abc import Iterator

import rich.console
import rich.progress

log = logging.getLogger(__name__)

_LOG_EVERY_S = 20


def track(steps: range, task: str) -> Iterator[int]:
    if sys.stderr.isatty():
        yield from rich.progress.track(steps, task, console=rich.console.Console(stderr=True))
        return
    log.info("%s", task)
    logged = time.monotonic()
    for step in steps:
        if time.monotonic() - logged > _LOG_EVERY_S:
            log.info("%s: %d of %d", task, step, steps.stop)
            logged = time.monotonic()
        yield step
