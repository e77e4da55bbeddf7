"""Has accounts remember their calls, and tells live calls of what others have left."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

from streamd.base.errors import StreamdError
from streamd.calls.async_store import AsyncStore
from streamd.calls.live_call import LiveCall
from streamd.calls.workers import Workers
from streamd.speakers import groups, memory
from streamd.speakers.memory import Visit
from streamd.store import traces
from streamd.store.vault import Transaction
from streamd.wire.events import DecisionEvent
from streamd.worker.messages import UpdateStrangers
from streamd_pipeline.decision.history import Digest
from streamd_pipeline.decision.risks import Attempts
from streamd_pipeline.decision.state import STILL_ACCEPTED

_MOST_UNWRITTEN, _BATCH, _PATIENCE_S = 20_000, 200, 1
_POLL_S = 1  # for what other nodes have written
_ENOUGH_SPEECH_S = 1.6  # a little under the least on which a call can be accepted
_NO_ATTEMPTS = Attempts()


class _Write(NamedTuple):
    speaker_id: str | None
    """Whose next call has to wait for it. None for everyone's."""
    work: Callable[[Transaction], None]


@dataclass(slots=True)
class _Attempt:
    """One stream's try at one account."""

    visit: Visit
    is_judged: bool = False
    is_counted: bool = False
    was_accepted: bool = False
    is_accepted: bool = False


class CallMemory:
    def __init__(self, store: AsyncStore, workers: Workers) -> None:
        self._store, self._workers, self._lock = store, workers, asyncio.Lock()
        self._unwritten: deque[_Write] = deque()
        self._attempts: dict[LiveCall, _Attempt] = {}
        self._due = 0.0
        self._strangers: set[str] = set()
        self._attempts_sum: object = None
        self._strangers_sum: object = None

    def note(self, live: LiveCall, started: float, event: DecisionEvent) -> None:
        """A failing call counts at once, so that calls made side by side get no fresh chances."""
        attempt = self._attempts.get(live)
        if attempt and attempt.visit.speaker_id != event.speaker_id:
            self._close(live)
            attempt = None
        if not event.speaker_id:
            return
        if not attempt:
            attempt = self._attempts[live] = _Attempt(
                Visit(event.speaker_id, event.call_id, started)
            )
        if event.summary and event.summary.ended_by == "error":  # no fault of the caller's
            del self._attempts[live]
            return
        is_heard = event.speech_s >= _ENOUGH_SPEECH_S and event.llr != 0
        attempt.is_judged |= is_heard or event.decision == "reject"
        attempt.was_accepted |= event.decision == "accept"
        attempt.is_accepted = attempt.was_accepted and event.reason in STILL_ACCEPTED
        if event.final:
            self._close(live)
        elif is_heard and event.llr < 0 and not attempt.is_counted:
            attempt.is_counted = True
            self._count(attempt.visit, has_failed=True)

    def keep(self, live: LiveCall, digest: Digest) -> None:
        """Before the event that comes with the digest."""
        if attempt := self._attempts.get(live):
            visit, settings = attempt.visit, self._store.records.settings
            remember = partial(memory.remember, settings=settings, visit=visit, digest=digest)
            work = partial(remember, model=live.profile.version)
            self._add(_Write(None if digest.stranger else visit.speaker_id, work))

    async def catch_up(self, speaker_id: str | None = None) -> None:
        """Writes what concerns this account's next call, or all. A slow store holds up nobody."""
        if any(not speaker_id or w.speaker_id in (None, speaker_id) for w in self._unwritten):
            with suppress(StreamdError, TimeoutError):
                await asyncio.wait_for(asyncio.shield(self._task()), _PATIENCE_S)

    async def update_if_due(self) -> None:
        if self._unwritten or time.monotonic() >= self._due:
            self._due = time.monotonic() + _POLL_S
            await self.update()

    async def update(self) -> None:
        """Writes what waits, and brings in what any node has written."""
        async with self._lock:
            batch = list(islice(self._unwritten, _BATCH))
            if batch:
                await self._store.write(lambda t: [write.work(t) for write in batch])
            try:
                await self._bring_in()
            finally:
                for _ in batch:
                    self._unwritten.popleft()

    async def finish(self) -> None:
        while self._unwritten:
            await self.update()

    def _task(self) -> asyncio.Task[None]:
        task = asyncio.create_task(self.update())
        task.add_done_callback(
            lambda done: done.cancelled() or done.exception()
        )  # it is tried again
        return task

    async def _bring_in(self) -> None:
        settings = self._store.records.settings

        def sums(t: Transaction) -> tuple[object, object]:
            attempts = traces.checksum(t, traces.Kind.ATTEMPT, memory.is_recent())
            return attempts, traces.checksum(
                t, traces.Kind.STRANGER, memory.is_remembered(settings)
            )

        attempts_sum, strangers_sum = await self._store.read(sums)
        if strangers_sum != self._strangers_sum:
            read = partial(groups.strangers, settings=settings, known=self._strangers)
            new, gone = await self._store.read(read)
            if new or gone:
                self._workers.update_list(UpdateStrangers, new, gone)
            self._strangers, self._strangers_sum = (
                self._strangers - gone | new.keys(),
                strangers_sum,
            )
        if attempts_sum != self._attempts_sum:
            visits = {live: attempt.visit for live, attempt in self._attempts.items()}
            names = {visit.speaker_id for visit in visits.values()}
            failed = await self._store.read(partial(memory.failures, speaker_ids=names))

            def attempts(visit: Visit) -> Attempts:
                own = failed.get(visit.speaker_id)
                return memory.attempts_of(settings, own, visit.key) if own else _NO_ATTEMPTS

            told = [live.set_attempts(v.speaker_id, attempts(v)) for live, v in visits.items()]
            self._attempts_sum = attempts_sum if all(told) else None

    def _close(self, live: LiveCall) -> None:
        attempt = self._attempts.pop(live)
        # An accept may also undo what an earlier stream of the call has counted.
        if attempt.is_judged:
            self._count(attempt.visit, has_failed=not attempt.is_accepted)

    def _count(self, visit: Visit, has_failed: bool) -> None:
        if self._store.records.settings.most_attempts:
            work = partial(memory.count_attempt, visit=visit, has_failed=has_failed)
            self._add(_Write(visit.speaker_id, work))

    def _add(self, write: _Write) -> None:
        if len(self._unwritten) < _MOST_UNWRITTEN:
            self._unwritten.append(write)
