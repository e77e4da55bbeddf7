"""The calls in progress, and the claims that wait for theirs."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass

from streamd.errors import StreamdError
from streamd.live_call import LiveCall
from streamd.reporter import Reporter
from streamd.settings import Settings
from streamd.speakers import Speakers
from streamd.wire.events import DecisionEvent
from streamd_pipeline.call import Call

log = logging.getLogger(__name__)

_MOST_WAITING_CLAIMS = 100_000


@dataclass(frozen=True)
class _WaitingClaim:
    speaker_id: str
    false_accept: float | None
    expiry: float


class Calls:
    def __init__(
        self,
        settings: Settings,
        speakers: Speakers,
        workers: Executor,
        publish: Callable[[DecisionEvent], None],
    ) -> None:
        self._settings, self._speakers = settings, speakers
        self._workers, self._publish = workers, publish
        self.live: dict[str, LiveCall] = {}
        self._claims: dict[str, _WaitingClaim] = {}  # oldest first
        self._tasks: set[asyncio.Task[None]] = set()
        self._closing = False

    def start(self, call_id: str, speaker_id: str | None, false_accept: float | None) -> LiveCall:
        self._check_level(false_accept)
        if call_id in self.live:
            raise StreamdError(f"call {call_id!r} is already in progress", "call_exists")
        if self._closing:
            raise StreamdError("the daemon is stopping", "overloaded")
        if len(self.live) >= self._settings.max_calls:
            raise StreamdError(f"max_calls ({len(self.live)}) are in progress", "overloaded")
        if waiting := self._claims.pop(call_id, None):
            speaker_id = speaker_id or waiting.speaker_id
            false_accept = min(filter(None, (false_accept, waiting.false_accept)), default=None)

        profile = self._speakers.profile
        call = Call(profile, self._speakers.policy)
        if false_accept is not None:
            call.demand(false_accept)
        reporter = Reporter(call_id, speaker_id, profile.name, self._settings.valid_for_s)
        live = self.live[call_id] = LiveCall(call, reporter, self._workers, self._publish)
        if speaker_id is not None:
            live.claim(self._speakers, speaker_id, None)
        task = asyncio.create_task(self._run(call_id, live))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return live

    def get(self, call_id: str) -> LiveCall:
        live = self.live.get(call_id)
        if live is None or live.ended_by:
            raise StreamdError(f"no call {call_id!r} is in progress", "unknown_call")
        return live

    def claim(
        self, call_id: str, speaker_id: str, false_accept: float | None
    ) -> asyncio.Future[DecisionEvent] | None:
        """The state under the claim, or None if the claim has to wait for its call."""
        self._check_level(false_accept)
        if call_id in self.live:
            return self.get(call_id).claim(self._speakers, speaker_id, false_accept)
        self._claims.pop(call_id, None)
        if len(self._claims) >= _MOST_WAITING_CLAIMS:
            raise StreamdError(f"{len(self._claims)} claims are waiting already", "overloaded")
        expiry = time.monotonic() + self._settings.claim_wait_s
        self._claims[call_id] = _WaitingClaim(speaker_id, false_accept, expiry)
        return None

    def tick(self) -> None:
        for live in self.live.values():
            if not live.ended_by:
                live.keep_fresh()
        while self._claims:
            call_id, claim = next(iter(self._claims.items()))
            if claim.expiry > time.monotonic():
                break
            del self._claims[call_id]

    async def close(self) -> None:
        self._closing = True
        for live in self.live.values():
            if not live.ended_by:
                live.end("shutdown")
        await asyncio.gather(*self._tasks)

    def _check_level(self, false_accept: float | None) -> None:
        if false_accept is not None and false_accept > self._settings.false_accept:
            raise StreamdError(
                f"a call may only be stricter than the site's false_accept of "
                f"{self._settings.false_accept:g}"
            )

    async def _run(self, call_id: str, live: LiveCall) -> None:
        try:
            await live.run()
        finally:
            del self.live[call_id]
        log.debug("call %r ended by %s as %s", call_id, live.ended_by, live.latest.decision)
