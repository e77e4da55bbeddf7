"""Calibrates a profile. The shipped ones and a site's own all come from here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamd_pipeline.calibration import fusions, levels
from streamd_pipeline.calibration.fitting import fit_backend
from streamd_pipeline.calibration.fold import ENROLMENT_BLOCKS, Fold, Sample
from streamd_pipeline.decision.state import Policy
from streamd_pipeline.decision.thresholds import Thresholds
from streamd_pipeline.profile import Parts, Profile
from streamd_pipeline.training.corpus import Track
from streamd_pipeline.units import Arrays

_FOLDS, _FOLD_SPEAKERS = 3, 8
_FEWEST_LABELLED, _FEWEST_UNLABELLED = 4, 20
_ENOUGH_SPEAKERS = 40
"""With fewer, the fusions stay as they are, and no threshold is eased."""
_EMBEDDED_BLOCKS = 24


class TooFewCalls(ValueError):
    pass


@dataclass(frozen=True)
class Rates:
    """Shares of the calls that calibration played. Unlabelled calls give only the first."""

    impostors_accepted: float
    genuine_rejected: float | None = None
    genuine_never_accepted: float | None = None


@dataclass(frozen=True)
class Calibrated:
    profile: Profile
    before: Rates | None
    after: Rates
    """Cross-validated by speaker as to the back ends."""


def calibrate(
    profile: Profile,
    samples: Sequence[Sample],
    strangers: Sequence[Sample],
    policy: Policy,
    seed: int,
    track: Track,
) -> Calibrated:
    """Calls are labelled if some speakers have several sittings; `policy` only sets the report.

    Voices of a group that no model has heard seem alike. From such `strangers` the fusions and
    the accept threshold learn caution, but the back ends never hear them.
    """
    rng = np.random.default_rng(seed)
    samples = [sample for sample in samples if len(sample.speech) >= 4]
    repeated = _check(profile, samples)
    labelled = repeated >= _FEWEST_LABELLED
    groups = _split(samples, rng) if profile.networks else [samples]
    backends = [_backends(profile, [s for s in samples if s not in group]) for group in groups]
    parts = {**profile.parts, **_backends(profile, samples)}

    def folds() -> list[Fold]:
        return [
            Fold(replace(profile, parts={**parts, **adapted}), group, rng)
            for group, adapted in zip(groups, backends, strict=True)
        ]

    def unheard() -> list[Fold]:
        return (
            [Fold(replace(profile, parts=dict(parts)), strangers, rng, True)] if strangers else []
        )

    before = None
    if "identity" in parts and "thresholds" in parts:
        old = [Fold(profile, group, rng) for group in groups]
        strays = levels.impostor_strays(old, track)
        limits = Thresholds.of(parts["thresholds"], policy)
        genuine = levels.genuine_strays(old, limits.accept, rng, track) if labelled else None
        before = _rates(limits, strays, genuine)

    plenty = repeated >= _ENOUGH_SPEAKERS
    if "change" not in parts or (plenty and all(sample.line for sample in samples)):
        parts.pop("change", None)
        parts["traits"] = fusions.fit_traits(samples)
        examples = fusions.change_examples(folds() + unheard(), rng, track)
        parts["change"] = fusions.fit_change(replace(profile, parts=parts), examples)
    if "identity" not in parts or plenty:
        parts |= fusions.fit_identity(
            profile, fusions.identity_examples(folds() + unheard(), rng, track)
        )
        parts.pop("anchored", None)
        examples = (
            fusions.anchored_examples(folds() + unheard(), rng, track) if profile.networks else []
        )
        if len({truth for _, truth in examples}) == 2:
            parts |= fusions.fit_identity(profile, examples)

    strays, genuine = levels.impostor_strays(folds(), track), None
    alike = levels.impostor_strays(unheard(), track) if strangers else None
    tables = {"accept": levels.accept_table(strays, alike)}
    if before and len({sample.speaker for sample in samples}) < _ENOUGH_SPEAKERS:
        tables = _stricter(tables, parts["thresholds"])
    if labelled:
        accept = Thresholds.accepting(tables, Policy().false_accept)
        genuine = levels.genuine_strays(folds(), accept, rng, track)
        rejects = genuine.tables()
        tables |= _stricter(rejects, parts["thresholds"]) if before and not plenty else rejects
    parts["thresholds"] = {**parts.get("thresholds", {}), **tables}
    after = _rates(Thresholds.of(parts["thresholds"], policy), strays, genuine)
    return Calibrated(replace(profile, parts=parts), before, after)


def _check(profile: Profile, samples: Sequence[Sample]) -> int:
    """How many speakers can be enrolled from one sitting and heard in another."""
    sessions: dict[str, set[str]] = {}
    for sample in samples:
        sessions.setdefault(sample.speaker, set()).add(sample.session)
    enrollable = {s.speaker for s in samples if len(s.speech) >= ENROLMENT_BLOCKS[0]}
    repeated = sum(len(sessions[speaker]) > 1 for speaker in enrollable)
    if repeated >= _FEWEST_LABELLED:
        return repeated
    needed = f"{_FEWEST_LABELLED} speakers with two calls each, one of them with 10 s of speech"
    if "identity" not in profile.parts:
        raise TooFewCalls(f"a new model needs labelled calls: {needed}; there are {repeated}")
    if len(enrollable) < _FEWEST_UNLABELLED:
        raise TooFewCalls(
            f"calibration needs {needed}, or such a call from each of {_FEWEST_UNLABELLED} "
            f"different people; there are {repeated} and {len(enrollable)}"
        )
    return repeated


def _split(samples: Sequence[Sample], rng: np.random.Generator) -> list[Sequence[Sample]]:
    """By speaker. Too few speakers stay together, and then no back end learns from them."""
    speakers = sorted({sample.speaker for sample in samples})
    count = max(1, min(_FOLDS, len(speakers) // _FOLD_SPEAKERS))
    fold_of = dict(zip(speakers, rng.permutation(len(speakers)) % count, strict=True))
    return [[s for s in samples if fold_of[s.speaker] == fold] for fold in range(count)]


def _backends(profile: Profile, samples: Sequence[Sample]) -> Parts:
    fitted = {}
    for name, network in profile.networks.items():
        prior = profile.parts.get(f"{name}_prior")
        pieces = [
            (sample.speaker, sample.speech[start : start + _EMBEDDED_BLOCKS])
            for sample in samples
            for start in range(0, min(96, len(sample.speech) - 3), _EMBEDDED_BLOCKS)
        ]
        if len({speaker for speaker, _ in pieces}) < _FOLD_SPEAKERS:
            if not prior:
                raise TooFewCalls(f"a new network needs calls from {2 * _FOLD_SPEAKERS} speakers")
            fitted[f"{name}_backend"] = prior
            continue
        embeddings = [
            network.enrol([heard.observations[name] for heard in speech])["embedding"]
            for _, speech in pieces
        ]
        speakers = [speaker for speaker, _ in pieces]
        fitted[f"{name}_backend"] = fit_backend(np.array(embeddings), speakers, prior)
    return fitted


def _stricter(tables: Arrays, old: Arrays) -> dict[str, np.ndarray]:
    return {name: np.maximum(table, old[name]) for name, table in tables.items()}


def _rates(
    limits: Thresholds, impostors: levels.Strays, genuine: levels.GenuineStrays | None
) -> Rates:
    accepted = impostors.share_past(limits.accept)
    if genuine is None:
        return Rates(accepted)
    rejected = genuine.before_accept.share_past(-limits.reject)
    rejected += genuine.after_accept.share_past(-limits.reject_after_accept)
    return Rates(accepted, rejected, 1 - float(np.mean(genuine.accepted)))
