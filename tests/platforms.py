"""What carriers, Genesys and Amazon Connect send, built by hand from their documentation."""

import base64
import io
import json
import struct

import numpy as np
import soundfile

SECRETS = {
    "websocket_token": "sesame",
    "plivo_auth_token": "plivo's token",
    "vonage_signature_secret": "a secret of Vonage's, of 32 bytes",
    "genesys_api_key": "SGVsbG8",
    "genesys_secret": base64.b64encode(b"a secret of Genesys's").decode(),
}
NOON = 1_800_000_000
ORGANISATION, SESSION = "d7934305-0972-4844-938e-9060eef73d05", "30b0e395-84d3-4570-ac13-9a62d8f5"
HANDSHAKE = [
    b"/plivo?b=1&a=%C3%A9",
    b"Host: calls.example",
    b"Authorization: Basic YTpzZXNhbWU=",
    b"Authorization: Bearer e30.e30.c2ln",
    b"X-Plivo-Signature-V3: a,b",
    b"X-Plivo-Signature-V3-Nonce: 1",
    b"X-API-KEY: SGVsbG8",
    b'Signature-Input: sig1=("@request-target" "@authority" "x-api-key" "audiohook-session-id" '
    b'"audiohook-organization-id" "audiohook-correlation-id");keyid="SGVsbG8";created=1800000000',
    b"Signature: sig1=:c2ln:",
]


def g711(pcm, subtype="ULAW"):
    file = io.BytesIO()
    soundfile.write(file, pcm, 8000, subtype, format="RAW")
    return file.getvalue()


def pieces(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


def track_messages(start, pcm, other=None, first_ms=0, **beside_start):
    """Twilio's protocol and its copies, in μ-law."""
    messages = [{"event": "connected"}, {"event": "start", "start": start} | beside_start]
    legs = {"inbound": pcm} | ({} if other is None else {"outbound": other})
    for number, parts in enumerate(
        zip(*(pieces(g711(x), 160) for x in legs.values()), strict=True)
    ):
        times = {"chunk": str(number + 1), "timestamp": str(first_ms + 20 * number)}
        for track, part in zip(legs, parts, strict=True):
            media = {"track": track, **times, "payload": base64.b64encode(part).decode()}
            messages.append({"event": "media", "media": media})
    messages += [{"event": "dtmf", "dtmf": {"digit": "7"}}, {"event": "stop"}]
    return [json.dumps(item) for item in messages]


def telnyx(pcm, call_id, agent=None):
    form = {"encoding": "PCMU", "sample_rate": 8000, "channels": 1}
    return track_messages({"call_control_id": call_id, "media_format": form}, pcm, agent)


def plivo(pcm, call_id, agent=None, extra_headers="{}"):
    form = {"encoding": "audio/x-mulaw", "sampleRate": 8000}
    start = {"callId": call_id, "tracks": ["inbound", "outbound"], "mediaFormat": form}
    return track_messages(start, pcm, agent, 1000 * NOON, extra_headers=extra_headers)[1:-1]


def exotel(pcm, call_id, _agent=None, rate=8000):
    start = {"call_sid": call_id, "media_format": {"encoding": "base64", "sample_rate": str(rate)}}
    messages = [{"event": "connected"}, {"event": "start", "start": start}]
    for number, part in enumerate(pieces(pcm.tobytes(), rate // 5)):
        media = {"chunk": number + 1, "timestamp": str(100 * number)}
        media["payload"] = base64.b64encode(part).decode()
        messages.append({"event": "media", "media": media})
    return [json.dumps(item) for item in [*messages, {"event": "stop"}]]


def vonage(pcm, call_id, _agent=None, rate=8000):
    first = {"event": "websocket:connected", "content-type": f"audio/l16;rate={rate}"}
    return [json.dumps(first | {"call_id": call_id}), *pieces(pcm.tobytes(), rate // 25)]


def asterisk(pcm, call_id, _agent=None):
    first = (
        f"MEDIA_START connection_id:streamd channel:WebSocket/a channel_id:{call_id} format:ulaw"
    )
    return [first, *pieces(g711(pcm), 160)]


class AudioHook:
    """Numbers the messages of one session."""

    def __init__(self):
        self.seq = 0

    def __call__(self, kind, **parameters):
        self.seq += 1
        message = {"version": "2", "id": SESSION, "type": kind, "seq": self.seq, "serverseq": 0}
        return json.dumps(message | {"position": "PT0S", "parameters": parameters})

    def open(self, call_id, *offers, codec="PCMU", **more):
        media = [
            {"type": "audio", "format": codec, "channels": channels, "rate": 8000}
            for channels in offers or (["external"], ["internal"], ["external", "internal"])
        ]
        ids = {"organizationId": ORGANISATION, "conversationId": call_id}
        return self("open", **ids, participant={"id": call_id, "ani": ""}, media=media, **more)


def genesys(pcm, call_id, agent):
    say, audio = AudioHook(), pieces(g711(np.column_stack([pcm, agent])), 3200)
    opening = [say.open(call_id), say("ping"), say("discarded", start="PT0S", discarded="PT0S")]
    return [*opening, *audio, say("close", reason="end")]


VENDORS = {f.__name__: f for f in (telnyx, plivo, exotel, vonage, asterisk, genesys)}


def element(kind, *parts):
    data = b"".join(parts)
    size = (0x80 | len(data)).to_bytes() if len(data) < 127 else (1 << 28 | len(data)).to_bytes(4)
    return bytes.fromhex(kind) + size + data


def tags(**values):
    pairs = ((element("45A3", k.encode()), element("4487", v.encode())) for k, v in values.items())
    return element("1254C367", element("7373", *(element("67C8", *pair) for pair in pairs)))


def fragment(number, time_ms, caller, agent=None, contact_id=None):
    """The tracks swap numbers from one to the next, and ContactId follows the audio."""
    legs = {"AUDIO_FROM_CUSTOMER": caller} | ({} if agent is None else {"AUDIO_TO_CUSTOMER": agent})
    numbers = {name: 1 + (number + place) % 2 for place, name in enumerate(legs)}
    entries = [
        element("AE", element("D7", bytes([n])), element("536E", name.encode()), b"\x86\x85A_AAC")
        for name, n in numbers.items()
    ]
    blocks = [
        element("A3", struct.pack(">BhB", 0x80 | numbers[name], at // 8, 0x80), part.tobytes())
        for at in range(0, max(map(len, legs.values())), 512)
        for name, pcm in legs.items()
        if len(part := pcm[at : at + 512])
    ]
    unknown_size = b"\x01" + b"\xff" * 7
    return b"".join(
        [
            element("1A45DFA3", element("4282", b"matroska")),
            bytes.fromhex("18538067") + unknown_size,
            element("1549A966", element("2AD7B1", (1_000_000).to_bytes(3))),
            element("1654AE6B", *entries),
            tags(AWS_KINESISVIDEO_FRAGMENT_NUMBER=str(number)),
            bytes.fromhex("1F43B675") + unknown_size,
            element("E7", (1000 * NOON + time_ms).to_bytes(8)),
            *blocks,
            tags(ContactId=contact_id) if contact_id else b"",
            tags(MimeType="audio/L16;rate=8000;channels=1;"),
            tags(AWS_KINESISVIDEO_CONTINUATION_TOKEN=str(number)),
        ]
    )


def fragments(pcm, contact_id, agent=None, first=1, samples=8192):
    """They are numbered from `first`, and their times follow from their numbers."""
    said = pieces(agent, samples) if agent is not None else [None] * len(pcm)
    return [
        fragment(number, number * samples // 8, *legs, contact_id)
        for number, legs in enumerate(zip(pieces(pcm, samples), said, strict=False), first)
    ]
