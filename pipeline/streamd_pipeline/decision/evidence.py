"""Identity: what one speaker's speech says about one claim."""

import math
from collections import deque
from collections.abc import Mapping, Sequence

import numpy as np

from streamd_pipeline.decision.guest import Guest
from streamd_pipeline.enrolment import CONDITIONS, Voiceprint
from streamd_pipeline.listener import Heard
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.networks import CHUNK_BLOCKS
from streamd_pipeline.scoring.scorer import Reference, Scores
from streamd_pipeline.scoring.thevenaz import FUSED, distances
from streamd_pipeline.units import MEMORY_BLOCKS, Floats

_ANCHOR_BLOCKS = 4 * CHUNK_BLOCKS


class Claim:
    """A voiceprint, ready to score against."""

    def __init__(self, profile: Profile, voiceprint: Voiceprint) -> None:
        self.references = {
            name: scorer.reference(voiceprint[scorer.fingerprint])
            for name, scorer in profile.scorers.items()
        }
        self.shortness = _shortness(float(voiceprint[CONDITIONS]["seconds"]))
        self.contrast = float(voiceprint[CONDITIONS]["contrast"])


class Anchor:
    """Speech accepted earlier in the call: a second voiceprint, from the same day."""

    def __init__(self, profile: Profile, speech: Sequence[Heard]) -> None:
        speech = speech[-_ANCHOR_BLOCKS:]
        self.is_full = len(speech) >= _ANCHOR_BLOCKS // 2
        self.shortness = _shortness(sum(heard.seconds for heard in speech))
        self.lpc_sums = np.sum([heard.observations["lpc"].sums for heard in speech], axis=0)
        self.references: dict[str, Reference] = {}
        for name in profile.networks:
            scorer = profile.scorers[name]
            enrolled = scorer.enrol([heard.observations[name] for heard in speech])
            self.references[name] = scorer.reference(enrolled)


class Evidence:
    """Running sums over the last `MEMORY_BLOCKS` of one speaker."""

    def __init__(self, profile: Profile, claim: Claim, speech: Sequence[Heard] = ()) -> None:
        self._profile, self._claim = profile, claim
        self._sums = {name: _Window() for name in claim.references if name != "guest"}
        self._totals = _Window()
        self._all_s = self._new_s = 0.0
        self.blocks = 0
        for heard in speech:
            self.add(heard)

    @property
    def seconds(self) -> float:
        """How much speech the scores rest on. Repeats do not count."""
        return min(self._new_s, float(self._totals.total[0])) if self.blocks else 0.0

    @property
    def peak_db(self) -> float:
        return float(self._totals.total[2] / self._totals.total[0])

    def add(self, heard: Heard) -> None:
        self.blocks += 1
        if not 0 < heard.repeats_s <= self._all_s + heard.seconds:
            self._new_s += heard.seconds
        self._all_s += heard.seconds
        self._totals.add(heard.seconds * np.array([1, heard.contrast, heard.peak_db]))
        for name, window in self._sums.items():
            window.add(self._claim.references[name].fold(heard.observations[name]))

    def llr(self, guest: Guest) -> float:
        return self._profile.identity.llr(self.inputs(guest))

    def inputs(self, guest: Guest, anchor: Anchor | None = None) -> Scores:
        """Every score and condition that a fusion may weigh."""
        sums = {name: window.total for name, window in self._sums.items()}
        totals, seconds = self._totals.total, self.seconds
        contrasts = float(totals[1] / totals[0]), self._claim.contrast
        inputs = {
            "shortness": _shortness(seconds),
            "enrolled_shortness": self._claim.shortness,
            "least_contrast": min(contrasts),
            "unequal_contrast": max(contrasts) - min(contrasts),
        }
        if "guest" in self._claim.references:
            sums["guest"] = guest.embedding
            inputs["guest_shortness"] = _shortness(min(seconds, guest.seconds))
        inputs |= _scores(self._claim.references, sums)
        if fisher := self._profile.parts.get("fisher"):
            inputs["fisher"] = float(fisher["weights"] @ [inputs[name] for name in FUSED])
        if anchor:
            inputs["anchor_shortness"] = anchor.shortness
            inputs |= {f"anchor_{k}": v for k, v in _scores(anchor.references, sums).items()}
            apart = distances(sums["lpc"][: len(anchor.lpc_sums)], anchor.lpc_sums)
            inputs["anchor_mean_cepstrum"], inputs["anchor_histogram"] = map(float, apart)
        for name in [name for name in inputs if name.endswith(FUSED)]:
            inputs[f"{name}_apart"] = math.log(inputs[name] + 1e-3)
        return inputs


class _Window:
    """The sum of the last `MEMORY_BLOCKS` vectors."""

    def __init__(self) -> None:
        self._vectors: deque[Floats] = deque()
        self._total: Floats = np.zeros(1)  # in double precision, so that hours do not drift

    @property
    def total(self) -> Floats:
        return self._total.astype(np.float32)

    def add(self, vector: Floats) -> None:
        self._vectors.append(vector)
        self._total = self._total + vector
        if len(self._vectors) > MEMORY_BLOCKS:
            self._total -= self._vectors.popleft()


def _scores(references: Mapping[str, Reference], sums: Mapping[str, Floats]) -> Scores:
    scores: Scores = {}
    for name, reference in references.items():
        scores |= reference.scores(sums[name])
    return scores


def _shortness(seconds: float) -> float:
    return 1 / (seconds + 2)
