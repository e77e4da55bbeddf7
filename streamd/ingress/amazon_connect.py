"""Feeds calls from Amazon Connect, which writes each contact's audio to a Kinesis video stream."""

import asyncio
import logging
import random
import re
import time
from collections.abc import AsyncIterator, Awaitable, Iterable
from contextlib import aclosing, asynccontextmanager, suppress

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.calls.registry import Calls
from streamd.ingress.batching import next_burst
from streamd.ingress.kinesis import Kinesis
from streamd.ingress.leg import MOST_BACKLOG_S, Leg
from streamd.wire.contact import Contact, Interrupted
from streamd.wire.media import Event, Sound
from streamd.wire.requests import AmazonConnect, Reply

log = logging.getLogger(__name__)

_ARN = re.compile(r"[a-z0-9:-]+:stream/[A-Za-z0-9_.-]{1,256}/[0-9]{1,20}")
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.25, 2  # a stream allows five requests a second
_ANSWER_S = 3  # a contact flow waits 8 s for its Lambda function at the most


@asynccontextmanager
async def reading_contacts(settings: Settings, calls: Calls) -> AsyncIterator["Contacts"]:
    allowed = settings.amazon_connect_streams.removesuffix("*")
    async with (
        aclosing(Kinesis(region=allowed.split(":")[3])) as kinesis,
        aclosing(Contacts(calls, kinesis, allowed)) as contacts,
    ):
        yield contacts


class Contacts:
    def __init__(self, calls: Calls, kinesis: Kinesis, allowed: str) -> None:
        """`allowed` is how the ARN of every stream must start."""
        self._calls, self._kinesis, self._allowed = calls, kinesis, allowed
        self._readers: dict[str, _Reader] = {}

    def start(self, request: AmazonConnect, actor: str) -> Awaitable[Reply]:
        """A request that is repeated changes only the claim. One for new audio is a transfer."""
        if not (
            request.stream_arn.startswith(self._allowed) and _ARN.fullmatch(request.stream_arn)
        ):
            raise StreamdError("stream_arn is not the ARN of a stream in amazon_connect_streams")
        if not re.fullmatch("[0-9]{0,128}", request.start_fragment or ""):
            raise StreamdError("start_fragment must be a fragment's number, as text")
        self._calls.check_level(request.false_accept)
        call_id, reader = request.call_id, self._readers.get(request.call_id)
        if reader and not reader.leg.is_over and reader.source == _source(request):
            if request.speaker_id:
                self._calls.claim(call_id, request.speaker_id, request.false_accept, actor)
            elif request.false_accept:
                self._calls.get(call_id).demand(request.false_accept)
            return reader.answer()
        if reader:
            reader.stop()
        leg = Leg(self._calls, actor)
        leg.open(call_id, request.speaker_id, request.false_accept)
        reader = self._readers[call_id] = _Reader(leg, request, self._kinesis)
        return reader.answer()

    def tick(self) -> None:
        for call_id, reader in list(self._readers.items()):
            reader.check_silence()
            if reader.leg.is_over:
                self._readers.pop(call_id).stop()

    async def aclose(self) -> None:
        tasks = [reader.stop() for reader in self._readers.values()]
        await asyncio.gather(*tasks, return_exceptions=True)


def _source(request: AmazonConnect) -> tuple[str | None, ...]:
    return request.stream_arn, request.start_fragment, request.contact_id


class _Reader:
    """Nothing in a stream says that its contact is over, so it is read until the call ends."""

    def __init__(self, leg: Leg, request: AmazonConnect, kinesis: Kinesis) -> None:
        self.leg, self.source = leg, _source(request)
        self._arn, self._kinesis = request.stream_arn, kinesis
        self._contact = Contact(request.contact_id, request.start_fragment)
        self._heard_at, self._trouble, self._fault = time.monotonic(), "", ""
        self._has_news = asyncio.Event()  # Kinesis has answered, or the call is over
        self._task = asyncio.create_task(self._read())

    async def answer(self) -> Reply:
        """Waits a moment, so that a stream that cannot be read is told to whoever asked."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._has_news.wait(), _ANSWER_S)
        if self._fault:
            raise StreamdError(self._fault)
        assert self.leg.call
        return Reply(ok=True, call=self.leg.call.latest)

    def check_silence(self) -> None:
        if self.leg.is_silent(self._heard_at):
            cause = self.leg.fail(TimeoutError())
            if self._trouble:
                log.warning("Amazon Connect, %s; the last error was: %s", cause, self._trouble)
            else:  # the customer has hung up
                log.debug("Amazon Connect, %s", cause)

    def stop(self) -> asyncio.Task[None]:
        self.leg.close("stream_closed")
        self._task.cancel()
        return self._task

    async def _read(self) -> None:
        pause_s = _FIRST_PAUSE_S
        try:
            while not self.leg.is_over:
                heard_at = self._heard_at
                await self._read_connection()
                is_stuck = self._heard_at == heard_at
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S) if is_stuck else _FIRST_PAUSE_S
                await asyncio.sleep(pause_s * random.uniform(1, 1.5))
        except Exception as error:
            self._fault = self.leg.fail(error)
            log.warning("Amazon Connect, %s", self._fault)
        finally:
            self._has_news.set()

    async def _read_connection(self) -> None:
        assert self.leg.call
        try:
            async with aclosing(
                self._kinesis.media(self._arn, self._contact.last_fragment)
            ) as body:
                async for data in body:
                    self._has_news.set()
                    await self._take(self._contact.push(data))
                    await self.leg.call.catch_up(MOST_BACKLOG_S)
                    if self.leg.is_over:
                        return
            self._trouble = ""
        except Interrupted as error:
            self._trouble = str(error)
            log.debug("Amazon Connect, call %r: %s", self.leg.call.latest.call_id, error)
        await self._take(self._contact.end_connection(is_whole=not self._trouble))

    async def _take(self, events: Iterable[Event]) -> None:
        for index, event in enumerate(events):
            if not index:
                await next_burst()
            self.leg.take([event])
            if isinstance(event, Sound):
                self._heard_at = time.monotonic()
