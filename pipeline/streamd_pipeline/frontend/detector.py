"""The small network that says of a block whether it is speech, and whether it can be used."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from streamd_pipeline.frontend.blocks import Block
from streamd_pipeline.frontend.onnx import Network
from streamd_pipeline.frontend.spectrum import BANDS
from streamd_pipeline.units import BLOCK_FRAMES, Floats


class Fault(IntEnum):
    """What makes speech unusable. To a speaker model, all voices with one fault sound alike."""

    TOO_SLOW = 0
    TOO_FAST = 1
    CROWD = 2
    DISTORTED = 3

    @property
    def message(self) -> str:
        return _MESSAGES[self]


_MESSAGES = {
    Fault.TOO_SLOW: "the speech is far too slow and low: its sample rate is probably higher than "
    "the one declared, such as 16 kHz given as 8 kHz",
    Fault.TOO_FAST: "the speech is far too fast or high: its sample rate may be lower than the one "
    "declared, or the voice a child's",
    Fault.CROWD: "several people are talking at once",
    Fault.DISTORTED: "the speech is badly distorted or drowned in noise: check the codec and level",
}

OUTPUTS = 3 + len(Fault)
ORDINARY = np.array([-8, -8, *[0] * len(Fault)], np.float32)
"""The `quality` of usual speech, which is assumed where the gate is off."""


class Detection(NamedTuple):
    speech: float
    """The log odds that the block is speech, and not music or noise."""
    quality: Floats
    """The log odds that it is unusable and that it is echo, then a score for each `Fault`."""


class Detector:
    def __init__(self, model: bytes) -> None:
        self._network = Network(model)
        self.is_complete = (
            len(self._network(np.zeros((BLOCK_FRAMES, BANDS), np.float32))) == OUTPUTS
        )

    def each(self, blocks: Sequence[Block]) -> list[Detection]:
        outputs = self._network.each([block.bands for block in blocks])
        return [Detection(float(output[0]), output[1:]) for output in outputs]
