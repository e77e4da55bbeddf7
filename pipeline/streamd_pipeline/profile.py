"""A profile: the models that every call shares, with their calibration."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from streamd_pipeline.frontend.detector import Detector
from streamd_pipeline.scoring.backend import Backend
from streamd_pipeline.scoring.extractor import Extractor
from streamd_pipeline.scoring.fusion import Fusion
from streamd_pipeline.scoring.gmm import Gmm
from streamd_pipeline.scoring.matching import Matcher
from streamd_pipeline.scoring.networks import Embedder
from streamd_pipeline.scoring.residual import WithResidual
from streamd_pipeline.scoring.scorer import Scorer, fingerprint
from streamd_pipeline.scoring.thevenaz import Thevenaz
from streamd_pipeline.tuning import Tuning
from streamd_pipeline.units import Arrays
from streamd_pipeline.voices.comparison import Comparer
from streamd_pipeline.voices.tracker import Tracker

Parts = Mapping[str, Arrays]
"""All that training and calibration fitted. docs/models.md lists the parts."""


@dataclass(frozen=True)
class Profile:
    """Each piece is built when first used, so calibration can work with one that lacks some."""

    name: str
    parts: Parts
    detector: Detector
    networks: Mapping[str, Embedder]
    """By name, in the profiles that have any."""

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
