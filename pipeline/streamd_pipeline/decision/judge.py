"""Accepts or rejects a claim, block by block. docs/decisions.md gives the rules in words."""

import math
from collections import deque
from dataclasses import replace

from streamd_pipeline.decision.evidence import MEMORY_BLOCKS, Anchor, Claim, Evidence
from streamd_pipeline.decision.state import Decision, Policy, Reason
from streamd_pipeline.decision.thresholds import Thresholds
from streamd_pipeline.listener import Heard
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.networks import CHUNK_BLOCKS
from streamd_pipeline.units import Floats

# Evidence of a change, in nats. Until there is a verdict to withdraw, it takes more.
_SUSPECTED, _CERTAIN = 3.0, 8.0
_SAME_VOICE, _DOUBT_BLOCKS = -2.0, 10

_ACCEPT_S, _REJECT_S = 1.8, 1.3
# A faint voice may be the agent's echo, heard before the caller has spoken.
_FAINT_DB, _FAINT_REJECT_S = -42.0, 8.0
_LOOK_S = 45.0
"""Thresholds are calibrated for this much speech, and rise with each further stretch."""

_SETTLED_NATS = 3.0
_AUDIT_BLOCKS = 6 * CHUNK_BLOCKS


class Judge:
    def __init__(
        self, profile: Profile, policy: Policy, thresholds: Thresholds | None = None
    ) -> None:
        self._profile = profile
        self._speech: deque[Heard] = deque(maxlen=MEMORY_BLOCKS)  # the present speaker's
        self._rows: deque[Floats] = deque(maxlen=MEMORY_BLOCKS)
        self._claim: Claim | None = None
        self._evidence: Evidence | None = None
        self._anchor: Anchor | None = None
        self._blocks_in_doubt: int | None = None
        self._looks = self._all_looks = 0.0
        self._present: Decision | None = None  # the last verdict on the present speaker
        self._previous: Decision | None = None  # and on the speaker before
        self.policy = policy
        self.thresholds = thresholds or Thresholds.of(profile.parts["thresholds"], policy)
        self.decision, self.llr = Decision.UNDECIDED, 0.0
        self.was_accepted = False
        self.speaker_changes = 0

    @property
    def in_doubt(self) -> bool:
        """Whether someone else may have taken the phone during a silence or a hold."""
        return self._blocks_in_doubt is not None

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
        if not self._rests_on(_ACCEPT_S):
            return -math.inf
        return self.llr - 1.5 * math.log(max(1, self._looks))

    @property
    def against_claim(self) -> float:
        """What the reject threshold is held against."""
        if not self._rests_on(_REJECT_S) or (
            self._is_faint and not self._rests_on(_FAINT_REJECT_S)
        ):
            return math.inf
        return self.llr + math.log(max(1, self._all_looks))

    def claim(self, claim: Claim | None) -> None:
        """Scores the claim on what the present speaker has already said."""
        if self._claim:
            self._looks = max(1, self._looks) + 1
        self._claim, self._anchor, self._present, self._previous = claim, None, None, None
        self.decision, self.llr, self.was_accepted = Decision.UNDECIDED, 0.0, False
        self._evidence = Evidence(self._profile, claim, self._speech) if claim else None
        self._judge()

    def demand(self, false_accept: float) -> None:
        """Raises the level for the rest of the call. An accept has to meet it, or is withdrawn."""
        if false_accept < self.policy.false_accept:
            self.policy = replace(self.policy, false_accept=false_accept)
            self.thresholds = Thresholds.of(self._profile.parts["thresholds"], self.policy)
            if self.decision is Decision.ACCEPT:
                self.decision = Decision.UNDECIDED
            self._judge()

    def doubt(self) -> None:
        if self._speech:
            self._blocks_in_doubt = self._blocks_in_doubt or 0

    def hear(self, heard: Heard) -> None:
        self._speech.append(heard)
        self._rows.append(self._profile.changes.row(heard))
        self._all_looks += heard.seconds / _LOOK_S
        if self.decision is not Decision.ACCEPT:
            self._looks += heard.seconds / _LOOK_S
        if self._blocks_in_doubt is not None:
            self._blocks_in_doubt += 1
        if self._evidence:
            self._evidence.add(heard)
        self._judge()

    def finish(self) -> None:
        self._judge(last=True)

    def _judge(self, last: bool = False) -> None:
        self._weigh(last)
        while recent_blocks := self._change():
            self._start_afresh(recent_blocks)
            self._weigh(last)
        self._decide()

    def _change(self) -> int:
        """How many of the latest blocks seem to be a new voice."""
        if len(self._rows) < 2:
            return 0
        llrs = self._profile.changes.llrs(self._rows)
        at_stake = self._present or self._previous or self.for_claim >= self.thresholds.accept
        splits = llrs[1:-1]  # one block alone is too little to go by
        if len(splits) and splits.max() > (_SUSPECTED if at_stake else _CERTAIN):
            return int(splits.argmax()) + 2
        if self._blocks_in_doubt:
            if llrs[self._blocks_in_doubt - 1] < _SAME_VOICE:
                self._blocks_in_doubt = None
            elif self._blocks_in_doubt >= _DOUBT_BLOCKS:
                return self._blocks_in_doubt
        return 0

    def _start_afresh(self, recent_blocks: int) -> None:
        self._rows = deque(list(self._rows)[-recent_blocks:], MEMORY_BLOCKS)
        earlier = [self._speech.popleft() for _ in range(len(self._speech) - recent_blocks)]
        if self.decision is Decision.ACCEPT:
            self.decision = Decision.UNDECIDED
            # The block before the split may hold both voices.
            if len(earlier) > 3 and not (self._anchor and self._anchor.is_full):
                self._anchor = Anchor(self._profile, earlier[:-1])
        self._present, self._previous = None, self._present or self._previous
        self._looks = max(1, self._looks) + 1
        if self._blocks_in_doubt is not None and recent_blocks <= self._blocks_in_doubt:
            self._blocks_in_doubt = None
        if self._claim:
            self._evidence = Evidence(self._profile, self._claim, self._speech)

    def _weigh(self, last: bool) -> None:
        evidence = self._evidence
        if evidence and "guest" in self._profile.scorers and self._needs_guest(evidence, last):
            evidence.ask_guest()
        llr = 0.0
        if evidence and evidence.is_scorable:
            fusion = self._profile.anchored if self._anchor else self._profile.identity
            llr = fusion.llr(evidence.inputs(self._anchor))
        if not math.isfinite(llr):
            raise FloatingPointError("the evidence is not a finite number")
        self.llr = llr

    def _needs_guest(self, evidence: Evidence, last: bool) -> bool:
        """The costly network is asked while its answer can change the decision, and to audit."""
        unasked = evidence.unasked_blocks
        if not evidence.is_scorable:
            return unasked >= (1 if last else 3 if self.was_accepted else 4)
        if self.decision is Decision.ACCEPT:
            is_settled = self.llr > self.thresholds.accept + _SETTLED_NATS
        else:
            is_settled = self.llr < self.thresholds.reject - _SETTLED_NATS
        if is_settled and evidence.blocks > CHUNK_BLOCKS:
            return unasked >= _AUDIT_BLOCKS
        if last or evidence.blocks == CHUNK_BLOCKS:
            return unasked > 0
        if evidence.blocks < CHUNK_BLOCKS:  # after a takeover every half second counts
            return unasked > 0 and self.was_accepted and self.decision is Decision.UNDECIDED
        return unasked >= CHUNK_BLOCKS

    def _decide(self) -> None:
        limits = self.thresholds
        if self.decision is Decision.ACCEPT and self.llr >= max(
            limits.accept - 3, limits.accept / 3
        ):
            return
        if self.for_claim >= limits.accept:
            self.decision, self.was_accepted, self._looks = Decision.ACCEPT, True, 0
        elif self.against_claim <= (limits.reject_after_accept if self._anchor else limits.reject):
            self.decision = Decision.REJECT
        else:
            if self.decision is Decision.ACCEPT or self.llr > 0:
                self.decision = Decision.UNDECIDED
            return
        if self._present is None and self._previous not in (None, self.decision):
            self.speaker_changes += 1
        self._present = self.decision

    def _rests_on(self, seconds: float) -> bool:
        evidence = self._evidence
        return bool(evidence and evidence.is_scorable and evidence.seconds >= seconds)

    @property
    def _is_faint(self) -> bool:
        return bool(self._evidence and self._evidence.peak_db < _FAINT_DB)
