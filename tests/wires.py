"""What switches send, built by hand, and a driver for each parser that tests and fuzzing share."""

import base64
import io
import struct
from contextlib import suppress
from functools import partial as bound

import soundfile
from pylibsrtp import Policy, Session

import platforms
from platforms import g711, pieces
from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.wire import requests, rtp, sdp, sip
from streamd.wire.audiosocket import AudioSocket
from streamd.wire.contact import Contact
from streamd.wire.media import Format
from streamd.wire.siprec import Conversation, NoCaller, Recording
from streamd.wire.srtp import Crypto, Decrypter
from streamd.wire.vendors import VENDORS, vendor_at
from streamd.wire.websocket import Handshake

UUID = "40325ec2-5efd-4bd3-805f-53576e581d13"
KEY = b"thirty bytes of key and salt.."


def message(kind, payload=b""):
    return struct.pack(">BH", kind, len(payload)) + payload


def audiosocket(pcm, call_id=UUID, kind=0x10):
    opening = message(0x01, bytes.fromhex(call_id.replace("-", "")))
    return opening + b"".join(message(kind, piece) for piece in pieces(pcm.tobytes(), 320))


def packet(sequence, timestamp, payload, kind=0, source=7, flags=0x80):
    return struct.pack(">BBHII", flags, kind, sequence % 2**16, timestamp % 2**32, source) + payload


def packets(data, size=160, kind=0, source=7):
    """Both counters wrap within the first second."""
    numbered = enumerate(pieces(data, size))
    return [packet(65530 + n, 2**32 - 800 + n * size, part, kind, source) for n, part in numbered]


def twilio(pcm, call_id="CA1", other=None, **parameters):
    form = {"encoding": "audio/x-mulaw", "sampleRate": 8000, "channels": 1}
    start = {"callSid": call_id, "tracks": ["inbound", "outbound"], "mediaFormat": form}
    return platforms.track_messages(start | {"customParameters": parameters}, pcm, other)


def secure(sdp_text, *lines):
    """The offer as SRTP, with these a=crypto lines for each stream."""
    keys = "".join(f"a=crypto:{line}\r\n" for line in lines)
    return sdp_text.replace("RTP/AVP", "RTP/SAVP").replace("a=label", f"{keys}a=label")


def crypto(key=KEY, suite="AES_CM_128_HMAC_SHA1_80", tag=1, more=""):
    return f"{tag} {suite} inline:{base64.b64encode(key).decode()}{more}"


def encrypter(key=KEY, profile=Policy.SRTP_PROFILE_AES128_CM_SHA1_80):
    return Session(Policy(key, Policy.SSRC_ANY_OUTBOUND, srtp_profile=profile))


def offer(*directions, codec="0", caller_port=6004):
    lines = ["v=0", "o=- 1 1 IN IP4 127.0.0.1", "s=-", "c=IN IP4 127.0.0.1", "t=0 0"]
    for label, direction in enumerate(directions or ("sendonly", "sendonly"), 1):
        port = caller_port if label == 2 else 6000 + 2 * label
        lines += [f"m=audio {port} RTP/AVP {codec} 101", f"a={direction}"]
        lines += ["a=rtpmap:101 telephone-event/8000", f"a=label:{label}"]
    return "\r\n".join([*lines, ""])


def metadata(caller_sends="<send>s2</send>", mode="complete"):
    """The agent sends label 1, and the caller label 2."""
    return f"""<?xml version="1.0" encoding="UTF-8"?>
<recording xmlns="urn:ietf:params:xml:ns:recording:1"><datamode>{mode}</datamode>
<participant participant_id="a"><nameID aor="sip:agent7@centre.example"/></participant>
<participant participant_id="c"><nameID aor="sip:+4420@carrier.example"/></participant>
<stream stream_id="s1"><label>1</label></stream><stream stream_id="s2"><label>2</label></stream>
<participantstreamassoc participant_id="a"><send>s1</send><recv>s2</recv></participantstreamassoc>
<participantstreamassoc participant_id="c">{caller_sends}<recv>s1</recv></participantstreamassoc>
</recording>"""


def session_metadata(session, caller="c", address="+4420", group="", mode="complete", more=""):
    """One communication session, with labels as in `metadata`."""
    group = group and f"<group-ref>{group}</group-ref>"
    return f"""<recording xmlns="urn:ietf:params:xml:ns:recording:1"><datamode>{mode}</datamode>
{more}<session session_id="{session}">{group}<start-time>2026-01-01T09:00:00Z</start-time></session>
<participant participant_id="a"><nameID aor="sip:agent7@centre.example"/></participant>
<participant participant_id="{caller}"><nameID aor="sip:{address}@carrier.example"/></participant>
<stream stream_id="{session}1" session_id="{session}"><label>1</label></stream>
<stream stream_id="{session}2" session_id="{session}"><label>2</label></stream>
<participantsessionassoc participant_id="a" session_id="{session}"/>
<participantsessionassoc participant_id="{caller}" session_id="{session}"/>
<participantstreamassoc participant_id="a"><send>{session}1</send></participantstreamassoc>
<participantstreamassoc participant_id="{caller}"><send>{session}2</send></participantstreamassoc>
</recording>"""


def partial(inner):
    return f"<recording><datamode>partial</datamode>{inner}</recording>"


def stopped(session):
    return f'<session session_id="{session}"><stop-time>2026-01-01T09:05:00Z</stop-time></session>'


def request(method, call_id="sip-1", sequence=1, to_tag="", parts=None, headers=()):
    body = "".join(f"--b\r\nContent-Type: {k}\r\n\r\n{v}\r\n" for k, v in (parts or {}).items())
    body = (body + "--b--\r\n" if parts else "").encode()
    lines = [
        f"{method} sip:srs@127.0.0.1 SIP/2.0",
        f"Via: SIP/2.0/UDP 127.0.0.1;branch=z9hG4bK{method}{sequence}",
        "From: <sip:sbc@127.0.0.1>;tag=from",
        "To: <sip:srs@127.0.0.1>" + (to_tag and f";tag={to_tag}"),
        f"Call-ID: {call_id}",
        f"CSeq: {sequence} {method}",
        *headers,
        *(["Content-Type: multipart/mixed;boundary=b"] if parts else []),
        f"Content-Length: {len(body)}",
    ]
    return "\r\n".join([*lines, "", ""]).encode() + body


def parts(sdp_text=None, xml=None):
    return {
        "application/sdp": sdp_text or offer(),
        "application/rs-metadata+xml": xml or metadata(),
    }


def only_metadata(xml):
    return {"application/rs-metadata+xml": xml}


def drive_audiosocket(chunks):
    parser = AudioSocket(Format("SLIN"))
    for chunk in chunks:
        yield from parser.push(chunk)
    yield from parser.finish()


def drive_rtp(chunks):
    receiver = rtp.Receiver(rtp.STATIC_FORMATS | rtp.ASTERISK_FORMATS)
    for chunk in chunks:
        rtp.is_sign_of_life(chunk)
        with suppress(StreamdError):
            if found := rtp.parse_packet(chunk):
                yield from receiver.push(found)
    yield from receiver.finish()


def drive_srtp(chunks):
    """A chunk is a packet, or an a=crypto line if it starts with a digit."""
    decrypt = Decrypter(Crypto.parse(crypto()))
    for chunk in chunks:
        if not chunk[:1].isdigit():
            with suppress(StreamdError):
                yield decrypt(chunk)
        elif found := Crypto.parse(chunk.decode(errors="replace")):
            decrypt.rekey(found)


def drive_websocket(chunks, target="/"):
    handshake = Handshake(target)
    parser = vendor_at(handshake.path)(handshake)
    for chunk in chunks:
        is_text = isinstance(chunk, bytes) and chunk.startswith((b"{", b"MEDIA"))
        yield from parser.push(chunk.decode(errors="replace") if is_text else chunk)
    yield from parser.finish()
    parser.leave("a cause")


def drive_handshake(chunks):
    """The first chunk is the target, and each other a header."""
    target, *lines = (chunk.decode(errors="surrogateescape") for chunk in chunks)
    handshake = Handshake(target, [line.partition(":")[::2] for line in lines], platforms.NOON)
    for vendor in VENDORS.values():
        with suppress(StreamdError):
            yield vendor.authenticate(handshake, Settings(**platforms.SECRETS))


def drive_contact(chunks, contact_id=None, start_fragment=None):
    contact = Contact(contact_id, start_fragment)
    for chunk in chunks:
        yield from contact.push(chunk)
    yield from contact.end_connection(is_whole=True)


def drive_siprec(chunks):
    splitter, recording = sip.Splitter(), Recording()
    for chunk in chunks:
        for whole in splitter.push(chunk):
            yield from drive_sip([whole])
            if found := sip.parse_request(whole):
                yield from _record(recording, found)


def drive_sip(chunks):
    """Each chunk is a datagram."""
    for chunk in chunks:
        yield sip.finished_branch(chunk)
        if found := sip.parse_request(chunk):
            found = found.received_from("127.0.0.2", 5070)
            path = sip.ReturnPath(found)
            path.refresh(found)
            yield found.transaction, found.options("require"), sip.response(found, 200, "tag")
            yield path.next_hop, path.bye("tag", "SIP/2.0/UDP 127.0.0.1")


def drive_bodies(chunks):
    """Each chunk is SDP or metadata. A fuzzer gets further with no Content-Length to match."""
    recording = Recording(sdp.parse_offer(offer()))
    for number, chunk in enumerate(chunks):
        kind = "rs-metadata+xml" if chunk.startswith(b"<") else "sdp"
        headers = [("content-type", f"application/{kind}")]
        yield from _record(
            recording, sip.Request("ACK" if number % 2 else "INVITE", headers, chunk)
        )


def _record(recording, found):
    recording.update(found)
    yield sdp.answer(recording.streams, [2] * len(recording.streams), "127.0.0.1", 1, b"")
    yield recording.value("metadata:datamode")
    sender = None
    with suppress(NoCaller):
        sender = recording.sender(recording.caller("not-address:agent"))
    yield sender, recording.conversation(sender, Conversation("one"))


def drive_control(chunks):
    yield requests.parse_request(chunks)


def examples():
    """For each driver, input that it takes whole."""
    pcm = soundfile.read(io.BytesIO(bytes(range(256)) * 4), **_RAW, dtype="int16")[0]
    opening = b'{"callSid": "c", "sampleRate": 16000, "mixType": "stereo"}'
    routing = [
        "Via: SIP/2.0/TCP [::1]:5062;rport;branch=z9hG4bK1, SIP/2.0/UDP a.example;received=::1",
        'Record-Route: <sip:127.0.0.1:5070;lr>, "b, c" <sips:u@[::1]>',
        "Contact: <sip:sbc@127.0.0.1:5062;transport=tcp>;+sip.src",
    ]
    response = b"SIP/2.0 200 OK\r\nv: SIP/2.0/UDP 127.0.0.1;branch=z9hG4bK2\r\n\r\n"
    calls = session_metadata("one", group="g"), session_metadata("two", more=stopped("one"))
    bodies = (
        secure(offer(), crypto(more="|2^20|1:4")),
        offer(),
        offer("inactive", "sendonly"),
        *calls,
        partial(stopped("two")),
    )
    sealed = [*map(encrypter().protect, packets(g711(pcm)))]
    vendors = {
        name: (
            bound(drive_websocket, target=f"/{name}?mixType=mono"),
            [f.encode() if isinstance(f, str) else f for f in frames(pcm[:480], "c", pcm[:480])],
        )
        for name, frames in platforms.VENDORS.items()
    }
    return vendors | {
        "handshake": (drive_handshake, platforms.HANDSHAKE),
        "contact": (drive_contact, platforms.fragments(pcm, "c", pcm, samples=512)),
        "srtp": (drive_srtp, [*sealed[:3], crypto(KEY[::-1], more="|1:2").encode(), *sealed[3:]]),
        "sip": (drive_sip, [request("INVITE", headers=routing), response]),
        "bodies": (drive_bodies, [body.encode() for body in bodies]),
        "audiosocket": (drive_audiosocket, [audiosocket(pcm, kind=0x12), message(3, b"7")]),
        "rtp": (drive_rtp, packets(g711(pcm), 64) + packets(g711(pcm), kind=9, source=8)),
        "twilio": (drive_websocket, [text.encode() for text in twilio(pcm)]),
        "binary": (drive_websocket, [opening, pcm.tobytes()]),
        "siprec": (drive_siprec, [request("INVITE", parts=parts()), request("BYE")]),
        "control": (drive_control, [b'{"op": "audio", "call_id": "c"}', pcm.tobytes()]),
    }


def survives(driver, chunks):
    """Any input is either taken or refused with our own error."""
    with suppress(StreamdError):
        list(driver(chunks))


_RAW = {"format": "RAW", "subtype": "PCM_16", "samplerate": 8000, "channels": 1}
