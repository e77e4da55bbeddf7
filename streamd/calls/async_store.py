"""The store, used from the event loop. No request waits long for a database that has stopped."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import Row

from streamd.base.errors import StreamdError
from streamd.speakers.records import Records
from streamd.store.vault import Transaction

log = logging.getLogger(__name__)

_T = TypeVar("_T")
_POLL_LIMIT_S = 4


class AsyncStore:
    def __init__(self, records: Records) -> None:
        self.records, self._loop = records, asyncio.get_running_loop()
        self.is_writable = True
        # Apart, so that writers who wait for the lock delay neither a claim nor the poll.
        self._readers = ThreadPoolExecutor(3, "store-read")
        self._writers = ThreadPoolExecutor(2, "store-write")
        self._poller = ThreadPoolExecutor(1, "store-poll")
        self._outage: asyncio.Future[str] = asyncio.Future()
        """Holds the cause for as long as `poll` fails."""

    @property
    def is_readable(self) -> bool:
        return not self._outage.done()

    async def poll(self) -> Row[Any]:
        """The header, with its counters of changes. A failure starts an outage; success ends it."""
        read = partial(self._reading, lambda t: t.header)
        try:
            header: Row[Any] = await asyncio.wait_for(
                self._loop.run_in_executor(self._poller, read), _POLL_LIMIT_S
            )
        except (StreamdError, OSError) as error:
            cause = str(error) or f"{self.records.vault.name} does not answer"
            if self.is_readable:
                log.error("the store cannot be read: %s", cause)
                self._outage.set_result(cause)
            raise StreamdError(cause, "store") from None
        if not self.is_readable:
            log.info("the store is back")
            self._outage = asyncio.Future()
        return header

    async def check_writable(self) -> None:
        try:
            await self.run_writing(self.records.vault.check_writable)
        except StreamdError as error:
            if self.is_writable and self.is_readable:
                log.error("the store cannot be written: %s", error)
                self.is_writable = False
        else:
            self.is_writable = True

    async def read(self, work: Callable[[Transaction], _T]) -> _T:
        return await self.run_reading(partial(self._reading, work))

    async def write(self, work: Callable[[Transaction], _T]) -> _T:
        return await self.run_writing(partial(self._writing, work))

    async def run_reading(self, work: Callable[[], _T]) -> _T:
        """Fails as soon as an outage starts."""
        self._refuse_in_outage()
        outage, job = self._outage, self._loop.run_in_executor(self._readers, work)
        either: list[asyncio.Future[Any]] = [job, outage]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not job.done():
                raise StreamdError(outage.result(), "store")
            return job.result()
        finally:
            job.cancel()

    async def run_writing(self, work: Callable[[], _T]) -> _T:
        """Work that has begun is awaited, since it might still commit after a refusal."""

        def begin() -> _T:
            self._refuse_in_outage()
            return work()

        self._refuse_in_outage()
        return await self._loop.run_in_executor(self._writers, begin)

    def close(self) -> None:
        self.records.vault.close()  # first, as it frees the threads that wait for PostgreSQL
        for threads in (self._readers, self._writers, self._poller):
            threads.shutdown(wait=False, cancel_futures=True)

    def _refuse_in_outage(self) -> None:
        if (outage := self._outage).done():
            raise StreamdError(outage.result(), "store")

    def _reading(self, work: Callable[[Transaction], _T]) -> _T:
        with self.records.vault.read() as t:
            return work(t)

    def _writing(self, work: Callable[[Transaction], _T]) -> _T:
        with self.records.vault.write() as t:
            return work(t)
