"""Enrolment from a live call: gathers its speech, and tells the feed how far it has come."""

import asyncio
import logging
import time
from collections.abc import Awaitable
from functools import partial

from msgspec.structs import replace

from streamd.base.errors import StreamdError
from streamd.calls.async_store import AsyncStore
from streamd.calls.feed import Feed
from streamd.calls.live_call import LiveCall
from streamd.calls.recorder import Recorder
from streamd.calls.registry import Calls
from streamd.calls.workers import Workers
from streamd.speakers.records import erases, person_of
from streamd.store.rights import AuditEvent
from streamd.wire.events import DecisionEvent, EnrolmentEvent, timestamp
from streamd.wire.requests import OK, Delete, Enroll, OptOut, Reply
from streamd.wire.webhooks import about_enrolment
from streamd.worker.messages import AnswerRequest
from streamd_pipeline.decision.risks import REPLAY, has_reported_risk
from streamd_pipeline.decision.state import STILL_ACCEPTED
from streamd_pipeline.units import SAMPLE_RATE

log = logging.getLogger(__name__)

_IN_DOUBT = ("not_enough_speech", "inconclusive", "overloaded")
_UNNOTICED_BYTES = 5 * 2 * SAMPLE_RATE
"""A new voice may say this much before it is noticed and the accept is withdrawn."""


class Enrolments:
    def __init__(
        self, calls: Calls, workers: Workers, store: AsyncStore, feed: Feed, recorder: Recorder
    ) -> None:
        self._calls, self._workers, self._store, self._feed = calls, workers, store, feed
        self._recorder = recorder
        self.tasks: dict[asyncio.Task[None], _SpeechCollector] = {}

    def is_enrolling(self, erasure: Delete) -> bool:
        return any(erases(erasure, each.request) for each in self.tasks.values())

    def abandon(self, erasure: Delete | OptOut, error: StreamdError) -> None:
        """Stops collecting the speech of whoever is erased, and drops what there is."""
        for collector in self.tasks.values():
            if erases(erasure, collector.request):
                collector.abandon(error)

    def cancel(self, call_id: str, actor: str) -> None:
        """Once all the speech is there, it is too late."""
        for collector in self.tasks.values():
            if collector.request.call_id == call_id and not collector.speech.done():
                return collector.abandon(StreamdError(f"{actor} cancelled it", "cancelled"))
        raise StreamdError(f"no enrolment is listening to call {call_id!r}", "conflict")

    def latest(self) -> list[EnrolmentEvent]:
        """Of each that is under way."""
        return [collector.latest for collector in self.tasks.values()]

    async def from_files(self, request: Enroll, job: Awaitable[Reply]) -> Reply:
        """Tells the webhook's receiver how it went."""
        try:
            reply = await job
        except StreamdError as error:
            self._recorder.post(about_enrolment(request, Reply(ok=False, error=error.code)))
            raise
        self._recorder.post(about_enrolment(request, reply))
        return reply

    async def begin(self, request: Enroll, actor: str) -> EnrolmentEvent:
        """Only speech from now on is used."""
        assert request.call_id
        asked, live = time.time(), self._calls.get(request.call_id)
        try:
            collector = await self._listen(request, live)
        except StreamdError as error:
            await self._note_refusal(request, actor, asked, error)
            raise

        async def finish() -> None:
            await self._finish(collector, actor, asked)
            self._recorder.post(about_enrolment(request, collector.latest))

        task = asyncio.create_task(finish())
        self.tasks[task] = collector
        task.add_done_callback(self.tasks.pop)
        return collector.report("listening")

    async def _listen(self, request: Enroll, live: LiveCall) -> "_SpeechCollector":
        account = await self._store.read(partial(self._store.records.allow, request=request))
        is_present = request.holder in account.voices
        needs_accept = is_present and not request.override
        if not is_present and not (account.voices and request.holder is None):
            request = replace(request, replace=False)  # not one that is enrolled meanwhile
        state = await live.still_going()
        if live.on_speech:
            raise StreamdError(f"call {request.call_id!r} is being enrolled from", "conflict")
        if refusal := _refusal(state, request, ("match",) if needs_accept else None):
            raise refusal
        needed_s = self._calls.settings.enrol_s
        return _SpeechCollector(live, request, needs_accept, needed_s, self._feed)

    async def _finish(self, collector: "_SpeechCollector", actor: str, asked: float) -> None:
        try:
            speech = await collector.speech
        except StreamdError as error:
            await self._note_refusal(collector.request, actor, asked, error)
            collector.report("refused", error)
            return
        try:  # the worker notes its own refusals
            message = AnswerRequest(collector.request, [speech], actor, asked)
            reply = await self._workers.enrolling.ask(message)
        except StreamdError as error:
            collector.report("refused", error)
        else:
            collector.speech_s = reply.speech_s or 0
            collector.report("enrolled", reply=reply)

    async def _note_refusal(
        self, request: Enroll, actor: str, asked: float, error: StreamdError
    ) -> None:
        event = AuditEvent("refuse", actor, call_id=request.call_id, outcome=error.code)
        try:
            note = partial(self._store.records.note_refusal, request, event, asked)
            await self._store.run_writing(note)
        except StreamdError as failure:
            log.error("a refused enrolment is missing from the audit trail: %s", failure)


class _SpeechCollector:
    def __init__(
        self, live: LiveCall, request: Enroll, needs_accept: bool, needed_s: float, feed: Feed
    ) -> None:
        self._live, self.request, self._needed_s, self._feed = live, request, needed_s, feed
        self._reasons = STILL_ACCEPTED if needs_accept else None
        self._heard, self.speech_s, self._was_accepted = bytearray(), 0.0, True
        self.speech: asyncio.Future[bytes] = asyncio.Future()
        live.on_speech = self._hear
        live.closed.add_done_callback(self._end)

    def report(
        self, state: str, error: StreamdError | None = None, reply: Reply = OK
    ) -> EnrolmentEvent:
        self.latest = event = EnrolmentEvent(
            call_id=self._live.latest.call_id,
            speaker_id=self.request.speaker_id,
            time=timestamp(time.time()),
            state=state,
            speech_s=round(self.speech_s, 1),
            needed_s=self._needed_s,
            error=error.code if error else None,
            message=str(error) if error else None,
            holder=self.request.holder,
            warning=reply.warning,
            other_ids=reply.other_ids,
            voice_changed=reply.voice_changed,
        )
        self._feed.publish(event)
        return event

    def abandon(self, error: StreamdError) -> None:
        if not self.speech.done():
            self.speech.set_exception(error)
            self._end()

    def _hear(self, speech: bytes) -> None:
        state = self._live.latest
        if _refusal(state, self.request, self._reasons and (*self._reasons, *_IN_DOUBT)):
            return self._end()
        if self._reasons and self._was_accepted and state.reason in _IN_DOUBT:
            del self._heard[-_UNNOTICED_BYTES:]
        self._was_accepted = state.decision == "accept"
        # After a silence, a hold or a doubt, speech is not known to be theirs until it matches.
        if speech and (not self._reasons or state.decision == "accept"):
            self._heard += speech
            self.speech_s = len(self._heard) / (2 * SAMPLE_RATE)
            self.report("listening")
            if self.speech_s >= self._needed_s:
                self._end()

    def _end(self, _: object = None) -> None:
        self._live.on_speech = None
        self._live.closed.remove_done_callback(self._end)
        if not self.speech.done():
            if refusal := _refusal(self._live.latest, self.request, self._reasons):
                self.speech.set_exception(refusal)
            else:
                self.speech.set_result(bytes(self._heard))


def _refusal(
    state: DecisionEvent, request: Enroll, reasons: tuple[str, ...] | None
) -> StreamdError | None:
    if state.watchlist_hit:
        return StreamdError("the voice is on the watchlist", "watchlist")
    if (REPLAY in state.risks or has_reported_risk(state.risks)) and not request.override:
        message = f"the call has a risk ({', '.join(state.risks)}), so enrolling needs an override"
        return StreamdError(message, "not_accepted")
    is_other_holder = state.decision == "accept" and state.holder != request.holder
    is_theirs = state.speaker_id == request.speaker_id and not is_other_holder
    if reasons and not (is_theirs and state.reason in reasons):
        message = (
            f"to change the voiceprint of {person_of(request)}, the call must be accepted as "
            "theirs, or else an override be given"
        )
        return StreamdError(message, "not_accepted")
    return None
