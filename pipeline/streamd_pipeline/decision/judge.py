"""The verdict of a call, as its voices come and go."""

from streamd_pipeline.decision.state import Decision, Reason
from streamd_pipeline.decision.thresholds import Thresholds
from streamd_pipeline.decision.verdict import Evidence, decide
from streamd_pipeline.tuning import Tuning


class Judge:
    """Voices are known by number. An accept belongs to its voice; a reject passes to the next."""

    def __init__(self, thresholds: Thresholds, tuning: Tuning) -> None:
        self.thresholds, self._tuning = thresholds, tuning
        self.speaker_changes = 0
        self.start_claim()

    def start_claim(self) -> None:
        self.decision = Decision.UNDECIDED
        self.evidence: Evidence | None = None
        self._accepted_voice: int | None = None
        self._last_verdict: tuple[int | None, Decision] | None = None
        self._has_accepted = False

    def demand(self, thresholds: Thresholds) -> None:
        """An accept has to meet the new level, or is withdrawn at the next `judge`."""
        self.thresholds, self._accepted_voice = thresholds, None

    def judge(self, voice: int | None, evidence: Evidence | None) -> None:
        if voice is not None and voice == self._accepted_voice:
            previous = Decision.ACCEPT
        else:
            previous = Decision.REJECT if self.decision is Decision.REJECT else Decision.UNDECIDED
        self.evidence = evidence
        self.decision = decide(previous, evidence, self.thresholds, self._tuning)
        if self.decision is Decision.ACCEPT:
            self._accepted_voice, self._has_accepted = voice, True
        elif voice == self._accepted_voice and evidence:
            self._accepted_voice = None
        if self.decision is not Decision.UNDECIDED:
            last_voice, last_decision = self._last_verdict or (voice, self.decision)
            self.speaker_changes += voice != last_voice and self.decision is not last_decision
            self._last_verdict = voice, self.decision

    @property
    def reason(self) -> Reason:
        if self.decision is Decision.ACCEPT:
            return Reason.MATCH
        if self.decision is Decision.REJECT:
            return Reason.SPEAKER_CHANGED if self._has_accepted else Reason.MISMATCH
        return Reason.INCONCLUSIVE if self.evidence else Reason.NOT_ENOUGH_SPEECH
