"""The calls in progress, and what is remembered about those that are about to come."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass

from streamd.errors import StreamdError
from streamd.live_call import Legacy, LiveCall
from streamd.reporter import Reporter
from streamd.settings import Settings
from streamd.speakers import Speakers
from streamd.wire.events import DecisionEvent
from streamd_pipeline.call import Call

log = logging.getLogger(__name__)

_MOST_EXPECTED = 100_000


@dataclass
class _File:
    """What outlives a stream: it waits for the call's first one, or its next after a transfer."""

    speaker_id: str | None = None
    false_accept: float | None = None
    legacy: asyncio.Future[Legacy] | None = None
    expiry: float = 0

    def claim(self, speaker_id: str | None, false_accept: float | None) -> None:
        self.speaker_id = speaker_id or self.speaker_id
        self.false_accept = min(filter(None, (false_accept, self.false_accept)), default=None)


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
        self._files: dict[str, _File] = {}  # of the live calls
        self._expected: dict[str, _File] = {}  # oldest first
        self._tasks: set[asyncio.Task[None]] = set()
        self._closing = False

    def start(self, call_id: str, speaker_id: str | None, false_accept: float | None) -> LiveCall:
        self._check_level(false_accept)
        if self._is_live(call_id):
            raise StreamdError(f"call {call_id!r} is already in progress", "call_exists")
        if self._closing:
            raise StreamdError("the daemon is stopping", "overloaded")
        if len(self.live) >= self._settings.max_calls:
            raise StreamdError(f"max_calls ({len(self.live)}) are in progress", "overloaded")
        file = self._files[call_id] = self._expected.pop(call_id, _File())
        file.claim(speaker_id, false_accept)

        profile = self._speakers.profile
        call = Call(profile, self._speakers.policy)
        if file.false_accept is not None:
            call.demand(file.false_accept)
        reporter = Reporter(call_id, file.speaker_id, profile.name, self._settings.valid_for_s)
        live = self.live[call_id] = LiveCall(call, reporter, self._workers, self._publish)
        if file.speaker_id is not None:
            live.claim(self._speakers, file.speaker_id, None)
        task = asyncio.create_task(self._run(call_id, live, file.legacy))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return live

    def get(self, call_id: str) -> LiveCall:
        if not self._is_live(call_id):
            raise StreamdError(f"no call {call_id!r} is in progress", "unknown_call")
        return self.live[call_id]

    def claim(
        self, call_id: str, speaker_id: str, false_accept: float | None
    ) -> asyncio.Future[DecisionEvent] | None:
        """The state under the claim, or None if the claim has to wait for its call."""
        self._check_level(false_accept)
        if self._is_live(call_id):
            self._files[call_id].claim(speaker_id, false_accept)
            return self.live[call_id].claim(self._speakers, speaker_id, false_accept)
        file = self._expected.pop(call_id, _File())
        file.claim(speaker_id, false_accept)
        self._expect(call_id, file)
        return None

    def tick(self) -> None:
        for live in self.live.values():
            if not live.ended_by:
                live.keep_fresh()
        now = time.monotonic()
        while self._expected and next(iter(self._expected.values())).expiry <= now:
            del self._expected[next(iter(self._expected))]

    async def close(self) -> None:
        self._closing = True
        for live in self.live.values():
            if not live.ended_by:
                live.end("shutdown")
        await asyncio.gather(*self._tasks)

    def _is_live(self, call_id: str) -> bool:
        self._retire(call_id)
        return call_id in self.live

    def _retire(self, call_id: str) -> None:
        """A call that has ended gives up its id at once, while its last audio is still scored."""
        live = self.live.get(call_id)
        if live and live.ended_by:
            del self.live[call_id]
            file = self._files.pop(call_id)
            if live.ended_by != "end":  # a stream that merely closed may have been transferred
                file.legacy = live.legacy
                self._expect(call_id, file)

    def _expect(self, call_id: str, file: _File) -> None:
        file.expiry = time.monotonic() + self._settings.claim_wait_s
        self._expected[call_id] = file
        if len(self._expected) > _MOST_EXPECTED:
            del self._expected[next(iter(self._expected))]

    def _check_level(self, false_accept: float | None) -> None:
        if false_accept is not None and false_accept > self._settings.false_accept:
            raise StreamdError(
                f"a call may only be stricter than the site's false_accept of "
                f"{self._settings.false_accept:g}"
            )

    async def _run(
        self, call_id: str, live: LiveCall, earlier: asyncio.Future[Legacy] | None
    ) -> None:
        await live.run(earlier)
        self._retire(call_id)
        log.debug("call %r ended by %s as %s", call_id, live.ended_by, live.latest.decision)
