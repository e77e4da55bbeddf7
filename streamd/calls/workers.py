"""Starts the worker processes, watches them, and replaces those that die or stick."""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

import msgspec

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.calls.worker_process import WorkerProcess
from streamd.host.cores import cores
from streamd.worker import messages
from streamd.worker.messages import Packed, ProfileInfo
from streamd_pipeline.scoring.site import Site

log = logging.getLogger(__name__)

TICKS_PER_S = 4
_NOT_WORKING_S = 5

ListUpdate = type[messages.UpdateWatchlist | messages.UpdateAgents | messages.UpdateStrangers]
"""Stands for one of the lists that every call is held against."""


class _Limits(NamedTuple):
    """A worker is killed when it is past either."""

    silent_s: float
    unanswered_s: float


_SCORING = _Limits(10, 10)
_ENROLLING = _Limits(10, 300)
_LOADING = _Limits(20, 600)  # it may have kernels to compile and a network to quantise


class Workers:
    def __init__(self, settings: Settings) -> None:
        self._settings, self.count = settings, settings.workers or cores()
        self.ready: list[WorkerProcess] = []
        self.profiles: list[ProfileInfo] = []
        """The one in use, then the cheaper ones that calls get under load."""
        self.restarts = 0
        self.on_death: Callable[[WorkerProcess], object] = lambda _: None
        self._loading = {WorkerProcess("scoring", self._lost) for _ in range(self.count)}
        self._listed: dict[ListUpdate, dict[str, Packed]] = {}
        self.site = messages.UpdateSite("", Site())
        self._enrolling: WorkerProcess | None = None
        self._restarting: asyncio.Task[None] | None = None

    @property
    def models(self) -> set[str]:
        return {model for profile in self.profiles for model in profile.models}

    @property
    def are_working(self) -> bool:
        return any(max(w.silent_s, w.unanswered_s) <= _NOT_WORKING_S for w in self.ready)

    @property
    def enrolling(self) -> WorkerProcess:
        """Started when first needed."""
        if not self._enrolling:
            self._enrolling = WorkerProcess("enrolling", self._lost)
            self._enrolling.send(self._configuration())
        return self._enrolling

    async def start(self) -> None:
        await asyncio.gather(*(self._prepare(worker) for worker in self._loading))

    async def inspect(self, settings: Settings) -> list[ProfileInfo]:
        """The profiles that these settings give, or an error if the workers cannot change to them.

        A process of its own loads them, since a changed or damaged file may stall or crash it.
        """
        self._loading.add(inspector := WorkerProcess("enrolling", self._lost))
        try:
            found = await inspector.ask(messages.InspectModels(settings))
        finally:
            self._loading.discard(inspector)
            inspector.stop()
        messages.check_same_models(self.profiles, found)
        return found

    async def configure(self, settings: Settings, profiles: list[ProfileInfo]) -> None:
        """`profiles` is what `inspect` gave for these settings."""
        self._settings, self.profiles = settings, profiles
        message = self._configuration()
        if self._enrolling:
            self._enrolling.send(message)
        asked = [worker.ask(message) for worker in self.ready]
        for answer in await asyncio.gather(*asked, return_exceptions=True):
            if isinstance(answer, BaseException):
                log.error("a worker did not load the new calibration: %s", answer)

    def update_list(
        self, update: ListUpdate, added: Mapping[str, Packed], removed: Collection[str] = ()
    ) -> None:
        kept = {k: v for k, v in self._listed.get(update, {}).items() if k not in removed}
        self._listed[update] = kept | dict(added)
        for worker in self.ready:
            worker.send(update(added, removed))

    def update_site(self, site: messages.UpdateSite) -> None:
        self.site = site
        for worker in self.ready:
            worker.send(site)

    async def refresh_search(self) -> None:
        if self._enrolling:
            await self._enrolling.ask(messages.RefreshSearch())

    def tick(self) -> None:
        _kill_stuck(self.ready, _SCORING)
        _kill_stuck(self._loading, _LOADING)
        _kill_stuck(filter(None, [self._enrolling]), _ENROLLING)
        if len(self.ready) < self.count and (not self._restarting or self._restarting.done()):
            self._restarting = asyncio.create_task(self._restart())

    def stop(self) -> None:
        if self._restarting:
            self._restarting.cancel()
        for worker in filter(None, (*self.ready, *self._loading, self._enrolling)):
            worker.stop()

    def _configuration(self) -> messages.Configure:
        """It names the profile, since `auto` would choose another once a model has been pulled."""
        name = self.profiles[0].name if self.profiles else self._settings.profile
        return messages.Configure(
            msgspec.structs.replace(self._settings, profile=name), self.profiles
        )

    async def _prepare(self, worker: WorkerProcess) -> None:
        settings = None
        while settings is not self._settings:  # they may be reloaded meanwhile
            settings, found = self._settings, await worker.ask(self._configuration())
        messages.check_same_models(self.profiles, found)
        self.profiles = found
        worker.send(self.site)
        for update, listed in self._listed.items():
            worker.send(update(listed, ()))
        self._loading.discard(worker)
        self.ready.append(worker)

    async def _restart(self) -> None:
        self.restarts += 1
        self._loading.add(worker := WorkerProcess("scoring", self._lost))
        try:
            await self._prepare(worker)
        except StreamdError as error:
            log.error("a new worker did not start: %s", error)
            self._loading.discard(worker)
            worker.stop()
            await asyncio.sleep(5)

    def _lost(self, worker: WorkerProcess) -> None:
        log.error("worker %d ended with status %s", worker.process.pid, worker.process.returncode)
        if worker is self._enrolling:
            self._enrolling = None
        elif worker in self.ready:
            self.ready.remove(worker)
            self.on_death(worker)


def _kill_stuck(workers: Iterable[WorkerProcess], limits: _Limits) -> None:
    for worker in workers:
        worker.count_time(1 / TICKS_PER_S)
        if worker.silent_s >= limits.silent_s or worker.unanswered_s >= limits.unanswered_s:
            log.error("worker %d is stuck, and is killed", worker.process.pid)
            worker.process.kill()
