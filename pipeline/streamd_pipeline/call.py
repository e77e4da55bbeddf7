"""One call: audio in, states out. Files, benchmarks and live calls all come through here."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

import numpy as np

from streamd_pipeline.decision.history import RECORDING, Digest, History
from streamd_pipeline.decision.judge import Judge
from streamd_pipeline.decision.risks import Attempts, has_reported_risk
from streamd_pipeline.decision.state import STILL_ACCEPTED, Alarms, Decision, Policy, Reason, State
from streamd_pipeline.decision.thresholds import Thresholds
from streamd_pipeline.evidence.gallery import Gallery
from streamd_pipeline.evidence.replays import MESSAGE
from streamd_pipeline.evidence.weigher import Weigher
from streamd_pipeline.frontend.alignment import follow, no_paths
from streamd_pipeline.frontend.blocks import Block
from streamd_pipeline.frontend.fingerprint import fingerprint_of, unpack
from streamd_pipeline.frontend.legs import Legs
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.claim import Voiceprint
from streamd_pipeline.scoring.extractor import Extractor, Tick, extract
from streamd_pipeline.scoring.speech import SpeechBlock
from streamd_pipeline.units import SAMPLE_RATE, TICK_SAMPLES, Pcm, seconds
from streamd_pipeline.voiceprints.digest import digest_of
from streamd_pipeline.voiceprints.enrolment import voiceprint_of
from streamd_pipeline.voiceprints.fraud import FraudChecks
from streamd_pipeline.voiceprints.learning import taught
from streamd_pipeline.voiceprints.strangers import Strangers, id_of
from streamd_pipeline.voiceprints.watchlist import Watchlist

_NO_HISTORY = History()


class Call:
    """Sample counts say when a state is due: on every change of decision, and every second."""

    def __init__(self, profile: Profile, policy: Policy) -> None:
        self._profile, self._policy = profile, policy
        self._extractor, self._weigher = (
            profile.extractor(policy.speech_gate, is_call=True),
            Weigher(profile),
        )
        self._judge = Judge(profile.thresholds(policy), profile.tuning)
        self._fraud, self._chance = FraudChecks(self._weigher, profile.tuning), policy.false_accept
        self._without_voiceprint: Reason | None = Reason.NO_CLAIM
        self._held = self._ever_rejected = False
        self._samples = self._speech_samples = self._quiet_samples = self._reported_at = 0
        self._waited_samples = self._skipped_samples = 0
        self._spent = dict.fromkeys(Decision, 0)
        self._first_accept_s: float | None = None
        self._speaker_changed_s: float | None = None
        self._verdict = self._present_verdict()
        self.on_speech: Callable[[SpeechBlock], None] | None = None

    @property
    def speech(self) -> list[SpeechBlock]:
        """The latest of whoever has the phone."""
        voice = self._weigher.floor.caller or self._weigher.floor.speaking
        return self._weigher.tracker.speech_of(voice) if voice else []

    @property
    def thresholds(self) -> Thresholds:
        return self._judge.thresholds

    @property
    def state(self) -> State:
        judge, (decision, reason) = self._judge, self._verdict
        # With the ratio, a locked account's voiceprint could still be probed.
        is_hidden = self._fraud.replays.is_found or self._fraud.attempts.are_too_many
        is_hidden |= self._fraud.is_exhausted
        llr = judge.evidence.llr if judge.evidence else self._weigher.unjudged_llr
        fault = self._fault if reason is Reason.UNUSABLE_AUDIO else None
        return State(
            audio_s=seconds(self._samples),
            speech_s=seconds(min(self._speech_samples, self._samples)),
            decision=decision,
            reason=reason,
            llr=0.0 if is_hidden else llr,
            false_accept=self._policy.false_accept,
            alarms=Alarms(
                self._ever_rejected,
                judge.speaker_changes,
                self._weigher.spent_looks,
                self._fraud.watch.hit,
                self._fraud.risks,
            ),
            holder=judge.evidence.holder
            if judge.evidence and decision is Decision.ACCEPT
            else None,
            speaker_changed_s=self._speaker_changed_s,
            fault=MESSAGE if reason is Reason.REPLAY else fault,
            calibration=self._profile.calibration,
            first_accept_s=self._first_accept_s,
            accepted_s=seconds(self._spent[Decision.ACCEPT]),
            rejected_s=seconds(self._spent[Decision.REJECT]),
        )

    def inherit(self, alarms: Alarms) -> None:
        """Goes on from an earlier stream of the same call."""
        self._ever_rejected = alarms.ever_rejected
        self._judge.speaker_changes = alarms.speaker_changes
        self._weigher.earlier_looks = alarms.looks
        self._fraud.inherit(alarms)

    def claim(
        self,
        voiceprint: Voiceprint | Reason,
        holders: Mapping[str, Voiceprint] = {},
        own_agents: Collection[str] = (),
        history: History = _NO_HISTORY,
    ) -> State:
        """A reason says why there is no voiceprint of the speaker who is claimed.

        `holders` are the further people of a joint account, who count even then. `own_agents`
        names the agents whose own account it is. A damaged fingerprint raises ValueError before
        anything has changed.
        """
        voiceprints: dict[str | None, Voiceprint] = dict(holders.items())
        if not isinstance(voiceprint, Reason):
            voiceprints[None] = voiceprint
        enrolled = [
            bytes(v[RECORDING]["fingerprint"]) for v in voiceprints.values() if RECORDING in v
        ]
        heard = [*enrolled, *history.recordings] if self._policy.replay_check else []
        self._fraud.replays.look_for(unpack(heard))
        self._fraud.claim(history)
        self._without_voiceprint = (
            voiceprint if isinstance(voiceprint, Reason) and not holders else None
        )
        claims = {
            name: self._profile.claim(taught(own, history.lessons.get(name, ())))
            for name, own in voiceprints.items()
        }
        self._weigher.claim(claims, frozenset(own_agents))
        self._judge.start_claim()
        self._decide()
        return self._report()

    def fingerprint(self) -> bytes:
        """Of the first 60 s and the latest 30 s that the claimed person may have said, if any."""
        return self._fraud.replays.fingerprint()

    def digest(self) -> Digest | None:
        """What may be remembered of the caller so far. None without a voiceprint to judge by."""
        if self._without_voiceprint:
            return None
        state, link = self.state, self._fraud.links.hit
        is_accepted = self._first_accept_s is not None and state.reason in STILL_ACCEPTED
        digest = digest_of(self._profile, self._weigher, state, self._chance, is_accepted)
        fingerprint = b"" if self._fraud.replays.is_found else self.fingerprint()
        return replace(digest, link=link and id_of(link), fingerprint=fingerprint)

    def set_attempts(self, attempts: Attempts) -> State:
        """Other calls on the account have failed since the claim, or have been cleared."""
        self._fraud.attempts = attempts
        self._decide()
        return self._report()

    def add_risk(self, name: str) -> State:
        """What another system has found. The call is not accepted from now on."""
        self._fraud.given_risks = tuple(dict.fromkeys([*self._fraud.given_risks, name]))
        return self._report()

    def hurry(self, is_hurried: bool) -> None:
        """For a machine that is nearly full: the large network leaves an accepted voice alone."""
        self._weigher.is_hurried = is_hurried and self._verdict[0] is Decision.ACCEPT

    def set_strangers(self, strangers: Strangers) -> None:
        self._fraud.follow(strangers)

    def watch(self, watchlist: Watchlist) -> State | None:
        """A new or changed list applies to what the caller has already said."""
        self._fraud.watch.follow(watchlist)
        self._fraud.watch.check(self._weigher.floor.caller)
        return self._report() if self._present_verdict() != self._verdict else None

    def set_agents(self, agents: Gallery) -> State | None:
        """Voices that are never the customer. The list applies to what has been said, too."""
        self._weigher.set_agents(agents)
        self._decide()
        return self._report() if self._present_verdict() != self._verdict else None

    def demand(self, false_accept: float) -> State:
        """Raises the level for the rest of the call. An accept has to meet it, or is withdrawn."""
        if false_accept < self._policy.false_accept:
            self._policy = replace(self._policy, false_accept=false_accept)
            self._decide()
        return self._report()

    def push(self, pcm: Pcm, agent: Pcm | None = None) -> list[State]:
        """`agent` is the agent's leg, of the same length. It serves only to leave out its echo."""
        return self.hear_all(self._extractor.push(self._audible(pcm), agent))

    @staticmethod
    def extract_together(
        audio: Mapping["Call", Pcm], agents: Mapping["Call", Pcm] = {}
    ) -> dict["Call", list[Tick] | Exception]:
        """The first half of a `push` for each call, at a lower cost. `hear_all` is the second.

        A call whose audio raised an exception gets that, and must be ended. Others lose nothing.
        """
        alike: dict[tuple[int, int], dict[Extractor, Legs]] = {}
        for call, pcm in audio.items():
            models = id(call._extractor.scorers), id(call._extractor.detector)
            legs = Legs(call._audible(pcm), agents.get(call))
            alike.setdefault(models, {})[call._extractor] = legs
        ticks = {key: found for group in alike.values() for key, found in extract(group).items()}
        return {call: ticks[call._extractor] for call in audio}

    def hear_all(self, ticks: Iterable[Tick]) -> list[State]:
        return [state for tick in ticks if (state := self.hear(tick))]

    def hear(self, tick: Tick) -> State | None:
        """Takes an extractor's work, which trials on the same audio can share."""
        self._advance(tick.samples)
        self._pass_quietly(tick.samples)
        floor = self._weigher.floor
        for block in tick.blocks:
            self._speech_samples += len(block.audio)
            self._weigher.add(block, block.start_s + seconds(self._skipped_samples))
            if floor.speaking is floor.caller:
                self._quiet_samples = 0
            self._fraud.check_voice()
            self._decide()
            if self.on_speech:
                self.on_speech(block)
        is_due = self._samples - self._reported_at > SAMPLE_RATE - TICK_SAMPLES
        may_differ = tick.blocks or self._weigher.floor.in_doubt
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
        before = self.hear(self._extractor.flush())
        self._advance(samples)
        self._skipped_samples += samples
        self._pass_quietly(unseen)
        return [before, self._report()] if before else [self._report()]

    def doubt(self) -> State:
        """What comes next may be someone else: an accept is withdrawn until the voice matches."""
        self.hear(self._extractor.flush())
        self._weigher.floor.interrupt()
        return self._report()

    def hold(self, held: bool) -> State:
        if held:
            self.doubt()
        else:
            self.hear(self._extractor.flush())
        self._held = held
        return self._report()

    def finish(self) -> State:
        self.hear(self._extractor.flush())
        self._weigher.finish()
        self._fraud.check_voice(now=True)
        self._decide()
        return self._report()

    def _decide(self) -> None:
        floor, changes = self._weigher.floor, self._judge.speaker_changes
        if (chance := self._fraud.chance(self._policy.false_accept)) != self._chance:
            self._chance = chance
            self._judge.demand(self._profile.thresholds(replace(self._policy, false_accept=chance)))
        self._judge.judge(floor.caller.number if floor.caller else None, self._weigher.evidence)
        if floor.caller and self._judge.speaker_changes > changes:
            self._speaker_changed_s = floor.caller.since_s
        self._fraud.replays.check(is_accepted=self._judge.decision is Decision.ACCEPT)

    def _audible(self, pcm: Pcm) -> Pcm:
        return np.zeros_like(pcm) if self._held else pcm

    def _advance(self, samples: int) -> None:
        self._spent[self._verdict[0]] += samples
        self._samples += samples
        self._waited_samples = 0

    def _pass_quietly(self, samples: int) -> None:
        self._quiet_samples += samples
        if seconds(self._quiet_samples) > self._policy.stale_after_s:
            self._weigher.floor.interrupt()

    @property
    def _fault(self) -> str | None:
        """A block or two of any speech can seem unusable, so that is not reported yet."""
        voice = self._weigher.floor.caller or self._weigher.floor.speaking
        fault = voice.sums.fault if voice and voice.spoken_s > 1 else None
        return None if fault is None else fault.message

    def _present_verdict(self) -> tuple[Decision, Reason]:
        decision, fraud = self._judge.decision, self._fraud
        if fraud.watch.hit:
            return Decision.REJECT, Reason.WATCHLIST
        if fraud.replays.is_found:
            return Decision.REJECT, Reason.REPLAY
        if self._without_voiceprint:
            return Decision.UNDECIDED, self._without_voiceprint
        if fraud.attempts.are_too_many or (fraud.is_exhausted and decision is not Decision.REJECT):
            return Decision.UNDECIDED, Reason.TOO_MANY_ATTEMPTS
        if decision is not Decision.REJECT and has_reported_risk(fraud.given_risks):
            return Decision.UNDECIDED, Reason.RISK
        if decision is not Decision.REJECT and self._held:
            return Decision.UNDECIDED, Reason.ON_HOLD
        if decision is Decision.UNDECIDED and self._fault:
            return Decision.UNDECIDED, Reason.UNUSABLE_AUDIO
        if decision is Decision.ACCEPT and self._weigher.floor.is_interrupted:
            return Decision.UNDECIDED, Reason.STALE
        if decision is Decision.ACCEPT and (self._weigher.floor.in_doubt or fraud.suspects):
            return Decision.UNDECIDED, Reason.INCONCLUSIVE
        return decision, self._judge.reason

    def _report(self) -> State:
        if self._judge.decision is Decision.ACCEPT and self._verdict[0] is not Decision.ACCEPT:
            self._fraud.check_voice(now=True)
            self._decide()
        self._verdict, self._reported_at = self._present_verdict(), self._samples
        self._ever_rejected |= self._verdict[0] is Decision.REJECT
        if self._verdict[0] is Decision.ACCEPT and self._first_accept_s is None:
            self._first_accept_s = seconds(self._samples)
        return self.state


def warm_up(profile: Profile) -> None:
    """Compiles or loads every kernel, so that the first call does not wait for it."""
    noise = np.random.default_rng(0).integers(-9999, 9999, 4 * SAMPLE_RATE, np.int16)
    Call(profile, Policy()).push(noise, noise[::-1])
    call = Call(profile, Policy(speech_gate=False))
    speech = list(profile.extractor(speech_gate=False).whole(noise))
    call.claim(voiceprint_of(profile, speech))
    call.push(noise)
    Block(noise).with_noise_floor()
    stored = unpack([fingerprint_of(speech)])
    follow(speech[0].marks, stored, no_paths(stored))
