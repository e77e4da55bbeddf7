"""From a call's audio to blocks of the caller's speech, and nothing else."""

import numpy as np

from streamd_pipeline.frontend.blocks import Block, Blocker
from streamd_pipeline.frontend.gate import Gate
from streamd_pipeline.frontend.onnx import Network
from streamd_pipeline.units import BLOCK_S, SAMPLE_RATE, TICK_SAMPLES, Pcm

_PAUSE_TICKS = 3
_ECHO_DB = 20.0
_FORGET_LEVEL_TICKS = 120 * SAMPLE_RATE // TICK_SAMPLES


class SpeechFinder:
    """The gate picks frames, then the detector drops the blocks that are music or noise.

    With no detector there is no gate either, and all audio counts, as in Thévenaz's paper.
    """

    def __init__(self, detector: Network | None) -> None:
        self._detector = detector
        self._gate, self._blocker = Gate(), Blocker()
        self._audio: list[Pcm] = []
        self._silent_ticks = self._ticks_without_speech = 0
        self._lately = 0.0  # above zero in a run of speech, below it in a run of other sound
        self._caller_db: float | None = None

    def push(self, tick: Pcm) -> list[Block]:
        if self._detector is None:
            return self._blocker.push(tick)
        self._ticks_without_speech += 1
        if self._ticks_without_speech == _FORGET_LEVEL_TICKS:
            self._caller_db = None  # perhaps the caller has become quieter
        echo_db = None if self._caller_db is None else self._caller_db - _ECHO_DB
        voice, audio = self._gate.push(tick, echo_db)
        if len(voice):
            self._silent_ticks = 0
            self._audio.append(audio)
            return self._speech(self._blocker.push(voice))
        # A reply is scored when it ends, and never shares a block with the next voice.
        self._silent_ticks += 1
        return self.finish() if self._silent_ticks == _PAUSE_TICKS else []

    def finish(self) -> list[Block]:
        blocks = self._speech(self._blocker.finish())
        self._audio.clear()
        return blocks

    def _speech(self, blocks: list[Block]) -> list[Block]:
        if self._detector is None or not blocks:
            return blocks
        (block,) = blocks  # a tick is shorter than a block
        if self._audio:
            block.audio = np.concatenate(self._audio)
            self._audio.clear()
        louder_db = 0 if self._caller_db is None else block.peak_db - self._caller_db
        if louder_db < -_ECHO_DB:  # echo that came through on the heels of the caller's words
            return []
        odds = float(self._detector(block.bands)[0])
        is_speech = odds + 0.5 * self._lately > 1.5
        self._lately = min(6.0, max(-12.0, 0.7 * self._lately + odds))
        if not is_speech:
            return []
        self._ticks_without_speech = 0
        # It falls slowly, or a few soft words would let the echo in, and that would pull it lower.
        pull = 0.3 if louder_db > 0 else 0.04 * block.seconds / BLOCK_S
        self._caller_db = block.peak_db - (1 - pull) * louder_db
        return blocks
