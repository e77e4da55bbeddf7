"""From a call's audio to blocks of the caller's speech, and nothing else."""

import numpy as np

from streamd_pipeline.frontend.blocks import Block, Blocker
from streamd_pipeline.frontend.echo import EchoFinder, without_frames
from streamd_pipeline.frontend.gate import Gate
from streamd_pipeline.frontend.legs import Legs
from streamd_pipeline.units import BLOCK_S, SAMPLE_RATE, TICK_SAMPLES, Floats, Pcm

_PAUSE_TICKS = 3
_ECHO_DB = 20.0
_FORGET_LEVEL_TICKS = 120 * SAMPLE_RATE // TICK_SAMPLES


class SpeechFinder:
    """The gate picks frames for a block, which the detector's odds may show to be music or noise.

    Without the gate all audio but known echo counts, as in Thévenaz's paper.
    """

    def __init__(self, is_gated: bool) -> None:
        self._is_gated = is_gated
        self._gate, self._blocker = Gate(), Blocker()
        self._echo: EchoFinder | None = None
        self._audio: list[Pcm] = []
        self._silent_ticks = self._ticks_without_speech = 0
        self._samples = 0
        self._lately = 0.0  # above zero in a run of speech, below it in a run of other sound
        self._caller_db: float | None = None

    def push(self, tick: Legs, power: Floats) -> list[Block]:
        """At most one, since a tick is shorter than a block."""
        pcm, echo = tick.caller, None
        self._samples += len(pcm)
        if tick.agent is not None:
            self._echo = self._echo or EchoFinder()
            echo = self._echo.push(power, tick.agent)
        if not self._is_gated:
            return self._callers(self._blocker.push(without_frames(pcm, echo)))
        self._ticks_without_speech += 1
        if self._ticks_without_speech == _FORGET_LEVEL_TICKS:
            self._caller_db = None  # perhaps the caller has become quieter
        echo_db = None if self._caller_db is None else self._caller_db - _ECHO_DB
        voice, audio = self._gate.push(pcm, power, echo_db, echo)
        if len(voice):
            self._silent_ticks = 0
            self._audio.append(audio)
            return self._callers(self._blocker.push(voice))
        # A reply is scored when it ends, and never shares a block with the next voice.
        self._silent_ticks += 1
        return self.finish() if self._silent_ticks == _PAUSE_TICKS else []

    def finish(self) -> list[Block]:
        blocks = self._callers(self._blocker.finish())
        self._audio.clear()
        return blocks

    def admits(self, block: Block, odds: float) -> bool:
        """Whether it is speech, given the detector's log odds. To be asked before the next tick."""
        is_speech = odds + 0.5 * self._lately > 1.5
        self._lately = min(6.0, max(-12.0, 0.7 * self._lately + odds))
        if is_speech:
            self._ticks_without_speech, louder_db = 0, self._louder_db(block)
            # It falls slowly, or soft words would let the echo in, and that would pull it lower.
            pull = 0.3 if louder_db > 0 else 0.04 * block.seconds / BLOCK_S
            self._caller_db = block.peak_db - (1 - pull) * louder_db
        return is_speech

    def _callers(self, blocks: list[Block]) -> list[Block]:
        """Leaves out echo that came through on the heels of the caller's words."""
        if not blocks:
            return blocks
        (block,) = blocks
        if self._audio:
            block.audio = np.concatenate(self._audio)
            self._audio.clear()
        block.start_sample = max(
            0, self._samples - self._silent_ticks * TICK_SAMPLES - len(block.audio)
        )
        return [] if self._louder_db(block) < -_ECHO_DB else blocks

    def _louder_db(self, block: Block) -> float:
        return 0 if self._caller_db is None else block.peak_db - self._caller_db
