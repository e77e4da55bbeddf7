"""What the costly network has said about one speaker's speech, whoever they claim to be."""

from collections import deque
from collections.abc import Iterable
from copy import copy
from typing import NamedTuple, Self

import numpy as np

from streamd_pipeline.listener import Heard
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.networks import CHUNK_BLOCKS, GuestNetwork
from streamd_pipeline.units import MEMORY_BLOCKS, Floats

_CATCH_UP_BLOCKS = 3 * CHUNK_BLOCKS


class _Chunk(NamedTuple):
    last_block: int
    seconds: float
    embedding: Floats


class Guest:
    """In a profile without that network there is nothing to ask, and it is always ready."""

    def __init__(self, profile: Profile, speech: Iterable[Heard] = ()) -> None:
        self._network = profile.scorers.get("guest")
        self._speech: deque[Heard] = deque(speech, maxlen=_CATCH_UP_BLOCKS)
        self._chunks: list[_Chunk] = []
        self.blocks = len(self._speech)

    @property
    def is_ready(self) -> bool:
        return bool(self._chunks) or not self._network

    @property
    def unasked_blocks(self) -> int:
        """How many blocks have come since the network was last asked."""
        if not self._network:
            return 0
        return self.blocks - (self._chunks[-1].last_block if self._chunks else 0)

    @property
    def seconds(self) -> float:
        return sum(chunk.seconds for chunk in self._chunks)

    @property
    def embedding(self) -> Floats:
        total: Floats = np.sum([chunk.embedding for chunk in self._chunks], axis=0)
        return total

    def add(self, heard: Heard) -> None:
        self._speech.append(heard)
        self.blocks += 1
        while len(self._chunks) > 1 and self._chunks[0].last_block <= self.blocks - MEMORY_BLOCKS:
            del self._chunks[0]

    def ask(self, catch_up: bool = False) -> Self:
        """Runs the network on the latest chunk, or on more if it has heard none yet."""
        if not self.unasked_blocks:
            return self
        assert isinstance(self._network, GuestNetwork)
        if self.blocks <= CHUNK_BLOCKS:
            self._chunks.clear()  # until a chunk is full, it is heard again from its start
        most = _CATCH_UP_BLOCKS if catch_up or not self._chunks else CHUNK_BLOCKS
        wanted, speech = min(self.unasked_blocks, most), list(self._speech)
        for back in reversed(range(0, wanted, CHUNK_BLOCKS)):
            chunk = speech[: len(speech) - back][-CHUNK_BLOCKS:]
            share = min(1, (wanted - back) / len(chunk))
            embedding = self._network.embed([heard.observations["guest"] for heard in chunk])
            chunk_s = sum(heard.seconds for heard in chunk)
            self._chunks.append(_Chunk(self.blocks - back, share * chunk_s, share * embedding))
        return self

    def twin(self) -> Self:
        """One that can be asked more without changing this one."""
        twin = copy(self)
        twin._speech, twin._chunks = self._speech.copy(), self._chunks.copy()
        return twin


def asked_all(profile: Profile, speech: Iterable[Heard]) -> Guest:
    guest = Guest(profile)
    for heard in speech:
        guest.add(heard)
        if guest.unasked_blocks == CHUNK_BLOCKS:
            guest.ask()
    return guest.ask()
