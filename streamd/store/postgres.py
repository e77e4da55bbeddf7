"""PostgreSQL connections that give up on a server that has stopped answering.

TCP's own time-outs do not help there: the kernel of a frozen server still acknowledges packets.
"""

import threading
import time
from collections.abc import Generator
from typing import Any

import psycopg


class ImpatientConnection(psycopg.Connection[Any]):
    limit_s: float
    """For the answer to one statement."""
    closing: threading.Event
    """Once it is set, nothing more is waited for."""

    def wait(self, gen: Generator[Any, Any, Any], *args: Any, **options: Any) -> Any:
        try:
            return super().wait(self._limited(gen), *args, **options)
        except TimeoutError as error:
            self.close()  # the server rolls back when it wakes
            raise psycopg.OperationalError(str(error)) from None

    def _limited(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """psycopg resumes this ten times a second, also while nothing arrives."""
        deadline, ready = time.monotonic() + self.limit_s, None
        try:
            while True:
                awaited = steps.send(ready)
                if not ready and (self.closing.is_set() or time.monotonic() > deadline):
                    raise TimeoutError(f"no answer within {self.limit_s:g} s")
                ready = yield awaited
        except StopIteration as done:
            return done.value
