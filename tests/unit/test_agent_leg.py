"""Lining up two legs that travel apart, with a stand-in for the worker."""

import asyncio
from types import SimpleNamespace

import numpy as np
import pytest

from streamd.calls import intake
from streamd.calls.agent_leg import AgentLeg
from streamd.calls.live_call import Carryover, LiveCall
from streamd.wire.reporter import Reporter
from streamd.worker import messages
from streamd_pipeline.decision.state import Alarms, State

PACKET, TICK = 160, 1920


def sound(start, samples=PACKET):
    """Each sample tells the moment at which it was said, in packets, from 1."""
    return (1 + np.arange(start, start + samples) // PACKET).astype("<i2").tobytes()


def errors(sent_at, is_paced=True, seconds=8):
    """For each of the caller's packets, by how many packets the agent's leg is placed too late.

    `sent_at` gives the numbers of the agent's packets that arrive before the caller's nth.
    """
    leg, found = AgentLeg(), []
    for now in range(50 * seconds):
        for number in sent_at(now):
            leg.follow(sound(number * PACKET), now * PACKET, is_paced)
        taken = leg.take((now - 10) * PACKET, PACKET)  # the caller's waits that long
        found.append(now - 9 - int.from_bytes(taken[:2], "little") if any(taken) else None)
    return found[10:]


@pytest.mark.parametrize("late", [0, 1, 9])
def test_a_leg_that_comes_a_little_late_keeps_its_place(late):
    assert set(errors(lambda now: [now - late] * (now >= late))) == {0}


def test_a_leg_that_joins_later_starts_at_the_present():
    found = errors(lambda now: [now] * (now >= 100))
    assert set(found[:98]) == {None}
    assert set(found[100:]) == {-1}


def test_a_leg_that_stalls_and_catches_up_keeps_its_place():
    found = errors(lambda now: range(100, 141) if now == 140 else [now] * (not 100 <= now < 140))
    assert set(found) == {0, None}
    assert set(found[140:]) == {0}


@pytest.mark.parametrize("pause", [30, 150])
def test_a_leg_that_pauses_unannounced_is_lined_up_again(pause):
    assert set(errors(lambda now: [now] * (not 50 <= now < 50 + pause))[250:]) == {-1}


def test_only_a_paced_leg_that_runs_ahead_is_moved_back():
    def ahead(now):
        return [now + 25] if now else range(26)

    assert set(errors(ahead, is_paced=False)) == {0}
    assert set(errors(ahead)[150:]) == {-25}


def test_only_the_last_minute_is_kept():
    leg = AgentLeg()
    leg.follow(sound(0, 8000 * 105), 0, False)
    assert leg.take(8000 * 44, 8000) == b""
    assert leg.take(8000 * 45 - 80, PACKET) == bytes(160) + sound(8000 * 45, 80)
    leg.place(sound(0), 10**12)
    assert leg.take(10**12, 2 * PACKET) == sound(0) + bytes(2 * PACKET)


def test_timestamps_that_wander_leave_the_audio_whole():
    leg = AgentLeg()
    for number, wander in enumerate([0, 24, -40, 8]):
        leg.place_near(sound(number * PACKET), (number + 1) * PACKET + wander)
    leg.place_near(sound(8000), 8000 + PACKET)
    assert leg.take(0, 4 * PACKET) == sound(0, 4 * PACKET)
    assert leg.take(8000, PACKET) == sound(8000)


def on_a_call(story):
    """Runs `story` with a live call, and the list of the actions that its worker is sent."""

    async def run():
        actions = []

        def send(message, take=None):
            if take:
                actions.append(message.action)
                asyncio.get_running_loop().call_soon(take, messages.Outcome([], b"", 0))

        call = LiveCall(
            Reporter("c", None, "p", 3),
            State(0.01, Alarms()),
            messages.ProfileInfo("p", "", []),
            SimpleNamespace(send=send),
            SimpleNamespace(announce=lambda *_: None, worked=lambda *_: None, is_hurried=False),
        )
        call.open(Carryover(0, Alarms()))
        await story(call, actions)

    asyncio.run(run())


def test_the_caller_waits_for_the_agent_only_once_when_that_leg_is_lost(monkeypatch):
    monkeypatch.setattr(intake, "LATEST_S", 0.01)

    async def story(call, actions):
        call.intake.agent_audio(sound(0, TICK - PACKET))
        call.intake.audio(sound(0, TICK))
        assert not actions
        call.intake.agent_audio(sound(TICK - PACKET))
        assert actions == [messages.Push(sound(0, TICK), sound(0, TICK))]

        call.intake.audio(sound(TICK, TICK))
        await asyncio.sleep(0.03)
        call.intake.audio(sound(2 * TICK, TICK))
        assert actions[1:] == [messages.Push(sound(n * TICK, TICK)) for n in (1, 2)]

    on_a_call(story)


def test_a_request_does_not_overtake_audio_that_waits_for_the_agent():
    async def story(call, actions):
        call.intake.agent_audio(sound(0))
        call.intake.audio(sound(0, TICK))
        call.demand(0.001)
        assert [type(action) for action in actions] == [messages.Push, messages.Demand]

    on_a_call(story)


def test_the_legs_stay_in_line_across_gaps():
    async def story(call, actions):
        call.intake.agent_audio(sound(0))
        call.intake.audio(sound(0))
        call.intake.agent_gap(16000)
        call.intake.agent_audio(sound(16160, TICK))
        call.gap(16000)
        call.intake.audio(sound(16160, TICK))
        assert actions == [
            messages.Push(sound(0), sound(0)),
            messages.Skip(16000),
            messages.Push(sound(16160, TICK), sound(16160, TICK)),
        ]

    on_a_call(story)
