"""Delivers the webhooks that wait in the store. Any node may send those of any other."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from streamd.calls.async_store import AsyncStore
from streamd.calls.metrics import Metrics
from streamd.calls.recorder import Recorder
from streamd.store import outbox
from streamd.store.outbox import Line
from streamd.store.vault import Transaction
from streamd.wire.webhooks import Receiver, Webhook

if TYPE_CHECKING:
    import aiohttp

log = logging.getLogger(__name__)

_AT_ONCE, _ANSWER_S, _POLL_S = 32, 15, 0.5
_SHORTEST_WAIT_S, _LONGEST_WAIT_S = 1, 600
_GONE = 410


class _Result(NamedTuple):
    line: str
    delivered: list[int]
    due: float
    """When the rest of the line is tried."""


class WebhookSender:
    def __init__(self, store: AsyncStore, recorder: Recorder, metrics: Metrics) -> None:
        self._store, self._node, self._wake = store, recorder.node, recorder.on_posted
        self._results = metrics.webhooks
        self._receiver: Receiver | None = None
        self._session: aiohttp.ClientSession | None = None
        self._sending: set[asyncio.Task[None]] = set()
        self._unsettled: list[_Result] = []
        self._is_hurried, self._rest_until = False, 0.0
        self._trouble: str | None = None
        self.waiting, self.oldest_s = 0, 0.0

    def configure(self, receiver: Receiver | None) -> None:
        """What waits is then tried at once."""
        self._receiver, self._is_hurried = receiver, False

    async def send_due(self) -> None:
        """Starts deliveries, and then waits a moment for a reason to look again."""
        self._wake.clear()
        await self._settle()
        if (receiver := self._receiver) and time.monotonic() >= self._rest_until:
            if not self._is_hurried:
                await self._store.write(partial(outbox.hurry, node=self._node))
                self._is_hurried = True
            if (room := _AT_ONCE - len(self._sending)) and await self._store.read(outbox.has_due):
                take = partial(outbox.take, node=self._node, most=room)
                for line in await self._store.write(take):
                    self._sending.add(task := asyncio.create_task(self._send(receiver, line)))
                    task.add_done_callback(self._sending.discard)
        with suppress(TimeoutError):
            async with asyncio.timeout(_POLL_S):
                await self._wake.wait()

    async def keep_within_limits(self) -> None:
        self.waiting, self.oldest_s = await self._store.read(outbox.backlog)
        if outbox.is_too_much(self.waiting, self.oldest_s):
            self._results.labels("dropped").inc(await self._store.write(outbox.trim))

    async def finish(self) -> None:
        """For a stop: sends what is due, for as long as the receiver takes it."""
        while self._receiver and not self._trouble:
            await self.send_due()
            if not (self._sending or self._unsettled):
                break

    async def close(self) -> None:
        for task in self._sending:
            task.cancel()
        if self._session:
            await self._session.close()

    async def _settle(self) -> None:
        def settle(t: Transaction) -> None:
            for result in results:
                outbox.settle(t, *result)

        if results := list(self._unsettled):
            await self._store.write(settle)
            del self._unsettled[: len(results)]

    async def _send(self, receiver: Receiver, line: Line) -> None:
        delivered, due = [], 0.0
        last_start = time.monotonic() + (outbox.LEASE_S - _ANSWER_S) / 2
        for number, webhook in line.webhooks.items():
            if time.monotonic() > last_start:
                break
            trouble = await self._post(receiver, webhook, number == max(line.webhooks))
            self._note(trouble)
            if trouble:
                wait_s = (time.time() - webhook.time) / 5
                due = time.time() + min(max(wait_s, _SHORTEST_WAIT_S), _LONGEST_WAIT_S)
                break
            delivered.append(number)
        self._unsettled.append(_Result(line.name, delivered, due))
        self._wake.set()

    async def _post(self, receiver: Receiver, webhook: Webhook, is_latest: bool) -> str | None:
        """Returns what went wrong, in words that hold nothing of the URL."""
        import aiohttp  # slow to load, and most sites have no webhook

        self._session = self._session or aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(_ANSWER_S), cookie_jar=aiohttp.DummyCookieJar()
        )
        body = webhook.body(is_latest)
        headers = receiver.headers(webhook.id, body)
        try:
            async with self._session.post(
                receiver.url, data=body, headers=headers, allow_redirects=False
            ) as response:
                status = response.status
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return type(error).__name__
        if status == _GONE and receiver is self._receiver:
            self._receiver = None
            log.error("the webhook's receiver is gone; nothing more is sent until a reload")
        return None if 200 <= status < 300 else f"status {status}"

    def _note(self, trouble: str | None) -> None:
        """While all fails, no more than one round of deliveries starts each second."""
        self._results.labels("failed" if trouble else "delivered").inc()
        self._rest_until = time.monotonic() + _SHORTEST_WAIT_S if trouble else 0
        if trouble and not self._trouble:
            log.warning("a webhook was not delivered (%s); it is tried again", trouble)
        self._trouble = trouble
