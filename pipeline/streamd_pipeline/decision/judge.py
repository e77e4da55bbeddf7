"""Accepts or rejects a claim, block by block. docs/decisions.md gives the rules in words."""

import math
from dataclasses import replace
from itertools import islice

from streamd_pipeline.decision.evidence import Anchor, Claim, Evidence
from streamd_pipeline.decision.guest import Guest
from streamd_pipeline.decision.state import Decision, Policy, Reason
from streamd_pipeline.decision.thresholds import Thresholds
from streamd_pipeline.decision.turn import Turn
from streamd_pipeline.listener import Heard
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.networks import CHUNK_BLOCKS
from streamd_pipeline.units import BLOCK_S

ACCEPT_S, _REJECT_S, _BROKEN_REJECT_S = 1.8, 1.3, 3.0
_CAUTION_NAT_S = 4.0
_LOOK_S = 45.0  # thresholds are calibrated for this much speech, and rise with each further stretch
# Short replies stray more than flowing speech, so against a claim they count as looks too.
_LOOK_REPLIES, _MOST_REPLY_LOOKS = 3, 20
# A faint voice may be the agent's echo, heard before the caller has spoken.
_FAINT_DB, _FAINT_REJECT_S, _LOUDER_DB = -36.0, 8.0, 15.0
_MOST_ANCHOR_NATS = 1.5
# Recent speech fails alone if it scores under the first, and the second under the whole turn.
_FAILING_NATS, _DROP_NATS, _CHECK_EVERY_S = 1.0, 4.0, 1.3
_NEAR_NATS, _EARLY_BLOCKS, _AUDIT_BLOCKS = 2.0, 4 * CHUNK_BLOCKS, 8 * CHUNK_BLOCKS
_LATE_STEP_BLOCKS, _SETTLED_STEP_BLOCKS = 2, 4


def caution(seconds: float) -> float:
    """The first looks stray most. Asking more of them lets the later ones decide on less."""
    return _CAUTION_NAT_S / seconds


class Judge:
    def __init__(
        self, profile: Profile, policy: Policy, thresholds: Thresholds | None = None
    ) -> None:
        self._profile = profile
        self.turn = Turn(profile)
        self._claim: Claim | None = None
        self._evidence: Evidence | None = None
        self._anchor: Anchor | None = None
        self._look_s = self._all_s = self._next_check_s = 0.0
        self._replies = 0
        self._present: Decision | None = None  # the last verdict on the present speaker
        self._previous: Decision | None = None  # and on the speaker before
        self.policy = policy
        self.thresholds = thresholds or Thresholds.of(profile.parts["thresholds"], policy)
        self.decision, self.llr = Decision.UNDECIDED, 0.0
        self.was_accepted = False
        self.speaker_changes = 0
        self.looks = 1
        """The tries at an accept since the last one: fresh starts, claims, stretches of speech."""

    @property
    def is_anchored(self) -> bool:
        return self._anchor is not None

    @property
    def reason(self) -> Reason:
        if self.decision is Decision.ACCEPT:
            return Reason.MATCH
        if self.decision is Decision.REJECT:
            return Reason.SPEAKER_CHANGED if self.was_accepted else Reason.MISMATCH
        return Reason.INCONCLUSIVE if self.for_claim > -math.inf else Reason.NOT_ENOUGH_SPEECH

    @property
    def for_claim(self) -> float:
        """What the accept threshold is held against. Each fresh look makes an accept harder."""
        if not self._rests_on(ACCEPT_S):
            return -math.inf
        return self.llr - self._caution - 1.5 * math.log(self.looks)

    @property
    def against_claim(self) -> float:
        """What the reject threshold is held against."""
        if not self._rests_on(_REJECT_S) or not self._rests_on(self._to_reject_s):
            return math.inf
        reply_looks = min(_MOST_REPLY_LOOKS, (self._replies / _LOOK_REPLIES) ** 1.5)
        looks = max(1, self._all_s / _LOOK_S, reply_looks)
        return self.llr + self._caution + math.log(looks)

    def claim(self, claim: Claim | None) -> None:
        """Scores the claim on what the present speaker has already said."""
        if self._claim:
            self._look_again()
        self._claim, self._anchor, self._present, self._previous = claim, None, None, None
        self.decision, self.llr, self.was_accepted = Decision.UNDECIDED, 0.0, False
        self._recount()
        self._judge()

    def demand(self, false_accept: float) -> None:
        """Raises the level for the rest of the call. An accept has to meet it, or is withdrawn."""
        if false_accept < self.policy.false_accept:
            self.policy = replace(self.policy, false_accept=false_accept)
            self.thresholds = Thresholds.of(self._profile.parts["thresholds"], self.policy)
            if self.decision is Decision.ACCEPT:
                self.decision = Decision.UNDECIDED
            self._judge()

    def hear(self, heard: Heard) -> None:
        is_first_word = self._present is None and self._outshouts_an_echo(heard)
        self.turn.add(heard)
        if is_first_word:
            self.turn.cut(1)
            self._recount()
        elif self._evidence:
            self._evidence.add(heard)
        self._all_s += heard.seconds
        self._replies += heard.seconds < BLOCK_S  # only the block before a pause is short
        if self._claim and self.decision is not Decision.ACCEPT:
            self._look_s += heard.seconds
            if self._look_s > _LOOK_S:
                self._look_again()
        # Late in a turn one more block changes little, unless it is a new voice's.
        blocks = self.turn.guest.blocks
        is_early = blocks <= (_EARLY_BLOCKS // 2 if self._is_settled else _EARLY_BLOCKS)
        step = _SETTLED_STEP_BLOCKS if self._is_settled else _LATE_STEP_BLOCKS
        self._judge(weigh=is_early or heard.seconds < BLOCK_S or not blocks % step)

    def finish(self) -> None:
        self._judge(last=True)

    def _judge(self, last: bool = False, weigh: bool = True) -> None:
        if weigh:
            self._weigh(last)
        while recent_blocks := self.turn.change(self._is_at_stake, self._fails_alone):
            self._start_afresh(recent_blocks)
            self._weigh(last)
        self._decide()

    def _outshouts_an_echo(self, heard: Heard) -> bool:
        loudest_db = max((block.peak_db for block in self.turn.speech), default=math.inf)
        return loudest_db < _FAINT_DB and heard.peak_db > loudest_db + _LOUDER_DB

    def _fails_alone(self, recent_blocks: int) -> bool:
        """Whether an accepted turn's latest blocks would be far from accepted on their own."""
        if self.decision is not Decision.ACCEPT or self._all_s < self._next_check_s:
            return False
        assert self._claim is not None
        self._next_check_s = self._all_s + _CHECK_EVERY_S
        recent = list(self.turn.speech)[-recent_blocks:]
        llr = Evidence(self._profile, self._claim, recent).llr(Guest(self._profile, recent).ask())
        return llr < min(_FAILING_NATS, self.llr - _DROP_NATS)

    def _start_afresh(self, recent_blocks: int) -> None:
        earlier = self.turn.cut(recent_blocks)
        if self._claim and self.decision is not Decision.ACCEPT:
            self._look_again()
        if self.decision is Decision.ACCEPT:
            self.decision = Decision.UNDECIDED
            # The block before the split may hold both voices.
            if len(earlier) > 3 and not (self._anchor and self._anchor.is_full):
                self._anchor = Anchor(self._profile, earlier[:-1])
        self._present, self._previous = None, self._present or self._previous
        self._recount()

    def _recount(self) -> None:
        """Builds the evidence anew, after the claim or the turn has changed."""
        claim = self._claim
        self._evidence = Evidence(self._profile, claim, self.turn.speech) if claim else None

    def _look_again(self) -> None:
        self.looks, self._look_s = self.looks + 1, 0

    def _weigh(self, last: bool) -> None:
        evidence, guest = self._evidence, self.turn.guest
        if evidence and guest.unasked_blocks and self._needs_guest(guest, last):
            guest.ask()
        llr = 0.0
        if evidence and evidence.blocks and guest.is_ready:
            inputs = evidence.inputs(guest, self._anchor)
            llr = self._profile.identity.llr(inputs)
            if self._anchor:
                # Anyone on the same line sounds like the anchor, so it adds only so much in favour.
                llr = min(self._profile.anchored.llr(inputs), max(0, llr + _MOST_ANCHOR_NATS))
        if not math.isfinite(llr):
            raise FloatingPointError("the evidence is not a finite number")
        self.llr = llr

    def _needs_guest(self, guest: Guest, last: bool) -> bool:
        """The costly network is asked while its answer can change the decision, and to audit."""
        unasked = guest.unasked_blocks
        if not guest.is_ready:
            return unasked >= (1 if last else 3 if self.was_accepted else 4)
        if self._is_settled and guest.blocks > CHUNK_BLOCKS:
            return unasked >= _AUDIT_BLOCKS
        if last or guest.blocks == CHUNK_BLOCKS:
            return True
        if guest.blocks < CHUNK_BLOCKS:  # after a takeover every half second counts
            return self.was_accepted and self.decision is Decision.UNDECIDED
        is_open = self.decision is Decision.UNDECIDED
        is_near = is_open and self.for_claim > self._to_accept - _NEAR_NATS
        if guest.blocks > _EARLY_BLOCKS:
            is_near |= is_open and self.against_claim < self._to_reject + _NEAR_NATS
            return unasked >= (1 if is_near else 2 if is_open else 3) * CHUNK_BLOCKS
        return unasked >= (CHUNK_BLOCKS // 2 if is_near else CHUNK_BLOCKS)

    def _decide(self) -> None:
        """An accept stays while the evidence holds up, and a reject until it turns positive."""
        to_keep = max(self._to_accept - 3, self._to_accept / 3)
        if self.decision is Decision.ACCEPT and self.llr >= to_keep:
            return
        if self.for_claim >= self._to_accept:
            self.decision, self.was_accepted = Decision.ACCEPT, True
            self.looks, self._look_s = 1, 0
        elif self.against_claim <= self._to_reject:
            self.decision = Decision.REJECT
        else:
            if self.decision is Decision.ACCEPT or self.llr > 0:
                self.decision = Decision.UNDECIDED
            return
        if self._present is None and self._previous not in (None, self.decision):
            self.speaker_changes += 1
        self._present = self.decision

    @property
    def _is_settled(self) -> bool:
        if self.decision is Decision.ACCEPT:
            return self.llr >= self._to_accept + 1
        return self.llr < self._to_reject - 2

    @property
    def _is_at_stake(self) -> bool:
        return bool(self._present or self._previous or self.for_claim >= self._to_accept)

    @property
    def _caution(self) -> float:
        assert self._evidence is not None
        return caution(self._evidence.seconds)

    @property
    def _to_accept(self) -> float:
        return self.thresholds.accept_again if self._anchor else self.thresholds.accept

    @property
    def _to_reject(self) -> float:
        return self.thresholds.reject_after_accept if self._anchor else self.thresholds.reject

    def _rests_on(self, seconds: float) -> bool:
        evidence = self._evidence
        return bool(evidence and self.turn.guest.is_ready and evidence.seconds >= seconds)

    @property
    def _to_reject_s(self) -> float:
        """Speech that is faint, or pieced together from short replies, misleads more often."""
        assert self._evidence is not None
        if self._evidence.peak_db < _FAINT_DB:
            return _FAINT_REJECT_S
        is_broken = any(heard.seconds < BLOCK_S for heard in islice(self.turn.speech, 8))
        return _BROKEN_REJECT_S if is_broken else _REJECT_S
