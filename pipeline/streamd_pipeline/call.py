"""One call: audio in, states out. Files, benchmarks and live calls all come through here."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from streamd_pipeline.decision.evidence import Claim
from streamd_pipeline.decision.judge import Judge
from streamd_pipeline.decision.state import Alarms, Decision, Policy, Reason, State
from streamd_pipeline.decision.thresholds import Thresholds
from streamd_pipeline.decision.watch import Watch
from streamd_pipeline.enrolment import Voiceprint, voiceprint_of
from streamd_pipeline.gallery import Watchlist
from streamd_pipeline.listener import Heard, Listener, Tick, listen
from streamd_pipeline.profile import Profile
from streamd_pipeline.units import SAMPLE_RATE, TICK_SAMPLES, Pcm, seconds


class Call:
    """Sample counts say when a state is due: on every change of decision, and every second."""

    def __init__(self, profile: Profile, policy: Policy) -> None:
        self._profile = profile
        self._listener, self._judge = profile.listener(policy.speech_gate), Judge(profile, policy)
        self._watch = Watch()
        self._without_voiceprint: Reason | None = Reason.NO_CLAIM
        self._held = self._ever_rejected = False
        self._samples = self._speech_samples = self._quiet_samples = self._reported_at = 0
        self._waited_samples = 0
        self._spent = dict.fromkeys(Decision, 0)
        self._first_accept_s: float | None = None
        self._verdict = self._present_verdict()
        self.on_speech: Callable[[Heard], None] | None = None

    @property
    def speech(self) -> list[Heard]:
        """The latest of the present speaker's."""
        return list(self._judge.turn.speech)

    @property
    def thresholds(self) -> Thresholds:
        return self._judge.thresholds

    @property
    def state(self) -> State:
        return State(
            audio_s=seconds(self._samples),
            speech_s=seconds(min(self._speech_samples, self._samples)),
            decision=self._verdict[0],
            reason=self._verdict[1],
            llr=self._judge.llr,
            false_accept=self._judge.policy.false_accept,
            alarms=self._alarms,
            first_accept_s=self._first_accept_s,
            accepted_s=seconds(self._spent[Decision.ACCEPT]),
            rejected_s=seconds(self._spent[Decision.REJECT]),
        )

    @property
    def _alarms(self) -> Alarms:
        has_looked = self._judge.reason in (
            Reason.INCONCLUSIVE,
            Reason.MISMATCH,
            Reason.SPEAKER_CHANGED,
        )
        looks = self._judge.looks + has_looked
        return Alarms(self._ever_rejected, self._judge.speaker_changes, looks, self._watch.hit)

    def inherit(self, alarms: Alarms) -> None:
        """Goes on from an earlier stream of the same call."""
        self._ever_rejected, self._watch.hit = alarms.ever_rejected, alarms.watchlist_hit
        self._judge.speaker_changes, self._judge.looks = alarms.speaker_changes, alarms.looks

    def claim(self, voiceprint: Voiceprint | Reason) -> State:
        """A reason says why there is no voiceprint of the speaker who is claimed."""
        if isinstance(voiceprint, Reason):
            self._without_voiceprint = voiceprint
            self._judge.claim(None)
        else:
            self._without_voiceprint = None
            self._judge.claim(Claim(self._profile, voiceprint))
        return self._report()

    def watch(self, watchlist: Watchlist) -> State | None:
        self._watch.follow(watchlist, self._judge.turn)
        return self._report() if self._present_verdict() != self._verdict else None

    def demand(self, false_accept: float) -> State:
        self._judge.demand(false_accept)
        return self._report()

    def push(self, pcm: Pcm) -> list[State]:
        return self.hear_all(self._listener.push(self._audible(pcm)))

    @staticmethod
    def listen_together(audio: Mapping["Call", Pcm]) -> dict["Call", list[Tick] | Exception]:
        """The first half of a `push` for each call, at a lower cost. `hear_all` is the second.

        A call whose audio raised an exception gets that, and must be ended. Others lose nothing.
        """
        alike: dict[tuple[int, int], dict[Listener, Pcm]] = {}
        for call, pcm in audio.items():
            models = id(call._listener.scorers), id(call._listener.detector)
            alike.setdefault(models, {})[call._listener] = call._audible(pcm)
        ticks = {key: heard for group in alike.values() for key, heard in listen(group).items()}
        return {call: ticks[call._listener] for call in audio}

    def hear_all(self, ticks: Iterable[Tick]) -> list[State]:
        return [state for tick in ticks if (state := self.hear(tick))]

    def hear(self, tick: Tick) -> State | None:
        """Takes a listener's work, which trials on the same audio can share."""
        self._advance(tick.samples)
        self._pass_quietly(tick.samples)
        for heard in tick.heard:
            self._speech_samples += len(heard.audio)
            self._quiet_samples = 0
            self._judge.hear(heard)
            self._watch.check(self._judge.turn)
            if self.on_speech:
                self.on_speech(heard)
        is_due = self._samples - self._reported_at > SAMPLE_RATE - TICK_SAMPLES
        may_differ = tick.heard or self._judge.turn.in_doubt
        has_changed = may_differ and self._present_verdict() != self._verdict
        return self._report() if is_due or has_changed else None

    def wait(self, samples: int) -> State:
        """Time has passed with no audio."""
        self._waited_samples += samples
        self._pass_quietly(samples)
        return self._report()

    def skip(self, samples: int) -> list[State]:
        """The sender's clock says that this much audio is missing. None of it is made up."""
        unseen = max(0, samples - self._waited_samples)
        before = self.hear(self._listener.flush())
        self._advance(samples)
        self._pass_quietly(unseen)
        return [before, self._report()] if before else [self._report()]

    def doubt(self) -> State:
        """What comes next may be someone else: an accept is withdrawn until the voice matches."""
        self.hear(self._listener.flush())
        self._judge.turn.doubt()
        return self._report()

    def hold(self, held: bool) -> State:
        if held:
            self.doubt()
        else:
            self.hear(self._listener.flush())
        self._held = held
        return self._report()

    def finish(self) -> State:
        self.hear(self._listener.flush())
        self._judge.finish()
        self._watch.check(self._judge.turn, now=True)
        return self._report()

    def _audible(self, pcm: Pcm) -> Pcm:
        return np.zeros_like(pcm) if self._held else pcm

    def _advance(self, samples: int) -> None:
        self._spent[self._verdict[0]] += samples
        self._samples += samples
        self._waited_samples = 0

    def _pass_quietly(self, samples: int) -> None:
        self._quiet_samples += samples
        if seconds(self._quiet_samples) > self._judge.policy.stale_after_s:
            self._judge.turn.doubt()

    def _present_verdict(self) -> tuple[Decision, Reason]:
        judge = self._judge
        if self._watch.hit:
            return Decision.REJECT, Reason.WATCHLIST
        if self._without_voiceprint:
            return Decision.UNDECIDED, self._without_voiceprint
        if judge.decision is not Decision.REJECT and self._held:
            return Decision.UNDECIDED, Reason.ON_HOLD
        if judge.decision is Decision.ACCEPT and self._watch.suspects:
            return Decision.UNDECIDED, Reason.INCONCLUSIVE
        if judge.decision is Decision.ACCEPT and judge.turn.in_doubt:
            return Decision.UNDECIDED, Reason.STALE
        return judge.decision, judge.reason

    def _report(self) -> State:
        if self._judge.decision is Decision.ACCEPT and self._verdict[0] is not Decision.ACCEPT:
            self._watch.check(self._judge.turn, now=True)
        self._verdict, self._reported_at = self._present_verdict(), self._samples
        self._ever_rejected |= self._verdict[0] is Decision.REJECT
        if self._verdict[0] is Decision.ACCEPT and self._first_accept_s is None:
            self._first_accept_s = seconds(self._samples)
        return self.state


def warm_up(profile: Profile) -> None:
    """Compiles or loads every kernel, so that the first call does not wait for it."""
    noise = np.random.default_rng(0).integers(-999, 999, 4 * SAMPLE_RATE, np.int16)
    Call(profile, Policy()).push(noise)
    call = Call(profile, Policy(speech_gate=False))
    call.claim(voiceprint_of(profile, list(profile.listener(speech_gate=False).whole(noise))))
    call.push(noise)
