import numpy as np
import pytest
import soundfile
import soxr
from scipy.signal import correlate

from streamd.audio import read_audio
from streamd.base.errors import StreamdError
from streamd_pipeline.units import to_float
from support import voice, write

SPEECH = voice("june", 0, 8)


def save(path, rate=8000, channels=1, **options):
    samples = soxr.resample(to_float(SPEECH), 8000, rate)
    soundfile.write(path, np.tile(samples[:, None], channels), rate, **options)
    return path


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.wav", {}),
        ("a.wav", {"rate": 44100, "subtype": "PCM_24", "channels": 2}),
        ("a.wav", {"rate": 11025, "subtype": "PCM_U8"}),
        ("a.wav", {"rate": 48000, "subtype": "FLOAT"}),
        ("a.wav", {"subtype": "ULAW"}),
        ("a.wav", {"subtype": "ALAW"}),
        ("a.WAV", {"subtype": "GSM610"}),
        ("a.flac", {"rate": 16000}),
        ("a.mp3", {"rate": 44100, "channels": 2}),
        ("a.ogg", {"rate": 22050, "channels": 2}),
        ("a.opus", {"rate": 48000, "format": "OGG", "subtype": "OPUS", "channels": 2}),
        ("a.ul", {"format": "RAW", "subtype": "ULAW"}),
        ("a.AL", {"format": "RAW", "subtype": "ALAW"}),
        ("a.gsm", {"format": "RAW", "subtype": "GSM610"}),
        ("a.sln", {"format": "RAW", "subtype": "PCM_16"}),
        ("a.sln16", {"rate": 16000, "format": "RAW", "subtype": "PCM_16"}),
        ("é 100%.wav", {"format": "FLAC"}),
    ],
)
def test_every_format_gives_the_same_speech(tmp_path, name, options):
    found, expected = to_float(read_audio(save(tmp_path / name, **options))), to_float(SPEECH)
    assert abs(len(found) - len(expected)) < 800
    assert correlate(found, expected).max() / (expected @ expected) == pytest.approx(1, abs=0.1)


def test_two_legs_need_a_channel(tmp_path):
    other = voice("carlo", 0, 8)
    path = write(tmp_path / "call.wav", np.column_stack([SPEECH, other]))
    np.testing.assert_array_equal(read_audio(path, 1), SPEECH)
    np.testing.assert_array_equal(read_audio(path, 2), other)
    for channel in (None, 0, 3):
        with pytest.raises(StreamdError, match=r"call\.wav.*--channel"):
            read_audio(path, channel)


@pytest.mark.parametrize("name", ["a.wav", "a.aiff", "a.au", "a.flac", "a.mp3", "a.ogg"])
def test_a_cut_off_file_is_refused(tmp_path, name):
    path = save(tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(StreamdError, match=f"{name}.*cut off"):
        read_audio(path)


def test_a_wav_that_was_written_to_a_pipe_is_whole(tmp_path):
    path = save(tmp_path / "a.wav")
    data = bytearray(path.read_bytes())
    data[4:8] = data[40:44] = b"\xff" * 4
    path.write_bytes(data)
    assert len(read_audio(path)) == len(SPEECH)


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("a.wav", lambda path: None, "no such file"),
        ("a.wav", lambda path: path.mkdir(), "folder"),
        ("a.ul", lambda path: path.touch(), "empty"),
        ("a.wav", lambda path: path.write_text("<html>404</html>" * 9), "not audio"),
        ("a.raw", lambda path: path.write_bytes(SPEECH.tobytes()), "no header"),
        ("a.wav", lambda path: write(path, SPEECH[:0]), "no audio"),
        ("a.wav", lambda path: soundfile.write(path, [np.nan] * 99, 8000, "FLOAT"), "finite"),
        ("a.wav", lambda path: soundfile.write(path, SPEECH, 1), "too low"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, name, make, cause):
    make(tmp_path / name)
    with pytest.raises(StreamdError, match=f"{name}.*{cause}"):
        read_audio(tmp_path / name)
