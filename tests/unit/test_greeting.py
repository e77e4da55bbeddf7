"""The echo of an agent's greeting, which comes before there is a caller to compare it with."""

import numpy as np
from test_voices import NOISE, POINTS, Gaussians

from streamd_pipeline.calibration.start import TUNING
from streamd_pipeline.frontend.detector import ORDINARY
from streamd_pipeline.scoring.speech import SpeechBlock
from streamd_pipeline.units import BLOCK_S
from streamd_pipeline.voices.floor import Floor
from streamd_pipeline.voices.tracker import Tracker

AGENT, DIRECT_NATS = POINTS["A"], -8
GREETING = AGENT, 5, -29, -1


def callers(*turns):
    """Who has the phone after each block. A turn is a point, blocks, level and odds of echo."""
    tracker = Tracker({}, Gaussians(), None, TUNING)
    floor, found = Floor(tracker, TUNING), []
    for point, blocks, level_db, echo_nats in turns:
        quality = np.r_[ORDINARY[0], echo_nats, ORDINARY[2:]]
        for _ in range(blocks):
            tracker.add(SpeechBlock(BLOCK_S, None, 0, level_db, 1.5, point, quality, False, {}), 0)
            floor.update()
            found.append(floor.caller and floor.caller.number)
    return found


def test_echo_that_began_like_a_caller_loses_the_phone():
    found = callers((AGENT, 1, -24, -2), (AGENT, 6, -27, 5))
    assert (found[0], found[2:]) == (0, [None] * 5)


def test_a_caller_much_like_the_echo_becomes_a_voice_of_their_own():
    assert callers(GREETING, (AGENT + 1.2 * NOISE, 6, -14, DIRECT_NATS))[-1] == 1


def test_the_callers_first_block_does_not_win_echo_the_phone():
    found = callers(GREETING, (AGENT + 2 * NOISE, 3, -14, DIRECT_NATS))
    assert found == [None] * 6 + [1] * 2


def test_a_caller_on_a_quiet_line_keeps_the_phone():
    assert callers((AGENT, 1, -26, DIRECT_NATS), (AGENT, 20, -36, DIRECT_NATS)) == [0] * 21
