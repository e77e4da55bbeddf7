import kaldi_native_fbank
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import solve_toeplitz
from scipy.signal import lfilter, windows

from streamd_pipeline.frontend.blocks import Blocker, blocks_of
from streamd_pipeline.frontend.kaldi import KaldiBanks
from streamd_pipeline.frontend.lpc import lpc_cepstra
from streamd_pipeline.frontend.mfcc import FeatureStream, Layout
from streamd_pipeline.units import to_float, to_pcm
from support import hiss, silence, tone, voice

HARD_SIGNALS = {
    "silence": silence(1),
    "dc": np.full(8000, 32767, np.int16),
    "tone": tone(1, 1000, level=0.9),
    "nyquist": np.resize(np.array([32767, -32768], np.int16), 8000),
    "clipped": to_pcm(to_float(voice("june", 1, 2)) * 1000),
    "click": np.eye(1, 8000, 4000, dtype=np.int16)[0],
}


def scipy_cepstra(samples):
    """The cepstrum of the all-pole filter by FFT, which shares nothing with the recursion."""
    emphasised = lfilter([1, -0.95], 1, samples)
    for start in range(0, len(samples) - 239, 80):
        frame = emphasised[start : start + 240] * windows.bartlett(240, sym=False)
        correlation = np.correlate(frame, frame, "full")[239 : 239 + 15]
        inverse = np.append(1, solve_toeplitz(correlation[:-1], -correlation[1:]))
        yield 2 * np.fft.irfft(-np.log(np.abs(np.fft.rfft(inverse, 1 << 15))))[1:15]


@pytest.mark.parametrize("pcm", [voice("carlo", 1, 2), hiss(1), HARD_SIGNALS["clipped"]])
def test_cepstra_agree_with_scipy(pcm):
    samples = to_float(pcm)
    np.testing.assert_allclose(lpc_cepstra(samples), list(scipy_cepstra(samples)), atol=1e-3)


@pytest.mark.parametrize("name", HARD_SIGNALS)
def test_hard_signals_give_finite_numbers(name, gmm_model):
    stream = FeatureStream(Layout.parse("19c+19d+11dd+de"), gmm_model["usual"])
    for block in blocks_of(HARD_SIGNALS[name]):
        assert np.abs(block.cepstra).max() < 50
        assert np.isfinite(block.bands).all()
        assert np.isfinite(stream.push(block.power)).all()


@given(st.lists(st.integers(0, 24000), max_size=30))
def test_any_chunking_gives_the_frames_of_the_whole_recording(cuts):
    pcm, blocker = voice("june", 0, 3.2), Blocker()
    blocks = [block for piece in np.split(pcm, sorted(cuts)) for block in blocker.push(piece)]
    streamed = np.concatenate([block.cepstra for block in blocks + blocker.finish()])
    np.testing.assert_array_equal(streamed, lpc_cepstra(to_float(pcm)))


def test_kaldi_banks_agree_with_kaldi():
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 80
    samples, reference = to_float(hiss(2, 0.2)), kaldi_native_fbank.OnlineFbank(options)
    reference.accept_waveform(16000, samples.tolist())
    expected = [reference.get_frame(index) for index in range(reference.num_frames_ready)]
    ours = KaldiBanks({"sample_rate": "16000"}).log_energies(samples)
    np.testing.assert_allclose(ours, expected, atol=2e-3)


def features(pcm, layout, usual=None):
    stream = FeatureStream(Layout.parse(layout), usual)
    return np.concatenate([stream.push(block.power) for block in blocks_of(pcm)])


def test_deltas_run_across_blocks():
    found = features(hiss(2), "2c+2d+2dd")  # steady hiss, so that every frame is selected
    static, delta, acceleration = found[:, :2], found[:, 2:4], found[:, 4:]
    slope = static[3:-1] - static[1:-3] + 2 * (static[4:] - static[:-4])
    np.testing.assert_allclose(delta[2:-2], slope, atol=1e-3)
    np.testing.assert_allclose(acceleration[1:-1], delta[2:] - delta[:-2], atol=1e-3)


def test_weak_frames_are_left_out():
    assert 250 < len(features(voice("carlo", 0, 5), "10c+10d")) < 490


def test_normalisation_is_causal_and_settles(gmm_model):
    usual, layout = gmm_model["usual"], str(gmm_model["layout"])
    whole, start = (features(voice("june", 0, end), layout, usual) for end in (30, 4.82))
    np.testing.assert_array_equal(whole[: len(start)], start)
    assert np.abs(whole[1000:].mean(0)).max() < 0.3
    assert np.abs(whole[1000:].std(0) - 1).max() < 0.2


@pytest.mark.parametrize(("text", "size"), [("19c+19d+11dd+de", 50), ("15c + 10d", 25)])
def test_layouts_of_table_4(text, size):
    assert features(hiss(1), text).shape[1] == Layout.parse(text).size == size


@pytest.mark.parametrize("text", ["", "20c", "10d", "0c", "10c+x"])
def test_a_bad_layout_is_refused_with_an_example(text):
    with pytest.raises(ValueError, match=r"10c\+10d"):
        Layout.parse(text)
