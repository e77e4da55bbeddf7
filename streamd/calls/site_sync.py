"""Keeps the workers' calibration in step with the site's speakers."""

import asyncio
import time
from functools import partial

from streamd.calls.async_store import AsyncStore
from streamd.calls.workers import Workers
from streamd.store import voices
from streamd.worker.messages import FitSite, UpdateSite
from streamd_pipeline.scoring.site import FEWEST_SPEAKERS, Site

_BUSY_SHARE = 0.2  # of the enrolling worker's time, at most, while speakers keep changing


class SiteSync:
    def __init__(self, store: AsyncStore, workers: Workers) -> None:
        self._store, self._workers, self._lock = store, workers, asyncio.Lock()
        self._seen: int | None = None
        self._due = 0.0

    async def update_if_due(self) -> None:
        if time.monotonic() >= self._due:
            await self.update()

    async def update(self, anyway: bool = False) -> None:
        """`anyway` after a reload, which may have changed the profile or `false_alarm`."""
        async with self._lock:
            changes = await self._store.read(lambda t: t.header.changes)
            if changes == self._seen and not anyway:
                return
            self._seen, workers, started = None, self._workers, time.monotonic()
            count = await self._store.read(partial(voices.count, kind=voices.Kind.SPEAKER))
            if count < FEWEST_SPEAKERS:  # so that a small site starts no enrolling worker
                few = UpdateSite(workers.profiles[0].version, Site(speakers=count))
                if workers.site.site.name:
                    workers.update_site(few)
                workers.site = few
            else:
                known = "" if anyway else workers.site.site.name
                if found := await workers.enrolling.ask(FitSite(known)):
                    workers.update_site(found)
            self._seen = changes
            self._due = started + min(30, (time.monotonic() - started) / _BUSY_SHARE)
