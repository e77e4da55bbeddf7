"""The calls in progress, and what is remembered about those that are about to come."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from streamd.cores import cores
from streamd.daemon.feed import Feed
from streamd.daemon.ledger import Ledger
from streamd.daemon.live_call import Legacy, LiveCall
from streamd.daemon.load import Load
from streamd.daemon.metrics import Metrics
from streamd.daemon.remote import Remote
from streamd.daemon.workers import Workers
from streamd.errors import StreamdError
from streamd.reporter import Reporter
from streamd.settings import Settings
from streamd.speakers.records import Standing
from streamd.wire.events import DecisionEvent
from streamd_pipeline.decision.state import Alarms, Reason, State

log = logging.getLogger(__name__)

_MOST_EXPECTED = 100_000


@dataclass
class _File:
    """What outlives a stream: it waits for the call's first one, or its next after a transfer."""

    speaker_id: str | None = None
    false_accept: float | None = None
    actor: str = ""
    started: float | None = None
    legacy: asyncio.Future[Legacy] | None = None
    expiry: float = 0

    def claim(self, speaker_id: str | None, false_accept: float | None, actor: str) -> None:
        if speaker_id:
            self.speaker_id, self.actor = speaker_id, actor
        self.false_accept = min(filter(None, (false_accept, self.false_accept)), default=None)


class Calls:
    def __init__(
        self, settings: Settings, workers: Workers, ledger: Ledger, feed: Feed, metrics: Metrics
    ) -> None:
        self.settings, self._workers, self._ledger = settings, workers, ledger
        self._feed, self.metrics = feed, metrics
        self.live: dict[str, LiveCall] = {}
        self.load = Load(workers.count, cores())
        self.is_closing = False
        self._files: dict[LiveCall, _File] = {}  # until their last event is out
        self._expected: dict[str, _File] = {}  # oldest first
        self._by_worker: Counter[Remote] = Counter()
        workers.on_death = self._fail_calls_of

    @property
    def is_taking_calls(self) -> bool:
        """False when the node is full or stopping, or has no worker."""
        return not self._refusal() and not self.load.is_full

    def start(
        self, call_id: str, speaker_id: str | None, false_accept: float | None, actor: str
    ) -> LiveCall:
        self.check_level(false_accept)
        if self._is_live(call_id):
            raise StreamdError(f"call {call_id!r} is already in progress", "call_exists")
        file = self._expected.get(call_id) or _File(actor=actor)
        file.claim(speaker_id, false_accept, actor)
        rung = self.load.choose(self._workers.ladder)
        name = (rung or self._workers.ladder[-1]).name
        reporter = Reporter(call_id, file.speaker_id, name, self.settings.valid_for_s)
        reason = Reason.NOT_ENOUGH_SPEECH if file.speaker_id else Reason.NO_CLAIM
        state = State(file.false_accept or self.settings.false_accept, Alarms(), reason=reason)
        if (cause := self._refusal()) or not rung:
            self.metrics.refusals.labels("overloaded").inc()
            if file.legacy and file.legacy.done():
                reporter.seq, alarms = file.legacy.result()
                state = replace(state, alarms=alarms)
            self._feed.publish(reporter.failure(state, "overloaded"))
            raise StreamdError(cause or "the machine has no time for another call", "overloaded")

        self._expected.pop(call_id, None)
        file.started = file.started or time.time()
        worker = min(self._workers.ready, key=self._by_worker.__getitem__)
        live = self.live[call_id] = LiveCall(reporter, state, rung, worker, self)
        self._files[live] = file
        self._by_worker[worker] += 1
        self.load.calls[rung.name] += 1
        self.metrics.calls_started.labels(rung.name).inc()
        live.legacy.add_done_callback(lambda _: self._forget(live))
        if file.speaker_id:
            self._look_up(live)
        if file.false_accept:
            live.demand(file.false_accept)
        if file.legacy:
            file.legacy.add_done_callback(lambda done: live.open(done.result()))
        else:
            live.open(Legacy(0, Alarms()))
        return live

    def get(self, call_id: str) -> LiveCall:
        if not self._is_live(call_id):
            raise StreamdError(f"no call {call_id!r} is in progress", "unknown_call")
        return self.live[call_id]

    def claim(
        self, call_id: str, speaker_id: str, false_accept: float | None, actor: str
    ) -> asyncio.Future[DecisionEvent] | None:
        """The state under the claim, or None if the claim has to wait for its call."""
        if self._is_live(call_id):
            live = self.live[call_id]
            self._files[live].claim(speaker_id, false_accept, actor)
            if false_accept:
                live.demand(false_accept)
            return self._look_up(live)
        file = self._expected.pop(call_id, _File())
        file.claim(speaker_id, false_accept, actor)
        self._expect(call_id, file)
        return None

    def started(self, live: LiveCall) -> float:
        """When its first stream began, by the wall clock."""
        started = self._files[live].started
        assert started
        return started

    def claimed(self) -> set[str]:
        return {file.speaker_id for file in self._files.values() if file.speaker_id}

    def review(self, standings: Mapping[str, Standing]) -> list[asyncio.Future[DecisionEvent]]:
        """Looks again at each claim whose speaker has changed in the store."""
        return [
            self._look_up(live)
            for live, file in self._files.items()
            if file.speaker_id
            and not live.ended_by
            and (not live.standing or _differs(live.standing, standings.get(file.speaker_id)))
        ]

    def configure(self, settings: Settings) -> None:
        if settings.false_accept < self.settings.false_accept:
            for live in self.live.values():
                live.demand(settings.false_accept)
        self.settings = settings

    def check_level(self, false_accept: float | None) -> None:
        if false_accept is not None and false_accept > self.settings.false_accept:
            raise StreamdError(
                f"a call may only be stricter than the site's false_accept of "
                f"{self.settings.false_accept:g}"
            )

    def tick(self) -> None:
        now, longest_s = time.monotonic(), self.settings.max_call_s
        self.load.tick()
        for live in self.live.values():
            if live.ended_by:
                continue
            if now - live.started > longest_s or live.heard_s > longest_s:
                live.end("too_long")
            else:
                live.keep_fresh()
        while self._expected and next(iter(self._expected.values())).expiry <= now:
            del self._expected[next(iter(self._expected))]

    async def close(self, patience_s: float) -> None:
        """Every call gets a last event, even if its worker or the store does not answer."""
        for live in list(self._files):
            live.end("shutdown")
        if self._files:
            await asyncio.wait([live.legacy for live in self._files], timeout=patience_s)
        for live in list(self._files):
            live.fail("the daemon is stopping")
        await asyncio.sleep(0)

    def announce(self, event: DecisionEvent) -> None:
        self._feed.publish(event)
        self.metrics.decided(event)

    def worked(self, call: LiveCall, audio_s: float, busy_s: float, waited_s: float) -> None:
        self.load.note(call.rung.name, busy_s, audio_s)
        if audio_s:
            self.metrics.latency.observe(waited_s)

    def _refusal(self) -> str | None:
        if self.is_closing:
            return "the daemon is stopping"
        if len(self.live) >= self.settings.max_calls:
            return f"max_calls ({len(self.live)}) are in progress"
        return None if self._workers.ready else "no worker is running"

    def _look_up(self, live: LiveCall) -> asyncio.Future[DecisionEvent]:
        file = self._files[live]
        assert file.speaker_id
        found = self._ledger.look_up(
            file.speaker_id, live.rung.models, live.latest.call_id, self.started(live)
        )
        return live.claim(file.speaker_id, found)

    def _is_live(self, call_id: str) -> bool:
        self._retire(call_id)
        return call_id in self.live

    def _retire(self, call_id: str) -> None:
        """A call that has ended gives up its id at once, while its last audio is still scored."""
        live = self.live.get(call_id)
        if live and live.ended_by:
            del self.live[call_id]
            if live.ended_by != "end":  # a stream that merely closed may have been transferred
                self._expect(call_id, replace(self._files[live], legacy=live.legacy))

    def _expect(self, call_id: str, file: _File) -> None:
        file.expiry = time.monotonic() + self.settings.claim_wait_s
        self._expected[call_id] = file
        if len(self._expected) > _MOST_EXPECTED:
            del self._expected[next(iter(self._expected))]

    def _forget(self, live: LiveCall) -> None:
        event = live.latest
        self._retire(event.call_id)
        self._by_worker -= Counter([live.worker])
        self.load.calls[live.rung.name] -= 1
        self._ledger.note_call(event, self._files.pop(live).actor, live.rung.version, live.standing)
        log.debug("call %r ended by %s as %s", event.call_id, live.ended_by, event.decision)

    def _fail_calls_of(self, worker: Remote) -> None:
        for live in [live for live in self._files if live.worker is worker]:
            live.fail("its worker ended")


def _differs(held: Standing, stored: Standing | None) -> bool:
    if held.reason in (Reason.ENROLLED_THIS_CALL, Reason.NEEDS_ENROLMENT):
        held = replace(held, reason=None)  # the store knows nothing of these two
    return held != stored
