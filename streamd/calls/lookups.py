"""The requests that only read: about calls, live or recorded, and about stored voices."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from streamd.base.errors import StreamdError
from streamd.calls.async_store import AsyncStore
from streamd.calls.call_log import CallLog
from streamd.calls.recorder import Recorder
from streamd.calls.registry import Calls
from streamd.speakers import history
from streamd.speakers.answers import answer, not_enrolled
from streamd.store import voices
from streamd.store.person import Person
from streamd.wire import requests
from streamd.wire.events import DecisionEvent
from streamd.wire.requests import Reply


@dataclass
class Lookups:
    calls: Calls
    store: AsyncStore
    call_log: CallLog
    recorder: Recorder

    def answer(self, request: requests.ReadRequest, actor: str) -> Reply | Awaitable[Reply]:
        """A call in progress here is answered for at once, even if the store is away."""
        if isinstance(request, requests.ShowCall | requests.Timeline):
            call = self.calls.history(request.call_id)
            if call and request.record in (None, call.id):
                if isinstance(request, requests.Timeline):
                    return Reply(ok=True, timeline=call.whole().timeline())
                latest = self.calls.get(request.call_id).latest
                return Reply(ok=True, call=latest, record=call.whole().record)
        return self._read(request, actor)

    async def catch_up(self) -> None:
        """Writes what waits in memory, so that an export or an erasure covers it."""
        with suppress(StreamdError):  # a full disk can still be read
            await self.call_log.flush()
        await self.recorder.catch_up()
        await self.calls.memory.catch_up()

    async def claimed(self, judged: Awaitable[DecisionEvent]) -> Reply:
        """The reply to a claim, with a warning if the id seems mistyped."""
        event = await asyncio.shield(judged)
        if event.reason == "not_enrolled" and event.speaker_id:
            with suppress(StreamdError):
                find = partial(voices.similar_ids, name=event.speaker_id)
                similar = await self.store.read(find)
                warning = not_enrolled(Person(event.speaker_id), similar)
                return Reply(ok=True, call=event, warning=warning, similar=similar or None)
        return Reply(ok=True, call=event)

    async def _read(self, request: requests.ReadRequest, actor: str) -> Reply:
        if isinstance(request, requests.Audit):
            await self.catch_up()
        elif isinstance(request, requests.HistoryRequest):
            await self.recorder.catch_up()
        elif isinstance(request, requests.Show | requests.FraudGroups):
            await self.calls.memory.catch_up()
        reply = await self.store.run_reading(partial(answer, self.store.records, request, actor))
        if entry := history.viewing(request, reply, actor):
            self.call_log.note(entry)
        return reply
