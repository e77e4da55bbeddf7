"""Writes the outcomes of calls, and who viewed what, to the audit trail, in batches."""

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from streamd.calls.async_store import AsyncStore
from streamd.speakers.records import SpeakerLookup, outcome_of, renews
from streamd.store import rights, voices
from streamd.store.rights import AuditEvent
from streamd.store.vault import Transaction
from streamd.wire.events import DecisionEvent

_MOST_UNWRITTEN, _BATCH = 100_000, 5000


class CallLog:
    def __init__(self, store: AsyncStore) -> None:
        self._store, self._flushing = store, asyncio.Lock()
        self._unwritten: deque[tuple[AuditEvent, list[int]]] = deque()
        """Each with the serials of the voiceprints whose expiry the call puts off."""
        self.is_failing = False

    def add(
        self,
        last: DecisionEvent,
        actor: str,
        model: str,
        speaker: SpeakerLookup | None,
        holders: Sequence[str | None],
    ) -> None:
        """`holders` are those who were accepted, the latest last. None is the first holder."""
        stored = speaker.serials if speaker and not speaker.reason and renews(last) else {}
        serials = [stored[holder] for holder in holders if holder in stored]
        event = replace(outcome_of(last, actor, model), holder=holders[-1] if holders else None)
        self.note(event, serials)

    def note(self, event: AuditEvent, renewed: Sequence[int] = ()) -> None:
        if len(self._unwritten) < _MOST_UNWRITTEN:
            self._unwritten.append((event, list(renewed)))

    async def flush(self) -> None:
        """If this fails, the outcomes wait for the next try."""
        async with self._flushing:
            while batch := list(islice(self._unwritten, _BATCH)):
                try:
                    await self._store.write(partial(_write, batch))
                except Exception:
                    self.is_failing = True
                    raise
                self.is_failing = False
                for _ in batch:
                    self._unwritten.popleft()


def _write(batch: list[tuple[AuditEvent, list[int]]], t: Transaction) -> None:
    # An earlier try may have been committed, with only its answer lost.
    rights.record(t, *rights.unrecorded(t, [event for event, _ in batch]))
    voices.note_accepted(t, {serial for _, serials in batch for serial in serials})
