"""Calibrates a profile. The shipped ones and a site's own all come from here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streamd_pipeline.calibration import changes, identity, thresholds
from streamd_pipeline.calibration.backends import FEWEST_SPEAKERS, fit_backends
from streamd_pipeline.calibration.fold import ENROLMENT_BLOCKS, Fold, Sample, TooFewCalls
from streamd_pipeline.calibration.start import TUNING
from streamd_pipeline.calibration.thresholds import Peaks
from streamd_pipeline.decision.state import Policy
from streamd_pipeline.decision.thresholds import Thresholds
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.fusion import average
from streamd_pipeline.scoring.networks import LargeNetwork
from streamd_pipeline.training.corpus import Track
from streamd_pipeline.units import Arrays, Floats

_FOLDS, _SPLITS = 3, 2
_FEWEST_LABELLED, _FEWEST_UNLABELLED = 4, 20
_ENOUGH_SPEAKERS = 40
"""With fewer, the fusions stay as they are, and no threshold is eased."""
_STRANGERS_TOLERANCE = 2
"""Impostors of an unheard group, most on their victim's line, may pass this many times as often."""
_ANCHORED_PART = 0.25
_CONFIDENCE = 0.9
"""With thresholds from half of the shipped calibration's speakers, this is about the least at which
the other half keeps to the allowed shares on average."""
# Without the large network, unheard accents and shared distortions need a stricter accept, and that
# confidence in a reject would miss even the other sex.
_WEAK_ACCEPT_PART, _WEAK_REJECT_CONFIDENCE = 0.75, 0.75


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
    """Cross-validated by speaker."""


def calibrate(
    profile: Profile,
    samples: Sequence[Sample],
    strangers: Sequence[Sequence[Sample]],
    policy: Policy,
    seed: int,
    track: Track,
) -> Calibrated:
    """Calls are labelled if some speakers have several sittings; `policy` only sets the report.

    Voices of a group that no model has heard seem alike. From such groups of `strangers` the
    fusions and the accept threshold learn caution, but the back ends never hear them.
    """
    samples = [sample for sample in samples if len(sample.speech) >= 4]
    repeated = _check(profile, samples)
    is_labelled, are_plenty = repeated >= _FEWEST_LABELLED, repeated >= _ENOUGH_SPEAKERS
    work = _CrossValidation(profile, samples, strangers, np.random.default_rng(seed), track)
    before = None
    if "identity" in profile.parts:
        played = work.play([Fold(profile, group, work.rng) for group in work.groups], is_labelled)
        before = _rates(Thresholds.of(profile.parts["thresholds"], policy), *played)

    work.fit_backends()
    if "change" not in profile.parts or (are_plenty and all(sample.line for sample in samples)):
        work.fit_changes()
    if "identity" not in profile.parts or are_plenty:
        work.fit_identity()

    residual = work.parts.pop("residual", None)  # the thresholds are for voiceprints without it
    impostors, genuine = work.play(work.folds(), is_labelled)
    old = profile.parts["thresholds"] if before else {}
    tables = {**old, "accept": work.accept_table(impostors)}
    if genuine:
        tables |= work.reject_tables(genuine)
    eased = ["accept"] if len(work.speakers) >= _ENOUGH_SPEAKERS else []
    for name in [name for name in old if not are_plenty and name not in eased]:
        tables[name] = np.maximum(tables[name], old[name])
    after = _rates(Thresholds.of(tables, policy), impostors, genuine)
    if residual:
        after = work.add_residual(residual, tables, policy, is_labelled)
    return Calibrated(replace(profile, parts={**work.parts, "thresholds": tables}), before, after)


class _CrossValidation:
    """Each part is fitted to all the calls, and once more for each group without its speakers."""

    def __init__(
        self,
        profile: Profile,
        samples: Sequence[Sample],
        strangers: Sequence[Sequence[Sample]],
        rng: np.random.Generator,
        track: Track,
    ) -> None:
        self._profile, self._samples, self._strangers = profile, samples, strangers
        self.rng, self._track = rng, track
        self._is_weak = LargeNetwork.name not in profile.networks
        self.speakers = sorted({sample.speaker for sample in samples})
        # Too few speakers stay together. The LPC methods have no back end to keep them from.
        most = _FOLDS if len(profile.scorers) > 1 else 1
        count = max(1, min(most, len(self.speakers) // FEWEST_SPEAKERS))
        self.groups: list[list[Sample]] = []
        for _ in range(_SPLITS if count > 1 else 1):  # a second split pairs more of the speakers
            fold_of = dict(zip(self.speakers, rng.permutation(len(self.speakers)), strict=True))
            self.groups += [
                [s for s in samples if fold_of[s.speaker] % count == n] for n in range(count)
            ]
        self.parts = {"tuning": TUNING.arrays(), **profile.parts}
        self._held_out: list[dict[str, Arrays]] = [{} for _ in self.groups]

    def folds(self) -> list[Fold]:
        return [
            Fold(replace(self._profile, parts=self.parts | parts), group, self.rng)
            for group, parts in zip(self.groups, self._held_out, strict=True)
        ]

    def stranger_folds(self) -> list[Fold]:
        profile = replace(self._profile, parts=dict(self.parts))
        return [Fold(profile, group, self.rng, are_strangers=True) for group in self._strangers]

    def fit_backends(self) -> None:
        self.parts |= fit_backends(self._profile, self._samples)
        for group, parts in zip(self.groups, self._held_out, strict=True):
            parts |= fit_backends(self._profile, self._without(group))

    def fit_changes(self) -> None:
        for stale in ("change", "closer_look"):
            self.parts.pop(stale, None)
        self.parts["traits"] = changes.fit_traits(self._samples)
        for group, parts in zip(self.groups, self._held_out, strict=True):
            parts["traits"] = changes.fit_traits(self._without(group) or group)
        self.parts["change"] = changes.fit_change(*self._all())
        if self._profile.networks:
            self.parts |= changes.fit_closer_look(*self._all())

    def fit_identity(self) -> None:
        self.parts.pop("anchored", None)
        examples = identity.identity_examples(*self._all())
        self.parts |= identity.fit_identity(self._profile, examples)
        for group, parts in zip(self.groups, self._held_out, strict=True):
            speakers = {sample.speaker for sample in group}
            others = [example for example in examples if not example.speakers & speakers]
            if len(self.speakers) >= _ENOUGH_SPEAKERS and len({e.is_genuine for e in others}) > 1:
                parts |= identity.fit_identity(self._profile, others)
        if self._profile.networks:
            fits = [
                parts["identity"] for parts in (self.parts, *self._held_out) if "identity" in parts
            ]
            self.parts["identity"] = average(fits)
            examples = identity.anchored_examples(*self._all())
            self.parts |= identity.fit_anchored(examples)

    def play(self, folds: Sequence[Fold], is_labelled: bool) -> tuple[list[Peaks], list[Peaks]]:
        """Impostors' calls, and genuine ones."""
        impostors = thresholds.impostor_calls(folds, self._track)
        return impostors, thresholds.genuine_calls(folds, self._track) if is_labelled else []

    def accept_table(self, impostors: Sequence[Peaks]) -> Floats:
        part = _WEAK_ACCEPT_PART if self._is_weak else 1
        table = thresholds.table(impostors, "accept", part, _CONFIDENCE)
        if strangers := thresholds.impostor_calls(self.stranger_folds(), self._track):
            return np.maximum(
                table, thresholds.table(strangers, "accept", _STRANGERS_TOLERANCE, 0.5)
            )
        return table

    def reject_tables(self, genuine: Sequence[Peaks]) -> dict[str, Floats]:
        """The two kinds of wrong reject share what is allowed."""
        confidence = _WEAK_REJECT_CONFIDENCE if self._is_weak else _CONFIDENCE
        table = partial(thresholds.table, confidence=confidence)
        first = table(genuine, "reject", 1 - _ANCHORED_PART)
        anchored = table(genuine, "reject_anchored", _ANCHORED_PART)
        if moved := thresholds.line_changes(self.folds(), self._track):
            anchored = np.maximum(anchored, table(moved, "reject_anchored", 1))
        return {"reject": first, "reject_anchored": anchored}

    def add_residual(
        self, fusion: Arrays, tables: Arrays, policy: Policy, is_labelled: bool
    ) -> Rates:
        """Widens this fusion's margins until the thresholds in `tables` hold for it too."""
        self.parts["residual"] = fusion
        impostors, genuine = self.play(self.folds(), is_labelled)
        own = {"accept": self.accept_table(impostors)}
        own |= self.reject_tables(genuine) if genuine else {}
        excess = {name: max(0.0, *own.get(name, table) - table) for name, table in tables.items()}
        self.parts["residual"] = thresholds.with_margins(fusion, excess["reject"], excess["accept"])
        widened = {name: table + excess[name] for name, table in tables.items()}
        return _rates(Thresholds.of(widened, policy), impostors, genuine)

    def _all(self) -> tuple[list[Fold], np.random.Generator, Track]:
        return self.folds() + self.stranger_folds(), self.rng, self._track

    def _without(self, group: Sequence[Sample]) -> list[Sample]:
        return [sample for sample in self._samples if sample not in group]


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


def _rates(limits: Thresholds, impostors: Sequence[Peaks], genuine: Sequence[Peaks]) -> Rates:
    accepted = float(np.mean([call.accept >= limits.accept for call in impostors]))
    if not genuine:
        return Rates(accepted)
    rejected = [
        max(c.reject + limits.reject, c.reject_anchored + limits.reject_anchored) >= 0
        for c in genuine
    ]
    never_accepted = [call.accept < limits.accept for call in genuine]
    return Rates(accepted, float(np.mean(rejected)), float(np.mean(never_accepted)))
