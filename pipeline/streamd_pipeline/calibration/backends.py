"""Adapts each scorer's back end to the calls of a calibration."""

from collections.abc import Sequence

import numpy as np

from streamd_pipeline.calibration.fitting import fit_backend, fit_gmm_backend
from streamd_pipeline.calibration.fold import ENROLMENT_BLOCKS, Sample, TooFewCalls
from streamd_pipeline.profile import Parts, Profile
from streamd_pipeline.scoring.gmm import Gmm
from streamd_pipeline.units import Arrays

FEWEST_SPEAKERS = 8
_EMBEDDED_BLOCKS, _NUISANCE_SPEAKERS = 24, 24


def fit_backends(profile: Profile, samples: Sequence[Sample]) -> Parts:
    fitted = dict(_gmm_backend(profile, samples))
    for name, network in profile.networks.items():
        prior = profile.parts.get(f"{name}_prior")
        pieces = [
            (sample.speaker, sample.speech[start : start + _EMBEDDED_BLOCKS])
            for sample in samples
            for start in range(0, min(96, len(sample.speech) - 3), _EMBEDDED_BLOCKS)
        ]
        if len({speaker for speaker, _ in pieces}) < FEWEST_SPEAKERS:
            if not prior:
                raise TooFewCalls(f"a new network needs calls from {2 * FEWEST_SPEAKERS} speakers")
            fitted[f"{name}_backend"] = prior
            continue
        embeddings = [
            network.enrol([block.observations[name] for block in speech])["embedding"]
            for _, speech in pieces
        ]
        speakers = [speaker for speaker, _ in pieces]
        fitted[f"{name}_backend"] = fit_backend(np.array(embeddings), speakers, prior)
    return fitted


def _gmm_backend(profile: Profile, samples: Sequence[Sample]) -> Parts:
    """It needs many speakers with several calls. Without them, what the profile has stays."""
    calls: dict[str, list[Sample]] = {}
    for sample in samples:
        if len(sample.speech) >= ENROLMENT_BLOCKS[1]:
            calls.setdefault(sample.speaker, []).append(sample)
    repeated = [own[:8] for own in calls.values() if len(own) > 1]
    if (
        not isinstance(gmm := profile.scorers.get(Gmm.name), Gmm)
        or len(repeated) < _NUISANCE_SPEAKERS
    ):
        return {}

    def enrolled(sample: Sample) -> Arrays:
        return sample.voiceprint(profile, ENROLMENT_BLOCKS[-2])[gmm.fingerprint]

    return {"gmm_backend": fit_gmm_backend(gmm, [[*map(enrolled, own)] for own in repeated])}
