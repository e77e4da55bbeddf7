"""Which voice has the phone. Echo does not, and nor does a known agent or a recorded prompt."""

import math

from streamd_pipeline.scoring.speech import Sums
from streamd_pipeline.tuning import Tuning
from streamd_pipeline.units import BLOCK_S
from streamd_pipeline.voices.tracker import Tracker
from streamd_pipeline.voices.voice import Voice


class Floor:
    def __init__(self, tracker: Tracker, tuning: Tuning) -> None:
        self._tracker, self._tuning = tracker, tuning
        self.speaking: Voice | None = None
        self.caller: Voice | None = None
        """The latest voice that has the phone."""
        self._unrecognised: set[Voice] = set()
        """The voices that have not been recognised since a hold or a long silence."""
        self._spoken_before_s = 0.0
        """By the voice that is speaking, before its present run of blocks."""
        self._has_rival = False
        """Whether the voice that is speaking is only perhaps echo or an agent."""

    @property
    def is_interrupted(self) -> bool:
        return self.caller in self._unrecognised

    @property
    def in_doubt(self) -> bool:
        """Whether someone else may have the phone by now."""
        return self.is_interrupted or self._has_rival

    def interrupt(self) -> None:
        self._unrecognised = set(self._tracker.voices)
        self._tracker.is_broken = bool(self._unrecognised)

    def update(self) -> None:
        """After the tracker has taken a block, or a voice's `agent_nats` have changed."""
        tracker, doubt_nats = self._tracker, self._tuning.doubt_nats
        if not tracker.voices:
            return
        if self._is_only_echo:
            self._expect_caller()
        voice = tracker.voices[-1]
        if voice is not self.speaking:
            if (
                self.speaking
                and not self.speaking.spoken_s
                and self.speaking not in self._unrecognised
            ):
                self._unrecognised.discard(voice)  # one that began since was found to be this one
            run, self.speaking = tracker.run, voice
            self._spoken_before_s = voice.spoken_s - sum(entry.block.seconds for entry in run)
            if voice is not self.caller:
                voice.since_s, voice.echo_nats = run[-1].start_s, math.inf
        self._weigh_echo(voice)
        self.caller = self._with_the_phone(tracker.voices)
        is_aside = max(voice.echo_nats, voice.agent_nats) >= -doubt_nats
        self._has_rival = voice is not self.caller and not is_aside
        if tracker.change.nats < doubt_nats and not tracker.is_broken:
            self._unrecognised.discard(voice)

    @property
    def _is_only_echo(self) -> bool:
        """Whether nobody has the phone, and the voice that is speaking may be echo."""
        voice = self.speaking
        return bool(voice and not self.caller and voice.echo_nats > self._tuning.doubt_nats)

    def _expect_caller(self) -> None:
        """After a greeting's echo, a new voice is due within an agent's turn.

        At the usual odds of a change, the caller's first words would join the echo's voice, and
        would win it the phone.
        """
        entry, tuning = self._tracker.entries[-1], self._tuning
        due_nats = math.log(BLOCK_S / tuning.turn_s)
        entry.change_nats = max(entry.change_nats, due_nats)

    def _weigh_echo(self, voice: Voice) -> None:
        """Once it is past doubt, a voice keeps the phone.

        But a block or two of a greeting's echo can sound like a caller, so for the length of an
        agent's turn the first voice loses the phone again if it turns out clearly to be echo.
        """
        tuning, earlier = self._tuning, self._with_the_phone(self._tracker.voices[:-1])
        is_new = voice.echo_nats == math.inf
        if self._is_only_echo and not is_new and self._tracker.change.nats > tuning.doubt_nats:
            return  # the latest blocks may be the caller's, and must not win echo the phone
        if voice.echo_nats > tuning.doubt_nats:
            voice.echo_nats = self._echo_nats(voice, earlier)
        elif not earlier and voice.spoken_s < tuning.turn_s:
            nats = self._echo_nats(voice, None)
            voice.echo_nats = nats if nats > -tuning.doubt_nats else voice.echo_nats

    def _echo_nats(self, voice: Voice, caller: Voice | None) -> float:
        """The log odds that a voice is echo, from how faint it is and how long it has gone on."""
        tuning, sums, run_s = self._tuning, voice.sums, voice.spoken_s - self._spoken_before_s
        if caller:
            under_db = presence_db(caller.sums, tuning) - presence_db(sums, tuning)
        else:  # a quiet line is no sign of echo in itself
            quiet_db = min(tuning.usual_db - sums.peak_db, tuning.echo_db)
            under_db = quiet_db + sums.peak_db - presence_db(sums, tuning)
        faint_nats = (under_db - tuning.echo_db) / tuning.echo_db_per_nat
        # A faint voice that has given way to the caller before is taking turns with them.
        prior_nats = -tuning.newcomer_nats if caller and self._spoken_before_s > 0 else 0
        return prior_nats + faint_nats - (run_s / tuning.turn_s) ** 2

    def _with_the_phone(self, voices: list[Voice]) -> Voice | None:
        """The latest that is past doubt of being echo, and is more likely than not no agent."""
        doubt_nats = self._tuning.doubt_nats
        return next(
            (v for v in reversed(voices) if v.echo_nats <= doubt_nats and v.agent_nats < 0), None
        )


def presence_db(sums: Sums, tuning: Tuning) -> float:
    """A voice's level, less a good deal if it sounds reflected."""
    return sums.peak_db - tuning.echoing_db * max(0, sums.echo_nats - tuning.doubt_nats)
