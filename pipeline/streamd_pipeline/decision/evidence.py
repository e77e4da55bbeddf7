"""Identity: what one speaker's speech says about one claim."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise, starmap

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
        self._folded = {k: reference for k, reference in claim.references.items() if k != "guest"}
        self._places: dict[str, slice] = {}
        self._rows: deque[Floats] = deque()
        self._total: Floats = np.zeros(0)  # in double precision, so that hours do not drift
        self._all_s = self._new_s = 0.0
        self.blocks = 0
        self.seconds = self.peak_db = self._contrast = 0.0
        """`seconds` is how much speech the scores rest on. Repeats do not count."""
        for heard in speech:
            self.add(heard)

    def add(self, heard: Heard) -> None:
        seconds = heard.seconds
        parts = [reference.fold(heard.observations[k]) for k, reference in self._folded.items()]
        conditions = seconds, seconds * heard.contrast, seconds * heard.peak_db
        row = np.concatenate([*parts, conditions], dtype=np.float32)
        if not self.blocks:
            edges = pairwise(accumulate(map(len, parts), initial=0))
            self._places = dict(zip(self._folded, starmap(slice, edges), strict=True))
            self._total = np.zeros(len(row))
        self.blocks += 1
        self._rows.append(row)
        self._total += row
        if len(self._rows) > MEMORY_BLOCKS:
            self._total -= self._rows.popleft()
        if not 0 < heard.repeats_s <= self._all_s + seconds:
            self._new_s += seconds
        self._all_s += seconds
        held_s, contrast, peak_db = self._total[-3:].tolist()
        self.seconds = min(self._new_s, held_s)
        self._contrast, self.peak_db = contrast / held_s, peak_db / held_s

    def llr(self, guest: Guest) -> float:
        return self._profile.identity.llr(self.inputs(guest))

    def inputs(self, guest: Guest, anchor: Anchor | None = None) -> Scores:
        """Every score and condition that a fusion may weigh."""
        total, seconds = self._total.astype(np.float32), self.seconds
        sums = {name: total[place] for name, place in self._places.items()}
        contrasts = self._contrast, self._claim.contrast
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
            inputs["anchor_mean_cepstrum"], inputs["anchor_histogram"] = apart
        for name in [name for name in inputs if name.endswith(FUSED)]:
            inputs[f"{name}_apart"] = math.log(inputs[name] + 1e-3)
        return inputs


def _scores(references: Mapping[str, Reference], sums: Mapping[str, Floats]) -> Scores:
    scores: Scores = {}
    for name, reference in references.items():
        scores |= reference.scores(sums[name])
    return scores


def _shortness(seconds: float) -> float:
    return 1 / (seconds + 2)
