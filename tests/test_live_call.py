"""Faults inside the daemon fail closed."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

from streamd.live_call import LiveCall
from streamd.reporter import Reporter
from support import claimed, voice

CUSTOMER = voice("allison-call", 36, 46).tobytes()


def run(call, story, valid_for_s=3):
    async def main():
        with ThreadPoolExecutor(1) as workers:
            reporter = Reporter("c", "allison", "embedded", valid_for_s)
            live = LiveCall(call, reporter, workers, events.append)
            await asyncio.gather(live.run(), story(live, workers))

    events = []
    asyncio.run(main())
    return events


def test_a_failure_ends_the_call_as_undecided(profile, allison, monkeypatch):
    call = claimed(profile, allison)

    async def story(live, _workers):
        live.audio(CUSTOMER)
        await live.catch_up(0)
        assert live.latest.decision == "accept"
        monkeypatch.setattr(call, "push", lambda pcm: 1 / 0)
        live.audio(CUSTOMER)
        await live.end("end")

    *earlier, last = run(call, story)
    assert (last.decision, last.summary.ended_by) == ("undecided", "error")
    assert not any(event.final for event in earlier)


def test_a_backlog_neither_gives_nor_prolongs_an_accept(profile, allison):
    async def story(live, workers):
        workers.submit(time.sleep, 0.3)
        live.audio(CUSTOMER)
        await asyncio.sleep(0.2)
        live.keep_fresh()
        assert live.latest.seq == 1
        await live.end("end")

    events = run(claimed(profile, allison), story, valid_for_s=0.1)
    assert {event.decision for event in events[:-1]} == {"undecided"}
    assert events[-2].reason == "overloaded"
