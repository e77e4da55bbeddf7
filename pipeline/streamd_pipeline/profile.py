"""A profile: the models that every call shares, with their calibration."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from streamd_pipeline.decision.state import Policy
from streamd_pipeline.decision.thresholds import Thresholds, level
from streamd_pipeline.frontend.detector import Detector
from streamd_pipeline.scoring.backend import Backend
from streamd_pipeline.scoring.claim import Claim, Voiceprint
from streamd_pipeline.scoring.extractor import Extractor
from streamd_pipeline.scoring.fusion import Fusion
from streamd_pipeline.scoring.gmm import Gmm
from streamd_pipeline.scoring.matching import Matcher
from streamd_pipeline.scoring.networks import Embedder
from streamd_pipeline.scoring.residual import WithResidual
from streamd_pipeline.scoring.scorer import Scorer, fingerprint
from streamd_pipeline.scoring.site import Site
from streamd_pipeline.scoring.thevenaz import Thevenaz
from streamd_pipeline.tuning import Tuning
from streamd_pipeline.units import Arrays
from streamd_pipeline.voices.comparison import Comparer
from streamd_pipeline.voices.tracker import Tracker

Parts = Mapping[str, Arrays]
"""All that training and calibration fitted. docs/models.md lists the parts."""


@dataclass(frozen=True, eq=False)
class Profile:
    """Each piece is built when first used, so calibration can work with one that lacks some."""

    name: str
    parts: Parts
    detector: Detector
    networks: Mapping[str, Embedder]
    """By name, in the profiles that have any."""
    site: Site = field(default_factory=Site)

    def at(self, site: Site) -> Self:
        """The same at a site. The two share their pieces, so this is quick."""
        _ = self.scorers, self.matcher, self.version
        object.__setattr__(twin := copy(self), "site", site)
        return twin

    def claim(self, voiceprint: Voiceprint) -> Claim:
        scorers = dict(self.scorers)
        for name, cohort in self.site.cohorts.items():
            if isinstance(network := scorers[name], Embedder):
                scorers[name] = network.using(network.backend, cohort)
        return Claim(scorers, voiceprint, self.site.offset_nats)

    def accept_level(self, share: float) -> float:
        """The threshold that this share of impostors' calls pass."""
        return level(self.parts["thresholds"]["accept"], share) + self.site.accept_nats

    def thresholds(self, policy: Policy) -> Thresholds:
        usual = Thresholds.of(self.parts["thresholds"], policy)
        further = self.site.reject_nats
        accept = self.accept_level(policy.false_accept)
        return Thresholds(accept, usual.reject - further, usual.reject_anchored - further)

    @property
    def calibration(self) -> str:
        return self.site.named(self.version)

    @cached_property
    def scorers(self) -> Mapping[str, Scorer]:
        lpc = WithResidual if self.name == "cepstral" else Thevenaz
        scorers: list[Scorer] = [lpc(self.parts[Thevenaz.name])]
        if Gmm.name in self.parts:
            scorers.append(Gmm(self.parts[Gmm.name], self.parts.get("gmm_backend")))
        for name, network in self.networks.items():
            fitted = self.parts.get(f"{name}_backend")
            scorers.append(network.using(Backend(name, fitted)) if fitted else network)
        return {scorer.name: scorer for scorer in scorers}

    @cached_property
    def version(self) -> str:
        """Names the models and their calibration."""
        arrays = (array for part in self.parts.values() for array in part.values())
        return fingerprint(self.name, *(array.tobytes() for array in arrays))

    @property
    def best(self) -> Scorer:
        """The scorer that tells voices apart best."""
        return max(self.scorers.values(), key=lambda scorer: scorer.rank)

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.parts)

    @cached_property
    def comparer(self) -> Comparer:
        return Comparer(self.parts["traits"], self.parts.get("change"))

    @cached_property
    def tuning(self) -> Tuning:
        return Tuning.of(self.parts["tuning"])

    def extractor(self, speech_gate: bool = True, is_call: bool = False) -> Extractor:
        return Extractor(self.scorers, self.detector if speech_gate else None, is_call)

    @cached_property
    def closer_look(self) -> Fusion | None:
        return Fusion(self.parts["closer_look"]) if "closer_look" in self.parts else None

    def tracker(self) -> Tracker:
        return Tracker(self.scorers, self.comparer, self.closer_look, self.tuning)
