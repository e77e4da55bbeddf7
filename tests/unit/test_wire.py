"""The parsers of AudioSocket, RTP and WebSocket streams, and every parser on bad input."""

import json
from itertools import groupby
from urllib.parse import urlencode

import numpy as np
import pytest
import soxr
from G722 import G722
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import correlate

import wires
from streamd.wire import rtp
from streamd.wire.media import AgentSound, Closed, Gap, Malformed, NewSource, Opened, Sound
from streamd.wire.vendors import AnyStream, twilio
from streamd.wire.websocket import Handshake
from streamd_pipeline.units import to_float, to_pcm
from support import voice
from wires import drive_audiosocket, drive_rtp, drive_websocket, g711, message, packet, packets

SPEECH = voice("june", 1, 3)
EXAMPLES = wires.examples()


def heard(events):
    """Gaps come out as zeros."""
    data = (bytes(2 * e.samples) if isinstance(e, Gap) else getattr(e, "pcm", b"") for e in events)
    return np.frombuffer(b"".join(data), "<i2")


def at_rate(rate):
    return to_pcm(soxr.resample(to_float(SPEECH), 8000, rate))


def assert_is_the_speech(events):
    found, expected = to_float(heard(events)), to_float(SPEECH)
    assert abs(len(found) - len(expected)) <= 1
    assert correlate(found, expected).max() / (expected @ expected) == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("name", EXAMPLES)
@settings(max_examples=150)
@given(st.data())
def test_truncated_damaged_and_random_input_is_refused_cleanly(name, data):
    driver, chunks = EXAMPLES[name]
    assert list(driver(chunks))
    chunks, index = list(chunks), data.draw(st.integers(0, len(chunks) - 1))
    at, noise = data.draw(st.integers(0, len(chunks[index]))), data.draw(st.binary(max_size=30))
    head, tail = chunks[index][:at], chunks[index][at:]
    damaged = [[head], [head, tail], [head + noise + tail[len(noise) :]], [noise], [tail]]
    chunks[index : index + 1] = data.draw(st.sampled_from(damaged))
    wires.survives(driver, chunks)


@pytest.mark.parametrize("name", ["audiosocket", "siprec", "contact"])
@given(size=st.integers(1, 700))
def test_a_byte_stream_may_be_split_anywhere(name, size):
    driver, chunks = EXAMPLES[name]

    def joined(events):
        runs = groupby(events, lambda event: isinstance(event, Sound))
        return [b"".join(e.pcm for e in run) if is_sound else list(run) for is_sound, run in runs]

    assert joined(driver(wires.pieces(b"".join(chunks), size))) == joined(driver(chunks))


@pytest.mark.parametrize(
    ("kind", "rate"),
    list(enumerate([8000, 12000, 16000, 24000, 32000, 44100, 48000, 96000, 192000], 0x10)),
)
def test_audiosocket_at_every_rate(kind, rate):
    events = list(
        drive_audiosocket([wires.audiosocket(at_rate(rate), kind=kind), message(3, b"7")])
    )
    assert (events[0], events[-1]) == (Opened(wires.UUID), Closed())
    assert_is_the_speech(events)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"GET / HTTP/1.1\r\n", "must start with"),
        (message(0x10, bytes(320)), "must start with"),
        (wires.audiosocket(SPEECH) * 2, "second UUID"),
        (wires.audiosocket(SPEECH) + message(0x10, b"odd"), "odd length"),
        (wires.audiosocket(SPEECH) + message(0x42), "unknown kind"),
        (wires.audiosocket(SPEECH) + message(0xFF, b"\x01"), "reported an error"),
    ],
    ids=range(6),
)
def test_malformed_audiosocket(data, cause):
    with pytest.raises(Malformed, match=cause):
        list(drive_audiosocket([data]))


@pytest.mark.parametrize("milliseconds", [10, 20, 30, 128, 200])
@pytest.mark.parametrize("codec", ["PCMU", "PCMA", "G722", "slin", "slin16"])
def test_rtp_codecs_at_any_packet_time(codec, milliseconds):
    kind, data, step_bytes, steps = {
        "PCMU": lambda: (0, g711(SPEECH), 1, 8),
        "PCMA": lambda: (8, g711(SPEECH, "ALAW"), 1, 8),
        "G722": lambda: (9, G722(16000, 64000).encode(at_rate(16000)), 1, 8),
        "slin": lambda: (11, SPEECH.astype(">i2").tobytes(), 2, 8),
        "slin16": lambda: (118, at_rate(16000).astype(">i2").tobytes(), 2, 16),
    }[codec]()
    steps *= milliseconds
    numbered = enumerate(wires.pieces(data, steps * step_bytes))
    events = list(drive_rtp([packet(n, n * steps, part, kind) for n, part in numbered]))
    assert {type(event) for event in events} == {Sound}
    assert_is_the_speech(events)


@given(st.randoms())
def test_reordering_duplicates_and_loss_leave_each_sample_in_its_place(random):
    sent = packets(g711(SPEECH))
    lost = set(random.sample(range(1, 99), 5))
    late = [(n + random.uniform(0, 4) * bool(n), n) for n in [*range(100), *range(0, 100, 7)]]
    expected = heard(drive_rtp(sent)).reshape(100, 160).copy()
    expected[list(lost)] = 0
    found = heard(drive_rtp([sent[n] for _, n in sorted(late) if n not in lost]))
    np.testing.assert_array_equal(found, expected.ravel())


def test_suppressed_silence_noise_keys_and_rtcp_are_neither_audio_nor_loss():
    receiver, talk = rtp.Receiver(rtp.STATIC_FORMATS), b"\x20" * 160
    sent = [
        packet(1, 0, talk),
        packet(2, 160, b"\x40", kind=13),
        *(packet(n, 800, b"\x07\x8a\x03\x20", kind=101) for n in (3, 4, 5)),
        packet(6, 80160, talk, kind=0x80),
    ]
    events = [event for data in sent for event in receiver.push(rtp.parse_packet(data))]
    assert events == [events[0], Gap(80000), events[0]]
    assert receiver.lost == 0
    assert rtp.parse_packet(b"\x81\xc8\x00\x06" + bytes(24)) is None


def test_a_new_source_or_sequence_is_followed_but_a_stray_is_not():
    first = packets(g711(SPEECH))
    stray = packet(5, 5, b"\x00" * 160, source=9)
    assert list(drive_rtp([*first[:50], stray, *first[50:]])) == list(drive_rtp(first))
    jumped = [packet(20000 + n, n * 160, data[12:]) for n, data in enumerate(first)]
    for second in (packets(g711(SPEECH), source=8), jumped):
        alone = list(drive_rtp(first))
        assert list(drive_rtp(first + second)) == [*alone, NewSource(), *alone]


@pytest.mark.parametrize("burst", [1, 2, 25])
def test_of_two_sources_at_once_only_the_first_is_played(burst):
    first, second = packets(g711(SPEECH)), packets(g711(SPEECH[::-1]), source=8)
    turns = zip(wires.pieces(first, burst), wires.pieces(second, burst), strict=True)
    events = list(drive_rtp([data for one, other in turns for data in one + other]))
    np.testing.assert_array_equal(heard(events), heard(drive_rtp(first)))
    assert events.count(NewSource()) == 1


def test_a_second_source_is_followed_once_the_first_sends_no_more_audio():
    first, second = packets(g711(SPEECH)), packets(g711(SPEECH[::-1]), source=8)
    noise = [packet(65530 + 100 + n, 0, b"\x40", kind=13) for n in range(100)]
    overlap = [data for pair in zip(first[90:], second[:10], strict=True) for data in pair]
    after = [data for pair in zip(noise, second[10:], strict=False) for data in pair]
    events = list(drive_rtp(first[:90] + overlap + after))
    assert events[-92:] == [NewSource(), *drive_rtp(second[9:])]


@pytest.mark.parametrize("count", [2, 10])
def test_a_new_source_is_announced_at_once_and_a_short_one_is_not_lost(count):
    receiver = rtp.Receiver(rtp.STATIC_FORMATS)
    sent = packets(g711(SPEECH)) + packets(g711(SPEECH), source=8)[:count]
    events = [event for data in sent for event in receiver.push(rtp.parse_packet(data))]
    assert events[-1] == NewSource()
    assert len(heard(receiver.finish())) == 160 * count


def test_a_mixer_that_passes_on_someone_else_is_a_new_source():
    named = [(0x81, b"anna"), (0x80, b""), (0x81, b"anna"), (0x81, b"bert")]
    sent = [packet(n, 160 * n, c + bytes(160), flags=f) for n, (f, c) in enumerate(named)]
    assert [type(event) for event in drive_rtp(sent)] == [Sound, Sound, Sound, NewSource, Sound]


def test_only_whole_rtcp_without_a_bye_is_a_sign_of_life():
    report, bye = b"\x80\xc9\x00\x01" + bytes(4), b"\x81\xcb\x00\x01" + bytes(4)
    assert rtp.is_sign_of_life(report * 2)
    assert not any(map(rtp.is_sign_of_life, [bye, report + bye, report[:6], b"", b"junk"]))


def test_contributors_extension_and_padding_are_skipped():
    extras = bytes(8) + b"\xbe\xde\x00\x01" + bytes(4)
    whole = packet(1, 2, extras + b"audio" + b"\x00\x00\x03", flags=0xB2)
    assert rtp.parse_packet(whole).payload == b"audio"
    for damaged in (whole[:11], whole[:22], whole[:-1] + b"\xff", b"\x40" + whole[1:]):
        with pytest.raises(Malformed):
            rtp.parse_packet(damaged)


def test_twilio_scores_only_the_callers_track():
    other = voice("carlo", 1, 3)
    events = list(drive_websocket(wires.twilio(SPEECH, other=other, speaker_id="june")))
    assert events[0] == Opened("CA1", "june")
    assert_is_the_speech(events)
    assert_is_the_speech(
        drive_websocket(wires.twilio(other, other=SPEECH, caller_track="outbound"))
    )


def test_missing_twilio_media_is_a_gap():
    messages = wires.twilio(SPEECH)
    assert Gap(1600) in list(drive_websocket(messages[:10] + messages[20:]))


def test_twilios_published_signature():
    assert b"7PR3qMkpDyEJtMrVOY/LDyNq8J8=" in twilio.signatures("12345", "wss://example.com/media/")


def test_the_binary_stream_takes_the_first_of_two_channels_in_any_pieces():
    opening = {"callSid": "c", "sampleRate": 16000, "mixType": "stereo", "speaker_id": 12}
    both = np.column_stack([at_rate(16000), at_rate(16000)[::-1]]).tobytes()
    frames = [json.dumps(opening), '{"event": "dtmf", "dtmf": "7"}', *wires.pieces(both, 333)]
    parser = AnyStream(Handshake())
    events = [event for frame in frames for event in parser.push(frame)] + list(parser.finish())
    assert events[0] == Opened("c", "12")
    assert_is_the_speech(events)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"call_id": "c", "sampleRate": "8k", "mixType": "mixed"}, "includes the agent"),
        ({"call_id": "c", "sampleRate": "8k"}, "mixType"),
        ({"call_id": "c", "mixType": "mono"}, "sampleRate"),
        ({"call_id": "c", "mixType": "mono", "sampleRate": "1"}, "8000 to"),
        ({"sampleRate": "8k", "mixType": "mono"}, "call_id"),
    ],
)
def test_the_binary_stream_guesses_nothing(query, cause):
    with pytest.raises(Malformed, match=cause):
        list(AnyStream(Handshake(f"/?{urlencode(query)}")).push("free text"))


def test_twilios_other_track_is_the_agents_and_is_placed_by_its_timestamps():
    messages = wires.twilio(SPEECH[:480], other=SPEECH[:480])
    del messages[4]  # the caller's second
    leads = [e.lead_samples for e in drive_websocket(messages) if isinstance(e, AgentSound)]
    assert leads == [0, 160, 0]
