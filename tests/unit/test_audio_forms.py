"""All the audio that a file holds is read, or else the file is refused."""

import random
import struct
import subprocess
from itertools import product

import numpy as np
import pytest
import soundfile
from scipy.signal import correlate

from streamd.audio import declared_seconds, read_audio, read_legs
from streamd.base.errors import StreamdError
from streamd_pipeline.units import to_float, to_pcm
from support import hiss, join, needs, silence, voice, write

FIRST, SECOND = voice("june", 1, 5), voice("carlo", 1, 5)
SIZED = {
    "pcm.wav": "",
    "24-bit.wav": "-c:a pcm_s24le -ar 44100",
    "g722.wav": "-c:a g722 -ar 16000",
    "adpcm.wav": "-c:a adpcm_ima_wav",
    "rf64.wav": "-rf64 always",
    "a.w64": "",
    "a.aiff": "",
    "a.au": "",
    "a.caf": "",
}
COMPRESSED = {
    "a.flac": "",
    "vbr.mp3": "-ar 22050 -q:a 2",
    "bare.mp3": "-ar 16000 -write_xing 0 -id3v2_version 0",
    "a.aac": "-ar 16000",
    "a.m4a": "-ar 44100 -movflags faststart",
    "fragments.mp4": "-ar 16000 -movflags frag_keyframe+empty_moov -frag_duration 1000000",
    "a.ogg": "",
    "a.opus": "",
    "a.webm": "-ar 48000",
    "a.wma": "-ar 16000 -b:a 32k",
}
PIPED = {
    "piped.wav": "-f wav",
    "piped-rf64.wav": "-f wav -rf64 always",
    "piped.w64": "-f w64",
    "piped.aiff": "-f aiff",
    "piped.au": "-f au",
    "piped.flac": "-f flac",
    "piped.mp3": "-f mp3 -ar 22050 -q:a 2",
    "piped.webm": "-f webm -ar 48000",
}
BY_SOX = ("a.sph", "a.amr-nb")
FORMS = [*SIZED, *COMPRESSED, *PIPED, *BY_SOX]


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    """The bytes of FIRST in each form."""
    needs("ffmpeg"), needs("sox")
    folder = tmp_path_factory.mktemp("forms")
    source = write(folder / "source.wav", FIRST)
    command = ["ffmpeg", "-v", "error", "-i", source]
    for name, options in (SIZED | COMPRESSED).items():
        command += [*options.split(), folder / name]
    for name, options in PIPED.items():
        command += [*options.split(), "-seekable", "0", folder / name]
    subprocess.run(command, check=True)
    for name in BY_SOX:
        subprocess.run(["sox", source, folder / name], check=True)
    return {name: (folder / name).read_bytes() for name in FORMS}


@pytest.fixture
def read(tmp_path):
    def read(data, name="no-suffix", channel=None):
        (tmp_path / name).write_bytes(data)
        return read_audio(tmp_path / name, channel)

    return read


@pytest.fixture
def encoded(tmp_path):
    def encoded(pcm, suffix="wav"):
        return write(tmp_path / f"source.{suffix}", pcm).read_bytes()

    return encoded


def assert_holds(found, *recordings):
    assert len(found) == pytest.approx(sum(map(len, recordings)), abs=2400 * len(recordings))
    for part, pcm in zip(np.array_split(found, len(recordings)), recordings, strict=True):
        expected = to_float(pcm)
        assert correlate(to_float(part), expected).max() / (expected @ expected) > 0.7


@pytest.mark.parametrize("form", FORMS)
def test_a_file_is_known_by_its_contents_and_may_be_joined_to_any_other(forms, read, encoded, form):
    assert_holds(read(forms[form]), FIRST)
    assert_holds(read(forms[form] * 2, "wrong.wav"), FIRST, FIRST)
    for suffix in ("wav", "mp3", "ogg"):
        second = encoded(SECOND, suffix)
        assert_holds(read(forms[form] + second), FIRST, SECOND)
        assert_holds(read(second + forms[form]), SECOND, FIRST)


@pytest.mark.parametrize("form", [*COMPRESSED, "piped.flac", "piped.mp3", "piped.webm", "a.amr-nb"])
def test_damage_part_way_is_refused(forms, read, form):
    data = forms[form]
    start, size = len(data) // 2, len(data) // 4
    for patch in (bytes(size), random.Random(0).randbytes(size)):
        with pytest.raises(StreamdError, match="damaged"):
            read(data[:start] + patch + data[start + size :])


@pytest.mark.parametrize("form", [*SIZED, "a.m4a", "a.webm", "a.wma", "a.sph", "vbr.mp3"])
def test_less_than_a_header_declares_is_refused(forms, read, encoded, form):
    cut = forms[form][: len(forms[form]) * 3 // 4]
    for data in (cut, cut + encoded(SECOND)):
        with pytest.raises(StreamdError, match=r"cut off|damaged"):
            read(data)


@pytest.mark.parametrize("form", ["piped.wav", "piped.flac", "piped.mp3", "piped.webm", "a.aac"])
def test_a_recorder_may_stop_within_a_frame(forms, read, form):
    assert_holds(read(forms[form][:-21]), FIRST)


@pytest.mark.parametrize("size", [0, 1, 16000, 16001, 0x7FFFFFFF])
@pytest.mark.parametrize(
    ("suffix", "field", "layout"), [("wav", 40, "<I"), ("aiff", 42, ">I"), ("au", 8, ">I")]
)
def test_a_stale_size_hides_nothing(read, encoded, size, suffix, field, layout):
    data = bytearray(encoded(both := join(FIRST, SECOND), suffix))
    struct.pack_into(layout, data, field, size)
    if suffix != "au":
        struct.pack_into(layout, data, 4, size + 36)
    np.testing.assert_array_equal(read(data), both)


@pytest.mark.parametrize("options", ["-t wav -e gsm-full-rate", "-t aiff", "-t au", "-t sph"])
def test_the_lengths_that_sox_makes_up_for_a_pipe_are_not_believed(read, options):
    needs("sox")
    command = f"sox -V0 -t s16 -r 8000 -c 1 - {options} -".split()
    piped = subprocess.run(command, input=FIRST.tobytes(), capture_output=True, check=True)
    assert_holds(read(piped.stdout), FIRST)


def test_a_stale_count_hides_nothing(forms, read):
    flac, mp3 = bytearray(forms["a.flac"]), bytearray(forms["vbr.mp3"])
    struct.pack_into(">I", flac, 22, 8000)
    struct.pack_into(">I", mp3, mp3.index(b"Xing") + 8, 40)
    m4a = bytearray(forms["a.m4a"])
    struct.pack_into(">I", m4a, m4a.index(b"elst") + 12, 1000)
    sphere = forms["a.sph"].replace(b"sample_count -i 32000", b"sample_count -i 08000")
    for data in (flac, mp3, m4a, sphere):
        assert_holds(read(data), FIRST)


def test_tags_and_trailing_chunks_are_not_audio(forms, read):
    chunks = b"LIST" + struct.pack("<I", 999) + b"x" * 999 + b"\0" + b"cue " + bytes(4)
    id3v1, id3v2 = b"TAG" + b"x" * 125, b"ID3\x03\0\0\0\0\x07\x68" + b"x" * 1000
    for form in ("pcm.wav", "a.flac", "vbr.mp3", "a.ogg"):
        tagged = id3v2 + forms[form] + (chunks if form == "pcm.wav" else b"") + id3v1
        np.testing.assert_array_equal(read(tagged * 2), np.tile(read(forms[form]), 2))


def test_a_header_outweighs_a_headerless_suffix(forms, read):
    np.testing.assert_array_equal(read(forms["pcm.wav"], "a.gsm"), FIRST)


def test_a_playlist_is_not_followed(tmp_path, read):
    write(tmp_path / "a.wav", FIRST)
    playlists = {
        "a.ffconcat": "ffconcat version 1.0\nfile a.wav\n",
        "a.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\na.wav\n#EXT-X-ENDLIST\n",
    }
    for name, text in playlists.items():
        with pytest.raises(StreamdError, match="not audio"):
            read(text.encode(), name)


def test_any_damage_gives_audio_or_a_refusal(forms, read):
    rng, refused = random.Random(0), 0
    for data in forms.values():
        for _ in range(4):
            changed = bytearray(data[: rng.choice([30, 300, len(data), len(data)])])
            for _ in range(3):
                changed[rng.randrange(min(len(changed), 120))] = rng.choice([0, 1, 127, 255])
            try:
                assert len(read(changed))
            except StreamdError:
                refused += 1
    assert refused > len(forms)


def test_a_chunk_of_an_absurd_size_is_refused(forms, read):
    with pytest.raises(StreamdError, match="cut off"):
        read(forms["a.w64"][:56] + b"\xff" * 8 + forms["a.w64"][64:])


def test_limits_are_refused_from_the_header(tmp_path, encoded):
    wav, flac = bytearray(encoded(FIRST)), bytearray(encoded(FIRST, "flac"))
    struct.pack_into("<I", wav, 24, 10**9)
    struct.pack_into(">I", flac, 22, 13 * 3600 * 8000)
    for data, cause in ((wav, "limit of 384000 Hz"), (flac, "limit of 12 hours")):
        (tmp_path / "a").write_bytes(data)
        with pytest.raises(StreamdError, match=cause):
            declared_seconds(tmp_path / "a")


NO_SECOND_SOUND = {
    "softer": to_pcm(0.9 * to_float(FIRST)),
    "inverted": to_pcm(-0.3 * to_float(FIRST)),
    "silent": silence(4) + 8,
    "hiss": hiss(4, 0.002),
}


@pytest.mark.parametrize(
    ("kind", "suffix"),
    [
        *product(NO_SECOND_SOUND, ["wav", "mp3"]),
        *product(["softer", "silent", "hiss"], ["ogg"]),  # Vorbis garbles an inverted copy
    ],
)
def test_one_sound_needs_no_channel(read, encoded, kind, suffix):
    other = NO_SECOND_SOUND[kind]
    for channel, channels in enumerate(([FIRST, other], [other, FIRST]), 1):
        data = encoded(np.column_stack(channels), suffix)
        np.testing.assert_array_equal(read(data), read(data, channel=channel))


def test_a_brief_faint_or_leaking_second_voice_needs_a_channel(read, encoded):
    long = np.tile(FIRST, 30)
    for channels in (
        [long, join(long[: -len(SECOND)], SECOND)],
        [FIRST, SECOND // 30],
        [join(FIRST, SECOND // 8), join(FIRST // 8, SECOND)],
    ):
        with pytest.raises(StreamdError, match="--channel"):
            read(encoded(np.column_stack(channels)))


def test_the_other_channel_is_the_agents_leg(tmp_path):
    legs = read_legs(write(tmp_path / "a.wav", np.column_stack([FIRST, SECOND])), 2)
    np.testing.assert_array_equal([legs.caller, legs.agent], [SECOND, FIRST])
    assert read_legs(write(tmp_path / "b.wav", np.column_stack([FIRST, FIRST])), 2).agent is None


def test_a_mono_stretch_is_in_every_channel(read, encoded):
    data = encoded(FIRST) + encoded(np.column_stack([FIRST, SECOND]))
    np.testing.assert_array_equal(read(data, channel=2), join(FIRST, SECOND))


def test_further_streams_count_as_further_channels(tmp_path):
    needs("ffmpeg")
    inputs = "-i", write(tmp_path / "1.wav", FIRST), "-i", write(tmp_path / "2.wav", SECOND)
    options = "-map", "0", "-map", "1", "-c:a", "flac", (path := tmp_path / "a.mka")
    subprocess.run(["ffmpeg", "-v", "error", *inputs, *options], check=True)
    np.testing.assert_array_equal(read_audio(path, 2), SECOND)
    with pytest.raises(StreamdError, match="--channel"):
        read_audio(path)


def test_opus_at_8_khz_agrees_with_another_decoder(tmp_path):
    soundfile.write(path := tmp_path / "a.opus", FIRST, 8000, "OPUS", format="OGG")
    expected, found = soundfile.read(path)[0], to_float(read_audio(path))
    assert np.square(found - expected).sum() < 0.01 * np.square(expected).sum()
