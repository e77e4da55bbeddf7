"""What each request does, whether it came over ZeroMQ or HTTP."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from streamd.access import Sender
from streamd.daemon.calls import Calls
from streamd.daemon.enrolments import Enrolments
from streamd.daemon.ledger import Ledger
from streamd.daemon.workers import Workers
from streamd.errors import StreamdError
from streamd.wire import requests
from streamd.wire.events import DecisionEvent, Heartbeat
from streamd.wire.requests import OK, Reply, Request

log = logging.getLogger(__name__)

_BURST_S = 10
_MOST_LISTENING = 64  # requests that wait for the enrolling worker, each with its audio


@dataclass
class Operations:
    calls: Calls
    workers: Workers
    ledger: Ledger
    enrolments: Enrolments
    status: Callable[[], Heartbeat]
    lease: Callable[[requests.Lease, str], Reply]
    reload: Callable[[], Awaitable[None]]
    _spent_until: dict[str, float] = field(default_factory=dict)
    _listening: int = 0

    def admit(self, request: Request, sender: Sender) -> None:
        sender.permit(type(request))
        if not isinstance(request, requests.Audio):  # that is slowed instead
            now, most = time.monotonic(), self.calls.settings.max_requests_per_s
            spent_until = max(now, self._spent_until.get(sender.name, 0)) + 1 / most
            if spent_until > now + _BURST_S:
                raise StreamdError(
                    f"{sender.name} sends more than {most} requests a second", "rate_limited"
                )
            self._spent_until[sender.name] = spent_until

    def perform(
        self, request: Request, audio: Sequence[bytes], sender: Sender
    ) -> Reply | Awaitable[Reply]:
        """A call's work is queued before this returns, so it keeps its place in the audio."""
        actor, calls = requests.actor_of(request, sender.name), self.calls
        match request:
            case requests.Claim(call_id, speaker_id, false_accept):
                calls.check_level(false_accept)
                if calls.settings.database:
                    return self._share(request, actor)
                claimed = calls.claim(call_id, speaker_id, false_accept, actor)
                return _with_call(claimed) if claimed else OK
            case requests.Hold(call_id, held):
                return _with_call(calls.get(call_id).hold(held, by="control"))
            case requests.End(call_id):
                return _with_call(calls.get(call_id).end("end"))
            case requests.Lease():
                return self.lease(request, actor)
            case requests.State(None):
                return Reply(ok=True, calls=[live.latest for live in calls.live.values()])
            case requests.State(str(call_id)):
                return Reply(ok=True, call=calls.get(call_id).latest)
            case requests.Timeline(call_id):
                return Reply(ok=True, timeline=list(calls.get(call_id).timeline))
            case requests.Status():
                return Reply(ok=True, status=self.status())
            case requests.Reload():
                return self._reload()
            case requests.Enroll(call_id=str()):
                return self._enrol_live(request, actor)
            case requests.Enroll() | requests.Watch() | requests.Identify():
                return self._listen(request, audio, actor)
        return self._keep(request, actor)

    def refusal(self, error: Exception) -> Reply:
        if not isinstance(error, StreamdError):
            log.error("a request failed", exc_info=error)
            error = StreamdError("the request failed; see the daemon's log", "internal")
        if error.code != "overloaded":  # those are counted where every ingress passes
            self.calls.metrics.refusals.labels(error.code).inc()
        return Reply(ok=False, error=error.code, message=str(error))

    async def _share(self, claim: requests.Claim, actor: str) -> Reply:
        await self.ledger.share(claim, actor, self.calls)
        live = self.calls.live.get(claim.call_id)
        return await _with_call(live.settled()) if live and not live.ended_by else OK

    async def _reload(self) -> Reply:
        await self.reload()
        return OK

    async def _enrol_live(self, request: requests.Enroll, actor: str) -> Reply:
        return Reply(ok=True, enrolment=await self.enrolments.begin(request, actor))

    async def _listen(
        self, request: requests.Listening, audio: Sequence[bytes], actor: str
    ) -> Reply:
        if self._listening >= _MOST_LISTENING:
            raise StreamdError(
                f"{self._listening} enrolments and searches are waiting", "rate_limited"
            )
        self._listening += 1
        try:
            since = time.time()
            if request.call_id:
                live = self.calls.get(request.call_id)
                since, audio = self.calls.started(live), [await live.speech()]
            reply: Reply = await self.workers.enrolling.ask("answer", request, audio, actor, since)
        finally:
            self._listening -= 1
        return reply if isinstance(request, requests.Identify) else await self._in_force(reply)

    async def _keep(self, request: Request, actor: str) -> Reply:
        if isinstance(request, requests.Audit | requests.Export | requests.Delete):
            with suppress(StreamdError):  # a full disk can still be read
                await self.ledger.flush()
        return await self._in_force(
            await self.ledger.run(partial(self.ledger.records.answer, request, actor))
        )

    async def _in_force(self, reply: Reply) -> Reply:
        """A change is acknowledged once this node's calls have felt it."""
        try:
            if felt := await self.ledger.sync(self.calls):
                await asyncio.wait(felt, timeout=self.calls.settings.valid_for_s)
        except StreamdError as error:
            log.error("the store cannot be read: %s", error)  # but it has taken the change
        return reply


async def _with_call(event: Awaitable[DecisionEvent]) -> Reply:
    return Reply(ok=True, call=await asyncio.shield(event))
