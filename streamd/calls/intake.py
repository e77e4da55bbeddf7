"""Gathers a call's audio into whole ticks, with the agent's leg beside the caller's."""

import asyncio
from collections.abc import Callable

from streamd.calls.agent_leg import LATEST_S, AgentLeg
from streamd.worker.messages import Push
from streamd_pipeline.units import SAMPLE_RATE, TICK_SAMPLES

BYTES_PER_S, _TICK_BYTES = 2 * SAMPLE_RATE, 2 * TICK_SAMPLES
_STEP_BYTES = 4 * _TICK_BYTES  # other calls get their turn between the steps of a long message
_MOST_WAITING_BYTES = 4 * BYTES_PER_S  # of the caller's audio that waits for the agent's


class Intake:
    def __init__(self, on_audio: Callable[[Push], None]) -> None:
        self._on_audio = on_audio
        self._waiting, self._heard_bytes = bytearray(), 0
        self._agent: AgentLeg | None = None
        self._is_agent_in_time = False
        self._agent_wait: asyncio.TimerHandle | None = None

    @property
    def heard_s(self) -> float:
        return self._heard_bytes / BYTES_PER_S

    @property
    def legs(self) -> int:
        return 2 if self._agent else 1

    @property
    def missing_s(self) -> float:
        """How much more audio has to come before there is anything to do."""
        return (_TICK_BYTES - len(self._waiting)) / BYTES_PER_S

    def audio(self, pcm: bytes | memoryview, agent: bytes = b"") -> None:
        """`agent` is the agent's leg over just the same time, where the two travel together."""
        for start in range(0, len(pcm), _STEP_BYTES):
            part = slice(start, start + _STEP_BYTES)
            if agent:
                self._agent_leg().place(agent[part], self._heard_bytes // 2)
            self._waiting += (piece := pcm[part])
            self._heard_bytes += len(piece)
            self._pass_ticks_or_wait()

    def agent_audio(
        self, pcm: bytes | memoryview, is_paced: bool = False, lead_samples: int | None = None
    ) -> None:
        """The agent's leg, where it travels apart. `is_paced` says that both come in real time.

        With timestamps, `lead_samples` is how far this audio ends after the caller's latest.
        """
        leg, heard = self._agent_leg(), self._heard_bytes // 2
        if lead_samples is None:
            leg.follow(pcm, heard, is_paced)
        else:
            leg.place_near(pcm, heard + lead_samples)
        self._is_agent_in_time |= heard - leg.end <= LATEST_S * SAMPLE_RATE
        if self._agent_wait:
            self._pass_ticks_or_wait()

    def agent_gap(self, samples: int) -> None:
        leg = self._agent_leg()
        leg.place(b"", leg.end + samples)

    def flush(self, skipped_samples: int = 0) -> None:
        """Passes on all the audio so far, a part of a tick included."""
        self._pass_on(len(self._waiting))
        self._heard_bytes += 2 * skipped_samples

    def stop_waiting(self) -> None:
        """Passes on the ticks that wait for the agent's leg."""
        if self._agent_wait:
            self._is_agent_in_time = False
            self._pass_ticks_or_wait()

    def _agent_leg(self) -> AgentLeg:
        self._agent = self._agent or AgentLeg()
        return self._agent

    def _pass_ticks_or_wait(self) -> None:
        """Whole ticks wait a moment for the agent's leg, unless it has already kept one waiting."""
        ready = len(self._waiting)
        if self._agent and self._is_agent_in_time and ready <= _MOST_WAITING_BYTES:
            ready -= min(ready, max(0, self._heard_bytes - 2 * self._agent.end))
        self._pass_on(ready - ready % _TICK_BYTES)
        if len(self._waiting) >= _TICK_BYTES and not self._agent_wait:
            self._agent_wait = asyncio.get_running_loop().call_later(LATEST_S, self.stop_waiting)

    def _pass_on(self, size: int) -> None:
        if not size:
            return
        if self._agent_wait:
            self._agent_wait.cancel()
            self._agent_wait = None
        start = (self._heard_bytes - len(self._waiting)) // 2
        agent = self._agent.take(start, size // 2) if self._agent else b""
        pcm = bytes(self._waiting[:size])
        del self._waiting[:size]
        self._on_audio(Push(pcm, agent))
