"""Makes a conversation of two recordings, with the agent's echo on the caller's leg."""

import numpy as np

from streamd_pipeline.frontend.legs import Legs
from streamd_pipeline.units import SAMPLE_RATE, Pcm, to_float, to_pcm

_TURN_SAMPLES, _PAUSE_SAMPLES = 4 * SAMPLE_RATE, SAMPLE_RATE // 2
_TAIL_SAMPLES = 200


def take_turns(caller: Pcm, agent: Pcm) -> tuple[Pcm, Pcm]:
    """The two legs of a call on which the agent speaks first, until one has no more to say."""
    turns = min(len(caller), len(agent)) // _TURN_SAMPLES
    legs = np.zeros((2, turns, 2, _TURN_SAMPLES + _PAUSE_SAMPLES), np.int16)
    for leg, pcm, place in ((legs[0], caller, 1), (legs[1], agent, 0)):
        leg[:, place, :_TURN_SAMPLES] = pcm[: turns * _TURN_SAMPLES].reshape(turns, -1)
    return legs[0].ravel(), legs[1].ravel()


def echo_of(agent: Pcm, delay_s: float, level_db: float) -> Pcm:
    """As from a loudspeaker in a small room: late, distorted and coloured."""
    tail = np.random.default_rng(0).normal(size=_TAIL_SAMPLES) * 0.97 ** np.arange(_TAIL_SAMPLES)
    said = to_float(agent)
    echo = np.convolve(np.tanh(2 * said), tail)
    echo *= 10 ** (level_db / 20) * np.linalg.norm(said) / np.linalg.norm(echo)
    return to_pcm(np.pad(echo, (round(delay_s * SAMPLE_RATE), 0))[: len(agent)])


def mixed(one: Pcm, other: Pcm) -> Pcm:
    return to_pcm(to_float(one) + to_float(other))


def conversation(caller: Pcm, agent: Pcm, delay_s: float = 0.18, level_db: float = -8) -> Legs:
    near, far = take_turns(caller, agent)
    return Legs(mixed(near, echo_of(far, delay_s, level_db)), far)
