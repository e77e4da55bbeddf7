"""The parsers of the carriers, Genesys, Amazon Connect and SRTP."""

import base64
import io
import json
from itertools import permutations

import ebmlite
import jwt
import numpy as np
import pytest
import soxr
from hypothesis import given
from hypothesis import strategies as st
from pylibsrtp import Policy

import platforms
import wires
from platforms import AudioHook, fragment, fragments, g711
from streamd.base.settings import Settings
from streamd.wire import sdp, signatures
from streamd.wire.contact import Contact, Interrupted
from streamd.wire.media import (
    AgentSound,
    Closed,
    Decoder,
    Format,
    Gap,
    Held,
    Malformed,
    NewSource,
    Opened,
    Sound,
)
from streamd.wire.srtp import Crypto, Decrypter
from streamd.wire.vendors.genesys import GenesysStream
from streamd.wire.vendors.vonage import VonageStream
from streamd.wire.websocket import Handshake, Unauthorized
from wires import KEY, drive_contact, drive_websocket

RAMP = np.arange(1, 4097, dtype=np.int16)


def audio(events, leg="pcm"):
    return b"".join(getattr(event, leg, b"") for event in events)


def kinds(events):
    return [type(event) for event in events]


@given(st.randoms())
def test_telnyx_is_put_in_order_and_a_lost_chunk_is_a_gap(random):
    connected, start, *media, _, stop = platforms.telnyx(RAMP[:4000], "c", -RAMP[:4000])
    expected = list(drive_websocket([start, *media[:20], *media[21:], stop], "/telnyx"))
    late = sorted((n + random.uniform(0, 8), n) for n in [*range(50), 4, 7] if n != 20)
    found = list(drive_websocket([connected, start, *(media[n] for _, n in late), stop], "/telnyx"))
    assert found.count(Gap(160)) == 1
    assert len(audio(found)) == 2 * 3840
    assert (audio(found), audio(found, "agent")) == (audio(expected), audio(expected, "agent"))


def test_plivos_times_of_day_show_only_long_gaps():
    start, *media = map(json.loads, platforms.plivo(RAMP[:640], "c", None, "a=b;speaker_id=ann"))
    for message, late_ms in zip(media, (0, 90, 0, 2000), strict=False):
        message["media"]["timestamp"] = int(message["media"]["timestamp"]) + late_ms
    events = list(drive_websocket(map(json.dumps, [start, *media]), "/plivo"))
    assert events[0] == Opened("c", "ann")
    assert [event for event in events if isinstance(event, Gap)] == [Gap(16000)]


@pytest.mark.parametrize("name", ["exotel", "vonage"])
def test_one_channel_is_scored_only_if_the_site_says_that_it_is_one_party(name):
    frames = platforms.VENDORS[name](soxr.resample(RAMP, 8000, 16000), "c", rate=16000)
    for query in ("", "?mixType=mixed"):
        with pytest.raises(Malformed, match="includes the agent"):
            list(drive_websocket(frames, f"/{name}{query}"))
    assert len(audio(drive_websocket(frames, f"/{name}?mixType=mono"))) == RAMP.nbytes


@pytest.mark.parametrize("encoding", ["raw/slin", "L16", "pcm_s16le", "audio/x-mulaw", "PCMA"])
def test_exotels_audio_is_16_bits_unless_it_names_a_law(encoding):
    frames = [frame.replace("base64", encoding) for frame in platforms.exotel(RAMP, "c")]
    codec = {"audio/x-mulaw": "PCMU", "PCMA": "PCMA"}.get(encoding, "SLIN")
    expected = Decoder(Format(codec))(RAMP.tobytes()).pcm
    assert audio(drive_websocket(frames, "/exotel?mixType=mono")) == expected


def test_vonages_token_needs_only_its_time():
    secret = platforms.SECRETS["vonage_signature_secret"]

    def nonce(**claims):
        token = jwt.encode(claims, jwt.Key.load(secret, "HS256"), "HS256")
        handshake = Handshake("/", [("Authorization", f"Bearer {token}")], platforms.NOON)
        return VonageStream.authenticate(handshake, Settings(vonage_signature_secret=secret))

    assert nonce(iat=platforms.NOON) == nonce(iat=platforms.NOON) != nonce(iat=platforms.NOON - 0.5)
    with pytest.raises(Unauthorized, match="lacks iat"):
        nonce(jti="a")


def test_asterisk_in_json_and_with_a_format_that_is_not_taken():
    start = {"event": "MEDIA_START", "channel_id": "17.1", "format": "slin"}
    start["channel_variables"] = {"speaker_id": "ann"}
    frames = [json.dumps(start), RAMP.tobytes(), '{"event": "DTMF_END", "digit": "7"}']
    assert list(drive_websocket(frames, "/asterisk/?call_id=own")) == [
        Opened("own", "ann"),
        Sound(RAMP.tobytes()),
        Closed(),
    ]
    early = ["MEDIA_START connection_id:a optimal_frame_size:320", RAMP.tobytes()]
    assert audio(drive_websocket(early, "/asterisk?call_id=c&sampleRate=8k")) == RAMP.tobytes()
    for first, cause in ((json.dumps(start | {"format": "opus"}), "'opus'"), (b"\0", "must start")):
        with pytest.raises(Malformed, match=cause):
            list(drive_websocket([first], "/asterisk"))


def test_genesys_pauses_gaps_and_channels_in_either_order():
    say, stream = AudioHook(), GenesysStream(Handshake())
    frames = [
        say.open("c", ["internal", "external"], codec="L16", inputVariables={"speaker_id": "ann"}),
        np.column_stack([-RAMP, RAMP]).tobytes(),
        say("discarded", start="PT1S", discarded="PT0.25S"),
        say("paused"),
        say("ping"),
        say("update", language="en-GB"),
        say("resumed", start="PT2S", discarded="PT1M2S"),
        say("close", reason="end"),
    ]
    assert [event for frame in frames for event in stream.push(frame)] == [
        Opened("c", "ann"),
        Sound(RAMP.tobytes(), (-RAMP).tobytes()),
        Gap(2000),
        Held(True),
        Gap(62 * 8000),
        Held(False),
        Closed(),
    ]
    replies = [(r["type"], r["seq"], r["clientseq"]) for r in map(json.loads, stream.replies)]
    assert replies == [("opened", 1, 1), ("pong", 2, 4), ("closed", 3, 7)]


@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        (lambda say: [g711(RAMP)], "before the session"),
        (lambda say: [say.open("c", ["internal"])], "external channel"),
        (lambda say: [say.open("c"), say.open("d")], "second open"),
        (lambda say: [say.open("c"), say("ping"), say("ping")][::2], "message 2 was due"),
        (lambda say: [say.open("c").replace("30b0", "ffff")], "another session"),
        (lambda say: [say.open("c").replace("d793", "ffff")], "organizationId"),
        (lambda say: [say.open("c"), say("discarded", discarded="-1")], "duration"),
        (lambda say: [say("error", code=408), say("close", reason="error")], "error 408"),
    ],
)
def test_malformed_audiohook(frames, cause):
    ids = {"Session": platforms.SESSION, "Organization": platforms.ORGANISATION}
    stream = GenesysStream(Handshake("/", [(f"Audiohook-{k}-Id", v) for k, v in ids.items()]))
    with pytest.raises(Malformed, match=cause):
        [list(stream.push(frame)) for frame in frames(AudioHook())]


def test_the_signature_that_genesys_publishes():
    key_id, nonce = "SGVsbG8sIEkgYW0gdGhlIEFQSSBrZXkh", "VGhpc0lzQVVuaXF1ZU5vbmNl"
    signed = {
        "host": "audiohook.example.com",
        "audiohook-organization-id": "d7934305-0972-4844-938e-9060eef73d05",
        "audiohook-session-id": "30b0e395-84d3-4570-ac13-9a62d8f514c0",
        "audiohook-correlation-id": "e160e428-53e2-487c-977d-96989bf5c99d",
        "x-api-key": key_id,
    }
    names = " ".join(f'"{name}"' for name in ("@request-target", *signed))
    described = f'sig1=({names});keyid="{key_id}";nonce="{nonce}";alg="hmac-sha256"'
    headers = signed | {
        "signature-input": f"{described};created=1641013200;expires=3282026430",
        "signature": "sig1=:zupMJUMfd/kMuvKc5zhRyfJPE3jTROuz1S1hn8SCTpE=:",
    }

    def verify(age_s, path="/api/v1/voicebiometrics/ws"):
        handshake = Handshake(path, list(headers.items()), 1641013200 + age_s)
        key = base64.b64decode("TXlTdXBlclNlY3JldEtleVRlbGxOby0xITJAMyM0JDU=")
        return signatures.verify(handshake, key_id, key, signed)

    assert verify(9) == nonce
    for arguments, cause in (([11], "out of date"), ([-11], "out of date"), ([0, "/"], "wrong")):
        with pytest.raises(Unauthorized, match=cause):
            verify(*arguments)


def test_a_fragment_from_another_matroska_writer():
    def tag(name, value):
        return {"Tag": [{"SimpleTag": [{"TagName": name, "TagString": value}]}]}

    looks_like_a_header = bytes.fromhex("1A45DFA3") * 40
    segment = {
        "Tracks": [{"TrackEntry": [{"Name": "AUDIO_FROM_CUSTOMER", "TrackNumber": 2}]}],
        "Cluster": [{"Timecode": 5, "SimpleBlock": [b"\x82\0\0\x80" + looks_like_a_header]}],
        "Tags": [tag("ContactId", "c")],
    }
    file = io.BytesIO()
    ebmlite.loadSchema("matroska.xml").encode(file, {"Segment": [segment]}, headers=True)
    assert list(drive_contact([file.getvalue()], "c")) == [Sound(looks_like_a_header)]


def test_no_audio_of_another_contact_is_heard():
    before, ours, after = (fragments(RAMP + n, name, first=n) for n, name in enumerate("abc", 1))
    expected = [Sound((RAMP + 2).tobytes()), Closed()]
    assert list(drive_contact([*before, *ours, *after], "b")) == expected
    assert list(drive_contact([*ours, *after])) == expected
    assert list(drive_contact(after, "b", start_fragment="2")) == [Closed()]


@pytest.mark.parametrize("order", [*permutations(range(4))], ids=str)
def test_the_tags_may_come_in_any_order_around_the_audio(order):
    def reordered(number, name):
        values = {
            "AWS_KINESISVIDEO_FRAGMENT_NUMBER": str(number),
            "ContactId": name,
            "AWS_KINESISVIDEO_CONTINUATION_TOKEN": str(number),
        }
        tags = [platforms.tags(**{key: value}) for key, value in values.items()]
        head, rest = fragment(number, 512 * number, RAMP + number, None, name).split(tags[0])
        parts = [rest.partition(tags[1])[0], *tags]
        return head + b"".join(parts[index] for index in order)

    contact = Contact("ours", "1")
    events = [*contact.push(reordered(2, "ours") + reordered(3, "other"))]
    assert [*events, *contact.end_connection(True)] == [Sound((RAMP + 2).tobytes()), Closed()]
    assert contact.last_fragment == "3"


def test_a_fragment_that_names_nobody_counts_only_if_it_follows_on():
    times = {0: "c", 512: None, 9000: None, 9512: None, 10024: "c"}
    sent = [fragment(n, ms, RAMP, None, name) for n, (ms, name) in enumerate(times.items(), 1)]
    events = list(drive_contact(sent, "c"))
    assert kinds(events) == [Sound, Sound, NewSource, Gap, Sound]
    assert events[3] == Gap(8 * 9000)
    never_named = [fragment(n, ms, RAMP) for n, ms in enumerate(times, 1)]
    assert kinds(drive_contact(never_named, "c", start_fragment="1")) == [Sound, Sound]


def test_a_fragment_with_no_number_is_not_heard_again():
    sent = [part.replace(b"_NUMBER", b"_NOTHIN") for part in fragments(RAMP, "c", samples=2048)]
    assert audio(drive_contact(sent * 2)) == RAMP.tobytes()


def test_an_agents_track_that_starts_late_is_placed_by_its_time():
    sent = [
        fragment(1, 0, RAMP),
        fragment(2, 530, RAMP, RAMP[:1000]),
        fragment(3, 2000, RAMP, RAMP),
    ]
    events = list(drive_contact(sent))
    assert kinds(events) == [Sound, AgentSound, Sound, Gap, AgentSound, Sound]
    assert (events[1].lead_samples, events[4].lead_samples) == (1144, 4096)


@given(st.integers(1, len(fragment(2, 0, RAMP[:200], None, "c")) - 1), st.booleans())
def test_a_fragment_that_is_cut_off_is_heard_once_when_it_comes_again(size, is_whole):
    contact, (one, two) = Contact("c", None), fragments(RAMP[:400], "c", samples=200)
    events = [*contact.push(one + two[:size]), *contact.end_connection(is_whole)]
    assert contact.last_fragment == "1"
    assert audio([*events, *contact.push(one + two)]) == RAMP[:400].tobytes()


@pytest.mark.parametrize(
    ("data", "error", "cause"),
    [
        (b"<html><body>", Malformed, "not Matroska"),
        (fragment(1, 0, RAMP).replace(b"rate=8000", b"rate=9000"), Malformed, "8000 Hz"),
        (fragment(1, 0, RAMP).replace(b"FROM_CUST", b"BOTH_CUST"), Malformed, "no track"),
        (fragment(1, 0, RAMP) + b"\xa3\x10\x20\0\0", Malformed, "too large"),
        (fragment(1, 0, RAMP) + b"\xec\x80" * 3000, Malformed, "too large"),
        (platforms.tags(AWS_KINESISVIDEO_ERROR_CODE="KMS_KEY_DISABLED"), Interrupted, "KMS_KEY"),
    ],
    ids=range(6),
)
def test_a_stream_that_cannot_be_used(data, error, cause):
    with pytest.raises(error, match=cause):
        list(drive_contact([data]))


@pytest.mark.parametrize("id_bytes", [0, 4])
@pytest.mark.parametrize(
    ("suite", "profile", "key_bytes", "tags"),
    [
        ("AES_CM_128_HMAC_SHA1_80", Policy.SRTP_PROFILE_AES128_CM_SHA1_80, 30, (10, 10)),
        ("AES_CM_128_HMAC_SHA1_32", Policy.SRTP_PROFILE_AES128_CM_SHA1_32, 30, (4, 10)),
        ("AEAD_AES_128_GCM", Policy.SRTP_PROFILE_AEAD_AES_128_GCM, 28, (0, 0)),
        ("AEAD_AES_256_GCM", Policy.SRTP_PROFILE_AEAD_AES_256_GCM, 44, (0, 0)),
    ],
)
def test_every_suite_opens_rtp_and_rtcp_once(suite, profile, key_bytes, tags, id_bytes):
    key = (KEY * 2)[:key_bytes]
    crypto = Crypto.parse(wires.crypto(key, suite, more="|2^31|1:4" if id_bytes else " WSH=64"))
    sender, decrypt = wires.encrypter(key, profile), Decrypter(crypto)
    plain = wires.packet(1, 0, bytes(160)), b"\x80\xc9\x00\x01" + (7).to_bytes(4)
    for data, seal, tag in zip(plain, (sender.protect, sender.protect_rtcp), tags, strict=True):
        end = len(sealed := seal(data)) - tag
        sealed = sealed[:end] + bytes(id_bytes) + sealed[end:]
        for bad in (sealed[:2] + b"\xff" + sealed[3:], sealed[:5], sealed * 100):
            with pytest.raises(Malformed):
                decrypt(bad)
        assert decrypt(sealed) == data
        with pytest.raises(Malformed, match="replay"):
            decrypt(sealed)
    assert repr(key) not in repr(crypto)


@pytest.mark.parametrize("keeps_count", [False, True])
def test_a_new_key_after_the_sequence_numbers_have_wrapped(keeps_count):
    decrypt, new_key = Decrypter(Crypto.parse(wires.crypto())), KEY[::-1]
    old, new = wires.encrypter(), wires.encrypter(new_key)
    for packet in (wires.packet(n, 0, b"a") for n in range(60000, 200_000, 20000)):
        assert decrypt(old.protect(packet)) == packet
        if keeps_count:
            new.protect(packet)
    decrypt.rekey(Crypto.parse(wires.crypto(new_key)))
    in_flight, first, late = (wires.packet(180_000 + n, 0, b"a") for n in (1, 2, 3))
    assert [decrypt(old.protect(in_flight)), decrypt(new.protect(first))] == [in_flight, first]
    with pytest.raises(Malformed):
        decrypt(old.protect(late))


@pytest.mark.parametrize(
    "line",
    [
        wires.crypto(KEY[:20]),
        wires.crypto(suite="NULL_HMAC_SHA1_80"),
        wires.crypto(more=" UNAUTHENTICATED_SRTP"),
        wires.crypto(more=" UNENCRYPTED_SRTP"),
    ],
)
def test_srtp_with_no_usable_key_is_declined_and_never_read_as_plain(line):
    streams = sdp.parse_offer(wires.secure(wires.offer(), line))
    assert not any(stream.formats for stream in streams)


def test_the_answer_to_our_offer_brings_the_key_and_cannot_drop_it():
    offered = sdp.parse_offer(wires.secure(wires.offer(), wires.crypto()))
    rekeyed = wires.secure(wires.offer(), wires.crypto(KEY[::-1]))
    assert sdp.parse_answer(rekeyed, offered)[0].crypto.key == KEY[::-1]
    assert not sdp.parse_answer(wires.offer(), offered)[0].formats
