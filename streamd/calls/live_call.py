"""One call inside the daemon: its queue of work for a worker, and its events."""

import asyncio
import heapq
import itertools
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Protocol

from streamd.base.errors import StreamdError
from streamd.calls.intake import BYTES_PER_S, Intake
from streamd.calls.worker_process import WorkerProcess
from streamd.speakers.records import SpeakerLookup
from streamd.wire.events import DecisionEvent
from streamd.wire.reporter import Reporter
from streamd.worker import messages
from streamd.worker.messages import Outcome, ProfileInfo
from streamd_pipeline.decision.history import Digest, History
from streamd_pipeline.decision.risks import Attempts
from streamd_pipeline.decision.state import Alarms, Decision, Reason, State
from streamd_pipeline.units import SAMPLE_RATE

log = logging.getLogger(__name__)

_STEPS_AT_WORK = 3
_Done = asyncio.Future[DecisionEvent]
_NUMBERS = itertools.count()


class Carryover(NamedTuple):
    """What a call's next stream, after a transfer, takes over from the one before."""

    seq: int
    alarms: Alarms


class Observer(Protocol):
    is_hurried: bool
    """Whether the machine is so busy that calls should leave out the work that matters least."""

    def announce(self, call: "LiveCall", event: DecisionEvent) -> None: ...

    def digested(self, call: "LiveCall", digest: Digest) -> None: ...

    def worked(self, call: "LiveCall", audio_s: float, busy_s: float, waited_s: float) -> None: ...


@dataclass(slots=True)
class _Claim:
    speaker_id: str
    found: SpeakerLookup | None = None
    """What the worker is given to judge against. None while it is being looked up."""
    stored: SpeakerLookup | None = None
    """What the store was last seen to hold, if it has been read again since."""
    attempts: Attempts = field(default_factory=Attempts)
    """As the worker was last told."""

    @property
    def revoked_for(self) -> Reason | None:
        """Why the voiceprint that was found may no longer be used."""
        if self.found and not self.found.reason and self.stored and self.stored != self.found:
            is_new = self.stored.serials.items() - self.found.serials.items()
            return self.stored.reason or (
                Reason.ENROLLED_THIS_CALL if is_new else Reason.INCONCLUSIVE
            )
        return None


@dataclass(slots=True)
class _Step:
    action: messages.Action | None
    """None while a claim's voiceprint is being looked up."""
    audio_bytes: int = 0
    claim: _Claim | None = None
    done: asyncio.Future[DecisionEvent] | None = None
    since: float = field(default_factory=time.monotonic)
    """When its audio arrived. Without audio, when it was sent to the worker."""


class LiveCall:
    """Methods take effect in the order in which they are called."""

    def __init__(
        self,
        reporter: Reporter,
        state: State,
        profile: ProfileInfo,
        worker: WorkerProcess,
        observer: Observer,
    ) -> None:
        self._reporter, self._state, self._observer = reporter, state, observer
        self.profile, self.worker, self._number = profile, worker, next(_NUMBERS)
        self._steps: deque[_Step] = deque()
        self._at_work: deque[_Step] = deque()
        self._lookups: deque[asyncio.Future[None]] = deque()
        self.intake = Intake(lambda push: self._queue(_Step(push, len(push.pcm))))
        self._queued_bytes = self._scored_bytes = 0
        self._waiters: list[tuple[float, int, asyncio.Future[None]]] = []
        """A heap, by the value of `_scored_bytes` that each waits for."""
        self._last: _Step | None = None
        self._holders: set[str] = set()
        self._risks: tuple[str, ...] = ()
        """Those that the site has named."""
        self._is_open = False
        self._in_force: _Claim | None = None
        """The claim that the worker's latest state is about."""
        self._queued_claims: deque[_Claim] = deque()
        self.started = self._published = time.monotonic()
        self.latest = replace(reporter).event(state)  # `open` announces it
        self.packets = reporter.packets
        self.ended_by: str | None = None
        self.before_end: Callable[[], None] | None = None
        """Called before the call ends, so that its source can hand over any buffered audio."""
        self.on_speech: Callable[[bytes], None] | None = None
        """Is given the speech that each step heard, after that step's events are out."""
        self.on_event: Callable[[DecisionEvent, Alarms], None] | None = None
        self.closed: asyncio.Future[Carryover] = asyncio.Future()
        """Done once the last event is out."""

    @property
    def is_held(self) -> bool:
        return bool(self._holders)

    @property
    def speaker(self) -> SpeakerLookup | None:
        """What was found for the latest claim. None while that is being looked up."""
        latest = self._queued_claims[-1] if self._queued_claims else self._in_force
        return latest.found if latest else None

    @property
    def speaker_ids(self) -> set[str]:
        """Of the claim in force, and of those that wait behind audio."""
        return {claim.speaker_id for claim in self._claims()}

    @property
    def backlog_s(self) -> float:
        return (self._queued_bytes - self._scored_bytes) / BYTES_PER_S

    def open(self, earlier: Carryover) -> None:
        if self.latest.final:
            return
        self._reporter.seq, self._is_open = earlier.seq, True
        self._state = replace(self._state, alarms=earlier.alarms)
        self.worker.send(messages.OpenCall(self._number, self.profile.name, earlier.alarms))
        first = self._reporter.event(self._state)
        # A request may have been given `latest` meanwhile, so a new call's must not change.
        self._announce(first if earlier.seq else self.latest)
        self._dispatch()

    def gap(self, samples: int) -> None:
        if samples <= SAMPLE_RATE:
            self.intake.audio(bytes(2 * samples))
        else:
            self.intake.flush(samples)
            self._queue(_Step(messages.Skip(samples)))

    def claim(
        self, speaker_id: str, lookup: Awaitable[SpeakerLookup]
    ) -> asyncio.Future[DecisionEvent]:
        """Later audio waits for the lookup. The same claim again changes nothing."""
        previous = self._queued_claims[-1] if self._queued_claims else self._in_force

        async def resolve(before: asyncio.Future[None] | None) -> None:
            found = await lookup
            if before:
                await before
            if previous and (previous.speaker_id, previous.found) == (speaker_id, found):
                step.action, claim.attempts = messages.Wait(0), previous.attempts
            else:
                step.action = messages.Claim(
                    found.reason or found.parts, found.holders, found.own_agents, found.history
                )
                claim.attempts = found.history.attempts
            claim.found = replace(found, parts={}, holders={}, history=History())
            self._lookups.popleft()
            self._dispatch()

        self._queued_claims.append(claim := _Claim(speaker_id))
        step = _Step(None, claim=claim, done=(done := _Done()))
        before = self._lookups[-1] if self._lookups else None
        self._lookups.append(asyncio.ensure_future(resolve(before)))
        self._queue(step)
        return done

    def note_stored(self, speakers: Mapping[str, SpeakerLookup]) -> None:
        """An erased or replaced voiceprint stops counting now, however far behind the worker is."""
        before = self._permitted(self._state)
        for claim in self._claims():
            claim.stored = speakers.get(claim.speaker_id, claim.stored)
        self._withdraw(before)

    def add_risk(self, name: str) -> asyncio.Future[DecisionEvent]:
        """An accept is withdrawn now, however far behind the worker is."""
        before, self._risks = self._permitted(self._state), (*self._risks, name)
        self._withdraw(before)
        self._queue(_Step(messages.AddRisk(name), done=(done := _Done())))
        return done

    def set_attempts(self, speaker_id: str, attempts: Attempts) -> bool:
        """False if it is too early, since the claim is still being looked up."""
        claim = self._queued_claims[-1] if self._queued_claims else self._in_force
        if not claim or not claim.found:
            return False
        if claim.speaker_id == speaker_id and claim.attempts != attempts and not self.ended_by:
            claim.attempts = attempts
            self._queue(_Step(messages.SetAttempts(attempts)))
        return True

    def sum_up(self) -> asyncio.Future[DecisionEvent]:
        """Has the observer given a digest of the call so far."""
        self._queue(_Step(messages.SumUp(), done=(done := _Done())))
        return done

    def demand(self, false_accept: float) -> None:
        self._queue(_Step(messages.Demand(false_accept)))

    def doubt(self) -> None:
        self._after_audio(messages.Doubt())

    def hold(self, held: bool, by: str) -> asyncio.Future[DecisionEvent]:
        """The switch and the control socket each end only their own hold."""
        self._holders = self._holders | {by} if held else self._holders - {by}
        return self._after_audio(messages.Hold(self.is_held))

    def settled(self) -> asyncio.Future[DecisionEvent]:
        """The state once all that was queued has been done."""
        self._queue(_Step(messages.Wait(0), done=(done := _Done())))
        return done

    async def still_going(self) -> DecisionEvent:
        """The settled state, or an error if the call has ended by then."""
        if (state := await self.settled()).final:
            raise StreamdError(f"call {state.call_id!r} has ended", "unknown_call")
        return state

    async def speech(self) -> bytes:
        """The latest speech of whoever is speaking."""
        await self.still_going()
        return await self.worker.ask(messages.GetSpeech(self._number))

    def end(self, ended_by: str) -> asyncio.Future[DecisionEvent]:
        before_end, self.before_end = self.before_end, None
        if before_end:
            before_end()
        if self._last is None:
            self.intake.flush()
            self._last = _Step(messages.Finish(), done=asyncio.Future())
            self.ended_by = self.ended_by or ended_by
            self._queue(self._last)
        assert self._last.done
        return self._last.done

    def keep_fresh(self) -> None:
        """Republishes a call that has no audio coming in, and withdraws a stuck one's accept."""
        silent_s, valid_for_s = time.monotonic() - self._published, self.latest.valid_for_s
        if not (self._steps or self._at_work):
            if silent_s >= valid_for_s / 2:
                self._queue(_Step(messages.Wait(int(silent_s * SAMPLE_RATE))))
        elif silent_s >= valid_for_s and self.latest.decision == Decision.ACCEPT:
            stale = replace(self._state, decision=Decision.UNDECIDED, reason=Reason.STALE)
            self._announce(self._reporter.event(stale))

    def fail(self, cause: object, ended_by: str = "error") -> None:
        if not self.latest.final:
            log.error("call %r failed: %s", self.latest.call_id, cause)
            self.ended_by = ended_by
            self._announce(self._reporter.failure(self._permitted(self._state), ended_by))
            self._close()

    def is_behind(self, seconds: float) -> bool:
        return self._queued_bytes - self._scored_bytes > BYTES_PER_S * seconds

    def caught_up(self, seconds: float) -> asyncio.Future[None]:
        """Done once all but the last `seconds` of the audio so far have been scored."""
        done: asyncio.Future[None] = asyncio.Future()
        target = self._queued_bytes - BYTES_PER_S * seconds
        heapq.heappush(self._waiters, (target, next(_NUMBERS), done))
        self._wake_waiters()
        return done

    async def catch_up(self, seconds: float) -> None:
        while self.is_behind(seconds):
            await self.caught_up(seconds)

    def _claims(self) -> list[_Claim]:
        return [*filter(None, [self._in_force]), *self._queued_claims]

    def _permitted(self, state: State) -> State:
        """The worker's state, less what a new risk or a revoked voiceprint has overtaken."""
        if self._risks:
            risks = tuple(dict.fromkeys((*state.alarms.risks, *self._risks)))
            state = replace(state, alarms=replace(state.alarms, risks=risks))
            if state.decision is Decision.ACCEPT:
                state = replace(state, decision=Decision.UNDECIDED, reason=Reason.RISK)
        reason = self._in_force.revoked_for if self._in_force else None
        if not reason or state.reason is Reason.WATCHLIST:
            return state
        return replace(state, decision=Decision.UNDECIDED, reason=reason, llr=0.0, holder=None)

    def _withdraw(self, before: State) -> None:
        now = self._permitted(self._state)
        if now != before and now.decision is Decision.UNDECIDED and not self.latest.final:
            self._announce(self._reporter.event(now))

    def _after_audio(self, action: messages.Action) -> asyncio.Future[DecisionEvent]:
        """Queues an action behind all the audio so far, a part of a tick included."""
        self.intake.flush()
        self._queue(_Step(action, done=(done := _Done())))
        return done

    def _queue(self, step: _Step) -> None:
        if not step.audio_bytes:
            self.intake.stop_waiting()  # a request must not overtake the audio before it
        self._queued_bytes += step.audio_bytes
        if self.latest.final:
            return self._finish(step)
        self._steps.append(step)
        self._dispatch()

    def _dispatch(self) -> None:
        steps = self._steps
        while self._is_open and steps and len(self._at_work) < _STEPS_AT_WORK:
            if (action := steps[0].action) is None:
                return
            self._at_work.append(step := steps.popleft())
            if not step.audio_bytes:
                step.since = time.monotonic()
            returns_speech, is_hurried = self.on_speech is not None, self._observer.is_hurried
            message = messages.Step(self._number, action, returns_speech, is_hurried)
            self.worker.send(message, partial(self._take, step))

    def _take(self, step: _Step, outcome: Outcome | StreamdError) -> None:
        if self.latest.final:
            return
        if isinstance(outcome, StreamdError):
            return self.fail(outcome)
        waited_s = time.monotonic() - step.since
        self._observer.worked(self, step.audio_bytes / BYTES_PER_S, outcome.busy_s, waited_s)
        late = waited_s > self.latest.valid_for_s
        if outcome.digest:
            self._observer.digested(self, outcome.digest)
        for state in outcome.states:
            is_result, self._state = state is outcome.states[-1], state
            if is_result and step.claim:
                self._in_force = self._queued_claims.popleft()
                self._reporter.speaker_id = step.claim.speaker_id
            if state.reason is Reason.NO_CLAIM and self._reporter.speaker_id:
                continue  # a claim is on its way
            ended_by = self.ended_by if is_result and step is self._last else None
            self._announce(self._reporter.event(self._permitted(state), ended_by, late=late))
        if self.on_speech:
            self.on_speech(outcome.speech)
        self._finish(self._at_work.popleft())
        self._close() if self.latest.final else self._dispatch()

    def _finish(self, step: _Step) -> None:
        self._scored_bytes += step.audio_bytes
        self._wake_waiters()
        if step.done and not step.done.done():
            step.done.set_result(self.latest)

    def _wake_waiters(self) -> None:
        while self._waiters and self._waiters[0][0] <= self._scored_bytes:
            if not (waiter := heapq.heappop(self._waiters)[-1]).done():
                waiter.set_result(None)

    def _close(self) -> None:
        self.worker.send(messages.CloseCall(self._number))
        for steps in (self._at_work, self._steps):
            while steps:
                self._finish(steps.popleft())
        self.closed.set_result(Carryover(self._reporter.seq, self._permitted(self._state).alarms))

    def _announce(self, event: DecisionEvent) -> None:
        self.latest, self._published = event, time.monotonic()
        if self.on_event:
            self.on_event(event, self._state.alarms)
        self._observer.announce(self, event)
