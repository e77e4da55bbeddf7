"""Following the voices of a call, on made-up numbers: a voice is a point, a block a noisy copy."""

from dataclasses import replace

import numpy as np
import pytest

from streamd_pipeline.calibration.start import TUNING
from streamd_pipeline.frontend.detector import ORDINARY
from streamd_pipeline.scoring.speech import SpeechBlock
from streamd_pipeline.units import BLOCK_S, MEMORY_S
from streamd_pipeline.voices.floor import Floor
from streamd_pipeline.voices.tracker import Tracker

AXES, NOISE = 16, 0.5
POINTS = dict(zip("ABCDEFGHIJ", np.random.default_rng(0).normal(size=(10, AXES)), strict=True))
LEVELS = replace(TUNING, echoing_db=0, usual_db=-20, echo_db=13, echo_db_per_nat=2, turn_s=4)


class Gaussians:
    """The exact ratio for such points."""

    def row(self, block):
        return np.r_[1, block.spectrum].astype("f") * np.float32(block.seconds)

    def llrs(self, recent, earlier):
        seconds = recent[:, :1], np.maximum(earlier[:, :1], 1e-3)
        squares = np.square(recent[:, 1:] / seconds[0] - earlier[:, 1:] / seconds[1]).sum(1)
        same = NOISE**2 * BLOCK_S * (1 / seconds[0] + 1 / seconds[1])[:, 0]
        return (squares * (1 / same - 1 / (same + 2)) - AXES * np.log1p(2 / same)) / 2


class Conversation:
    def __init__(self, seed=0):
        self.tracker = Tracker({}, Gaussians(), None, LEVELS)
        self.floor, self.rng, self.now_s = (
            Floor(self.tracker, LEVELS),
            np.random.default_rng(seed),
            0,
        )

    def say(self, name, blocks, level_db=-20):
        """Returns the voice that the last block went to."""
        for _ in range(blocks):
            point = self.rng.normal(POINTS[name], NOISE)
            block = SpeechBlock(BLOCK_S, None, 0, level_db, 1.5, point, ORDINARY, False, {})
            self.tracker.add(block, self.now_s)
            self.floor.update()
            self.now_s += BLOCK_S
        return self.tracker.voices[-1]


@pytest.mark.parametrize("seed", range(5))
def test_one_speaker_stays_one_voice_with_bounded_sums(seed):
    call = Conversation(seed)
    voice = call.say("A", 400)
    assert call.tracker.voices == [voice] == [call.floor.caller]
    assert MEMORY_S / 2 < voice.sums.seconds <= MEMORY_S < voice.spoken_s
    assert not call.floor.in_doubt


@pytest.mark.parametrize("seed", range(5))
def test_a_takeover_is_dated_where_it_happened(seed):
    call = Conversation(seed)
    first, second = call.say("A", 30), call.say("B", 5)
    assert call.floor.caller is second is not first
    assert second.since_s == pytest.approx(30 * BLOCK_S)
    assert (first.spoken_s, second.spoken_s) == pytest.approx((30 * BLOCK_S, 5 * BLOCK_S))


def test_a_voice_that_returns_takes_up_its_sums_again():
    call = Conversation()
    turns = [call.say(name, 4) for name in "ABABCAB"]
    assert [voice.number for voice in turns] == [0, 1, 0, 1, 2, 0, 1]
    assert turns[0].sums.seconds == pytest.approx(12 * BLOCK_S)
    np.testing.assert_allclose(turns[0].traits[1:] / turns[0].traits[0], POINTS["A"], atol=0.5)


def test_a_crowd_of_voices_takes_bounded_memory():
    call = Conversation()
    for name in list(POINTS) * 5:
        call.say(name, 5)
        assert len(call.tracker.voices) <= 6
        assert len(call.tracker.entries) <= 24


def test_after_a_break_the_caller_is_in_doubt_until_recognised():
    call = Conversation()
    voice = call.say("A", 20)
    call.floor.interrupt()
    assert call.floor.in_doubt
    assert call.say("A", 2) is voice
    assert not call.floor.in_doubt
    call.floor.interrupt()
    assert call.say("B", 1) is call.floor.caller is not voice


def test_a_faint_voice_in_the_callers_pauses_never_has_the_phone():
    call = Conversation()
    call.say("B", 8, level_db=-40)
    assert call.floor.caller is None
    for _ in range(5):
        caller = call.say("A", 3)
        call.say("B", 11, level_db=-40)
        assert call.floor.caller is caller
        assert not call.floor.in_doubt


@pytest.mark.parametrize(("level_db", "within_s"), [(-26, 1), (-32, 6), (-38, 10)])
def test_a_softer_voice_that_goes_on_takes_the_phone(level_db, within_s):
    call = Conversation()
    call.say("A", 30)
    assert call.say("B", int(within_s / BLOCK_S), level_db) is call.floor.caller
    assert call.floor.caller.since_s == pytest.approx(30 * BLOCK_S)


def test_a_known_agent_leaves_the_phone_with_the_caller():
    call = Conversation()
    caller, agent = call.say("A", 20), call.say("B", 5)
    agent.agent_nats = 5
    call.floor.update()
    assert call.floor.caller is caller
    assert not call.floor.in_doubt
