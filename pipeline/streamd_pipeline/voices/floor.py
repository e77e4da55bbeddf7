"""Which voice has the phone. Echo does not, and nor does a known agent or a recorded prompt."""

import math

from streamd_pipeline.scoring.speech import Sums
from streamd_pipeline.tuning import Tuning
from streamd_pipeline.voices.tracker import Tracker
from streamd_pipeline.voices.voice import Voice


class Floor:
    def __init__(self, tracker: Tracker, tuning: Tuning) -> None:
        self._tracker, self._tuning = tracker, tuning
        self._taken_s: dict[Voice, float] = {}
        """When each voice took the phone, the latest last."""
        self._speaking: Voice | None = None
        self._run_start_s = self._spoken_before_s = 0.0
        self._sure: set[Voice] = set()
        self._echo_nats = self._doubt_nats = -math.inf
        """The log odds that someone has taken the phone from the caller."""
        self.caller: Voice | None = None
        self.is_interrupted = False
        """Whether the caller's voice is yet to be recognised after a hold or a long silence."""

    @property
    def since_s(self) -> float | None:
        """When the caller's voice took the phone."""
        return self._taken_s.get(self.caller) if self.caller else None

    @property
    def caller_or_speaker(self) -> Voice | None:
        return self.caller or self._speaking

    @property
    def is_caller_speaking(self) -> bool:
        return self.caller is self._speaking

    @property
    def in_doubt(self) -> bool:
        """Whether someone else may have the phone by now."""
        return self.is_interrupted or self._doubt_nats > self._tuning.doubt_nats

    @property
    def hears_echo(self) -> bool:
        return self._speaking not in self._taken_s

    @property
    def may_be_echo(self) -> bool:
        return self.caller not in self._sure

    def interrupt(self) -> None:
        self.is_interrupted = self._tracker.is_broken = bool(self._tracker.voices)

    def update(self) -> None:
        """After the tracker has taken a block, or a voice's `agent_nats` have changed."""
        tracker = self._tracker
        if not tracker.voices:
            return
        speaking = tracker.voices[-1]
        if speaking is not self._speaking:
            run = tracker.run
            self._speaking, self._run_start_s = speaking, run[-1].start_s
            self._spoken_before_s = speaking.spoken_s - sum(entry.block.seconds for entry in run)
            self._taken_s = {
                voice: at for voice, at in self._taken_s.items() if voice in tracker.voices
            }
            if speaking is not self.caller:
                self._taken_s.pop(speaking, None)
                self._sure.discard(speaking)
            self._choose_caller()
        if speaking not in self._sure:
            run_s = speaking.spoken_s - self._spoken_before_s
            self._echo_nats = self._echo_odds(speaking.sums, run_s, self._spoken_before_s > 0)
            if self._echo_nats < 0:
                self._taken_s.setdefault(speaking, self._run_start_s)
            if self._echo_nats < self._tuning.doubt_nats:
                self._sure.add(speaking)
        self._choose_caller()
        if not self.is_caller_speaking:
            self._doubt_nats = -(self._echo_nats if self.hears_echo else speaking.agent_nats)
            return
        self._doubt_nats = tracker.change.nats
        self.is_interrupted &= self._doubt_nats > self._tuning.doubt_nats
        if self.in_doubt:  # a change to the echo would leave the phone where it is
            latest = Sums({}, (entry.block for entry in tracker.run[: tracker.change.blocks]))
            returns = tracker.change.to is not None
            self._doubt_nats -= max(0, self._echo_odds(latest, latest.seconds, returns))

    def _choose_caller(self) -> None:
        self.caller = next((v for v in reversed(self._taken_s) if v.agent_nats < 0), None)

    def _echo_odds(self, sums: Sums, run_s: float, has_returned: bool) -> float:
        """The log odds that speech is echo, given how faint it is and how long it has gone on."""
        tuning = self._tuning
        louder = [
            self._presence_db(v.sums)
            for v in self._taken_s
            if v.sums is not sums and v.agent_nats < 0
        ]
        under_db = (louder[-1] if louder else tuning.usual_db) - self._presence_db(sums)
        # A faint voice that has given way to the caller before is taking turns with them.
        prior = -tuning.newcomer_nats if has_returned and louder else 0
        return (
            prior
            + (under_db - tuning.echo_db) / tuning.echo_db_per_nat
            - (run_s / tuning.turn_s) ** 2
        )

    def _presence_db(self, sums: Sums) -> float:
        return sums.peak_db + self._tuning.contrast_db * sums.contrast
