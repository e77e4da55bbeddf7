"""The checks of one call that go beyond whether the voice matches, and what they come to."""

from streamd_pipeline.decision.history import History
from streamd_pipeline.decision.risks import (
    MOST_LOOKS,
    REPEATED_ATTEMPTS,
    REPLAY,
    VOICE_ON_OTHER_ACCOUNTS,
    Attempts,
    chance_left,
)
from streamd_pipeline.decision.state import Alarms
from streamd_pipeline.evidence.replays import Replays
from streamd_pipeline.evidence.weigher import Weigher
from streamd_pipeline.tuning import Tuning
from streamd_pipeline.voiceprints.learning import LEARNT_CHANCE
from streamd_pipeline.voiceprints.strangers import Strangers
from streamd_pipeline.voiceprints.watchlist import Watch


class FraudChecks:
    def __init__(self, weigher: Weigher, tuning: Tuning) -> None:
        self._weigher = weigher
        self._floor, self.replays = weigher.floor, Replays(weigher, tuning)
        self.watch, self.links = Watch(weigher.tracker), Watch(weigher.tracker)
        """Against the watchlist, and against the strangers who called on other accounts."""
        self._strangers: Strangers | None = None
        self._caller, self._speaker_id = self._floor.caller, ""
        self.attempts, self._learnt_share = Attempts(), 1.0
        self.given_risks: tuple[str, ...] = ()
        """By an earlier stream of the call, or by the site."""

    @property
    def risks(self) -> tuple[str, ...]:
        found = {
            REPLAY: self.replays.is_found,
            REPEATED_ATTEMPTS: self.attempts.are_repeated,
            VOICE_ON_OTHER_ACCOUNTS: self.links.hit,
        }
        own = (risk for risk, holds in found.items() if holds and risk not in self.given_risks)
        return (*self.given_risks, *own)

    @property
    def is_exhausted(self) -> bool:
        """Whether this one call has failed with too many voices or claims."""
        return self._weigher.spent_looks > MOST_LOOKS

    @property
    def suspects(self) -> bool:
        """Whether an accept should wait."""
        return self.watch.suspects or self.replays.suspects

    def chance(self, false_accept: float) -> float:
        """The level to judge at. A voice that failed on another account has used a chance, too."""
        is_linked = VOICE_ON_OTHER_ACCOUNTS in self.risks
        return chance_left(false_accept * self._learnt_share, self.attempts.failed + is_linked)

    def inherit(self, alarms: Alarms) -> None:
        self.watch.hit = alarms.watchlist_hit
        self.replays.is_found |= REPLAY in alarms.risks
        self.given_risks = tuple(risk for risk in alarms.risks if risk != REPEATED_ATTEMPTS)

    def claim(self, history: History) -> None:
        self._speaker_id, self.attempts = history.speaker_id, history.attempts
        self._learnt_share = LEARNT_CHANCE if any(history.lessons.values()) else 1.0
        self.follow(self._strangers, again=True)

    def follow(self, strangers: Strangers | None, again: bool = False) -> None:
        self._strangers = strangers
        own = strangers.by_account.get(self._speaker_id, ()) if strangers else ()
        self.links.follow(strangers if self._speaker_id else None, own, again)

    def check_voice(self, now: bool = False) -> None:
        self.watch.check(self._floor.caller, now)
        if self._floor.caller is not self._caller:
            # A link is its voice's alone, or a prompt that starts every call would mark them all.
            self._caller, self.links.hit = self._floor.caller, None
        self.links.check(self._floor.caller, now)
