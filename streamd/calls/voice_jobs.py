"""The queue of enrolments, additions to lists, and searches for the enrolling worker."""

import asyncio
import time
from collections.abc import Sequence

from streamd.base.errors import StreamdError
from streamd.calls.registry import Calls
from streamd.calls.workers import Workers
from streamd.speakers.records import erases
from streamd.wire import requests
from streamd.wire.requests import Reply
from streamd.worker.messages import AnswerRequest

_MOST_JOBS = 64
_MOST_BYTES = 2 * requests.MOST_AUDIO_BYTES


class VoiceJobs:
    def __init__(self, calls: Calls, workers: Workers) -> None:
        self._calls, self._workers = calls, workers
        self._jobs: dict[asyncio.Task[Reply], tuple[requests.VoiceRequest, int]] = {}
        """Each with the bytes of its audio."""
        # One job at a time goes to the worker: each is copied on the way, and is lost if it dies.
        self._turn = asyncio.Lock()

    def submit(
        self,
        request: requests.VoiceRequest,
        audio: Sequence[requests.Frame],
        actor: str,
        asked: float | None,
    ) -> asyncio.Task[Reply]:
        """A job that does not fit is refused before its audio is copied."""
        size = sum(map(len, audio))
        if len(self._jobs) >= _MOST_JOBS:
            raise StreamdError(f"{_MOST_JOBS} enrolments and searches are waiting", "rate_limited")
        if size + sum(held for _, held in self._jobs.values()) > _MOST_BYTES:
            message = f"enrolments and searches that wait may hold {_MOST_BYTES >> 20} MiB of audio"
            raise StreamdError(f"{message}; try again", "rate_limited")
        job = asyncio.create_task(
            self._run(request, [*map(bytes, audio)], actor, asked or time.time())
        )
        self._jobs[job] = request, size
        job.add_done_callback(self._jobs.pop)
        return job

    def is_storing(self, erasure: requests.Request) -> bool:
        """Whether a job is about to store the voice that this request erases."""
        waiting = [request for request, _ in self._jobs.values()]
        match erasure:
            case requests.Delete():
                return any(isinstance(r, requests.Enroll) and erases(erasure, r) for r in waiting)
            case requests.RemoveAgent(name):
                return any(isinstance(r, requests.AddAgent) and r.name == name for r in waiting)
            case requests.Unwatch(name):
                return any(isinstance(r, requests.Watch) and r.entry_id == name for r in waiting)
        return False

    async def _run(
        self, request: requests.VoiceRequest, audio: list[bytes], actor: str, since: float
    ) -> Reply:
        if request.call_id:
            live = self._calls.get(request.call_id)
            if isinstance(request, requests.Identify):
                since = self._calls.started(live)
            audio = [await live.speech()]
        async with self._turn:
            return await self._workers.enrolling.ask(AnswerRequest(request, audio, actor, since))
