"""Starts the worker processes, watches them, and replaces those that die or stick."""

import asyncio
import logging
from collections.abc import Callable, Collection, Mapping

from streamd.cores import cores
from streamd.daemon.remote import Remote
from streamd.errors import StreamdError
from streamd.settings import Settings
from streamd.worker.messages import Rung

log = logging.getLogger(__name__)

TICKS_PER_S = 4
_STUCK_TICKS = 10 * TICKS_PER_S


class Workers:
    def __init__(self, settings: Settings) -> None:
        self._settings, self.count = settings, settings.workers or cores()
        self.ready: list[Remote] = []
        self.ladder: list[Rung] = []
        self.restarts = 0
        self.on_death: Callable[[Remote], object] = lambda _: None
        self._starting = {Remote("scoring", self._lost) for _ in range(self.count)}
        self._watched: dict[str, Mapping[str, bytes]] = {}
        self._enrolling: Remote | None = None
        self._restarting: asyncio.Task[None] | None = None

    @property
    def models(self) -> set[str]:
        return {model for rung in self.ladder for model in rung.models}

    @property
    def are_working(self) -> bool:
        return any(worker.silent_ticks <= _STUCK_TICKS // 2 for worker in self.ready)

    @property
    def enrolling(self) -> Remote:
        """Started when first needed."""
        if not self._enrolling:
            self._enrolling = Remote("enrolling", self._lost)
            self._enrolling.send(None, "configure", self._settings)
        return self._enrolling

    async def start(self) -> None:
        await asyncio.gather(*(self._prepare(worker) for worker in self._starting))

    async def survey(self, settings: Settings) -> None:
        """Refuses settings, or model files, that running workers cannot change to."""
        if not self.ready:
            raise StreamdError("no worker is running", "overloaded")
        self._compare(await self.ready[0].ask("survey", settings))

    async def configure(self, settings: Settings) -> None:
        self._settings = settings
        if self._enrolling:
            self._enrolling.send(None, "configure", settings)
        for ladder in await asyncio.gather(*(w.ask("configure", settings) for w in self.ready)):
            self.ladder = ladder

    def watch(self, added: Mapping[str, Mapping[str, bytes]], removed: Collection[str]) -> None:
        self._watched = {k: v for k, v in self._watched.items() if k not in removed} | dict(added)
        for worker in self.ready:
            worker.send(None, "watch", added, removed)

    async def forget_the_erased(self) -> None:
        if self._enrolling:
            await self._enrolling.ask("refresh")

    def tick(self) -> None:
        for worker in self.ready:
            worker.silent_ticks += 1
            if worker.silent_ticks == 2:
                worker.send(None, "ping")
            elif worker.silent_ticks == _STUCK_TICKS:
                log.error("worker %d is stuck, and is killed", worker.process.pid)
                worker.process.kill()
        if len(self.ready) < self.count and (not self._restarting or self._restarting.done()):
            self._restarting = asyncio.create_task(self._restart())

    def stop(self) -> None:
        if self._restarting:
            self._restarting.cancel()
        for worker in filter(None, (*self.ready, *self._starting, self._enrolling)):
            worker.stop()

    async def _prepare(self, worker: Remote) -> None:
        settings = None
        while settings is not self._settings:  # they may be reloaded meanwhile
            ladder = await worker.ask("configure", settings := self._settings)
        self._compare(ladder)
        self.ladder = ladder
        worker.send(None, "watch", self._watched, ())
        self._starting.discard(worker)
        self.ready.append(worker)

    def _compare(self, ladder: list[Rung]) -> None:
        if self.ladder and not self.models >= {model for rung in ladder for model in rung.models}:
            raise StreamdError("the profile or its models have changed, which needs a restart")

    async def _restart(self) -> None:
        self.restarts += 1
        self._starting = {worker := Remote("scoring", self._lost)}
        try:
            await self._prepare(worker)
        except StreamdError as error:
            log.error("a new worker did not start: %s", error)
            worker.stop()
            await asyncio.sleep(5)

    def _lost(self, worker: Remote) -> None:
        log.error("worker %d ended with status %s", worker.process.pid, worker.process.returncode)
        if worker is self._enrolling:
            self._enrolling = None
        elif worker in self.ready:
            self.ready.remove(worker)
            self.on_death(worker)
