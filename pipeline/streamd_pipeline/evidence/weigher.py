"""From blocks of speech to the evidence that the claimed person has the phone."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from streamd_pipeline.decision.verdict import Evidence
from streamd_pipeline.evidence.anchor import Anchor, blend
from streamd_pipeline.evidence.effort import should_embed, should_score
from streamd_pipeline.evidence.gallery import Gallery, Probe
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.claim import Claim
from streamd_pipeline.scoring.scorer import Scores
from streamd_pipeline.scoring.speech import SpeechBlock, Sums, sums_of
from streamd_pipeline.units import BLOCK_S, CHUNK_BLOCKS
from streamd_pipeline.voices.floor import Floor
from streamd_pipeline.voices.voice import Voice

_ANCHOR_CHUNKS = 3  # a voice that soon matched has hardly been heard by the large network
_ANCHOR_WORTH_S = CHUNK_BLOCKS * BLOCK_S  # a voice like the anchor has that speech behind it too
_CHUNK_S = (CHUNK_BLOCKS - 0.5) * BLOCK_S


class _Score(NamedTuple):
    """One voice against the claim, when it was last worked out."""

    llr: float
    is_anchored: bool
    holder: str | None
    """The one that the voice is most like."""
    own_llrs: Mapping[str | None, float]
    """Against each holder's voiceprint alone."""
    new_seconds: float
    spoken_s: float


class Weigher:
    def __init__(self, profile: Profile) -> None:
        self._profile, self._tuning = profile, profile.tuning
        self.tracker = profile.tracker()
        self.floor = Floor(self.tracker, profile.tuning)
        self._holders: Mapping[str | None, Claim] = {}
        self._agents: Gallery | None = None
        self._own_agents: frozenset[str] = frozenset()
        self._scores: dict[Voice, _Score] = {}
        self._anchors: dict[tuple[Voice, float], Anchor] = {}
        self.unjudged_llr = 0.0
        """Of the only voice, if the call ended while it might be echo. It decides nothing."""
        self.earlier_looks = 0.0
        """Those of earlier claims, of voices since forgotten, and of the call's earlier streams."""
        self.is_hurried = False

    @property
    def spent_looks(self) -> float:
        """Each voice that is held against a voiceprint in vain is one, and a long one several."""
        return self.earlier_looks + sum(map(self._spent_on, self._scores))

    @property
    def evidence(self) -> Evidence | None:
        caller = self.floor.caller
        if not caller or caller not in self._scores or caller.sums.fault is not None:
            return None
        score = self._scores[caller]
        looks = self.spent_looks - self._spent_on(caller) + self._looks_at(caller)
        seconds = score.new_seconds + (score.is_anchored and score.llr > 0) * _ANCHOR_WORTH_S
        return Evidence(score.llr, seconds, looks, score.is_anchored, score.holder)

    def claim(
        self, holders: Mapping[str | None, Claim], own_agents: frozenset[str] = frozenset()
    ) -> None:
        """It is scored on all that the caller has already said. `own_agents` may speak for it."""
        self.earlier_looks, self._scores = self.spent_looks, {}
        self._holders, self._own_agents = holders, own_agents
        self._reconsider()

    def set_agents(self, agents: Gallery) -> None:
        self._agents = agents
        self._reconsider()

    def add(self, block: SpeechBlock, start_s: float) -> None:
        self.tracker.add(block, start_s)
        self.floor.update()
        for voice, score in list(self._scores.items()):
            if voice not in self.tracker.voices:  # merged into another, or else forgotten
                self.earlier_looks += self._spent_on(voice) if voice.spoken_s > 0 else 0
                del self._scores[voice]
            elif voice.spoken_s < score.spoken_s:  # some of what was scored was another voice's
                del self._scores[voice]
                self._weigh(voice, is_last=not voice.sums.is_scorable)
        if (voice := self.tracker.voices[-1]).echo_nats <= self._tuning.doubt_nats:
            self._weigh(voice, is_last=False)

    def finish(self) -> None:
        if self.floor.caller:
            self._weigh(self.floor.caller, is_last=True)
        elif (voice := self.floor.speaking) and voice.agent_nats < 0:
            self._weigh(voice, is_last=True)
            if voice in self._scores and voice.agent_nats < 0:
                self.unjudged_llr = self._scores[voice].llr

    def is_left_alone(self, voice: Voice) -> bool:
        """Whether the large network has no time for a voice, since it is past doubt."""
        if not self.is_hurried or voice is not self.floor.caller or voice not in self._scores:
            return False
        is_sure = max(self._scores[voice].own_llrs.values()) >= self._tuning.sure_nats
        return is_sure and voice.sums.embedded_s >= _CHUNK_S

    def may_be_claimed(self, voice: Voice) -> bool:
        """Not if it is echo, unusable, a known agent or probably someone else."""
        if voice.echo_nats > self._tuning.doubt_nats or voice.sums.fault is not None:
            return False
        llr = self._llr_of(voice.sums, self.tracker.speech_of(voice))
        return llr > -self._tuning.even_nats and self._agent_nats(voice, llr) < 0

    def llr_alone(self, speech: Sequence[SpeechBlock]) -> float:
        """Of these blocks, as if nothing else had been said."""
        return self._llr_of(sums_of(self._profile.scorers, speech), speech)

    def _llr_of(self, sums: Sums, speech: Sequence[SpeechBlock]) -> float:
        """Against the holder that it is most like; 0 if there is no telling."""
        matcher = self._profile.matcher
        scores = (matcher.inputs(claim, sums, speech) for claim in self._holders.values())
        return max((matcher.llr(inputs) for inputs in scores if inputs), default=0)

    def own_match(self, voice: Voice) -> tuple[str | None, float] | None:
        """The holder that a scored voice is most like by now, and the ratio without any anchor."""
        if voice not in self._scores or voice.sums.fault is not None:
            return None
        self._score(voice)
        return max(self._scores[voice].own_llrs.items(), key=lambda pair: pair[1])

    def _reconsider(self) -> None:
        """The caller may now be an agent, and so may the voice that had the phone before."""
        for voice in self.tracker.voices:
            voice.agent_nats = -math.inf
        self.floor.update()
        for voice in reversed(self.tracker.voices):
            if voice is self.floor.caller:
                self._weigh(voice, is_last=True)

    def _weigh(self, voice: Voice, is_last: bool) -> None:
        """`is_last` if no more speech may come before the answer is needed."""
        if not self._holders or voice.sums.fault is not None:
            return
        last, tuning = self._scores.get(voice), self._tuning
        llr = last.llr if last else None
        unheard_s = voice.spoken_s - voice.embedded_at_s
        is_urgent = any(other is not voice and s.llr > 0 for other, s in self._scores.items())
        wants_embedding = should_embed(voice.sums.embedded_s, unheard_s, llr, is_urgent, tuning)
        wants_embedding = wants_embedding and not self.is_left_alone(voice)
        if last and self.tracker.change.nats > tuning.doubt_nats:
            wants_embedding = False  # the latest blocks may be two people's
        if is_last:
            wants_embedding = abs(llr or 0) < tuning.sure_nats or voice.sums.embedded_s < _CHUNK_S
        is_embedded = wants_embedding and self.tracker.embed(voice)
        if (
            is_embedded
            or is_last
            or not last
            or should_score(last.new_seconds, voice.spoken_s - last.spoken_s, last.llr, tuning)
        ):
            self._score(voice)

    def _score(self, voice: Voice) -> None:
        matcher, speech = self._profile.matcher, self.tracker.speech_of(voice)
        own_llrs, llrs = {}, {}
        for holder, claim in self._holders.items():
            if not (inputs := matcher.inputs(claim, voice.sums, speech)):
                return
            own_llrs[holder] = matcher.llr(inputs)
            llrs[holder] = self._anchored(voice, holder, inputs, own_llrs[holder])
        best = max(llrs, key=lambda holder: llrs[holder][0])
        llr, is_anchored = llrs[best]
        self._scores[voice] = _Score(
            llr, is_anchored, best, own_llrs, voice.sums.new_seconds, voice.spoken_s
        )
        if self._agents:
            voice.agent_nats = self._agent_nats(voice, llr)
            self.floor.update()

    def _agent_nats(self, voice: Voice, llr: float) -> float:
        if not self._agents:
            return -math.inf
        probe = Probe(self._profile, voice.sums, self.tracker.speech_of(voice))
        agent_llr = self._agents.any_of(probe, self._own_agents)
        # A customer who is only somewhat like an agent is still the customer.
        return agent_llr - min(max(0, llr), self._tuning.even_nats)

    def _anchored(
        self, voice: Voice, holder: str | None, inputs: Scores, own_llr: float
    ) -> tuple[float, bool]:
        """The ratio, with the help of the call's other voice that is most like this holder."""
        fusion, scores = self._profile.matcher.anchored, self._scores
        others = [v for v in scores if v is not voice and v.sums.is_scorable and v.agent_nats < 0]
        best = max(others, key=lambda other: scores[other].own_llrs[holder], default=None)
        if not fusion or not best or (anchor_llr := scores[best].own_llrs[holder]) <= 0:
            return own_llr, False
        if (key := (best, best.spoken_s)) not in self._anchors:
            self.tracker.embed(best, _ANCHOR_CHUNKS)
            self._anchors = {key: Anchor(self._profile, best.sums, best.traits)}
        anchored = fusion.llr(self._anchors[key].inputs(inputs, voice.sums, voice.traits))
        even_nats = self._tuning.even_nats
        return blend(own_llr, anchored, anchor_llr, even_nats), anchor_llr > even_nats

    def _looks_at(self, voice: Voice) -> float:
        return len(self._holders) * max(1, self._scores[voice].spoken_s / self._tuning.look_s)

    def _spent_on(self, voice: Voice) -> float:
        """An agent has used up no chance of a wrong verdict, and nor has a voice that matched."""
        has_matched = max(self._scores[voice].own_llrs.values()) > self._tuning.even_nats
        return 0 if has_matched or voice.agent_nats >= 0 else self._looks_at(voice)
