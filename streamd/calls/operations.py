"""What each request does, whether it came over ZeroMQ or HTTP."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from streamd.base.errors import StreamdError
from streamd.calls.async_store import AsyncStore
from streamd.calls.enrolments import Enrolments
from streamd.calls.lookups import Lookups
from streamd.calls.registry import Calls
from streamd.calls.site_sync import SiteSync
from streamd.calls.store_sync import StoreSync
from streamd.calls.voice_jobs import VoiceJobs
from streamd.host.access import Sender
from streamd.speakers.answers import answer
from streamd.speakers.records import DELETED_MEANWHILE, SpeakerLookup, person_of
from streamd.wire import requests
from streamd.wire.events import DecisionEvent, Heartbeat
from streamd.wire.records import Key
from streamd.wire.requests import OK, Reply, Request
from streamd_pipeline.decision.state import Reason

log = logging.getLogger(__name__)

_BURST_S = 10
_LIST_CHANGES = requests.Watch, requests.Unwatch, requests.AddAgent, requests.RemoveAgent


@dataclass
class Operations:
    calls: Calls
    store: AsyncStore
    sync: StoreSync
    site: SiteSync
    lookups: Lookups
    jobs: VoiceJobs
    enrolments: Enrolments
    status: Callable[[], Heartbeat]
    lease: Callable[[requests.Lease, str], Reply | Awaitable[Reply]]
    read_contact: Callable[[requests.AmazonConnect, str], Awaitable[Reply]]
    reload: Callable[[], Awaitable[None]]
    _spent_until: dict[str, float] = field(default_factory=dict)
    """By sender: when the requests made so far would have been due at the allowed rate."""

    def admit(self, request: Request, sender: Sender) -> None:
        sender.permit(type(request))
        if not isinstance(request, requests.Audio):  # audio is slowed by holding back replies
            now, most = time.monotonic(), self.calls.settings.max_requests_per_s
            spent_until = max(now, self._spent_until.get(sender.name, 0)) + 1 / most
            if spent_until > now + _BURST_S:
                raise StreamdError(
                    f"{sender.name} sends more than {most} requests a second", "rate_limited"
                )
            self._spent_until[sender.name] = spent_until

    def perform(
        self,
        request: Request,
        audio: Sequence[requests.Frame],
        sender: Sender,
        asked: float | None = None,
    ) -> Reply | Awaitable[Reply]:
        """A call's work is queued before this returns, so it keeps its place in the audio.

        `asked` is when the request began to arrive, if not just now. An erasure since then wins.
        """
        actor, calls = requests.actor_of(request, sender.name), self.calls
        match request:
            case requests.Claim(call_id, speaker_id, false_accept, wait):
                calls.check_level(false_accept)
                if not wait:
                    calls.get(call_id)
                if calls.settings.database:
                    return self._share(request, actor)
                claimed = calls.claim(call_id, speaker_id, false_accept, actor)
                return self.lookups.claimed(claimed) if claimed else OK
            case requests.Hold(call_id, held):
                return _with_call(calls.get(call_id).hold(held, by="control"))
            case requests.AddRisk(call_id, risk):
                return _with_call(calls.add_risk(call_id, risk, actor))
            case requests.Confirm(call_id):
                live = calls.live.get(call_id)
                return self._confirm(request, actor, live.sum_up() if live else None)
            case requests.End(call_id):
                return _with_call(calls.get(call_id).end("end"))
            case requests.Lease():
                return self.lease(request, actor)
            case requests.AmazonConnect():
                return self.read_contact(request, actor)
            case requests.State(None):
                return Reply(ok=True, calls=[live.latest for live in calls.live.values()])
            case requests.State(str(call_id)):
                return Reply(ok=True, call=calls.get(call_id).latest)
            case requests.Whoami():
                return Reply(ok=True, key=Key(sender.name, sender.role.name))
            case requests.Status():
                return Reply(ok=True, status=self.status())
            case requests.Reload():
                return self._reload()
            case requests.Enroll(call_id=str()):
                return self._enrol_live(request, actor)
            case requests.CancelEnrolment(call_id):
                self.enrolments.cancel(call_id, actor)
                return OK
            case requests.Identify():
                return self.jobs.submit(request, audio, actor, asked)
            case requests.Enroll() | requests.Watch() | requests.AddAgent():
                return self._store_voice(request, self.jobs.submit(request, audio, actor, asked))
        if isinstance(request, requests.ReadRequest):
            return self.lookups.answer(request, actor)
        return self._change_records(request, actor)

    def refusal(self, error: Exception) -> Reply:
        if not isinstance(error, StreamdError):
            log.error("a request failed", exc_info=error)
            error = StreamdError("the request failed; see the daemon's log", "internal")
        if error.code != "overloaded":  # `Calls.start` counts those, for every listener alike
            self.calls.metrics.refusals.labels(error.code).inc()
        return Reply(ok=False, error=error.code, message=str(error))

    async def _share(self, claim: requests.Claim, actor: str) -> Reply:
        await self.sync.share(claim, actor)
        live = self.calls.live.get(claim.call_id)
        return await self.lookups.claimed(live.settled()) if live and not live.ended_by else OK

    async def _confirm(
        self, request: requests.Confirm, actor: str, summed_up: Awaitable[object] | None
    ) -> Reply:
        if summed_up:
            await summed_up
        await self.lookups.recorder.flush()
        await self.calls.memory.finish()
        reply = await self.store.run_writing(partial(answer, self.store.records, request, actor))
        await self.calls.memory.update()
        return reply

    async def _reload(self) -> Reply:
        await self.reload()
        return OK

    async def _enrol_live(self, request: requests.Enroll, actor: str) -> Reply:
        return Reply(ok=True, enrolment=await self.enrolments.begin(request, actor))

    async def _store_voice(self, request: Request, job: Awaitable[Reply]) -> Reply:
        if isinstance(request, requests.Enroll):
            job = self.enrolments.from_files(request, job)
        reply = await job
        await self._put_in_force(request)
        return reply

    async def _change_records(self, request: Request, actor: str) -> Reply:
        is_storing = self.jobs.is_storing(request)
        if isinstance(request, requests.Delete):
            is_storing |= self.enrolments.is_enrolling(request)
        if isinstance(request, requests.Export | requests.Delete | requests.Unlearn):
            await self.lookups.catch_up()
        change = partial(answer, self.store.records, request, actor, is_storing)
        reply = await self.store.run_writing(change)
        match request:
            case requests.Delete():
                self.enrolments.abandon(request, StreamdError(DELETED_MEANWHILE, "conflict"))
            case requests.OptOut():
                refusal = StreamdError(f"{person_of(request)} has opted out", "opted_out")
                self.enrolments.abandon(request, refusal)
        await self._put_in_force(request)
        if isinstance(request, requests.Delete | requests.OptOut | requests.ForgetGroup):
            with suppress(StreamdError):  # both are tried again
                await self.calls.memory.update()
                await self.site.update()
        return reply

    async def _put_in_force(self, request: Request) -> None:
        """A change in the store is acknowledged only once it holds for this node's calls."""
        try:
            judged = await self.sync.update_calls()
            if isinstance(request, _LIST_CHANGES):
                await self.sync.update_lists()
                judged += self.calls.recheck_accepted()
        except StreamdError as error:
            log.error("a change was stored, but could not be read back: %s", error)
            match request:
                case requests.Delete(name) | requests.OptOut(name) | requests.Enroll(name):
                    judged = self.calls.review({name: SpeakerLookup(Reason.UNAVAILABLE)})
                case requests.Watch(name) | requests.AddAgent(name):
                    message = f"{name!r} was stored, but calls may not be checked against it yet"
                    raise StreamdError(f"{message}: {error}", "internal") from None
                case _:
                    return
        if judged:  # by the end of this wait, an accept that was not judged again has run out
            await asyncio.wait(judged, timeout=self.calls.settings.valid_for_s)


async def _with_call(event: Awaitable[DecisionEvent]) -> Reply:
    return Reply(ok=True, call=await asyncio.shield(event))
