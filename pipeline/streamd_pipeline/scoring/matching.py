"""Is this voice that person? The fusions that answer with a log-likelihood ratio."""

from collections.abc import Mapping, Sequence

from streamd_pipeline.scoring.claim import OFFSET, Claim
from streamd_pipeline.scoring.fusion import Fusion
from streamd_pipeline.scoring.residual import ResidualFusion
from streamd_pipeline.scoring.scorer import Scores
from streamd_pipeline.scoring.speech import SpeechBlock, Sums
from streamd_pipeline.scoring.thevenaz import FUSED, NEEDS_FRAMES
from streamd_pipeline.units import Arrays


class Matcher:
    def __init__(self, parts: Mapping[str, Arrays]) -> None:
        self._identity, self._fisher = Fusion(parts["identity"]), parts.get("fisher")
        self._residual = ResidualFusion(parts["residual"]) if "residual" in parts else None
        self._most_shortness = self._identity.highest("shortness")
        self.anchored = Fusion(parts["anchored"]) if "anchored" in parts else None
        self.needs_frames = bool(self._fisher or set(NEEDS_FRAMES) & set(self._identity.names))

    def inputs(self, claim: Claim, sums: Sums, latest: Sequence[SpeechBlock]) -> Scores | None:
        """None if the speech is no evidence: unusable, or shorter than any that was fitted to."""
        if sums.fault is not None or not sums.is_scorable or (self.needs_frames and not latest):
            return None
        inputs = claim.inputs(sums, latest if self.needs_frames else ())
        if inputs["shortness"] > self._most_shortness:
            return None
        if self._fisher:
            inputs["fisher"] = float(self._fisher["weights"] @ [inputs[name] for name in FUSED])
        return inputs

    def llr(self, inputs: Scores) -> float:
        # Not every voiceprint has the residual's sums.
        fusion = self._residual if self._residual and "pitch" in inputs else self._identity
        return fusion.llr(inputs) + inputs[OFFSET]
