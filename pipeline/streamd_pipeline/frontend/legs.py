"""A call's two directions. File readers use this too, so it imports nothing slow to load."""

from typing import NamedTuple

from streamd_pipeline.units import Pcm


class Legs(NamedTuple):
    caller: Pcm
    agent: Pcm | None = None
    """What the agent said over the same stretch of time, if that is known."""
