"""The store as the daemon uses it: off the event loop, and watched for others' changes."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

from streamd.daemon.workers import Workers
from streamd.errors import StreamdError
from streamd.speakers.records import Records, Standing, is_from_call, outcome_of, renews
from streamd.store import claims, rights, voices
from streamd.store.rights import Act
from streamd.store.vault import Transaction
from streamd.store.voices import Kind, Packed, Voice
from streamd.wire import requests
from streamd.wire.events import DecisionEvent
from streamd_pipeline.decision.state import Reason

if TYPE_CHECKING:
    from streamd.daemon.calls import Calls

log = logging.getLogger(__name__)

_T = TypeVar("_T")
_POLL_S, _RETRY_S, _TIDY_S = 0.25, 5, 3600
_MOST_UNWRITTEN = 100_000


class Ledger:
    def __init__(self, records: Records, workers: Workers) -> None:
        self.records, self._workers = records, workers
        self.is_reachable = True
        self._threads = ThreadPoolExecutor(3, "store")
        self._syncing, self._flushing = asyncio.Lock(), asyncio.Lock()
        self._change, self._claim = -1, 0
        self._watched: dict[str, int] = {}  # the serials that the workers have
        self._unwritten: deque[tuple[Act, int]] = deque()
        self._has_changed = asyncio.Event()

    async def run(self, work: Callable[[], _T]) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    async def within(self, work: Callable[[Transaction], _T], write: bool = False) -> _T:
        def transact() -> _T:
            with self.records.vault.write() if write else self.records.vault.read() as t:
                return work(t)

        return await self.run(transact)

    async def look_up(
        self, speaker_id: str, models: Collection[str], call_id: str, started: float
    ) -> Standing:
        """Never fails. What could not be read is soon looked up again."""
        try:
            found = await self.run(partial(self.records.look_up, speaker_id, models))
            if found.reason or not found.voice:
                return found
            if is_from_call(found.voice, call_id, started):
                return replace(found, reason=Reason.ENROLLED_THIS_CALL)
            parts = await self._complete(found.voice, found.parts, models)
            return replace(found, parts=parts, reason=None if parts else Reason.NEEDS_ENROLMENT)
        except Exception as error:
            log.error("call %r has no voiceprint: %s", call_id, error)
            # A damaged row stays damaged, so the next look can wait a little.
            asyncio.get_running_loop().call_later(_RETRY_S, setattr, self, "_change", -1)
            return Standing(Reason.UNAVAILABLE)

    async def share(self, claim: requests.Claim, actor: str, calls: "Calls") -> None:
        """Every node takes claims from the store, this one too, so that all see one order."""
        fields = {"call_id": claim.call_id, "speaker_id": claim.speaker_id, "actor": actor}
        wait_s = calls.settings.claim_wait_s
        await self.within(
            lambda t: claims.post(t, wait_s, false_accept=claim.false_accept, **fields), True
        )
        await self.sync(calls)

    def note_call(
        self, last: DecisionEvent, actor: str, model: str, standing: Standing | None
    ) -> None:
        serial = standing.serial if standing and not standing.reason and renews(last) else 0
        if len(self._unwritten) < _MOST_UNWRITTEN:
            self._unwritten.append((outcome_of(last, actor, model), serial))

    async def sync(self, calls: "Calls") -> list[asyncio.Future[DecisionEvent]]:
        """Brings in what has changed. The futures end when the calls have felt it."""
        async with self._syncing:
            header = await self.within(lambda t: t.header)
            if header.claims != self._claim:
                for row in await self.within(lambda t: claims.since(t, self._claim)):
                    calls.claim(row.call_id, row.speaker_id, row.false_accept, row.actor)
                    self._claim = row.number
                self._claim = max(self._claim, header.claims)
            if header.changes == self._change:
                return []
            names = calls.claimed()
            standings = await self.within(lambda t: self.records.standings(t, names))
            felt = calls.review(standings)
            self._has_changed.set()
            await self._sync_watchlist()
            self._change = header.changes
            return felt

    async def flush(self) -> None:
        """Writes the outcomes of calls. If that fails, they wait."""
        async with self._flushing:
            while batch := list(islice(self._unwritten, 5000)):
                await self.within(partial(_write_calls, batch), write=True)
                for _ in batch:
                    self._unwritten.popleft()

    async def follow(self, calls: "Calls") -> None:
        while True:
            await asyncio.sleep(_POLL_S)
            try:
                await self.sync(calls)
            except (StreamdError, OSError) as error:
                if self.is_reachable:
                    log.error("the store cannot be read: %s", error)
                self.is_reachable, self._change = False, -1
            else:
                if not self.is_reachable:
                    log.info("the store is back")
                self.is_reachable = True

    async def keep_house(self) -> None:
        async def repeat(job: Callable[[], Awaitable[object]], pause_s: float) -> None:
            while True:
                try:
                    await job()
                except (StreamdError, OSError) as error:
                    log.error("%s; this is tried again", error)
                    await asyncio.sleep(10)
                else:
                    await asyncio.sleep(pause_s)

        await asyncio.gather(
            repeat(lambda: asyncio.shield(self.flush()), 2 * _POLL_S),
            repeat(self._forget_the_erased, 1),
            repeat(partial(self.run, self.records.tidy), _TIDY_S),
            repeat(self._rebuild_outdated, _TIDY_S),
        )

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self.records.vault.close()

    async def _forget_the_erased(self) -> None:
        await self._has_changed.wait()
        self._has_changed.clear()
        await self._workers.forget_the_erased()

    async def _rebuild_outdated(self) -> None:
        models, after = self._workers.models, 0
        while voice := await self.within(partial(voices.next_outdated, models=models, after=after)):
            after = voice.serial
            try:
                await self._workers.enrolling.ask("rebuild", voice)
            except StreamdError as error:
                log.error("voice number %d was not rebuilt: %s", voice.serial, error)

    async def _sync_watchlist(self) -> None:
        models = self._workers.models

        def read(t: Transaction) -> tuple[dict[str, int], list[tuple[Voice, Packed]]]:
            found = voices.where(t, Kind.WATCHED)
            new = [voice for voice in found if self._watched.get(voice.id) != voice.serial]
            serials = {voice.id: voice.serial for voice in found}
            return serials, [(voice, voices.parts_of(t, voice, models)) for voice in new]

        serials, new = await self.within(read)
        added = {
            voice.id: await self._complete(voice, packed, models) or packed for voice, packed in new
        }
        for name in [name for name, packed in added.items() if len(packed) < len(models)]:
            log.error(
                "%r is on the watchlist, but other models made it and no speech was kept", name
            )
        if serials != self._watched:
            self._workers.watch(added, self._watched.keys() - serials.keys())
            self._watched = serials

    async def _complete(self, voice: Voice, packed: Packed, models: Collection[str]) -> Packed:
        """All of these parts, rebuilt if need be, or none."""
        if len(packed) < len(models) and await self.within(lambda t: voices.has_speech(t, voice)):
            packed = await self._workers.enrolling.ask("rebuild", voice)
        return {model: packed[model] for model in models} if packed.keys() >= set(models) else {}


def _write_calls(batch: list[tuple[Act, int]], t: Transaction) -> None:
    rights.record(t, *(act for act, _ in batch))
    voices.note_accepted(t, {serial for _, serial in batch if serial})
