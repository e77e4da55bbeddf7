"""A call's two legs, cut into ticks side by side."""

import numpy as np

from streamd_pipeline.frontend.blocks import Chunker
from streamd_pipeline.frontend.legs import Legs
from streamd_pipeline.units import TICK_SAMPLES


class TickCutter:
    """Once a call has had an agent's leg, that leg counts as silent wherever it is missing."""

    def __init__(self) -> None:
        self._caller = Chunker(TICK_SAMPLES)
        self._agent: Chunker | None = None

    def push(self, legs: Legs) -> list[Legs]:
        caller, agent = legs
        if agent is not None and len(agent) != len(caller):
            raise ValueError(f"the agent's leg has {len(agent)} samples, not {len(caller)}")
        if self._agent is None:
            if agent is None:
                return [Legs(tick) for tick in self._caller.push(caller)]
            self._agent = Chunker(TICK_SAMPLES)
            self._agent.push(np.zeros(self._caller.waiting_samples, np.int16))
        said = self._agent.push(np.zeros_like(caller) if agent is None else agent)
        return list(map(Legs, self._caller.push(caller), said))

    def finish(self) -> Legs:
        return Legs(self._caller.finish(), self._agent.finish() if self._agent else None)
