"""Joins the daemon's parts, keeps time for them, reloads them, and stops them in order."""

import asyncio
import gc
import itertools
import logging
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from importlib.metadata import version

from streamd.base.errors import StreamdError
from streamd.base.settings import NEED_A_RESTART, Settings
from streamd.calls.async_store import AsyncStore
from streamd.calls.call_log import CallLog
from streamd.calls.enrolments import Enrolments
from streamd.calls.feed import Feed
from streamd.calls.lookups import Lookups
from streamd.calls.metrics import Metrics
from streamd.calls.operations import Operations
from streamd.calls.recorder import Recorder
from streamd.calls.registry import Calls
from streamd.calls.site_sync import SiteSync
from streamd.calls.sockets import Sockets
from streamd.calls.store_sync import StoreSync
from streamd.calls.voice_jobs import VoiceJobs
from streamd.calls.voice_loader import VoiceLoader
from streamd.calls.webhook_sender import WebhookSender
from streamd.calls.workers import TICKS_PER_S, Workers
from streamd.daemon import systemd
from streamd.daemon.control import Control, open_controls
from streamd.daemon.housekeeping import keep_house
from streamd.host.access import Keys
from streamd.host.logs import set_up_logs
from streamd.host.network import Address
from streamd.ingress.listeners import listening
from streamd.speakers.records import Records
from streamd.wire.events import Heartbeat, timestamp
from streamd.wire.webhooks import Receiver

log = logging.getLogger(__name__)

_PATIENCE_S = 5  # for each stage of stopping, after `drain_s`
_LAST_WEBHOOKS_S = 2


class Service:
    def __init__(self, settings: Settings, read: Callable[[], Settings], workers: Workers) -> None:
        self._settings, self._read_settings, self._workers = settings, read, workers
        self._started, self._version = timestamp(time.time()), version("streamd")
        self._keys, self._metrics = Keys(settings.folder), Metrics()
        self._signals: asyncio.Queue[int] = asyncio.Queue()
        self._reloading = asyncio.Lock()

    async def run(self, workers_started: Awaitable[None]) -> None:
        settings, workers = self._settings, self._workers
        async with AsyncExitStack() as stack:
            self._store = store = AsyncStore(Records(settings))
            stack.callback(store.close)
            self._loader, self._call_log = VoiceLoader(store, workers), CallLog(store)
            self._recorder = recorder = Recorder(store, self._metrics)
            self._webhooks = WebhookSender(store, recorder, self._metrics)
            stack.push_async_callback(self._webhooks.close)
            self._webhooks.configure(Receiver.of(settings))
            await recorder.cut_off_own()
            sockets = Sockets(settings, self._keys)
            stack.callback(sockets.close)
            await workers_started
            self._feed = feed = Feed(sockets, self._status)
            stack.callback(feed.close)
            self._calls = calls = Calls(
                settings, workers, self._loader, self._call_log, feed, self._metrics, recorder
            )
            self._sync = StoreSync(store, self._loader, calls, workers)
            await self._sync.update_calls()
            await self._sync.update_lists()  # no call is taken before the lists are in place
            await self._loader.memory.update()
            store.records.models = lambda: workers.profiles[0].models
            self._site = SiteSync(store, workers)
            await self._site.update()
            self._listeners = await stack.enter_async_context(listening(settings, calls))
            enrolments = Enrolments(calls, workers, store, feed, recorder)
            operations = Operations(
                calls,
                store,
                self._sync,
                self._site,
                Lookups(calls, store, self._call_log, recorder),
                VoiceJobs(calls, workers),
                enrolments,
                self._status,
                self._listeners.lease,
                self._listeners.read_contact,
                self._reload,
            )
            if settings.http:
                from streamd.web.server import listen

                listener = self._listeners.add("http", "http_peers")
                await stack.enter_async_context(listen(listener, operations, feed, self._keys))
            self._add_gauges()
            controls = open_controls(sockets, operations)
            await self._serve(controls)
            await calls.close(_PATIENCE_S)
            if enrolments.tasks:
                await asyncio.wait(enrolments.tasks, timeout=_PATIENCE_S)
            await asyncio.gather(*(control.close(_PATIENCE_S) for control in controls))
            await self._write_the_last()
        log.info("stopped")

    async def _write_the_last(self) -> None:
        try:
            async with asyncio.timeout(_PATIENCE_S):
                await self._call_log.flush()
                await self._recorder.flush()
                await self._loader.memory.finish()
        except (StreamdError, TimeoutError) as error:
            cause = str(error) or "the store does not answer"
            log.error("the last calls may be missing from the audit trail: %s", cause)
            return
        with suppress(StreamdError, TimeoutError):  # the rest waits in the store
            await asyncio.wait_for(self._webhooks.finish(), _LAST_WEBHOOKS_S)

    async def _serve(self, controls: list[Control]) -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, self._signals.put_nowait, number)
        jobs = [
            self._keep_time(controls),
            keep_house(
                self._store,
                self._sync,
                self._site,
                self._loader,
                self._call_log,
                self._recorder,
                self._webhooks,
            ),
        ]
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job) for job in (*jobs, *(c.serve() for c in controls))]
            gc.freeze()
            gc.set_threshold(10_000)  # calls make few cycles, and a collection stops them all
            self._announce()
            while await self._signals.get() == signal.SIGHUP:
                tasks.append(group.create_task(self._reload_on_signal()))
            await self._drain()
            for task in tasks:
                task.cancel()

    def _announce(self) -> None:
        first, *cheaper = (profile.name for profile in self._workers.profiles)
        log.info("profile %s, state folder %s", first, self._settings.folder.path)
        log.info(
            "workers: %d; under load: %s",
            self._workers.count,
            ", then ".join([*cheaper, "refusal"]),
        )
        if first == "embedded":
            log.info("`streamd models pull` installs the accurate profile, which errs less")
        log.info("ready")
        systemd.notify("READY=1")

    async def _drain(self) -> None:
        """Gives the live calls their time. A second signal cuts it short."""
        systemd.notify("STOPPING=1")
        self._calls.is_closing, deadline = True, time.monotonic() + self._settings.drain_s
        systemd.notify(f"EXTEND_TIMEOUT_USEC={int((self._settings.drain_s + 30) * 1e6)}")
        if self._calls.live:
            log.info("stopping: %d calls have %g s", len(self._calls.live), self._settings.drain_s)
        while self._calls.live and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
            if not self._signals.empty() and self._signals.get_nowait() != signal.SIGHUP:
                return

    async def _reload_on_signal(self) -> None:
        with suppress(StreamdError):  # it has been logged
            await self._reload()

    async def _reload(self) -> None:
        """All is checked before anything is changed."""
        async with self._reloading:
            try:
                new = self._read_settings()
                if fixed := [
                    k for k in NEED_A_RESTART if getattr(new, k) != getattr(self._settings, k)
                ]:
                    raise StreamdError(f"a change of {', '.join(fixed)} needs a restart")
                receiver = Receiver.of(new)
                changes = [listener.prepare(new) for listener in self._listeners.members]
                profiles = await self._workers.inspect(new)
            except (StreamdError, OSError) as error:
                log.error("the old settings stay: %s", error)
                raise StreamdError(f"the old settings stay: {error}") from None
            for apply in changes:
                apply()
            self._settings = self._store.records.settings = new
            set_up_logs(new.log_level, new.log_format)
            self._keys.read()
            self._calls.configure(new)
            self._webhooks.configure(receiver)
            await self._workers.configure(new, profiles)
            with suppress(StreamdError):  # it is tried again
                await self._site.update(anyway=True)
            log.info("reloaded")

    async def _keep_time(self, controls: list[Control]) -> None:
        for tick in itertools.count():
            for part in (self._workers, self._calls, self._listeners, self._feed):
                part.tick()
            if systemd.has_watchdog() and self._workers.are_working:
                systemd.notify("WATCHDOG=1")
            if tick % TICKS_PER_S == 0:
                for control in controls:
                    control.end_abandoned_calls()
                self._feed.publish(status := self._status())
                text = f"{status.state}: {status.calls} calls, load {status.load:.0%}"
                systemd.notify(f"STATUS={text}, profile {status.profile}")
            await asyncio.sleep(1 / TICKS_PER_S)

    def _status(self) -> Heartbeat:
        calls, feed_tcp = self._calls, self._settings.feed_tcp
        site = self._workers.site.site
        troubles = {
            "stopping": calls.is_closing,
            "no_worker": not self._workers.are_working,
            "no_store": not self._is_store_up(),
            "overloaded": calls.load.is_full or len(calls.live) >= self._settings.max_calls,
        }
        return Heartbeat(
            time=timestamp(time.time()),
            started=self._started,
            version=self._version,
            state=next((name for name, holds in troubles.items() if holds), "ready"),
            profile=self._workers.profiles[0].name,
            calls=len(calls.live),
            load=round(calls.load.share, 3),
            valid_for_s=self._settings.valid_for_s,
            feed_port=Address.parse(feed_tcp).ports[0] if feed_tcp else None,
            damaged_voices=len(self._loader.damaged),
            repaired_voices=self._loader.repaired,
            site_speakers=site.speakers,
            site_share=site.share,
            calibration=site.named(self._workers.profiles[0].version),
        )

    def _is_store_up(self) -> bool:
        is_failing = self._sync.is_failing or self._call_log.is_failing
        return self._store.is_readable and self._store.is_writable and not is_failing

    def _add_gauges(self) -> None:
        live, workers = self._calls.live, self._workers
        gauges: dict[tuple[str, str], Callable[[], float]] = {
            ("calls", "Calls in progress."): lambda: len(live),
            ("load", "The share of the machine that they need."): lambda: self._calls.load.share,
            ("backlog_seconds", "Audio that waits, of all calls."): lambda: sum(
                call.backlog_s for call in live.values()
            ),
            ("workers", "Scoring processes that are running."): lambda: len(workers.ready),
            ("worker_restarts", "Scoring processes that were replaced."): lambda: workers.restarts,
            ("webhooks_waiting", "Webhooks in the store."): lambda: self._webhooks.waiting,
            ("webhook_age_seconds", "Of the oldest that waits."): lambda: self._webhooks.oldest_s,
            ("store_up", "Whether the store can be read and written."): self._is_store_up,
            ("damaged_voices", "Stored voices with a row that does not open."): lambda: len(
                self._loader.damaged
            ),
            ("repaired_voices", "Damaged voiceprints that were made again."): lambda: (
                self._loader.repaired
            ),
        }
        for (name, meaning), measure in gauges.items():
            self._metrics.gauge(name, meaning).set_function(measure)
