"""A profile: the models that every call shares, with their calibration."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from streamd_pipeline.decision.continuity import ChangeDetector
from streamd_pipeline.decision.fusion import Fusion
from streamd_pipeline.frontend.onnx import Network
from streamd_pipeline.listener import Listener
from streamd_pipeline.scoring.backend import Backend
from streamd_pipeline.scoring.gmm import Gmm
from streamd_pipeline.scoring.networks import GuestNetwork, OwnNetwork
from streamd_pipeline.scoring.scorer import Scorer, fingerprint
from streamd_pipeline.scoring.thevenaz import Thevenaz
from streamd_pipeline.units import Arrays

Parts = Mapping[str, Arrays]
"""All that training and calibration fitted. docs/models.md lists the parts."""


@dataclass(frozen=True)
class Profile:
    """Each piece is built when first used, so calibration can work with one that lacks some."""

    name: str
    parts: Parts
    detector: Network
    networks: Mapping[str, OwnNetwork | GuestNetwork]
    """`voice` is our own and `guest` the costly one, in the profiles that have them."""

    @cached_property
    def scorers(self) -> Mapping[str, Scorer]:
        scorers: dict[str, Scorer] = {"lpc": Thevenaz(self.parts["lpc"])}
        if "gmm" in self.parts:
            scorers["gmm"] = Gmm(self.parts["gmm"], self.parts.get("gmm_backend"))
        for name, network in self.networks.items():
            fitted = self.parts.get(f"{name}_backend")
            scorers[name] = network.using(Backend(name, fitted)) if fitted else network
        return scorers

    @cached_property
    def version(self) -> str:
        """Names the models and their calibration."""
        arrays = (array for part in self.parts.values() for array in part.values())
        return fingerprint(self.name, *(array.tobytes() for array in arrays))

    @property
    def best(self) -> tuple[str, Scorer]:
        """The scorer that tells voices apart best, with its name."""
        return list(self.scorers.items())[-1]

    @cached_property
    def identity(self) -> Fusion:
        """Whether speech is the enrolled person's."""
        return Fusion(self.parts["identity"])

    @cached_property
    def anchored(self) -> Fusion:
        """The same, when there is speech that was accepted earlier in the call to compare too."""
        return Fusion(self.parts.get("anchored") or self.parts["identity"])

    @cached_property
    def changes(self) -> ChangeDetector:
        return ChangeDetector(self.parts["traits"], self.parts.get("change"))

    def listener(self, speech_gate: bool = True) -> Listener:
        return Listener(self.scorers, self.detector if speech_gate else None)
