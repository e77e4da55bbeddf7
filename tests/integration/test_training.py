import shutil
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import soxr

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.models import SHIPPED, load_profile, read_parts
from streamd.offline.calibrate import calibrate_on
from streamd.offline.codecs import telephone_codecs
from streamd.offline.lists import Entry
from streamd_pipeline.calibration import identity, thresholds
from streamd_pipeline.calibration.thresholds import Peaks, table
from streamd_pipeline.decision.thresholds import SHARES
from streamd_pipeline.frontend.blocks import blocks_of
from streamd_pipeline.frontend.detector import OUTPUTS
from streamd_pipeline.frontend.onnx import Network
from streamd_pipeline.training.lines import Simulator
from streamd_pipeline.units import to_float
from streamd_pipeline.voiceprints.enrolment import enrol, enrolment_speech
from support import SPEAKERS, hiss, speakers_folder, states, streamd, voice, write


@pytest.fixture(scope="module")
def simulator():
    return Simulator(telephone_codecs(), [voice(name) for name in SPEAKERS])


def test_codecs_keep_the_speech_but_not_its_samples():
    if not shutil.which("sox"):
        pytest.skip("needs sox, for AMR")
    speech = voice("june", 1, 3.01)
    envelope = np.abs(to_float(speech)).reshape(-1, 240).mean(1)
    assert len(telephone_codecs()) == 8
    for codec, _ in telephone_codecs():
        coded = codec(speech)
        assert not np.array_equal(coded, speech)
        assert np.corrcoef(envelope, np.abs(to_float(coded)).reshape(-1, 240).mean(1))[0, 1] > 0.9


def test_lines_are_seeded(simulator):
    once, again, other = (
        simulator.send(voice("june", 0, 2), np.random.default_rng(seed)) for seed in (1, 1, 2)
    )
    assert np.array_equal(once, again)
    assert not np.array_equal(once, other)


def test_a_line_has_its_level_band_and_loss(simulator):
    rng = np.random.default_rng(0)
    line = replace(simulator.draw(rng), codec=lambda pcm: pcm, loss=0)
    heard = to_float(simulator.send(hiss(10), rng, line))
    power = np.abs(np.fft.rfft(heard)) ** 2
    assert 20 * np.log10(heard.std()) == pytest.approx(line.level_db, abs=0.1)
    assert power[:300].mean() < power[10000:20000].mean() / 100
    lossy = [simulator.send(hiss(10), rng, replace(line, loss=0.2)) for _ in range(4)]
    assert all(0.7 < to_float(pcm).var() / heard.var() < 0.93 for pcm in lossy)


def test_train_makes_profiles_that_are_used_and_repeatable(tmp_path, home):
    folder = speakers_folder(tmp_path / "speakers")
    knobs = ["--gaussians", 12, "--features", "8c+4d", "--frame-step", 3]
    run = streamd("train", folder, "--profile", "cepstral", "--profile", "gmm-minimal", *knobs)
    assert run.returncode == 0, run.stderr
    assert "impostors accepted" in run.stdout
    gmm = load_profile(Settings(profile="gmm-minimal")).parts["gmm"]
    assert (gmm["means"].shape, gmm["frame_step"]) == ((12, 12), 3)

    profile = load_profile(Settings(profile="cepstral"))
    voiceprint = enrol(profile, enrolment_speech(profile, [voice("allison-enrol")]))
    genuine, impostor = (states(profile, voiceprint, voice(n, 0, 15))[-1] for n in SPEAKERS[::2])
    assert genuine.llr > impostor.llr
    assert impostor.first_accept_s is None
    assert "residual" not in profile.parts  # there are too few speakers for it

    streamd("train", folder, "--profile", "cepstral", "--out", tmp_path / "again")
    np.testing.assert_equal(read_parts(tmp_path / "again/cepstral.npz"), dict(profile.parts))


def test_calibration_fits_the_residual_and_its_margins(monkeypatch):
    """Each of the four voices at three speeds stands for a speaker."""
    monkeypatch.setattr(identity, "_PAIRS", 48)
    for name in ("_IMPOSTOR_CALLS", "_GENUINE_CALLS", "_LINE_CHANGES"):
        monkeypatch.setattr(thresholds, name, 24)
    calls = [
        (
            Entry((), f"{name}-{speed}", str(start), sex="any"),
            soxr.resample(voice(name, start, start + 14), 8000 * speed, 8000),
        )
        for name, speed, start in product(SPEAKERS, (0.85, 1, 1.15), (0, 15))
    ]
    shipped = load_profile(settings := Settings(profile="cepstral"))

    def calibrated(*but):
        parts = {name: part for name, part in shipped.parts.items() if name not in but}
        return calibrate_on(replace(shipped, parts=parts), calls, settings, 0).profile.parts

    fitted = calibrated("identity", "residual")["residual"]
    assert {"pitch", "residual_cepstrum"} < set(fitted["names"])
    assert fitted["margins"][0] <= 0 <= fitted["margins"][-1]

    # A fusion that favours every caller is held back by its margin, not by the shared threshold.
    credulous = {**shipped.parts["residual"]}
    credulous["offsets"] = credulous["offsets"] + 20 * np.eye(len(credulous["offsets"]))[0]
    shipped = replace(shipped, parts={**shipped.parts, "residual": credulous})
    parts = calibrated()
    assert parts["residual"]["margins"][-1] > 5
    assert parts["thresholds"]["accept"][2] < 7


def test_train_refuses_what_it_cannot_use(tmp_path, home):
    write(tmp_path / "june/a.wav", voice("june"))
    assert "4 speakers" in streamd("train", tmp_path).stderr
    assert "feature layout" in streamd("train", tmp_path, "--features", "many").stderr
    assert not list(home.iterdir())


def test_the_networks_train_resume_and_export(simulator, monkeypatch):
    pytest.importorskip("torch", reason="needs the train extra")
    from streamd_pipeline.training import speaker_network
    from streamd_pipeline.training.speech_detector import train_speech_detector

    for name, value in [("_CHECKPOINT_STEPS", 2), ("_BATCH", 8), ("_HEAD_START_STEPS", 1)]:
        monkeypatch.setattr(speaker_network, name, value)
    saved, steps = [], []

    def track(numbers, task):
        steps.extend(numbers if task == "speaker network" else ())
        return numbers

    options = {"steps": 3, "seed": 0, "track": track}
    for _ in range(2):
        model = speaker_network.train_speaker_network(
            simulator.voices,
            simulator,
            checkpoint=saved[0] if saved else None,
            save_checkpoint=saved.append,
            **options,
        )
    assert steps == [0, 1, 2, 2]
    detector = train_speech_detector(simulator.voices, [], simulator, **options)
    for block in blocks_of(voice("june", 1, 1.7)):  # a whole block and a short one
        assert np.isfinite(Network(model)(block.bands)).sum() == 192
        assert np.isfinite(Network(detector)(block.bands)).sum() == OUTPUTS


def test_few_calls_give_a_cautious_threshold():
    def impostors(levels, people):
        pairs = np.random.default_rng(1).integers(people, size=(len(levels), 2)).astype(str)
        return [Peaks(level, 0, 0, *pair) for level, pair in zip(levels, pairs, strict=True)]

    levels = np.random.default_rng(0).exponential(size=20000)
    many, few = (table(impostors(levels, people), "accept", 1, 0.5) for people in (2000, 4))
    np.testing.assert_allclose(many, -np.log(SHARES), atol=0.2)
    np.testing.assert_allclose(few, -np.log(SHARES), atol=0.1)
    assert table(impostors([0.0] * 10, 4), "accept", 1, 0.5)[2] > 3


def test_errors_that_hang_on_a_few_speakers_give_a_wider_margin():
    rng = np.random.default_rng(0)
    pairs, levels = rng.integers(40, size=(20000, 2)), rng.normal(size=20000)
    levels += 3 * (pairs < 4).all(1)
    spread, bunched = (
        table(
            [Peaks(level, 0, 0, *map(str, pair)) for level, pair in zip(levels, p, strict=True)],
            "accept",
            1,
            0.9,
        )
        for p in (rng.permutation(pairs), pairs)
    )
    assert bunched[2] > spread[2] + 0.2


def test_unlabelled_calls_of_alike_voices_raise_the_threshold(tmp_path, home, profile):
    """One voice at 24 speeds stands for a site whose callers all sound alike."""
    for number, speed in enumerate(np.linspace(0.88, 1.12, 24)):
        start = 2 * (number * 7 % 24)
        pcm = soxr.resample(voice("allison-call", start, start + 14), 8000 * speed, 8000)
        write(tmp_path / f"{number}.wav", pcm)
    run = streamd("calibrate", tmp_path)
    assert run.returncode == 0, run.stderr
    before, after = (float(cell[:-1]) for cell in run.stdout.splitlines()[1].split()[-2:])
    assert before > 5
    assert after <= 1
    tables = load_profile(Settings()).parts["thresholds"]
    assert (tables["accept"] > profile.parts["thresholds"]["accept"]).all()
    np.testing.assert_equal(tables["reject"], profile.parts["thresholds"]["reject"])


def test_a_few_labelled_calls_ease_no_threshold(tmp_path, profile):
    run = streamd("calibrate", speakers_folder(tmp_path))
    assert run.stdout.split()[:3] == ["embedded", "before", "after"]
    assert "genuine rejected" in run.stdout
    for name, levels in load_profile(Settings()).parts["thresholds"].items():
        assert (levels >= profile.parts["thresholds"][name]).all()
    assert "4 speakers" in streamd("calibrate", tmp_path / "june").stderr


def test_shipped_models_are_small_plain_arrays(home):
    assert sum(path.stat().st_size for path in SHIPPED.iterdir()) < 15_000_000
    assert len([read_parts(path) for path in SHIPPED.glob("*.npz")]) == 6
    (home / "models").mkdir()
    np.savez(home / "models/cepstral.npz", **{"lpc/start": np.array([{}], object)})
    with pytest.raises(StreamdError, match="not a streamd model"):
        load_profile(Settings(profile="cepstral"))


@pytest.mark.parametrize("kernel", [(1, 8), (3, 1)])
def test_a_convolution_over_all_bands_trains_as_it_runs(kernel):
    torch = pytest.importorskip("torch", reason="needs the train extra")
    from streamd_pipeline.training.layers import Conv

    layer, x = Conv(4, 6, kernel), torch.randn(2, 4, 12, kernel[1])
    layer.norm.eval()
    torch.testing.assert_close(layer(x), layer.eval()(x))
