"""The listeners with a stand-in for the scoring, which notes whose audio each call is given."""

import asyncio
import inspect
import threading
from itertools import groupby
from types import SimpleNamespace

from streamd.base.errors import StreamdError
from streamd.calls.metrics import Metrics
from streamd.ingress.listeners import listening
from streamd.wire.media import Decoder, Format
from streamd.wire.requests import Lease

VOICES = {Decoder(Format("PCMU"))(name.encode()).pcm: name for name in "AB"}


class NotedCall:
    """Notes whose audio it is given, and each withdrawal of an accept."""

    missing_s = heard_s = started = 0
    ended_by = before_end = None
    is_held = False

    def __init__(self, call_id, speaker_id):
        self.latest, self.speaker_id, self._notes = SimpleNamespace(call_id=call_id), speaker_id, []
        self.agents, self.intake = set(), self
        self.packets = SimpleNamespace(lost=0, dropped=0)

    @property
    def story(self):
        return [note for note, _ in groupby(self._notes)]

    def audio(self, pcm, agent):
        self._notes += [] if self.is_held else [VOICES[pcm[:2]]]

    def agent_audio(self, pcm, is_paced):
        self.agents.add(VOICES[pcm[:2]])

    def agent_gap(self, samples):
        pass

    def doubt(self):
        self._notes += ["doubt"] if self._notes else []

    def gap(self, samples):
        pass

    def hold(self, held, by):
        self.is_held = held

    def is_behind(self, seconds):
        return False

    async def catch_up(self, seconds):
        pass

    def end(self, ended_by):
        if self.before_end:
            self.before_end()
        self.ended_by = ended_by


class Node:
    """The listeners on a thread of their own. To them, this object is the daemon's `Calls`."""

    def __init__(self, settings, port):
        self.settings, self.port, self.metrics = settings, port, Metrics()
        self.calls, self.is_taking_calls = [], True
        self._is_ready, self._must_stop = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()))
        self._thread.start()
        assert self._is_ready.wait(20)

    async def _run(self):
        async with listening(self.settings, self) as self.listeners:
            self._loop = asyncio.get_running_loop()
            self._is_ready.set()
            while not self._must_stop.is_set():
                self.listeners.tick()
                await asyncio.sleep(0.01)

    def start(self, call_id, speaker_id, false_accept, actor):
        if not self.is_taking_calls:
            raise StreamdError("full", "overloaded")
        self.calls.append(NotedCall(call_id, speaker_id))
        return self.calls[-1]

    @property
    def live(self):
        return {call.latest.call_id: call for call in self.calls if not call.ended_by}

    def check_level(self, false_accept):
        pass

    def claim(self, call_id, speaker_id, false_accept, actor):
        self.calls[-1].speaker_id = speaker_id

    def on_loop(self, work):
        async def run():
            return await result if inspect.isawaitable(result := work()) else result

        return asyncio.run_coroutine_threadsafe(run(), self._loop).result(20)

    def lease(self, call_id):
        reply = self.on_loop(lambda: self.listeners.lease(Lease(call_id=call_id), "test"))
        return reply.host, reply.port

    def end(self):
        self.on_loop(lambda: self.calls[-1].end("end"))
        self.on_loop(self.listeners.tick)

    def close(self):
        self._must_stop.set()
        self._thread.join()
