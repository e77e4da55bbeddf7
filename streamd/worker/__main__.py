"""Handles the daemon's messages in order, and answers each with a result or an error."""

import ctypes
import gc
import logging
import os
import pickle
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from streamd.base.errors import StreamdError
from streamd.worker.messages import LENGTH_BYTES, Message, framed

log = logging.getLogger("streamd.worker")

_GATHER_S = 0.004  # how long an answer may wait for others to share its write
_HEARTBEAT_S, _IDLE_S = 1, 0.5


def main(role: str, descriptor: str) -> None:
    # The daemon ends its calls first. This process ends when the socket does.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    link, sending = socket.socket(fileno=int(descriptor)), threading.Lock()

    def send(answers: list[object]) -> None:
        with sending:
            link.sendall(b"".join(framed(answers)))

    has_worked = threading.Event()
    threading.Thread(target=_beat, args=[send], daemon=True).start()
    threading.Thread(target=_return_memory, args=[has_worked], daemon=True).start()
    gc.disable()  # the libraries leave little garbage, and load much sooner
    from streamd.worker.enrolling import Enrolling
    from streamd.worker.scoring import Scoring

    worker = Scoring() if role == "scoring" else Enrolling()
    gc.freeze()
    gc.enable()
    gc.set_threshold(50_000)  # calls make few cycles, and a collection stops them all
    with link, link.makefile("rb") as incoming:
        while length := int.from_bytes(incoming.read(LENGTH_BYTES)):
            answers, since = [], time.monotonic()
            for message in worker.prepared(pickle.loads(incoming.read(length))):
                answers.append(_answer(worker.handle, message))
                if time.monotonic() - since > _GATHER_S:
                    send(answers)
                    answers, since = [], time.monotonic()
            if answers:
                send(answers)
            has_worked.set()


def _beat(send: Callable[[list[object]], None]) -> None:
    """An empty list of answers tells the daemon that the process runs, however long a job takes."""
    with suppress(OSError):
        while True:
            send([])
            time.sleep(_HEARTBEAT_S)


def _return_memory(has_worked: threading.Event) -> None:
    """Whenever the work stops. glibc would keep all that the models or a peak of calls freed."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    while trim and has_worked.wait():
        has_worked.clear()
        time.sleep(_IDLE_S)
        if not has_worked.is_set():
            trim(0)


def _answer(handle: Callable[[Message[Any]], object], message: Message[Any]) -> object:
    try:
        return handle(message)
    except StreamdError as error:
        return error
    except OSError as error:
        return StreamdError(str(error), "internal")
    except Exception:
        log.exception("%s failed", type(message).__name__)
        return StreamdError("the work failed; see the daemon's log", "internal")


if __name__ == "__main__":
    with suppress(ConnectionError, EOFError, pickle.UnpicklingError):  # the daemon has gone
        main(*sys.argv[1:])
    os._exit(0)
