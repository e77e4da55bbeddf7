"""Brings changes in the store to the calls and workers, whichever node or command made them."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from streamd.base.errors import StreamdError
from streamd.calls.async_store import AsyncStore
from streamd.calls.registry import Calls
from streamd.calls.voice_loader import VoiceLoader
from streamd.calls.workers import ListUpdate, Workers
from streamd.store import claims, voices
from streamd.store.vault import Transaction
from streamd.store.voices import DamagedRow, Kind, Opened, Voice
from streamd.wire import requests
from streamd.wire.events import DecisionEvent
from streamd.worker.messages import UpdateAgents, UpdateWatchlist

log = logging.getLogger(__name__)

_LISTS: dict[Kind, ListUpdate] = {Kind.WATCHED: UpdateWatchlist, Kind.AGENT: UpdateAgents}


class StoreSync:
    """The store's header counts changes and claims. Each number here is a value of a counter."""

    def __init__(
        self, store: AsyncStore, loader: VoiceLoader, calls: Calls, workers: Workers
    ) -> None:
        self._store, self._loader, self._calls, self._workers = store, loader, calls, workers
        # Two locks, so that an opt-out never waits while a listed voice is rebuilt.
        self._calls_lock, self._lists_lock = asyncio.Lock(), asyncio.Lock()
        self._latest_change = self._last_claim = 0
        self._calls_at: int | None = None
        self._lists_at: int | None = None
        self._search_at = 0
        self._judging: list[asyncio.Future[DecisionEvent]] = []
        self._listed: dict[Kind, dict[str, int]] = {kind: {} for kind in _LISTS}
        """The serials of the voices that the workers have."""
        self.is_failing = False
        """Whether the last try to bring the watchlist and the agents up to date failed."""

    async def share(self, claim: requests.Claim, actor: str) -> None:
        """Every node takes claims from the store, this one too, so that all see one order."""
        fields = {"call_id": claim.call_id, "speaker_id": claim.speaker_id, "actor": actor}
        wait_s = self._calls.settings.claim_wait_s
        await self._store.write(
            lambda t: claims.post(t, wait_s, false_accept=claim.false_accept, **fields)
        )
        await self.update_calls()

    async def update_calls(self) -> list[asyncio.Future[DecisionEvent]]:
        """Each future ends when a call has been judged under its speaker's new record.

        They include those of earlier updates, since the poll may have met a change first.
        """
        async with self._calls_lock:
            # After a failure every claim is looked at again: some may be `unavailable` by then.
            seen, self._calls_at = self._calls_at, None
            header = await self._store.poll()
            self._latest_change = header.changes
            if header.claims != self._last_claim:
                for row in await self._store.read(partial(claims.since, number=self._last_claim)):
                    self._calls.claim(row.call_id, row.speaker_id, row.false_accept, row.actor)
                    self._last_claim = row.number
                self._last_claim = max(self._last_claim, header.claims)
            if header.changes != seen and (names := self._calls.claimed()):
                find = partial(self._store.records.find_each, speaker_ids=names)
                self._judging += self._calls.review(await self._store.read(find))
            self._calls_at = header.changes
            self._judging = [future for future in self._judging if not future.done()]
            return list(self._judging)

    async def update_lists(self) -> None:
        """The watchlist and the agents, as of the last `update_calls`.

        One voice that cannot be loaded holds up no other.
        """
        async with self._lists_lock:
            if (change := self._latest_change) != self._lists_at:
                try:
                    await self._load_lists()
                except Exception:
                    self.is_failing = True
                    raise
                self._lists_at, self.is_failing = change, False

    async def update_search(self) -> None:
        """Takes erased voices out of the enrolling worker's memory."""
        if (change := self._latest_change) != self._search_at:
            await self._workers.refresh_search()
            self._search_at = change

    async def _load_lists(self) -> None:
        models, failure = self._workers.models, None
        lacking = [each for kind in _LISTS for each in await self._send_changes(kind, models)]
        for voice, opened in lacking:
            try:
                await self._complete(voice, opened, models)
            except StreamdError as error:
                failure = error
        if failure:
            raise failure

    async def _send_changes(self, kind: Kind, models: set[str]) -> list[tuple[Voice, Opened]]:
        """Returns the new voices that lack a part."""
        known = self._listed[kind]

        def read(t: Transaction) -> tuple[set[str], list[tuple[Voice, Opened]]]:
            found = voices.where(t, kind)
            new = [voice for voice in found if known.get(voice.id) != voice.serial]
            gone = known.keys() - {voice.id for voice in found}
            return gone, [(voice, voices.open_parts(t, voice, models)) for voice in new]

        gone, new = await self._store.read(read)
        if gone or new:
            self._workers.update_list(_LISTS[kind], {v.id: got.parts for v, got in new}, gone)
        # No voice has the serial 0, so one that lacks a part is read again, or seen to have gone.
        sent = {v.id: v.serial if len(got.parts) == len(models) else 0 for v, got in new}
        self._listed[kind] = {k: serial for k, serial in known.items() if k not in gone} | sent
        return [(voice, got) for voice, got in new if not sent[voice.id]]

    async def _complete(self, voice: Voice, opened: Opened, models: set[str]) -> None:
        packed = opened.parts
        with suppress(DamagedRow):  # the loader has named the row
            packed = await self._loader.complete(voice, opened, models)
        self._workers.update_list(_LISTS[voice.kind], {voice.id: packed})
        self._listed[voice.kind][voice.id] = voice.serial
        if unchecked := [p.name for p in self._workers.profiles if set(p.models) - packed.keys()]:
            log.error(
                "%r is %s, but calls in %s are not checked against it: "
                "it has no whole voiceprint for them, and no speech to make one from",
                voice.id,
                "an agent" if voice.kind == Kind.AGENT else "on the watchlist",
                " and ".join(unchecked),
            )
