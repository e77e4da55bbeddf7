"""What every telephone protocol is parsed into, and the codecs that they share."""

import io
import re
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np
import soundfile
import soxr
from G722 import G722

from streamd.base.errors import StreamdError
from streamd_pipeline.units import SAMPLE_RATE, Pcm, to_bytes, to_float, to_pcm


class Malformed(StreamdError):
    """Input that ends its own call. The message never quotes audio or key presses."""


@dataclass(frozen=True)
class Opened:
    call_id: str
    speaker_id: str | None = None


@dataclass(slots=True)
class Sound:
    pcm: bytes = field(repr=False)
    """8 kHz mono, signed 16-bit little-endian."""
    agent: bytes = field(default=b"", repr=False)
    """The agent's leg over the same time, if the stream is stereo."""


@dataclass(slots=True)
class AgentSound:
    """Audio of the agent's leg, from a stream that carries that in messages of its own."""

    agent: bytes = field(repr=False)
    lead_samples: int | None
    """How far it ends after the caller's latest audio, if timestamps tell."""


@dataclass(frozen=True)
class Gap:
    """Time for which there is no audio: loss, or silence that the sender did not send."""

    samples: int


@dataclass(frozen=True)
class NewSource:
    """The audio comes from somewhere else now, and may be someone else's."""


@dataclass(frozen=True)
class Held:
    """The sender has paused the stream, or has resumed it."""

    is_held: bool


@dataclass(frozen=True)
class Closed:
    pass


Event = Opened | Sound | AgentSound | Gap | NewSource | Held | Closed

LONGEST_GAP_SAMPLES = 3600 * SAMPLE_RATE
"""A timestamp that jumps further than this means that the sender reset its clock."""


@dataclass(frozen=True)
class Format:
    """L16 is big-endian, as in RTP, and SLIN little-endian."""

    codec: str
    rate: int = SAMPLE_RATE
    """The rate of the sender's clock, which for G722 is half that of the audio."""
    channels: int = 1

    @classmethod
    def parse(cls, text: str) -> "Format":
        """From SDP's notation, such as PCMU/8000 or L16/16000."""
        match = re.fullmatch(r"(PCMU|PCMA|G722|L16|SLIN)(?:/([0-9]{4,6})(?:/1)?)?", text.upper())
        rate = int(match[2] or SAMPLE_RATE) if match else 0
        if not match or not SAMPLE_RATE <= rate <= 192_000:
            raise Malformed(
                f"{text[:40]!r} is not mono PCMU, PCMA, G722, L16 or SLIN at 8000 to 192000 Hz"
            )
        return cls(match[1], SAMPLE_RATE if match[1] == "G722" else rate)

    @cached_property
    def frame_bytes(self) -> int:
        """The bytes of audio for one step of the sender's clock."""
        return self.channels * (2 if self.codec in ("L16", "SLIN") else 1)


class Decoder:
    """One stream's audio to 8 kHz. Pieces may end inside a sample.

    A second channel is the agent's leg.
    """

    def __init__(self, form: Format) -> None:
        self.format, self._partial_frame = form, b""
        self._g722 = G722(2 * SAMPLE_RATE, 64000) if form.codec == "G722" else None
        rate = 2 * SAMPLE_RATE if self._g722 else form.rate
        self._resampler = (
            None if rate == SAMPLE_RATE else soxr.ResampleStream(rate, SAMPLE_RATE, form.channels)
        )
        self._is_plain = not self._resampler and form.channels == 1 and form.codec != "L16"

    def __call__(self, data: bytes) -> Sound:
        form, data = self.format, self._partial_frame + data
        whole = len(data) - len(data) % form.frame_bytes
        data, self._partial_frame = data[:whole], data[whole:]
        if self._is_plain:  # mono at 8 kHz, as most telephone audio is, needs no resampling
            return Sound(
                data
                if form.codec == "SLIN"
                else _g711(form.codec).take(np.frombuffer(data, np.uint8)).tobytes()
            )
        pcm: Pcm
        if self._g722:
            pcm = np.asarray(self._g722.decode(data), np.int16)
        elif form.codec in ("PCMU", "PCMA"):
            pcm = _g711(form.codec).take(np.frombuffer(data, np.uint8))
        else:
            pcm = np.frombuffer(data, ">i2" if form.codec == "L16" else "<i2")
        pcm = pcm.reshape(-1, form.channels)
        if self._resampler:
            pcm = to_pcm(self._resampler.resample_chunk(to_float(pcm)))
        return Sound(*map(to_bytes, pcm.T))

    def finish(self) -> list[Sound]:
        """What the resampler still holds. The decoder can then go on with unrelated audio."""
        self._partial_frame = b""
        if not self._resampler:
            return []
        nothing = np.empty((0, self.format.channels), np.float32)
        tail = self._resampler.resample_chunk(nothing, last=True)
        self._resampler.clear()
        return [Sound(*map(to_bytes, to_pcm(tail).T))]


@cache
def _g711(codec: str) -> Pcm:
    """The sample that each byte stands for."""
    subtype = "ULAW" if codec == "PCMU" else "ALAW"
    layout = {"format": "RAW", "subtype": subtype, "samplerate": SAMPLE_RATE, "channels": 1}
    table: Pcm = soundfile.read(io.BytesIO(bytes(range(256))), dtype="int16", **layout)[0]
    return table
