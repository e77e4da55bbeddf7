"""Trains Larcher's system: the UBM by EM, then the line subspace of latent factor analysis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamd_pipeline.frontend.blocks import blocks_of
from streamd_pipeline.frontend.gate import gated
from streamd_pipeline.frontend.mfcc import FeatureStream, Layout
from streamd_pipeline.scoring.gmm import RELEVANCE
from streamd_pipeline.scoring.mixture import LineSpace, Ubm
from streamd_pipeline.training.corpus import Recording, Track
from streamd_pipeline.units import Arrays, Floats

_FRAMES_PER_GAUSSIAN = 800
_ROUNDS_PER_SPLIT, _FINAL_ROUNDS, _LINE_ROUNDS = 3, 8, 8


@dataclass(frozen=True)
class GmmRecipe:
    """The paper's three knobs, and the rank of the line subspace."""

    gaussians: int
    features: str
    frame_step: int
    rank: int


def train_gmm(
    sessions: Sequence[Recording], recipe: GmmRecipe, rng: np.random.Generator, track: Track
) -> Arrays:
    """`sessions` has each speaker on several lines."""
    layout = Layout.parse(recipe.features)

    def features(recording: Recording, usual: Floats | None) -> Floats:
        stream, speech = FeatureStream(layout, usual), gated(recording.pcm)
        return np.concatenate([stream.push(block.power) for block in blocks_of(speech)])

    raw = np.concatenate([features(recording, None) for recording in sessions[:500]], dtype=float)
    usual = np.array([raw.mean(0), np.square(raw).mean(0)], np.float32)
    heard = [features(sessions[i], usual) for i in track(range(len(sessions)), "GMM features")]
    frames = np.concatenate(heard)
    wanted = min(len(frames), _FRAMES_PER_GAUSSIAN * max(recipe.gaussians, 128))
    chosen = rng.choice(frames, wanted, replace=False)
    ubm = fit_ubm(chosen, recipe.gaussians, rng, track)
    counts, sums = ubm.statistics(ubm.align(chosen))
    centres = ubm.means + ubm.deviations * sums / (counts[:, None] + 1)
    ubm = Ubm(ubm.weights, ubm.means, ubm.deviations, centres)

    found = [ubm.statistics(ubm.align(frames)) for frames in heard]
    counts, sums = (np.array(column) for column in zip(*found, strict=True))
    speakers = [recording.speaker for recording in sessions]
    lines = fit_lines(counts, sums, speakers, recipe.rank, rng, track)
    return {
        "layout": np.array(recipe.features),
        "frame_step": np.array(recipe.frame_step),
        "usual": usual,
        "weights": ubm.weights,
        "means": ubm.means,
        "deviations": ubm.deviations,
        "centres": ubm.centres,
        "lines": lines.astype(np.float16),
    }


def fit_ubm(frames: Floats, gaussians: int, rng: np.random.Generator, track: Track) -> Ubm:
    """Starts from one Gaussian and keeps splitting the heaviest, with EM in between."""
    ubm = Ubm(np.ones(1, np.float32), frames.mean(0)[None], frames.std(0)[None])
    splitting = int(np.ceil(np.log2(gaussians))) * _ROUNDS_PER_SPLIT
    for round_ in track(range(splitting + _FINAL_ROUNDS), "UBM"):
        if round_ < splitting and round_ % _ROUNDS_PER_SPLIT == 0:
            ubm = _split(ubm, gaussians, rng)
        ubm = _em_round(ubm, frames)
    return ubm


def _split(ubm: Ubm, most: int, rng: np.random.Generator) -> Ubm:
    heavy = np.argsort(-ubm.weights)[: most - len(ubm.weights)]
    weights, means = ubm.weights.copy(), ubm.means.copy()
    step = ubm.deviations[heavy] * rng.choice(np.array([-0.2, 0.2], np.float32), means[heavy].shape)
    weights[heavy] /= 2
    means[heavy] -= step
    return Ubm(
        np.concatenate([weights, weights[heavy]]),
        np.concatenate([means, means[heavy] + 2 * step]),
        np.concatenate([ubm.deviations, ubm.deviations[heavy]]),
    )


def _em_round(ubm: Ubm, frames: Floats) -> Ubm:
    size = frames.shape[1]
    moments = np.zeros((len(ubm.weights), 1 + 2 * size), np.float32)
    for batch in np.array_split(frames, len(frames) // 1024 + 1):
        posteriors = ubm.log_likelihoods(batch)
        posteriors -= posteriors.max(1, keepdims=True)
        np.exp(np.maximum(posteriors, -30, out=posteriors), out=posteriors)  # no slow subnormals
        powers = np.column_stack([np.ones_like(batch[:, 0]), batch, batch**2])
        moments += posteriors.T @ (powers / posteriors.sum(1, keepdims=True))
    counts = moments[:, :1]
    means = moments[:, 1 : 1 + size] / counts
    variances = np.maximum(moments[:, 1 + size :] / counts - means**2, 0.02)
    return Ubm(counts[:, 0] / counts.sum(), means, np.sqrt(variances))


def fit_lines(
    counts: Floats,
    sums: Floats,
    speakers: Sequence[str],
    rank: int,
    rng: np.random.Generator,
    track: Track,
) -> Floats:
    """EM for U, on what is left of each session's statistics without its speaker's offset."""
    sessions, gaussians, features = sums.shape
    labels = np.array(speakers)
    for speaker in set(speakers):
        own = labels == speaker
        offset = sums[own].sum(0) / (counts[own].sum(0) + RELEVANCE)[:, None]
        sums[own] -= counts[own][:, :, None] * offset
    basis: Floats = 0.01 * rng.standard_normal((gaussians, features, rank), dtype=np.float32)
    for _ in track(range(_LINE_ROUNDS if rank else 0), "factor analysis"):
        space = LineSpace(basis)
        covariances = np.linalg.inv(space.precision(counts))
        factors = (covariances @ space.project(sums)[:, :, None])[:, :, 0]
        moments = covariances + factors[:, :, None] * factors[:, None, :]
        left = (counts.T @ moments.reshape(sessions, -1)).reshape(gaussians, rank, rank)
        right = (factors.T @ sums.reshape(sessions, -1)).reshape(rank, gaussians, features)
        ridge = np.eye(rank, dtype=np.float32)  # for Gaussians that hardly any frame visits
        basis = np.linalg.solve(left + ridge, right.transpose(1, 0, 2)).transpose(0, 2, 1)
        basis = basis @ np.linalg.cholesky(moments.mean(0))  # the factors' prior stays standard
    return basis
