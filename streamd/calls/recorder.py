"""Writes the histories of calls to the store as they go, with the webhooks about them."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice, takewhile

from streamd.base.errors import StreamdError
from streamd.calls.async_store import AsyncStore
from streamd.calls.call_history import CallHistory
from streamd.calls.metrics import Metrics
from streamd.speakers import history
from streamd.store import call_records, outbox
from streamd.store.call_records import SAVE_EVERY_S, Progress, Stored
from streamd.store.vault import Transaction
from streamd.wire import webhooks
from streamd.wire.events import DecisionEvent, timestamp
from streamd.wire.webhooks import Webhook
from streamd_pipeline.decision.state import Alarms

log = logging.getLogger(__name__)

_JOURNAL_EVERY_S, _BATCH = 0.75, 1000
_MOST_UNWRITTEN = 20_000  # of ended calls, and of webhooks, while the store is away


class Recorder:
    def __init__(self, store: AsyncStore, metrics: Metrics) -> None:
        self._store, self._records, self._metrics = store, store.records, metrics
        self.node, self._started = history.node_name(store.records.settings), timestamp(time.time())
        self._live: set[CallHistory] = set()
        self._ended: dict[CallHistory, None] = {}  # and not yet written, the oldest first
        self._webhooks: deque[Webhook] = deque()
        self._flushing, self._journalled = asyncio.Lock(), 0.0
        self._suspects: set[str] = set()
        self.on_posted = asyncio.Event()
        """Is set when new webhooks are in the store."""

    def note(self, call: CallHistory, event: DecisionEvent, alarms: Alarms) -> None:
        before = call.last
        call.note(event, alarms)
        if call.is_changed:
            self._note_change(call, before)

    def post(self, webhook: Webhook) -> None:
        if len(self._webhooks) >= _MOST_UNWRITTEN:
            self._metrics.webhooks.labels("dropped").inc()
        elif self._records.settings.webhook_url:
            self._webhooks.append(webhook)

    async def flush(self) -> None:
        """If this fails, all waits for the next try."""
        async with self._flushing:
            for _ in range(1 + max(len(self._ended), len(self._webhooks)) // _BATCH):
                await self._write_some()

    async def catch_up(self) -> None:
        """Before a read. A store that cannot be written can still be read, so this never fails."""

        async def try_flush() -> None:
            with suppress(StreamdError):
                await self.flush()

        if self._ended or self._webhooks or any(call.is_changed for call in self._live):
            await asyncio.wait([asyncio.create_task(try_flush())], timeout=2)

    async def left_elsewhere(self, call: CallHistory) -> Stored | None:
        """How far this call had come on another node, or before a restart."""
        call_id = call.last.call_id
        for other in chain(self._live, self._ended):
            # A second record of one id means that the first got `end`, which may not be stored yet.
            if other.last.call_id == call_id and other is not call and not other.was_refused:
                return None
        oldest = timestamp(time.time() - self._records.settings.claim_wait_s)

        def may_go_on(each: Stored) -> bool:
            return each.record.ended_by != "end" and (each.record.ended or oldest) >= oldest

        def read(t: Transaction) -> list[Stored]:
            return call_records.load(t, call_records.latest_ids(t, call_id, 5))

        try:
            found = takewhile(may_go_on, await self._store.read(read))
        except Exception as error:  # the call must open, whatever is wrong with the store
            log.error("call %r starts without any earlier alarms: %s", call_id, error)
            return None
        others = (s for s in found if s.node != self.node or s.record.started < self._started)
        return max(others, key=lambda each: each.record.seq, default=None)

    async def cut_off_own(self) -> None:
        """At the start, for the calls that this node had when it died."""
        try:
            if self.node in await self._store.read(call_records.busy_nodes):
                cut_off = partial(history.cut_off, self._records.settings, nodes=[self.node])
                await self._store.write(cut_off)
        except StreamdError as error:
            log.error("the calls of the last run are still shown as in progress: %s", error)

    async def cut_off_others(self) -> None:
        """A node must be silent at two checks, since an outage of the store silences them all."""
        suspects, self._suspects = self._suspects, set()

        def silent(t: Transaction) -> set[str]:
            return call_records.silent_nodes(t) - {self.node}

        def cut_off(t: Transaction) -> set[str]:
            history.cut_off(self._records.settings, t, (nodes := silent(t)) & suspects)
            return nodes - suspects

        if await self._store.read(silent):
            self._suspects = await self._store.write(cut_off)

    def _note_change(self, call: CallHistory, before: DecisionEvent) -> None:
        event = call.last
        if self._records.settings.webhook_url:
            is_new = {
                "call.risk": not set(event.risks) <= set(before.risks)
                or event.watchlist_hit != before.watchlist_hit,
                "call.decision": not event.final and _verdict(event) != _verdict(before),
                "call.ended": event.final,
            }
            for kind in filter(is_new.get, is_new):
                self.post(webhooks.about_call(kind, event, call.id))
        if not event.final:
            self._live.add(call)
            self._ended.pop(call, None)
            return
        self._live.discard(call)
        if len(self._ended) < _MOST_UNWRITTEN:
            self._ended[call] = None
        else:
            self._metrics.records_dropped.inc()

    async def _write_some(self) -> None:
        now = time.monotonic()
        due = [call for call in self._live if call.is_changed or call.saved < now - SAVE_EVERY_S]
        due += (ended := list(islice(self._ended, _BATCH)))
        posted = list(islice(self._webhooks, _BATCH))
        is_journal_due = bool(self._live) and now >= self._journalled + _JOURNAL_EVERY_S
        if not (due or posted or is_journal_due):
            return
        batch, progress = [call.take_whole(self.node) for call in due], None
        if is_journal_due:
            progress = {call.id: call.take_progress() for call in self._live if call.has_progress}
            self._journalled = now
        is_whole = False
        try:
            is_whole = await self._store.write(partial(self._write, batch, progress, posted))
        finally:
            for call in () if is_whole else self._live:
                call.is_changed = True
        for call in ended:
            if not call.is_changed:
                self._ended.pop(call, None)
        for _ in posted:
            self._webhooks.popleft()
        if posted:
            self.on_posted.set()

    def _write(
        self,
        batch: Sequence[Stored],
        progress: dict[str, Progress] | None,
        posted: Sequence[Webhook],
        t: Transaction,
    ) -> bool:
        """Returns False if another node may have taken this one for dead, and ended its calls."""
        call_records.save(t, batch)
        outbox.post(t, posted)
        return progress is None or call_records.write_journal(t, self.node, progress)


def _verdict(event: DecisionEvent) -> tuple[str | None, ...]:
    """An accept or a reject is about one person, so it is news for another."""
    if event.decision == "undecided":
        return ()
    return event.decision, event.speaker_id, event.holder
