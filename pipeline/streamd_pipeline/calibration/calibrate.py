"""Calibrates a profile. The shipped ones and a site's own all come from here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamd_pipeline.calibration import fusions, levels
from streamd_pipeline.calibration.fitting import fit_backend, fit_gmm_backend
from streamd_pipeline.calibration.fold import ENROLMENT_BLOCKS, Fold, Sample
from streamd_pipeline.decision.state import Policy
from streamd_pipeline.decision.thresholds import Thresholds, level
from streamd_pipeline.profile import Parts, Profile
from streamd_pipeline.scoring.gmm import Gmm
from streamd_pipeline.training.corpus import Track
from streamd_pipeline.units import Arrays, Floats

_FOLDS, _FOLD_SPEAKERS = 3, 8
_FEWEST_LABELLED, _FEWEST_UNLABELLED = 4, 20
_ENOUGH_SPEAKERS = 40
"""With fewer, the fusions stay as they are, and no threshold is eased."""
_EMBEDDED_BLOCKS, _NUISANCE_SPEAKERS = 24, 24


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
    # Fewer folds leave more pairs of speakers, and a GMM's back end learns little from more calls.
    groups = _split(samples, _FOLDS if profile.networks else 1 + ("gmm" in profile.parts), rng)
    backends = [_backends(profile, [s for s in samples if s not in group]) for group in groups]
    parts = {**profile.parts, **_backends(profile, samples)}

    stage = _Stage(profile, parts, groups, backends, strangers, rng, track)
    before = stage.measure(policy, labelled) if "identity" in parts else None
    plenty = repeated >= _ENOUGH_SPEAKERS
    if "change" not in parts or (plenty and all(sample.line for sample in samples)):
        stage.fit_change()
    if "identity" not in parts or plenty:
        stage.fit_identity()

    old = parts["thresholds"] if before else {}
    impostors, genuine = levels.impostor_strays(stage.folds(), track), None
    tables = stage.accept_tables(impostors, with_takeovers=plenty and "anchored" in parts)
    if len({sample.speaker for sample in samples}) < _ENOUGH_SPEAKERS:
        tables = _stricter(tables, old)
    if labelled:
        accept, again = (level(table, Policy().false_accept) for table in tables.values())
        genuine = levels.genuine_strays(stage.folds(), accept, again, rng, track)
        tables |= _stricter(genuine.tables(levels.Aims.of(profile)), {} if plenty else old)
    parts["thresholds"] = {**old, **tables}
    after = _rates(Thresholds.of(parts["thresholds"], policy), impostors, genuine)
    return Calibrated(replace(profile, parts=parts), before, after)


@dataclass
class _Stage:
    """The calls in their folds, and the `parts` that are being fitted to them."""

    profile: Profile
    parts: dict[str, Arrays]
    groups: Sequence[Sequence[Sample]]
    backends: Sequence[Parts]
    """For each group, back ends that have not heard it."""
    strangers: Sequence[Sample]
    rng: np.random.Generator
    track: Track

    def folds(self) -> list[Fold]:
        return [
            Fold(replace(self.profile, parts={**self.parts, **adapted}), group, self.rng)
            for group, adapted in zip(self.groups, self.backends, strict=True)
        ]

    def unheard(self) -> list[Fold]:
        profile = replace(self.profile, parts=dict(self.parts))
        return [Fold(profile, self.strangers, self.rng, True)] if self.strangers else []

    def measure(self, policy: Policy, labelled: bool) -> Rates:
        """The profile as it came."""
        folds = [Fold(self.profile, group, self.rng) for group in self.groups]
        limits = Thresholds.of(self.profile.parts["thresholds"], policy)
        impostors = levels.impostor_strays(folds, self.track)
        if not labelled:
            return _rates(limits, impostors, None)
        accepts = limits.accept, limits.accept_again
        genuine = levels.genuine_strays(folds, *accepts, self.rng, self.track)
        return _rates(limits, impostors, genuine)

    def fit_change(self) -> None:
        self.parts.pop("change", None)
        self.parts["traits"] = fusions.fit_traits([s for group in self.groups for s in group])
        examples = fusions.change_examples(self.folds() + self.unheard(), self.rng, self.track)
        self.parts["change"] = fusions.fit_change(examples)

    def fit_identity(self) -> None:
        examples = fusions.identity_examples(self.folds() + self.unheard(), self.rng, self.track)
        self.parts |= fusions.fit_identity(self.profile, examples)
        self.parts.pop("anchored", None)
        if self.profile.networks:
            folds = self.folds() + self.unheard()
            examples = fusions.anchored_examples(folds, self.rng, self.track)
            if len({truth for _, truth in examples}) == 2:
                self.parts |= fusions.fit_identity(self.profile, examples)

    def accept_tables(self, impostors: levels.Strays, with_takeovers: bool) -> dict[str, Floats]:
        alike = levels.impostor_strays(self.unheard(), self.track) if self.strangers else None
        accept = again = levels.accept_table(impostors, alike, levels.Aims.of(self.profile))
        if with_takeovers:
            usual = level(accept, Policy().false_accept)
            takeovers = levels.takeover_strays(self.folds() + self.unheard(), usual, self.track)
            if takeovers.levels:
                again = np.maximum(takeovers.table(1), accept)
        return {"accept": accept, "accept_again": again}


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


def _split(
    samples: Sequence[Sample], most: int, rng: np.random.Generator
) -> list[Sequence[Sample]]:
    """By speaker. Too few speakers stay together, and then no back end learns from them."""
    speakers = sorted({sample.speaker for sample in samples})
    count = max(1, min(most, len(speakers) // _FOLD_SPEAKERS))
    fold_of = dict(zip(speakers, rng.permutation(len(speakers)) % count, strict=True))
    return [[s for s in samples if fold_of[s.speaker] == fold] for fold in range(count)]


def _backends(profile: Profile, samples: Sequence[Sample]) -> Parts:
    fitted = dict(_gmm_backend(profile, samples))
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


def _gmm_backend(profile: Profile, samples: Sequence[Sample]) -> Parts:
    """It needs many speakers with several calls. Without them, what the profile has stays."""
    calls: dict[str, list[Sample]] = {}
    for sample in samples:
        if len(sample.speech) >= ENROLMENT_BLOCKS[1]:
            calls.setdefault(sample.speaker, []).append(sample)
    repeated = [own[:8] for own in calls.values() if len(own) > 1]
    if not isinstance(gmm := profile.scorers.get("gmm"), Gmm) or len(repeated) < _NUISANCE_SPEAKERS:
        return {}

    def enrolled(sample: Sample) -> Arrays:
        speech = sample.speech[: ENROLMENT_BLOCKS[-2]]
        return gmm.enrol([heard.observations["gmm"] for heard in speech])

    return {"gmm_backend": fit_gmm_backend(gmm, [[*map(enrolled, own)] for own in repeated])}


def _stricter(tables: Arrays, old: Arrays) -> dict[str, Floats]:
    return {name: np.maximum(table, old.get(name, table)) for name, table in tables.items()}


def _rates(
    limits: Thresholds, impostors: levels.Strays, genuine: levels.GenuineStrays | None
) -> Rates:
    accepted = impostors.share_past(limits.accept)
    if genuine is None:
        return Rates(accepted)
    rejected = genuine.before_accept.share_past(-limits.reject)
    rejected += genuine.after_accept.share_past(-limits.reject_after_accept)
    return Rates(accepted, rejected, 1 - float(np.mean(genuine.accepted)))
