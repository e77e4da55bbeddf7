"""A voiceprint that is ready to score against, and the inputs that it gives a fusion."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from streamd_pipeline.scoring.scorer import Scorer, Scores
from streamd_pipeline.scoring.speech import SpeechBlock, Sums
from streamd_pipeline.units import Arrays

Voiceprint = Mapping[str, Arrays]
"""One part for each scorer, by the fingerprint of the model that made it, and `CONDITIONS`."""

CONDITIONS = "conditions"
OFFSET = "offset_nats"
"""The one input that is added to the ratio as it is."""
CONDITION_INPUTS = (
    "shortness",
    "enrolled_shortness",
    "least_contrast",
    "unequal_contrast",
    "unusable",
)
"""What every fusion weighs beside the scores."""


class Claim:
    def __init__(
        self, scorers: Mapping[str, Scorer], voiceprint: Voiceprint, offset_nats: float = 0
    ) -> None:
        self._offset_nats = offset_nats + float(voiceprint[CONDITIONS].get(OFFSET, 0))
        self._references = {
            name: scorer.reference(voiceprint[scorer.fingerprint])
            for name, scorer in scorers.items()
        }
        self._shortness = shortness(float(voiceprint[CONDITIONS]["seconds"]))
        self._contrast = float(voiceprint[CONDITIONS]["contrast"])

    @classmethod
    def of_sums(cls, scorers: Mapping[str, Scorer], sums: Sums) -> Self:
        """To compare one voice of a call with another."""
        claim = cls(scorers, as_voiceprint(scorers, sums))
        if sums.embedded_s:  # the best scorer may have heard only a part
            claim._shortness = shortness(sums.embedded_s)
        return claim

    def inputs(self, sums: Sums, latest: Sequence[SpeechBlock] = ()) -> Scores:
        contrast = sums.contrast
        inputs = {
            "shortness": shortness(sums.new_seconds),
            "enrolled_shortness": self._shortness,
            "least_contrast": min(contrast, self._contrast),
            "unequal_contrast": abs(contrast - self._contrast),
            "large_shortness": shortness(min(sums.new_seconds, sums.embedded_s)),
            "unusable": sums.unusable_nats,
            OFFSET: self._offset_nats,
        }
        for name, reference in self._references.items():
            observations = [block.observations[name] for block in latest] if latest else ()
            inputs |= reference.scores(sums.parts[name], observations)
        return inputs


def as_voiceprint(scorers: Mapping[str, Scorer], sums: Sums) -> Voiceprint:
    parts = {s.fingerprint: s.enrol_sums(sums.parts[name]) for name, s in scorers.items()}
    return parts | conditions_of(sums)


def as_sums(scorers: Mapping[str, Scorer], *voiceprints: Voiceprint) -> Sums:
    """As if all their speech had been said on one call."""
    total = Sums(scorers)
    for voiceprint in voiceprints:
        parts = {name: s.sums_from(voiceprint[s.fingerprint]) for name, s in scorers.items()}
        seconds, contrast = (float(voiceprint[CONDITIONS][n]) for n in ("seconds", "contrast"))
        total.add_sums(Sums.from_parts(scorers, parts, seconds, contrast))
    return total


def conditions_of(sums: Sums) -> dict[str, Arrays]:
    return {CONDITIONS: {"seconds": np.array(sums.seconds), "contrast": np.array(sums.contrast)}}


def shortness(seconds: float) -> float:
    """Goes about as a score's variance does, and stays finite for no speech."""
    return 1 / (seconds + 2)
