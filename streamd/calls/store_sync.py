"""Brings changes in the store to the calls and workers, whichever node or command made them."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from streamd.base.errors import StreamdError
from streamd.calls.async_store import AsyncStore
from streamd.calls.registry import Calls
from streamd.calls.voice_loader import VoiceLoader
from streamd.calls.workers import Workers
from streamd.store import claims, voices
from streamd.store.vault import Transaction
from streamd.store.voices import DamagedRow, Kind, Opened, Voice
from streamd.wire import requests
from streamd.wire.events import DecisionEvent

log = logging.getLogger(__name__)


class StoreSync:
    """The store's header counts changes and claims. Each number here is a value of a counter."""

    def __init__(
        self, store: AsyncStore, loader: VoiceLoader, calls: Calls, workers: Workers
    ) -> None:
        self._store, self._loader, self._calls, self._workers = store, loader, calls, workers
        # Two locks, so that an opt-out never waits while a watchlist voice is rebuilt.
        self._calls_lock, self._watchlist_lock = asyncio.Lock(), asyncio.Lock()
        self._latest_change = self._last_claim = 0
        self._calls_at: int | None = None
        self._watchlist_at: int | None = None
        self._search_at = 0
        self._watched: dict[str, int] = {}  # the serials of the voices that the workers have
        self.is_failing = False
        """Whether the last try to bring the watchlist up to date failed."""

    async def share(self, claim: requests.Claim, actor: str) -> None:
        """Every node takes claims from the store, this one too, so that all see one order."""
        fields = {"call_id": claim.call_id, "speaker_id": claim.speaker_id, "actor": actor}
        wait_s = self._calls.settings.claim_wait_s
        await self._store.write(
            lambda t: claims.post(t, wait_s, false_accept=claim.false_accept, **fields)
        )
        await self.update_calls()

    async def update_calls(self) -> list[asyncio.Future[DecisionEvent]]:
        """Each future ends when a call has been judged under its speaker's new record."""
        async with self._calls_lock:
            # After a failure every claim is looked at again: some may be `unavailable` by then.
            seen, self._calls_at = self._calls_at, None
            header, judged = await self._store.poll(), []
            self._latest_change = header.changes
            if header.claims != self._last_claim:
                for row in await self._store.read(partial(claims.since, number=self._last_claim)):
                    self._calls.claim(row.call_id, row.speaker_id, row.false_accept, row.actor)
                    self._last_claim = row.number
                self._last_claim = max(self._last_claim, header.claims)
            if header.changes != seen and (names := self._calls.claimed()):
                find = partial(self._store.records.find_each, speaker_ids=names)
                judged = self._calls.review(await self._store.read(find))
            self._calls_at = header.changes
            return judged

    async def update_watchlist(self) -> None:
        """As of the last `update_calls`. One voice that cannot be loaded holds up no other."""
        async with self._watchlist_lock:
            if (change := self._latest_change) != self._watchlist_at:
                try:
                    await self._load_watchlist()
                except Exception:
                    self.is_failing = True
                    raise
                self._watchlist_at, self.is_failing = change, False

    async def update_search(self) -> None:
        """Takes erased voices out of the enrolling worker's memory."""
        if (change := self._latest_change) != self._search_at:
            await self._workers.refresh_search()
            self._search_at = change

    async def _load_watchlist(self) -> None:
        models, known = self._workers.models, dict(self._watched)

        def read(t: Transaction) -> tuple[set[str], list[tuple[Voice, Opened]]]:
            found = voices.where(t, Kind.WATCHED)
            new = [voice for voice in found if known.get(voice.id) != voice.serial]
            gone = known.keys() - {voice.id for voice in found}
            return gone, [(voice, voices.open_parts(t, voice, models)) for voice in new]

        gone, new = await self._store.read(read)
        if gone or new:
            self._workers.update_watchlist({voice.id: got.parts for voice, got in new}, gone)
        self._watched = {name: serial for name, serial in known.items() if name not in gone}
        self._watched |= {v.id: v.serial for v, got in new if len(got.parts) == len(models)}
        failure = None
        for voice, opened in new:
            try:
                if len(opened.parts) < len(models):
                    await self._complete(voice, opened, models)
            except StreamdError as error:
                failure = error
        if failure:
            raise failure

    async def _complete(self, voice: Voice, opened: Opened, models: set[str]) -> None:
        packed = opened.parts
        with suppress(DamagedRow):  # the loader has named the row
            packed = await self._loader.complete(voice, opened, models)
        self._workers.update_watchlist({voice.id: packed})
        self._watched[voice.id] = voice.serial
        if unchecked := [p.name for p in self._workers.profiles if set(p.models) - packed.keys()]:
            log.error(
                "%r is on the watchlist, but calls in %s are not checked against it: its "
                "voiceprint is damaged or was made by other models, and its speech is not there",
                voice.id,
                " and ".join(unchecked),
            )
