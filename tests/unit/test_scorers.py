from dataclasses import replace

import numpy as np
import pytest
from scipy.cluster.vq import vq
from scipy.linalg import solve_toeplitz
from scipy.signal import lfilter
from scipy.spatial.distance import cdist
from scipy.special import softmax
from scipy.stats import norm
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from streamd.base.settings import Settings
from streamd.models import load_profile
from streamd_pipeline.calibration.fitting import (
    fit_backend,
    fit_fisher,
    fit_fusion,
    fit_gmm_backend,
)
from streamd_pipeline.calibration.thresholds import with_margins
from streamd_pipeline.decision.history import RECORDING
from streamd_pipeline.frontend.blocks import blocks_of
from streamd_pipeline.frontend.lpc import lpc_cepstra, lpc_residual
from streamd_pipeline.scoring.backend import Backend, EmbeddingReference
from streamd_pipeline.scoring.fusion import Fusion
from streamd_pipeline.scoring.gmm import RELEVANCE, Gmm
from streamd_pipeline.scoring.residual import (
    PERIODS,
    QUEFRENCIES,
    ResidualFusion,
    residual_sums,
)
from streamd_pipeline.scoring.thevenaz import Thevenaz, fit_codebooks
from streamd_pipeline.scoring.vq import hmeans, quantise
from streamd_pipeline.training.ubm import fit_lines, fit_ubm
from streamd_pipeline.units import to_float
from streamd_pipeline.voiceprints.enrolment import enrol, models_of
from support import SPEAKERS, hiss, states, voice


def untracked(steps, _task):
    return steps


def observed(scorer, pcm):
    return list(map(scorer.observer(), blocks_of(pcm)))


def test_quantise_agrees_with_scipy():
    vectors, words = np.split(np.random.default_rng(0).normal(size=(756, 14)).astype("f"), [500])
    for ours, theirs in zip(quantise(vectors, words), vq(vectors, words), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def test_hmeans_ends_at_barycentres_and_reseeds_empty_classes():
    centres = np.array([[0, 0], [9, 0], [0, 9]], "f")
    vectors = centres.repeat(50, 0) + np.random.default_rng(0).normal(0, 0.3, (150, 2)).astype("f")
    words = hmeans(vectors, np.array([[0, 0], [99, 99], [5, 0]], "f"))
    expected = vectors.reshape(3, 50, 2).mean(1)
    assert cdist(expected, words).min(1).max() < 1e-4


def test_the_four_running_distances_are_the_papers_equations():
    cepstra = [lpc_cepstra(to_float(voice(name, 0, 10))) for name in SPEAKERS]
    codebooks = fit_codebooks(cepstra, with_differential=True)
    scorer = Thevenaz(codebooks)
    enrolled = scorer.enrol(observed(scorer, voice(SPEAKERS[0], 0, 10)))
    reference = scorer.reference(enrolled)
    test = observed(scorer, voice(SPEAKERS[1], 0, 10))
    found = reference.scores(scorer.sums_of(test), test)

    first, second = cepstra[:2]
    shares = [
        np.bincount(vq(frames, codebooks["universal"])[0], minlength=256) / len(frames)
        for frames in (first, second)
    ]
    differences = second[2:] - second[:-2]
    assert enrolled["words"].shape == enrolled["differential_words"].shape == (32, 14)
    assert {k: v for k, v in found.items() if not k.startswith("log_")} == pytest.approx(
        {
            "mean_cepstrum": np.linalg.norm(first.mean(0) - second.mean(0)),
            "vq_error": vq(second, enrolled["words"])[1].mean(),
            "differential_vq_error": vq(differences, enrolled["differential_words"])[1].mean(),
            "histogram": np.linalg.norm(shares[0] - shares[1]),
        },
        rel=2e-3,
    )


@pytest.fixture(scope="module")
def cepstral():
    return load_profile(Settings(profile="cepstral"))


def vowel(period, formant_hz):
    """A second of pulses through one resonance."""
    pole = 0.95 * np.exp(2j * np.pi * formant_hz / 8000)
    pulses = 1000.0 * (np.arange(8000) % period == 0)
    return lfilter([1], np.poly([pole, pole.conjugate()]), pulses).astype(np.int16)


@pytest.mark.parametrize("gain", [1, 30], ids=["speech", "clipped"])
def test_the_residual_agrees_with_scipy(gain):
    samples = np.clip(gain * to_float(voice("june", 1, 1.5)), -1, 1)
    emphasised, expected = lfilter([1, -0.95], 1, samples), []
    for start in range(0, len(samples) - 239, 80):
        frame = emphasised[start : start + 240]
        windowed = frame * np.bartlett(241)[:-1]
        correlations = np.correlate(windowed, windowed, "full")[239:254]
        inverse = [1, *solve_toeplitz(correlations[:-1], -correlations[1:])]
        expected.extend(lfilter(inverse, 1, frame)[80:160])
    np.testing.assert_allclose(lpc_residual(samples), expected, atol=1e-4)


def test_the_residuals_sums_hold_its_real_cepstrum():
    residual = lpc_residual(to_float(voice("june", 1, 1.5)))
    frames = np.lib.stride_tricks.sliding_window_view(residual, 320)[::160] * np.hanning(322)[1:-1]
    cepstra = np.fft.ifft(np.log(np.abs(np.fft.fft(frames, 512)))).real
    count, *summed = residual_sums(residual)[: 1 + QUEFRENCIES]
    assert count == len(frames)
    np.testing.assert_allclose(summed, cepstra.sum(0)[1 : 1 + QUEFRENCIES], atol=0.01)


@pytest.mark.parametrize("period", [24, 40, 67, 100])
def test_the_pitch_is_found_whatever_the_vowel(period):
    for formant_hz in (400, 900):
        sums = residual_sums(lpc_residual(to_float(vowel(period, formant_hz))))
        assert sums[1 + QUEFRENCIES :][period - PERIODS[0]] > 0.9 * sums[0]


def test_the_pitch_distance_grows_with_the_interval_and_silence_matches_nothing(cepstral):
    scorer = cepstral.scorers["lpc"]

    def distance(enrolled, heard):
        sums = [scorer.sums_of(observed(scorer, pcm)) for pcm in (enrolled, heard)]
        scores = scorer.reference(scorer.enrol_sums(sums[0])).scores(sums[1])
        assert np.isfinite([*scores.values()]).all()
        return scores["pitch"]

    same, near, far = (distance(vowel(60, 400), vowel(period, 900)) for period in (60, 63, 80))
    assert same < 0.05 < near < 0.5 < 0.9 < far
    assert distance(vowel(60, 400), hiss(1)) > near  # its chance peaks spread over every pitch
    assert distance(*np.zeros((2, 8000), np.int16)) == 1


def test_a_block_can_be_taken_out_of_the_residuals_sums(cepstral):
    scorer = cepstral.scorers["lpc"]
    *kept, last = observed(scorer, voice("june", 1, 3))
    sums = scorer.sums_of([*kept, last])
    scorer.add(sums, last, -1)
    np.testing.assert_allclose(sums, scorer.sums_of(kept), atol=1e-3)


def test_sums_from_a_voiceprint_have_the_residual_only_if_it_does(cepstral):
    scorer = cepstral.scorers["lpc"]
    sums = scorer.sums_of(observed(scorer, voice("june", 1, 3)))
    enrolled = scorer.enrol_sums(sums)
    np.testing.assert_array_equal(scorer.sums_from(enrolled), sums)
    without = scorer.sums_from({"sums": enrolled["sums"]})
    assert scorer.reference(enrolled).scores(sums)["residual_cepstrum"] == 0
    assert "residual_cepstrum" not in scorer.reference(enrolled).scores(without)


def test_margins_add_up_and_keep_the_ratios_in_order():
    arrays = {"names": np.array(["x"]), "low": np.array([-9]), "high": np.array([9])}
    arrays |= {"weights": np.eye(1, 2), "offsets": np.zeros(2), "gains": [0.0], "scales": [0.0]}
    fusion = ResidualFusion(with_margins(with_margins(arrays, 1, 0.25), 0, 0.5))
    assert [fusion.llr({"x": x}) for x in (-4, -1.5, 0, 1.25, 4)] == [-3, -0.5, 0, 0.5, 3.25]
    assert (np.diff([fusion.llr({"x": x}) for x in np.linspace(-2, 2, 41)]) > 0).all()


def test_the_residual_adds_evidence_but_no_voiceprint_or_profile_needs_it(cepstral):
    plain = replace(cepstral, parts={k: v for k, v in cepstral.parts.items() if k != "residual"})
    whole = enrol(cepstral, voice("carlo", 0, 20))
    without = enrol(replace(plain, name="without the scorer"), voice("carlo", 0, 20))
    assert without.keys() == {*models_of(cepstral), RECORDING}

    def end(profile, voiceprint, speaker="carlo"):
        return replace(states(profile, voiceprint, voice(speaker, 22, 37))[-1], calibration=None)

    assert end(cepstral, without) == end(plain, whole)
    assert end(cepstral, without).first_accept_s is not None
    assert end(cepstral, whole).first_accept_s < end(plain, whole).first_accept_s
    assert end(cepstral, whole, "ivrvoice").llr < end(plain, whole, "ivrvoice").llr


def test_fisher_points_where_scikit_learn_does():
    rng = np.random.default_rng(0)
    mix = rng.normal(size=(3, 3)) * [0.1, 1, 0.01]
    genuine, impostor = (rng.normal(size=(300, 3)) @ mix + at for at in ([1, 9, 1], [1.3, 11, 1]))
    theirs = LinearDiscriminantAnalysis().fit([*genuine, *impostor], [1] * 300 + [0] * 300).coef_[0]
    np.testing.assert_allclose(fit_fisher(genuine, impostor), theirs, rtol=0.01)


def test_em_recovers_a_mixture():
    rng = np.random.default_rng(0)
    frames = np.concatenate([rng.normal(-3, 1, (6000, 12)), rng.normal(4, 0.5, (2000, 12))])
    ubm = fit_ubm(frames.astype("f"), 2, np.random.default_rng(2), untracked)
    order = np.argsort(ubm.means[:, 0])
    np.testing.assert_allclose(ubm.weights[order], [0.75, 0.25], atol=0.01)
    np.testing.assert_allclose(ubm.means[order], [[-3] * 12, [4] * 12], atol=0.05)
    np.testing.assert_allclose(ubm.deviations[order], [[1] * 12, [0.5] * 12], atol=0.05)


def test_factor_analysis_finds_the_line_and_not_the_speaker():
    rng = np.random.default_rng(0)
    line = rng.normal(size=(4, 5))
    offsets = rng.normal(size=(40, 4, 5)).repeat(6, 0) + rng.normal(size=(240, 1, 1)) * line
    counts = np.full((240, 4), 200, "f")
    sums = (200 * offsets + rng.normal(0, 200**0.5, offsets.shape)).astype("f")
    found = fit_lines(counts, sums, [str(i // 6) for i in range(240)], 1, rng, untracked)
    assert abs(np.corrcoef(found.ravel(), line.ravel())[0, 1]) > 0.99


def test_the_running_gmm_agrees_with_dense_algebra(gmm_model):
    gmm = Gmm(gmm_model)
    ubm, basis = gmm.ubm, gmm.lines.basis.reshape(-1, gmm.lines.rank).astype(float)

    def statistics(observations):
        frames = np.concatenate([seen.scored for seen in observations])[:, None] / 16
        densities = norm.logpdf(frames, ubm.means, ubm.deviations).sum(2) + np.log(ubm.weights)
        is_best = densities >= np.sort(densities)[:, [-5]]
        posteriors = softmax(np.where(is_best, densities / 2, -np.inf), axis=1)
        sums = np.einsum("tg,tgd->gd", posteriors, (frames - ubm.centres) / ubm.deviations)
        return posteriors.sum(0).repeat(frames.shape[2]), sums.ravel(), len(frames)

    def line(counts, sums):
        precision = np.eye(basis.shape[1]) + basis.T @ (counts[:, None] * basis)
        return basis @ np.linalg.solve(precision, basis.T @ sums)

    enrolment, test = (observed(gmm, voice("carlo", at, at + 6)) for at in (0, 10))
    counts, sums, _ = statistics(enrolment)
    share = RELEVANCE / (counts + RELEVANCE)
    offsets = (sums - counts * line(counts * share, sums * share)) / np.sqrt(counts + 2)
    offsets /= np.linalg.norm(offsets)
    counts, sums, frames = statistics(test)
    expected = offsets @ ((sums - counts * line(counts, sums)) / np.sqrt((counts + 2) * frames))

    reference = gmm.reference(gmm.enrol(enrolment))
    assert reference.scores(gmm.sums_of(test))["gmm"] == pytest.approx(expected, 0.02)


def test_frames_are_skipped_in_a_test_but_not_in_an_enrolment(gmm_model):
    every, fourth = (Gmm({**gmm_model, "frame_step": np.array(n)}) for n in (1, 4))
    seen = [observed(gmm, voice("carlo", 0, 5)) for gmm in (every, fourth)]
    scored = [np.concatenate([block.scored for block in blocks]) for blocks in seen]
    np.testing.assert_array_equal(scored[1], scored[0][::4])
    np.testing.assert_equal(fourth.enrol(seen[1]), every.enrol(seen[0]))


def test_the_gmm_ignores_how_one_speakers_sittings_differ(gmm_model):
    plain, rng = Gmm(gmm_model), np.random.default_rng(0)
    heard = observed(plain, voice("carlo", 0, 6))
    enrolled, counts = plain.enrol(heard).values()
    sitting = rng.normal(size=enrolled.shape) * enrolled.std()
    groups = [
        [{"offsets": voice + rng.normal() * sitting, "counts": counts} for _ in range(4)]
        for voice in rng.normal(size=(30, *enrolled.shape)) * enrolled.std()
    ]

    def kept_share(gmm):
        references = (
            gmm.reference({"offsets": (enrolled + k * sitting).astype("f"), "counts": counts})
            for k in (0, 2)
        )
        same, other = (r.scores(gmm.sums_of(heard))["gmm"] for r in references)
        return other / same

    assert kept_share(plain) < 0.6
    assert kept_share(Gmm(gmm_model, fit_gmm_backend(plain, groups))) > 0.9


def test_a_back_end_discounts_what_varies_within_a_speaker():
    rng = np.random.default_rng(0)
    line = np.eye(16, dtype="f")[0] * 5
    voices = rng.normal(size=(400, 16))
    heard = voices.repeat(3, 0) + rng.normal(size=(1200, 1)) * line + rng.normal(0, 0.2, (1200, 16))
    backend = Backend("x", fit_backend(heard, [str(i // 3) for i in range(1200)], None))
    one, other = rng.normal(size=(2, 16))
    reference = EmbeddingReference(backend, one + line)
    assert reference.scores(one - line)["x"] > reference.scores(other + line)["x"] + 2


def test_fusion_gives_the_true_ratio_and_ignores_a_useless_score():
    rng = np.random.default_rng(0)
    truths, gaps = rng.random(20000) < 0.2, rng.uniform(1, 2, 20000)
    scores = rng.normal(np.where(truths, gaps, -gaps) / 2)  # so the ratio is gap * score
    rows = zip(scores, rng.normal(size=20000), gaps, strict=True)
    examples = [{"useful": useful, "junk": junk, "gap": gap} for useful, junk, gap in rows]
    fusion = Fusion(fit_fusion(examples, truths, ["useful", "junk", "gap"]))
    for useful, junk, gap in [(1, 2, 1.1), (1, -2, 1.9), (-2, 0, 1.5)]:
        llr = fusion.llr({"useful": useful, "junk": junk, "gap": gap})
        assert llr == pytest.approx(useful * gap, abs=0.35)
    assert fusion.llr({"useful": 1e9, "junk": 0, "gap": 1.5}) < 10
