"""What the daemon and its workers say to each other, as pickles over a private socket pair."""

import pickle
from typing import Any, NamedTuple

from streamd_pipeline.decision.state import State

LENGTH_BYTES = 4

Order = tuple[str, tuple[Any, ...]]
"""A method of the worker, and its arguments."""


class Rung(NamedTuple):
    """A profile that calls may be given."""

    name: str
    version: str
    models: list[str]


class Outcome(NamedTuple):
    """Of one step of a call."""

    states: list[State]
    speech: bytes
    """The speech that it heard, if that was asked for."""
    busy_s: float


def framed(message: object) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return len(data).to_bytes(LENGTH_BYTES) + data
