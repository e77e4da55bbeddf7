"""One call inside the daemon: its queue of work for a worker, and its events."""

import asyncio
import itertools
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Protocol

from streamd.daemon.remote import Remote
from streamd.errors import StreamdError
from streamd.reporter import Reporter
from streamd.speakers.records import Standing
from streamd.wire.events import DecisionEvent, Moment
from streamd.worker.messages import Outcome, Rung
from streamd_pipeline.decision.state import Alarms, Reason, State
from streamd_pipeline.units import SAMPLE_RATE, TICK_SAMPLES

log = logging.getLogger(__name__)

_BYTES_PER_S, _TICK_BYTES = 2 * SAMPLE_RATE, 2 * TICK_SAMPLES
_STEP_BYTES = 4 * _TICK_BYTES  # other calls get their turn between the steps of a long message
_STEPS_AT_WORK = 3
_TIMELINE_EVENTS = 300
_Done = asyncio.Future[DecisionEvent]
_NUMBERS = itertools.count()


class Legacy(NamedTuple):
    """What a later stream of the same call goes on from."""

    seq: int
    alarms: Alarms


class Observer(Protocol):
    def announce(self, event: DecisionEvent) -> None: ...

    def worked(self, call: "LiveCall", audio_s: float, busy_s: float, waited_s: float) -> None: ...


@dataclass(slots=True)
class _Step:
    work: tuple[object, ...] | None
    """A verb of the pipeline's call, and its arguments. None while a voiceprint is on its way."""
    audio_bytes: int = 0
    speaker_id: str | None = None
    done: asyncio.Future[DecisionEvent] | None = None
    queued: float = field(default_factory=time.monotonic)


class LiveCall:
    """Methods take effect in the order in which they are called."""

    def __init__(
        self, reporter: Reporter, state: State, rung: Rung, worker: Remote, observer: Observer
    ) -> None:
        self._reporter, self._state, self._observer = reporter, state, observer
        self.rung, self.worker, self._number = rung, worker, next(_NUMBERS)
        self._steps: deque[_Step] = deque()
        self._at_work: deque[_Step] = deque()
        self._lookups: deque[asyncio.Future[None]] = deque()
        self._unqueued = bytearray()
        self._backlog_bytes = self._heard_bytes = 0
        self._progress = asyncio.Event()
        self._last: _Step | None = None
        self._holders: set[str] = set()
        self._is_open = False
        self._claimed: tuple[str, Standing] | None = None
        self.started = self._published = time.monotonic()
        self.latest = replace(reporter).event(state)  # `open` announces it
        self.timeline: deque[Moment] = deque(maxlen=_TIMELINE_EVENTS)
        self.packets = reporter.packets
        self.ended_by: str | None = None
        self.before_end: Callable[[], None] | None = None
        """Hands over the audio that a listener still holds."""
        self.on_speech: Callable[[bytes], None] | None = None
        """Hears the speech of each step, after its events."""
        self.legacy: asyncio.Future[Legacy] = asyncio.Future()

    @property
    def is_held(self) -> bool:
        return bool(self._holders)

    @property
    def standing(self) -> Standing | None:
        """Of the speaker who is claimed. None while that is being looked up."""
        return self._claimed[1] if self._claimed and not self._lookups else None

    @property
    def heard_s(self) -> float:
        return self._heard_bytes / _BYTES_PER_S

    @property
    def backlog_s(self) -> float:
        return self._backlog_bytes / _BYTES_PER_S

    @property
    def missing_s(self) -> float:
        """How much more audio has to come before there is anything to do."""
        return (_TICK_BYTES - len(self._unqueued)) / _BYTES_PER_S

    def open(self, earlier: Legacy) -> None:
        if self.latest.final:
            return
        self._reporter.seq, self._is_open = earlier.seq, True
        self._state = replace(self._state, alarms=earlier.alarms)
        self.worker.send(None, "open", self._number, self.rung.name, earlier.alarms)
        self._announce(self._reporter.event(self._state))
        self._dispatch()

    def audio(self, pcm: bytes) -> None:
        self._unqueued += pcm
        self._heard_bytes += len(pcm)
        if len(self._unqueued) >= _TICK_BYTES:
            self._queue_audio(len(self._unqueued) // _TICK_BYTES * _TICK_BYTES)

    def gap(self, samples: int) -> None:
        if samples <= SAMPLE_RATE:
            self.audio(bytes(2 * samples))
        else:
            self._heard_bytes += 2 * samples
            self._after_audio("skip", samples)

    def claim(self, speaker_id: str, lookup: Awaitable[Standing]) -> asyncio.Future[DecisionEvent]:
        """Later audio waits for the lookup. The same claim again changes nothing."""

        async def resolve(before: asyncio.Future[None] | None) -> None:
            standing = await lookup
            if before:
                await before
            is_new = self._claimed != (speaker_id, standing)
            step.work = ("claim", standing.reason or standing.parts) if is_new else ("wait", 0)
            self._claimed = speaker_id, replace(standing, parts={})
            self._lookups.popleft()
            self._dispatch()

        step = _Step(None, speaker_id=speaker_id, done=(done := _Done()))
        before = self._lookups[-1] if self._lookups else None
        self._lookups.append(asyncio.ensure_future(resolve(before)))
        self._queue(step)
        return done

    def demand(self, false_accept: float) -> None:
        self._queue(_Step(("demand", false_accept)))

    def doubt(self) -> None:
        self._after_audio("doubt")

    def hold(self, held: bool, by: str) -> asyncio.Future[DecisionEvent]:
        """The switch and the control socket each end only their own hold."""
        self._holders = self._holders | {by} if held else self._holders - {by}
        return self._after_audio("hold", self.is_held)

    def settled(self) -> asyncio.Future[DecisionEvent]:
        """The state once all that was queued has been done."""
        self._queue(_Step(("wait", 0), done=(done := _Done())))
        return done

    async def still_going(self) -> DecisionEvent:
        """The settled state, or an error if the call has ended by then."""
        if (state := await self.settled()).final:
            raise StreamdError(f"call {state.call_id!r} has ended", "unknown_call")
        return state

    async def speech(self) -> bytes:
        """The latest of the present speaker's."""
        await self.still_going()
        speech: bytes = await self.worker.ask("speech", self._number)
        return speech

    def end(self, ended_by: str) -> asyncio.Future[DecisionEvent]:
        before_end, self.before_end = self.before_end, None
        if before_end:
            before_end()
        if self._last is None:
            self._queue_audio(len(self._unqueued))
            self._last = _Step(("finish",), done=asyncio.Future())
            self.ended_by = self.ended_by or ended_by
            self._queue(self._last)
        assert self._last.done
        return self._last.done

    def keep_fresh(self) -> None:
        """Republishes a call that has no audio coming in; a stuck one is left to run out."""
        silent_s = time.monotonic() - self._published
        if not (self._steps or self._at_work) and silent_s >= self.latest.valid_for_s / 2:
            self._queue(_Step(("wait", int(silent_s * SAMPLE_RATE))))

    def fail(self, cause: object) -> None:
        if not self.latest.final:
            log.error("call %r failed: %s", self.latest.call_id, cause)
            self.ended_by = "error"
            self._announce(self._reporter.failure(self._state, "error"))
            self._close()

    def is_behind(self, seconds: float) -> bool:
        return self._backlog_bytes > _BYTES_PER_S * seconds

    async def catch_up(self, seconds: float) -> None:
        while self.is_behind(seconds):
            self._progress.clear()
            await self._progress.wait()

    def _after_audio(self, *work: object) -> asyncio.Future[DecisionEvent]:
        """Queues work behind all the audio so far, a part of a tick included."""
        self._queue_audio(len(self._unqueued))
        self._queue(_Step(work, done=(done := _Done())))
        return done

    def _queue_audio(self, size: int) -> None:
        pcm = bytes(self._unqueued[:size])
        del self._unqueued[:size]
        for start in range(0, size, _STEP_BYTES):
            piece = pcm[start : start + _STEP_BYTES]
            self._queue(_Step(("push", piece), len(piece)))

    def _queue(self, step: _Step) -> None:
        self._backlog_bytes += step.audio_bytes
        if self.latest.final:
            return self._finish(step)
        self._steps.append(step)
        self._dispatch()

    def _dispatch(self) -> None:
        steps = self._steps
        while self._is_open and steps and steps[0].work and len(self._at_work) < _STEPS_AT_WORK:
            work = steps[0].work
            self._at_work.append(step := steps.popleft())
            keeps_speech = self.on_speech is not None
            self.worker.send(partial(self._take, step), "step", self._number, keeps_speech, *work)

    def _take(self, step: _Step, outcome: Outcome | StreamdError) -> None:
        if self.latest.final:
            return
        if isinstance(outcome, StreamdError):
            return self.fail(outcome)
        waited_s = time.monotonic() - step.queued
        self._observer.worked(self, step.audio_bytes / _BYTES_PER_S, outcome.busy_s, waited_s)
        late = bool(step.audio_bytes) and waited_s > self.latest.valid_for_s
        for state in outcome.states:
            is_result, self._state = state is outcome.states[-1], state
            if is_result and step.speaker_id:
                self._reporter.speaker_id = step.speaker_id
            if state.reason is Reason.NO_CLAIM and self._reporter.speaker_id:
                continue  # a claim is on its way
            ended_by = self.ended_by if is_result and step is self._last else None
            self._announce(self._reporter.event(state, ended_by, late=late))
        if self.on_speech:
            self.on_speech(outcome.speech)
        self._finish(self._at_work.popleft())
        self._close() if self.latest.final else self._dispatch()

    def _finish(self, step: _Step) -> None:
        self._backlog_bytes -= step.audio_bytes
        self._progress.set()
        if step.done and not step.done.done():
            step.done.set_result(self.latest)

    def _close(self) -> None:
        self.worker.send(None, "close", self._number)
        for steps in (self._at_work, self._steps):
            while steps:
                self._finish(steps.popleft())
        self.legacy.set_result(Legacy(self._reporter.seq, self._state.alarms))

    def _announce(self, event: DecisionEvent) -> None:
        self.latest, self._published = event, time.monotonic()
        moment = Moment(
            event.audio_s, event.speech_s, event.llr, event.decision, event.speaker_changes
        )
        if not self.timeline or moment != self.timeline[-1]:
            self.timeline.append(moment)
        self._observer.announce(event)
