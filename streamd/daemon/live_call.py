"""One call inside the daemon: its queue of work, and its events."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from streamd.reporter import Reporter
from streamd.speakers import Speakers
from streamd.wire.events import DecisionEvent
from streamd_pipeline.call import Call
from streamd_pipeline.decision.state import Alarms, Reason, State
from streamd_pipeline.frontend.gate import TICK_SAMPLES
from streamd_pipeline.units import SAMPLE_RATE

log = logging.getLogger(__name__)

_TICK_BYTES = 2 * TICK_SAMPLES
_STEP_BYTES = 4 * _TICK_BYTES  # other calls get their turn between the steps of a long message


class Legacy(NamedTuple):
    """What a later stream of the same call goes on from."""

    seq: int
    alarms: Alarms


@dataclass(frozen=True)
class _Step:
    work: Callable[[], list[State]]
    """Runs on a worker thread, and is the only code that touches the pipeline."""
    queued: float
    audio_bytes: int
    done: asyncio.Future[DecisionEvent]


class LiveCall:
    """Methods are called on the event loop, and take effect in that order."""

    def __init__(
        self,
        call: Call,
        reporter: Reporter,
        workers: Executor,
        publish: Callable[[DecisionEvent], None],
    ) -> None:
        self._call, self._reporter, self._workers, self._publish = call, reporter, workers, publish
        self._steps: asyncio.Queue[_Step] = asyncio.Queue()
        self._unqueued = bytearray()
        self._backlog_bytes = self._open_steps = 0
        self._progress = asyncio.Event()
        self._last: _Step | None = None
        self._holders: set[str] = set()
        self._published = time.monotonic()
        self.latest = replace(reporter).event(self._first_state())  # `run` announces it
        self.packets = reporter.packets
        self.ended_by: str | None = None
        self.before_end: Callable[[], None] | None = None
        """Hands over the audio that a listener still holds."""
        self.legacy: asyncio.Future[Legacy] = asyncio.Future()

    @property
    def is_held(self) -> bool:
        return bool(self._holders)

    def audio(self, pcm: bytes) -> None:
        self._unqueued += pcm
        if len(self._unqueued) >= _TICK_BYTES:
            self._queue_audio(len(self._unqueued) // _TICK_BYTES * _TICK_BYTES)

    def claim(
        self, speakers: Speakers, speaker_id: str, false_accept: float | None
    ) -> asyncio.Future[DecisionEvent]:
        def work() -> list[State]:
            if speaker_id != self._reporter.speaker_id or not self._call.has_voiceprint:
                self._call.claim(speakers.voiceprint(speaker_id))
                self._reporter.speaker_id = speaker_id
            if false_accept is not None:
                self._call.demand(false_accept)
            return [self._call.state]

        return self._after_audio(work).done

    def gap(self, samples: int) -> None:
        self._after_audio(partial(self._call.skip, samples))

    def doubt(self) -> None:
        self._after_audio(lambda: [self._call.doubt()])

    def hold(self, held: bool, by: str) -> asyncio.Future[DecisionEvent]:
        """The switch and the control socket each end only their own hold."""
        self._holders = self._holders | {by} if held else self._holders - {by}
        is_held = self.is_held
        return self._after_audio(lambda: [self._call.hold(is_held)]).done

    def end(self, ended_by: str) -> asyncio.Future[DecisionEvent]:
        before_end, self.before_end = self.before_end, None
        if before_end:
            before_end()
        if self._last is None:
            self.ended_by, self._last = ended_by, self._after_audio(lambda: [self._call.finish()])
        return self._last.done

    def keep_fresh(self) -> None:
        """Republishes a call that has no audio coming in; a stuck one is left to run out."""
        silent_s = time.monotonic() - self._published
        if not self._open_steps and silent_s >= self.latest.valid_for_s / 2:
            self._queue(lambda: [self._call.wait(int(silent_s * SAMPLE_RATE))])

    def is_behind(self, seconds: float) -> bool:
        return self._backlog_bytes > 2 * SAMPLE_RATE * seconds

    async def catch_up(self, seconds: float) -> None:
        while self.is_behind(seconds):
            self._progress.clear()
            await self._progress.wait()

    async def run(self, earlier: asyncio.Future[Legacy] | None = None) -> None:
        """Works until the call's last event is out, going on from an `earlier` stream's."""
        loop = asyncio.get_running_loop()
        if earlier:
            self._reporter.seq, alarms = await earlier
            self._call.inherit(alarms)
        self._announce(self._reporter.event(self._first_state()))
        while self._open_steps or not self.latest.final:
            step = await self._steps.get()
            try:
                if not self.latest.final:
                    self._report(step, await loop.run_in_executor(self._workers, step.work))
            except Exception:
                log.exception("call %r failed", self.latest.call_id)
                self.ended_by = "error"
                self._announce(self._reporter.failure(self._call.state))
            self._open_steps -= 1
            self._backlog_bytes -= step.audio_bytes
            self._progress.set()
            if not step.done.cancelled():
                step.done.set_result(self.latest)
        self.legacy.set_result(Legacy(self._reporter.seq, self._call.alarms))

    def _first_state(self) -> State:
        if self._reporter.speaker_id is None:
            return self._call.state
        return replace(self._call.state, reason=Reason.NOT_ENOUGH_SPEECH)  # a claim is on its way

    def _report(self, step: _Step, states: list[State]) -> None:
        late = bool(step.audio_bytes) and time.monotonic() - step.queued > self.latest.valid_for_s
        for state in states:
            ended_by = self.ended_by if step is self._last else None
            self._announce(self._reporter.event(state, ended_by, late=late))

    def _announce(self, event: DecisionEvent) -> None:
        self.latest, self._published = event, time.monotonic()
        self._publish(event)

    def _after_audio(self, work: Callable[[], list[State]]) -> _Step:
        """Queues work behind all the audio so far, a part of a tick included."""
        self._queue_audio(len(self._unqueued))
        return self._queue(work)

    def _queue_audio(self, size: int) -> None:
        pcm = np.frombuffer(self._unqueued[:size], "<i2")
        del self._unqueued[:size]
        for start in range(0, len(pcm), _STEP_BYTES // 2):
            piece = pcm[start : start + _STEP_BYTES // 2]
            self._queue(partial(self._call.push, piece), piece.nbytes)

    def _queue(self, work: Callable[[], list[State]], audio_bytes: int = 0) -> _Step:
        step = _Step(work, time.monotonic(), audio_bytes, asyncio.Future())
        self._open_steps += 1
        self._backlog_bytes += audio_bytes
        self._steps.put_nowait(step)
        return step
