from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamd_pipeline.frontend.alignment import STEP, follow, no_paths
from streamd_pipeline.frontend.fingerprint import Marker, fingerprint_of, pack, unpack
from streamd_pipeline.frontend.repeats import Repeats
from streamd_pipeline.training.faults import at_speed
from streamd_pipeline.units import BLOCK_SAMPLES, SAMPLE_RATE, TICK_SAMPLES, to_float, to_pcm
from streamd_pipeline.voices.trail import Trail
from support import hiss, join, silence, tone, voice

SPEECH = voice("june", 0, 8)


def fingerprint(*pieces):
    return fingerprint_of(SimpleNamespace(audio=pcm) for pcm in pieces)


def gain(pcm, stored):
    bits = unpack([stored])
    return follow(Marker().push(pcm), bits, no_paths(bits))


def repeated_s(pcm):
    marker, repeats = Marker(), Repeats()
    blocks = np.split(pcm, range(BLOCK_SAMPLES, len(pcm), BLOCK_SAMPLES))
    return sum(len(block) for block in blocks if repeats.push(marker.push(block))) / SAMPLE_RATE


@given(st.lists(st.integers(0, len(SPEECH)), max_size=20))
def test_a_fingerprint_does_not_depend_on_the_blocks(cuts):
    cut, whole = (
        unpack([fingerprint(*np.split(SPEECH, sorted(cuts)))]),
        unpack([fingerprint(SPEECH)]),
    )
    assert np.unpackbits(cut ^ whole).mean() < 0.001  # rounding may tip a bit


def test_a_fingerprint_is_small_and_empty_without_speech():
    assert len(fingerprint(SPEECH)) == pytest.approx(8 * 150, abs=10)
    assert fingerprint() == fingerprint(SPEECH[:100]) == b""
    assert unpack([b""]).size == 0


def test_the_stored_format_stays_as_it_is():
    stored = (
        "7366703171640ec75d0da3f2d6a96933b6d41959d1b7266e4cd2b1fb760c899366"
        "e8e19dbe666b3af4c50fdae0858f93306c4f5323e793593026cf9d1c66d1c386"
    )
    bits = unpack([bytes.fromhex(stored)])
    assert np.unpackbits(bits ^ unpack([fingerprint(SPEECH[8000:11200])])).mean() < 0.05


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[:-3], "damaged"),
        (lambda data: data[:6], "damaged"),
        (lambda data: data[:50] + bytes([data[50] ^ 1]) + data[51:], "damaged"),
        (lambda data: b"sfp2" + data[4:], "format"),
    ],
)
def test_a_bad_fingerprint_is_refused(spoil, cause):
    with pytest.raises(ValueError, match=cause):
        unpack([fingerprint(SPEECH), spoil(fingerprint(SPEECH))])


def test_only_the_same_recording_gains():
    stored = fingerprint(SPEECH)
    assert gain(SPEECH[12345:] // 10 + hiss(8, 0.001)[12345:], stored) > 300
    assert gain(voice("june", 8, 30), stored) < 10
    assert gain(SPEECH, fingerprint(SPEECH[:1000])) == 0


@pytest.mark.parametrize("pcm", [silence(5), tone(5, 1000, level=0.9), np.full(40000, 32767, "h")])
def test_steady_sound_matches_nothing_not_even_itself(pcm):
    assert gain(pcm, fingerprint(pcm)) == 0


def test_a_path_goes_on_where_a_pause_was_cut_differently():
    words = np.split(SPEECH[: 30 * TICK_SAMPLES], 30)
    stored = fingerprint(SPEECH)
    in_order = [part for word in words for part in (word, silence(STEP / 50))]
    assert gain(join(*in_order), stored) > 100 > 2 * gain(join(*in_order[::-1][1::4]), stored)


@pytest.mark.parametrize("snippet_s", [0.4, 1.1, 8])
def test_a_loop_is_new_for_little_longer_than_its_snippet(snippet_s):
    looped = np.resize(voice("june", 1, 1 + snippet_s), 30 * SAMPLE_RATE) + hiss(30, 0.003)
    assert snippet_s < 30 - repeated_s(looped) < snippet_s + 2.5


def test_a_phrase_that_is_said_again_with_other_timing_and_pitch_is_no_loop():
    words, rng = np.split(voice("june", 1, 4), 10), np.random.default_rng(0)
    takes = [at_speed(to_float(word), rng.uniform(0.85, 1.15)) for word in words * 4]
    assert repeated_s(to_pcm(join(*takes))) < 1  # of 12 s


def test_a_trail_keeps_the_start_and_the_end():
    marks = np.random.default_rng(0).integers(256, size=(6000, 6), dtype=np.uint8)
    assert pack(Trail(np.split(marks, 250)).marks) == pack(np.r_[marks[:3000], marks[-1500:]])
