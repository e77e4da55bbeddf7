"""The small models: Fisher's discriminant, fusions and back ends."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

from streamd_pipeline.metrics import ErrorCurve
from streamd_pipeline.scoring.backend import unit, whitener
from streamd_pipeline.scoring.gmm import RELEVANCE, Gmm
from streamd_pipeline.units import Arrays, Floats

_UNITS, _SUM_RIDGE, _UNIT_RIDGE, _SCALE_RIDGE = 12, 3e-4, 1.7e-3, 0.02
_COHORT, _NUISANCE_AXES = 1200, 20
_PRIOR_SPEAKERS = 30
"""A back end that is adapted counts for this many of the new speakers."""


def fit_fisher(genuine: Floats, impostor: Floats) -> Floats:
    """Thévenaz's section 4, on rows of distances. Genuine speakers score higher."""
    curves = (ErrorCurve.between(-g, -i) for g, i in zip(genuine.T, impostor.T, strict=True))
    scales = np.array([-1 / curve.equal_error_threshold for curve in curves])
    genuine, impostor = genuine * scales, impostor * scales
    scatter = (np.cov(genuine.T, bias=True) + np.cov(impostor.T, bias=True)) / 2  # equation 33
    gap = genuine.mean(0) - impostor.mean(0)
    weights: Floats = np.linalg.solve(scatter, gap) * scales  # equation 37
    return weights


def fit_fusion(
    examples: Sequence[Mapping[str, float]],
    truths: NDArray[np.bool_],
    names: Sequence[str],
    scores: Collection[str] = (),
) -> Arrays:
    """Minimises the cross-entropy with both classes at the same weight, which gives a ratio.

    Those of the names that are `scores` count mainly in the sum, and the units scale it. So a
    better score is more evidence even for voices unlike the examples.
    """
    rows = np.array([[example[name] for name in names] for example in examples])
    mean, deviation = rows.mean(0), rows.std(0) + 1e-6
    inputs = np.column_stack([(rows - mean) / deviation, np.ones(len(rows))])
    shares = np.where(truths, 0.5 / truths.sum(), 0.5 / (~truths).sum())
    signs = np.where(truths, 1.0, -1.0)
    # The columns are the sum, which the units scale, and the units. There are many trials but few
    # speakers, so the units are held back more.
    ridge = np.full((len(names) + 1, 1 + _UNITS), _UNIT_RIDGE)
    ridge[:, 0], ridge[-1] = _SUM_RIDGE, 0
    ridge[[place for place, name in enumerate(names) if name in scores], 1:] *= 10
    ridges = np.concatenate([ridge.ravel(), np.repeat([_UNIT_RIDGE, _SCALE_RIDGE], _UNITS)])
    is_free = np.ones(len(ridges))
    is_free[-_UNITS:] = bool(scores)

    def split(flat: Floats) -> tuple[Floats, Floats, Floats]:
        weights, gains, scales = np.split(flat, [ridge.size, ridge.size + _UNITS])
        return weights.reshape(ridge.shape), gains, scales

    def loss(flat: Floats) -> tuple[float, Floats]:
        weights, gains, scales = split(flat)
        sums = inputs @ weights
        units = np.tanh(sums[:, 1:])
        scale = np.exp(units @ scales)
        scaled = scale * sums[:, 0]
        margins = signs * (scaled + units @ gains)
        slopes = -shares * signs * expit(-margins)
        by_unit = slopes[:, None] * (gains + scaled[:, None] * scales) * (1 - units**2)
        by_weight = inputs.T @ np.column_stack([slopes * scale, by_unit])
        gradient = np.concatenate([by_weight.ravel(), slopes @ units, slopes * scaled @ units])
        value = shares @ np.logaddexp(0, -margins) + ridges @ flat**2 / 2
        return value, is_free * (gradient + ridges * flat)

    start = np.random.default_rng(0).normal(0, 0.2, len(ridges))
    start[-_UNITS:] = 0
    best = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 200}).x
    weights, gains, scales = split(best)
    return {
        "names": np.array(names),
        "low": rows.min(0),
        "high": rows.max(0),
        "weights": weights[:-1] / deviation[:, None],
        "offsets": weights[-1] - mean / deviation @ weights[:-1],
        "gains": gains,
        "scales": scales,
    }


def fit_backend(embeddings: Floats, speakers: Sequence[str], prior: Arrays | None) -> Arrays:
    """Given a `prior` back end, moves it towards these speakers as far as their number allows."""
    vectors, labels = unit(embeddings), np.array(speakers)
    groups = [vectors[labels == speaker] for speaker in dict.fromkeys(speakers)]
    repeated = [group for group in groups if len(group) > 1]
    mean = np.mean([group.mean(0) for group in groups], axis=0)
    within = within_covariance(repeated) if repeated else np.eye(len(mean))
    # Every speaker's first vector, then every second one, and so on.
    ranked = [group[rank] for rank in range(4) for group in groups if rank < len(group)]
    cohort = np.array(ranked[: _COHORT // 2 if prior else _COHORT])
    if prior:
        mean = _blend(prior["mean"], mean, len(groups))
        within = _blend(prior["within"], within, len(repeated))
        cohort = np.concatenate([cohort, prior["cohort"]])[:_COHORT]
    return {
        "mean": mean.astype(np.float32),
        "within": within.astype(np.float32),
        "whiten": whitener(within, 0.25 if prior or len(repeated) > 300 else 2.0),
        "cohort": cohort.astype(np.float16),
    }


def fit_gmm_backend(gmm: Gmm, speakers: Sequence[Sequence[Arrays]]) -> Arrays:
    """What several speakers' voiceprints share, and the axes along which each one's differ."""
    calls = [enrolled for own in speakers for enrolled in own]
    counts = np.array([enrolled["counts"] for enrolled in calls], np.float32)[..., None]
    sums = np.array([enrolled["offsets"] for enrolled in calls]) * (counts + RELEVANCE)
    groups = [np.array([*map(gmm.direction, own)]) for own in speakers]
    deviations = np.concatenate([group - group.mean(0) for group in groups])
    strongest = np.linalg.eigh(deviations @ deviations.T)[1][:, -_NUISANCE_AXES:]
    return {
        "shift": (sums.sum(0) / (counts.sum(0) + RELEVANCE)).astype(np.float16),
        "centre": np.mean([group.mean(0) for group in groups], axis=0).astype(np.float16),
        "nuisance": unit(strongest.T @ deviations).astype(np.float16),
    }


def _blend(prior: Floats, new: Floats, speakers: int) -> Floats:
    return prior + (new - prior) * (speakers / (speakers + _PRIOR_SPEAKERS))


def within_covariance(groups: Sequence[Floats]) -> Floats:
    deviations = np.concatenate([group - group.mean(0) for group in groups])
    covariance: Floats = deviations.T @ deviations / (len(deviations) - len(groups))
    return covariance
