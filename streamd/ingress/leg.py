"""Turns the events of one audio stream from a switch into a call in the daemon."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

from streamd.base.errors import StreamdError
from streamd.calls.live_call import LiveCall
from streamd.calls.registry import Calls
from streamd.host.network import OPENING_S
from streamd.ingress.batching import pause_until_next_batch
from streamd.wire import media
from streamd.wire.reporter import Packets
from streamd.wire.requests import check_id

log = logging.getLogger(__name__)

LONGEST_HOLD_S = 3600
MOST_BACKLOG_S = 4  # with more audio than this waiting to be scored, reading stops
_CHECK_EVERY_S = 1
_T = TypeVar("_T")


class Leg:
    """One stream and its call.

    It keeps the call itself and not its id, so it cannot write into a later call with that id.
    """

    def __init__(self, calls: Calls, actor: str) -> None:
        self._calls, self._actor, self._idle_s = calls, actor, calls.settings.stream_idle_s
        self.call: LiveCall | None = None
        self._is_closed = False

    @property
    def is_over(self) -> bool:
        """Whether the stream has closed, or the call was ended from elsewhere."""
        return self._is_closed or bool(self.call and self.call.ended_by)

    def is_silent(self, last_heard_at: float) -> bool:
        """Whether the stream has sent nothing for too long. The time is `time.monotonic`'s."""
        is_held = self.call and self.call.is_held
        limit_s = max(self._idle_s, LONGEST_HOLD_S if is_held else 0) if self.call else OPENING_S
        return not self.is_over and time.monotonic() - last_heard_at > limit_s

    def open(self, call_id: str, speaker_id: str | None, false_accept: float | None = None) -> None:
        check_id("the call id", call_id)
        if speaker_id is not None:
            check_id("the speaker id", speaker_id)
        self.call = self._calls.start(call_id, speaker_id, false_accept, self._actor)

    def attach(self, flush: Callable[[], None] | None) -> Packets:
        """Names what hands over buffered audio before the call ends. Returns the call's counts."""
        assert self.call
        self.call.before_end = flush
        return self.call.packets

    def take(self, events: Iterable[media.Event]) -> bool:
        """Returns whether they are a sign of life, which the agent's audio is not."""
        is_alive = True
        for event in events:
            if self.is_over:
                break
            match event:
                case media.Sound(pcm, agent) if self.call:
                    self.call.intake.audio(pcm, agent)
                case media.AgentSound(agent, lead_samples) if self.call:
                    self.call.intake.agent_audio(agent, lead_samples=lead_samples)
                    is_alive = False
                case media.Gap(samples) if self.call:
                    self.call.gap(samples)
                case media.NewSource() if self.call:
                    self.call.doubt()
                case media.Held(is_held) if self.call:
                    self.call.hold(is_held, by="protocol")
                case media.Opened(call_id, speaker_id):
                    self.open(call_id, speaker_id)
                case media.Closed():
                    self.close("stream_closed")
        return is_alive

    async def read_connection(
        self,
        transport: Any,
        read: Callable[[], Awaitable[_T]],
        parse: Callable[[_T], Iterable[media.Event]],
    ) -> None:
        """Feeds the call from a connection until it is over. A long silence is a TimeoutError."""
        loop, last_heard_at = asyncio.get_running_loop(), time.monotonic()

        timer: asyncio.TimerHandle
        is_paused = False

        def check_silence() -> None:  # far cheaper than a time-out on every packet
            nonlocal timer
            if self.is_over or self.is_silent(last_heard_at):
                limit.reschedule(loop.time())
            else:
                timer = loop.call_later(_CHECK_EVERY_S, check_silence)

        def end_batch() -> None:  # runs once all that had arrived has been taken
            nonlocal is_paused
            is_open = not self.is_over and transport.is_reading()
            is_paused = is_open and pause_until_next_batch(
                self.call, transport.pause_reading, resume
            )

        def resume() -> None:
            nonlocal is_paused
            is_paused = False
            if not transport.is_closing():
                transport.resume_reading()

        timer = loop.call_later(_CHECK_EVERY_S, check_silence)
        try:
            async with asyncio.timeout(None) as limit:
                while not self.is_over:
                    is_alive = self.take(parse(await read()))
                    if self.call:
                        if not is_paused:
                            is_paused = True
                            loop.call_soon(end_batch)
                        # Slows a sender that is faster than the daemon, and never one in real time.
                        if self.call.is_behind(MOST_BACKLOG_S):
                            await self.call.catch_up(MOST_BACKLOG_S)
                        if is_alive:
                            last_heard_at = time.monotonic()
        except TimeoutError:
            if not self.is_over:
                raise
        finally:
            timer.cancel()

    def close(self, ended_by: str) -> None:
        if self.call and not self.is_over:
            self.call.end(ended_by)
        self._is_closed = True

    def fail(self, error: Exception) -> str:
        """Ends the call, and returns the cause to log."""
        is_idle = isinstance(error, TimeoutError)
        self.close("idle" if is_idle else "malformed")
        if not is_idle and not isinstance(error, StreamdError):
            log.error("a stream failed", exc_info=error)
        cause = "the stream was silent for too long" if is_idle else str(error)
        return f"call {self.call.latest.call_id!r}: {cause}" if self.call else cause
