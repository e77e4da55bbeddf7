"""The calls in progress, and the claims and alarms that wait for a call's next stream."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.calls.call_history import CallHistory
from streamd.calls.call_log import CallLog
from streamd.calls.feed import Feed
from streamd.calls.live_call import Carryover, LiveCall
from streamd.calls.load import Load
from streamd.calls.metrics import Metrics
from streamd.calls.recorder import Recorder
from streamd.calls.voice_loader import VoiceLoader
from streamd.calls.worker_process import WorkerProcess
from streamd.calls.workers import Workers
from streamd.host.cores import cores
from streamd.speakers.records import SpeakerLookup
from streamd.store.person import Person
from streamd.store.rights import AuditEvent, is_tag
from streamd.wire.events import DecisionEvent
from streamd.wire.reporter import Reporter
from streamd_pipeline.decision.history import Digest
from streamd_pipeline.decision.risks import OWN_RISKS
from streamd_pipeline.decision.state import Alarms, Reason, State

log = logging.getLogger(__name__)

_MOST_EXPECTED, _MOST_RISKS = 100_000, 16
_RETRY_S = 5  # for a voiceprint that could not be read


@dataclass
class _CallContext:
    """What is known of a call id apart from any stream: before the first, or between transfers."""

    speaker_id: str | None = None
    false_accept: float | None = None
    actor: str = ""
    started: float | None = None
    carryover: asyncio.Future[Carryover] | None = None
    history: CallHistory | None = None
    opening: asyncio.Task[None] | None = None
    expiry: float = 0

    def claim(self, speaker_id: str | None, false_accept: float | None, actor: str) -> None:
        if speaker_id:
            self.speaker_id, self.actor = speaker_id, actor
            if self.history:
                self.history.actor = actor
        self.false_accept = min(filter(None, (false_accept, self.false_accept)), default=None)


class Calls:
    def __init__(
        self,
        settings: Settings,
        workers: Workers,
        loader: VoiceLoader,
        call_log: CallLog,
        feed: Feed,
        metrics: Metrics,
        recorder: Recorder,
    ) -> None:
        self._recorder, self.memory = recorder, loader.memory
        self.settings, self._workers, self._loader = settings, workers, loader
        self._call_log, self._feed, self.metrics = call_log, feed, metrics
        self.live: dict[str, LiveCall] = {}
        self.load = Load(workers.count, cores())
        self.is_hurried = False
        self.is_closing, self._next_retry = False, 0.0
        self._contexts: dict[LiveCall, _CallContext] = {}  # until their last event is out
        self._expected: dict[str, _CallContext] = {}  # oldest first
        self._accepted: dict[str, list[Person]] = {}
        """By call id: who has been accepted on its present stream, the latest last."""
        self._by_worker: Counter[WorkerProcess] = Counter()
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
        context = self._expected.get(call_id) or _CallContext(actor=actor)
        context.claim(speaker_id, false_accept, actor)
        profile = self.load.choose(self._workers.profiles)
        name, model, *_ = profile or self._workers.profiles[-1]
        reporter = Reporter(call_id, context.speaker_id, name, self.settings.valid_for_s)
        reason = Reason.NOT_ENOUGH_SPEECH if context.speaker_id else Reason.NO_CLAIM
        state = State(context.false_accept or self.settings.false_accept, Alarms(), reason=reason)
        if (cause := self._refusal()) or not profile:
            self.metrics.refusals.labels("overloaded").inc()
            if context.carryover and context.carryover.done():
                reporter.seq, alarms = context.carryover.result()
                state = replace(state, alarms=alarms)
            self._feed.publish(refusal := reporter.failure(state, "overloaded"))
            self._recorder.note(CallHistory(refusal, model, context.actor), refusal, state.alarms)
            raise StreamdError(cause or "the machine has no time for another call", "overloaded")

        self._expected.pop(call_id, None)
        context.started = context.started or time.time()
        worker = min(self._workers.ready, key=self._by_worker.__getitem__)
        live = self.live[call_id] = LiveCall(reporter, state, profile, worker, self)
        self._contexts[live] = context
        context.history = context.history or CallHistory(live.latest, model, context.actor)
        live.on_event = partial(self._recorder.note, context.history)
        self._by_worker[worker] += 1
        self.load.note_start(profile.name)
        self.metrics.calls_started.labels(profile.name).inc()
        live.closed.add_done_callback(lambda _: self._forget(live))
        if context.speaker_id:
            self._look_up(live)
        if context.false_accept:
            live.demand(context.false_accept)
        context.opening = asyncio.create_task(self._open(live, context))
        return live

    def get(self, call_id: str) -> LiveCall:
        if not self._is_live(call_id):
            raise StreamdError(f"no call {call_id!r} is in progress", "unknown_call")
        return self.live[call_id]

    def history(self, call_id: str) -> CallHistory | None:
        return self._contexts[self.live[call_id]].history if self._is_live(call_id) else None

    def claim(
        self, call_id: str, speaker_id: str, false_accept: float | None, actor: str
    ) -> asyncio.Future[DecisionEvent] | None:
        """The state under the claim, or None if the claim has to wait for its call."""
        if self._is_live(call_id):
            live = self.live[call_id]
            self._contexts[live].claim(speaker_id, false_accept, actor)
            if false_accept:
                live.demand(false_accept)
            return self._look_up(live)
        context = self._expected.pop(call_id, _CallContext())
        context.claim(speaker_id, false_accept, actor)
        self._expect(call_id, context)
        return None

    def add_risk(self, call_id: str, name: str, actor: str) -> asyncio.Future[DecisionEvent]:
        live = self.get(call_id)
        if name.casefold() in OWN_RISKS:
            raise StreamdError(f"{name} is a risk that streamd finds itself; give another name")
        if name in live.latest.risks:
            return live.settled()
        if len(live.latest.risks) >= _MOST_RISKS:
            raise StreamdError(f"a call has at most {_MOST_RISKS} risks")
        speaker_id = live.latest.speaker_id
        self._call_log.note(AuditEvent("add_risk", actor, speaker_id, call_id, outcome=name))
        return live.add_risk(name)

    def started(self, live: LiveCall) -> float:
        """When its first stream began, by the wall clock."""
        started = self._contexts[live].started
        assert started
        return started

    def claimed(self) -> set[str]:
        return {name for live in self._contexts for name in live.speaker_ids}

    def review(self, stored: Mapping[str, SpeakerLookup]) -> list[asyncio.Future[DecisionEvent]]:
        """Takes what the store now holds, and looks again at each claim that it has changed."""
        for live in self._contexts:
            live.note_stored(stored)
        return [
            self._look_up(live)
            for live, context in self._contexts.items()
            if context.speaker_id
            and context.speaker_id in stored
            and not live.ended_by
            and (not live.speaker or _differs(live.speaker, stored[context.speaker_id]))
        ]

    def recheck_accepted(self) -> list[asyncio.Future[DecisionEvent]]:
        """Has each accepted call judged again now, as after an addition to the watchlist."""
        return [live.settled() for live in self._contexts if live.latest.decision == "accept"]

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
        self.load.tick(sum(worker.take_occupied_s() for worker in self._workers.ready))
        self.is_hurried = self.settings.step_down and self.load.is_hurried
        for live in self.live.values():
            if live.ended_by:
                continue
            if now - live.started > longest_s or live.intake.heard_s > longest_s:
                live.end("too_long")
            else:
                live.keep_fresh()
        if now >= self._next_retry:
            self._next_retry = now + _RETRY_S
            for live in self.live.values():
                if live.speaker == SpeakerLookup(Reason.UNAVAILABLE) and not live.ended_by:
                    self._look_up(live)
        while self._expected and next(iter(self._expected.values())).expiry <= now:
            del self._expected[next(iter(self._expected))]

    async def close(self, patience_s: float) -> None:
        """Every call gets a last event, even if its worker or the store does not answer."""
        for live in list(self._contexts):
            live.end("shutdown")
        if self._contexts:
            await asyncio.wait([live.closed for live in self._contexts], timeout=patience_s)
        for live in list(self._contexts):
            live.fail("the daemon is stopping")
        await asyncio.sleep(0)

    def digested(self, call: LiveCall, digest: Digest) -> None:
        self.memory.keep(call, digest)

    def announce(self, call: LiveCall, event: DecisionEvent) -> None:
        self.memory.note(call, self.started(call), event)
        if event.decision == "accept" and event.speaker_id:
            person = Person(event.speaker_id, event.holder)
            earlier = self._accepted.get(event.call_id, ())
            self._accepted[event.call_id] = [*(p for p in earlier if p != person), person]
        self._feed.publish(event)
        self.metrics.decided(event)

    def worked(self, call: LiveCall, audio_s: float, busy_s: float, waited_s: float) -> None:
        self.load.note(call.profile.name, busy_s, audio_s)
        if audio_s:
            self.load.note_wait(waited_s)
            self.metrics.latency.observe(waited_s)

    async def _open(self, live: LiveCall, context: _CallContext) -> None:
        """The call goes on from wherever it has come furthest: here, or on another node."""
        assert context.history
        elsewhere = await self._recorder.left_elsewhere(context.history)
        earlier = await context.carryover if context.carryover else Carryover(0, Alarms())
        if elsewhere and (record := elsewhere.record).seq > earlier.seq:
            earlier = Carryover(record.seq, elsewhere.alarms)
            if record.false_accept < live.latest.false_accept:
                context.claim(None, record.false_accept, context.actor)
                live.demand(record.false_accept)
            if record.claims and not (context.speaker_id or is_tag(record.speaker_id)):
                context.claim(record.speaker_id, None, record.claims[-1].actor)
                if not live.ended_by:
                    self._look_up(live)
        live.open(earlier)

    def _refusal(self) -> str | None:
        if self.is_closing:
            return "the daemon is stopping"
        if len(self.live) >= self.settings.max_calls:
            return f"max_calls ({len(self.live)}) are in progress"
        return None if self._workers.ready else "no worker is running"

    def _look_up(self, live: LiveCall) -> asyncio.Future[DecisionEvent]:
        context = self._contexts[live]
        assert context.speaker_id
        found = self._loader.look_up(
            context.speaker_id, live.profile.models, live.latest.call_id, self.started(live)
        )
        return live.claim(context.speaker_id, found)

    def _is_live(self, call_id: str) -> bool:
        self._retire(call_id)
        return call_id in self.live

    def _retire(self, call_id: str) -> None:
        """A call that has ended gives up its id at once, while its last audio is still scored."""
        live = self.live.get(call_id)
        if live and live.ended_by:
            del self.live[call_id]
            if live.ended_by != "end":  # a stream that merely closed may have been transferred
                self._expect(call_id, replace(self._contexts[live], carryover=live.closed))

    def _expect(self, call_id: str, context: _CallContext) -> None:
        context.expiry = time.monotonic() + self.settings.claim_wait_s
        self._expected[call_id] = context
        if len(self._expected) > _MOST_EXPECTED:
            del self._expected[next(iter(self._expected))]

    def _forget(self, live: LiveCall) -> None:
        event = live.latest
        self._retire(event.call_id)
        self._by_worker -= Counter([live.worker])
        self.load.calls[live.profile.name] -= 1
        accepted = self._accepted.pop(event.call_id, ())
        holders = [person.holder for person in accepted if person.speaker_id == event.speaker_id]
        actor = self._contexts.pop(live).actor
        self._call_log.add(event, actor, live.profile.version, live.speaker, holders)
        log.debug("call %r ended by %s as %s", event.call_id, live.ended_by, event.decision)

    def _fail_calls_of(self, worker: WorkerProcess) -> None:
        for live in [live for live in self._contexts if live.worker is worker]:
            live.fail("its worker ended")


def _differs(held: SpeakerLookup, stored: SpeakerLookup) -> bool:
    """Whether the store has changed since the call looked its speaker up."""
    if held.reason in (Reason.ENROLLED_THIS_CALL, Reason.NEEDS_ENROLMENT):
        held = replace(held, reason=None)  # these two depend on the call, not the store
    return held != stored
