"""Runs the methods that the daemon names, in order, and answers each with a result or an error."""

import gc
import logging
import os
import pickle
import signal
import socket
import sys
import time
from contextlib import suppress

from streamd.errors import StreamdError
from streamd.worker.messages import LENGTH_BYTES, framed

log = logging.getLogger("streamd.worker")

_GATHER_S = 0.004  # how long an answer may wait for others to share its write


def main(role: str, descriptor: str) -> None:
    # The daemon ends its calls first. This process ends when the socket does.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    from streamd.worker.enrolling import Enrolling
    from streamd.worker.scoring import Scoring

    worker = Scoring() if role == "scoring" else Enrolling()
    gc.freeze()
    gc.set_threshold(50_000)  # calls make few cycles, and a collection stops them all
    with socket.socket(fileno=int(descriptor)) as link, link.makefile("rb") as incoming:
        while length := int.from_bytes(incoming.read(LENGTH_BYTES)):
            answers, since = [], time.monotonic()
            for method, arguments in worker.prepared(pickle.loads(incoming.read(length))):
                answers.append(_run(worker, method, arguments))
                if time.monotonic() - since > _GATHER_S:
                    link.sendall(framed(answers))
                    answers, since = [], time.monotonic()
            if answers:
                link.sendall(framed(answers))


def _run(worker: object, method: str, arguments: tuple[object, ...]) -> object:
    try:
        return getattr(worker, method)(*arguments)
    except StreamdError as error:
        return error
    except OSError as error:
        return StreamdError(str(error), "internal")
    except Exception:
        log.exception("%s failed", method)
        return StreamdError("the work failed; see the daemon's log", "internal")


if __name__ == "__main__":
    with suppress(ConnectionError, EOFError, pickle.UnpicklingError):  # the daemon has gone
        main(*sys.argv[1:])
    os._exit(0)
