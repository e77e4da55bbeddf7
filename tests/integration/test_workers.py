"""The worker processes, and how one bad call or one stopped process is kept from the rest."""

import asyncio
import signal

import numpy as np
import pytest

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.calls.workers import TICKS_PER_S, Workers
from streamd.speakers.packing import pack_part
from streamd.wire import requests
from streamd.worker import messages
from streamd.worker.enrolling import Enrolling
from streamd.worker.scoring import Scoring
from streamd_pipeline.decision.state import Alarms
from streamd_pipeline.frontend.onnx import Network
from support import voice

CUSTOMER = voice("allison-call", 36, 46).reshape(10, -1)


@pytest.fixture
def scoring(monkeypatch):
    monkeypatch.setattr("streamd.worker.scoring.set_up_logs", lambda *_: None)
    worker = Scoring()
    worker.handle(messages.Configure(Settings(step_down=False), []))
    return worker


def run(worker, batch):
    answers = []
    for message in worker.prepared(batch):
        try:
            answers.append(worker.handle(message))
        except ArithmeticError as error:
            answers.append(error)
    return answers


def fail(*_):
    raise ArithmeticError


@pytest.mark.parametrize("stage", ["cutting", "gate", "detector", "scorer"])
def test_an_exception_while_calls_are_heard_together_ends_only_its_own(
    scoring, allison, stage, monkeypatch
):
    claim = messages.Claim({model: pack_part(part) for model, part in allison.items()})
    alone, before, bad, after = range(4)
    for call in (alone, before, bad, after):
        run(scoring, [messages.OpenCall(call, "embedded", Alarms()), messages.Step(call, claim)])
    extractor = scoring._calls[bad].call._extractor
    if stage == "cutting":
        extractor.chunker.push = fail
    elif stage == "gate":
        extractor.finder.push = fail
    elif stage == "scorer":
        extractor.observers["lpc"] = fail
    else:  # a network that is run on the blocks of all calls at once
        push, each = extractor.finder.push, Network.each

        def poisoned(*arguments):
            for block in (blocks := push(*arguments)):
                block.bands[0, 0] = np.inf
            return blocks

        def choking(network, inputs):
            return fail() if any(np.isinf(x).any() for x in inputs) else each(network, inputs)

        extractor.finder.push = poisoned
        monkeypatch.setattr(Network, "each", choking)

    calls, failures = [before, bad, after], 0
    for second in CUSTOMER:
        push_second = messages.Push(second.tobytes())
        (expected,) = run(scoring, [messages.Step(alone, push_second)])
        answers = run(scoring, [messages.Step(call, push_second) for call in calls])
        if isinstance(answers[1], ArithmeticError):
            calls, failures = [before, after], failures + 1
        for outcome in (answers[0], answers[-1]):
            assert [(s.audio_s, s.speech_s, s.decision) for s in outcome.states] == [
                (s.audio_s, s.speech_s, s.decision) for s in expected.states
            ]
            assert [s.llr for s in outcome.states] == pytest.approx(
                [s.llr for s in expected.states], abs=0.01
            )
    assert (failures, expected.states[-1].decision) == (1, "accept")


def test_a_list_that_changes_finds_the_voices_that_it_holds_by_then(scoring, allison, carlo):
    def hit_after(added, removed):
        packed = {name: {m: pack_part(p) for m, p in own.items()} for name, own in added.items()}
        batch = [
            messages.UpdateWatchlist(packed, removed),
            messages.OpenCall(0, "embedded", Alarms()),
        ]
        push = messages.Step(0, messages.Push(CUSTOMER.tobytes()))
        return run(scoring, [*batch, push])[-1].states[-1].alarms.watchlist_hit

    assert hit_after({"a": carlo, "b": carlo}, []) is None
    assert hit_after({"c": allison}, []) == "c"
    assert hit_after({}, ["a"]) == "c"
    assert hit_after({"c": carlo}, []) is None
    assert hit_after({"d": allison}, ["b", "c"]) == "d"
    assert hit_after({}, ["d"]) is None
    assert hit_after({"e": allison}, []) == "e"


def test_a_stopped_enrolling_worker_is_replaced():
    async def scenario():
        workers = Workers(Settings(workers=1))
        workers.stop()  # only the enrolling one is needed
        workers.count = 0
        workers._loading.clear()
        try:
            first = workers.enrolling
            await workers.refresh_search()
            first.process.send_signal(signal.SIGSTOP)
            asked = asyncio.create_task(workers.refresh_search())
            await asyncio.sleep(0)
            for _ in range(10 * TICKS_PER_S):
                workers.tick()
            with pytest.raises(StreamdError, match="ended unexpectedly"):
                await asyncio.wait_for(asked, 20)
            second = workers.enrolling
            assert second is not first
            assert await second.ask(messages.RefreshSearch()) is None
            second.count_time(9)  # its heartbeat takes that back, without any message
            async with asyncio.timeout(20):
                while second.silent_s:
                    await asyncio.sleep(0.05)
        finally:
            workers.stop()

    asyncio.run(scenario())


def test_nothing_is_enrolled_with_models_that_the_calls_do_not_run(monkeypatch):
    monkeypatch.setattr("os.nice", lambda _: 0)
    monkeypatch.setattr("streamd.worker.enrolling.set_up_logs", lambda *_: None)
    worker, running = Enrolling(), [messages.ProfileInfo("embedded", "", ["an older model"])]
    worker.handle(messages.Configure(Settings(step_down=False), running))
    with pytest.raises(StreamdError, match="models have changed"):
        worker.handle(messages.AnswerRequest(requests.Watch("x"), [CUSTOMER.tobytes()], "test", 0))
