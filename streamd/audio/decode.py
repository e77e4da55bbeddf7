"""Decodes every channel of a file with FFmpeg, and brings it to 8 kHz."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import av
import numpy as np
import soxr
from av.container import InputContainer

from streamd.audio.piece import BadAudio, Data, Piece, PieceFile, cut_off, damaged_at
from streamd.audio.pieces import pieces
from streamd_pipeline.units import SAMPLE_RATE, Floats, Pcm, to_pcm

_LONGEST_HOURS, _LOWEST_RATE, _HIGHEST_RATE, _MOST_CHANNELS = 12, 4000, 384_000, 32
_OTHER_FORMATS = "wv,mpegts,ac3,eac3"
"""What FFmpeg may find by itself. Playlists, which name other files, are not among them."""
_STEADY_FORMATS = ("wav", "w64", "aiff", "caf", "au", "nistsphere", "mulaw", "alaw", "s16le")
_NOT_AUDIO = (
    "not audio that can be read: it has no header of a known format; use WAV, FLAC, MP3, M4A, Ogg "
    "or WebM, or name a headerless file .ul, .al, .gsm, .g722, .sln or .sln16"
)
_BATCH_SAMPLES = 1 << 16
_COSTING_RATE = 24_000
_LOUDEST = 1e6  # keeps the resampler's sums finite
_AMR_PAUSE_BYTES, _LONGEST_PACKET = 6, 16_384
_CLOCK_SLACK_S = {"flac": 0.001, "wv": 0.001, "asf": 0.5, "mpegts": 0.5}
"""Formats in which damage shows only as less audio than their own clock counts."""


def decode(data: Data, suffix: str, most_samples: float = np.inf) -> list[Pcm]:
    """A file's channels, all of one length. Those of further streams count on from the first's.

    It stops early once `most_samples` have been decoded, counted over all channels. Slower
    audio counts as if it were at 24 kHz: it takes less time, but as much memory once at 8 kHz.
    """
    recordings, budget = [], _Budget(most_samples)
    for piece in pieces(data, suffix):
        with _opened(data, piece) as container:
            recordings.append(_decode_piece(container, piece, budget))
        if budget.is_spent:
            break
    channels = _joined([block for recording in recordings for block in recording])
    if not channels or not len(channels[0]):
        raise BadAudio("the file holds no audio")
    return channels


def seconds_in_headers(data: Data, suffix: str) -> float:
    total = 0.0
    for piece in pieces(data, suffix):
        with _opened(data, piece) as container:
            total += _expected_s(container, piece)
    return total


class _Budget:
    def __init__(self, most_samples: float) -> None:
        self.samples_left, self.seconds = most_samples, 0.0

    @property
    def is_spent(self) -> bool:
        return self.samples_left <= 0


class _Track:
    """One audio stream. Its rate and its number of channels may change at any frame."""

    def __init__(self, codec: av.AudioCodecContext) -> None:
        # Opus always decodes to 48 kHz. If it was made from 8 kHz, it has nothing to filter out,
        # and a filter would only dull the top of the band.
        self._quality = "QQ" if _is_opus_of_8_khz(codec) else "HQ"
        self.blocks: list[Pcm] = []
        """Each of the shape (channels, samples)."""
        self.seconds = 0.0
        self._waiting = av.AudioFifo()
        self._form: tuple[int, str, str] | None = None
        self._resampler: Any = None
        self._channels = 0
        self._start_s: float | None = None

    def missing_s(self, frame: av.AudioFrame) -> float:
        """How much later this frame is stamped than the audio before it accounts for."""
        if frame.time is None:
            return 0
        if self._start_s is None:
            self._start_s = frame.time - self.seconds
        return frame.time - self._start_s - self.seconds

    def push(self, frame: av.AudioFrame) -> None:
        if (form := (frame.sample_rate, frame.layout.name, frame.format.name)) != self._form:
            self.finish()
            self._form, self._channels = form, frame.layout.nb_channels
            _check_form(frame.sample_rate, self._channels)
            self._waiting = av.AudioFifo()
            self._resampler = soxr.ResampleStream(
                frame.sample_rate, SAMPLE_RATE, self._channels, quality=self._quality
            )
        frame.pts = None
        self._waiting.write(frame)
        self.seconds += frame.samples / frame.sample_rate
        if self._waiting.samples >= _BATCH_SAMPLES:
            self._resample(is_last=False)

    def finish(self) -> None:
        if self._form:
            self._resample(is_last=True)

    def _resample(self, is_last: bool) -> None:
        frame = self._waiting.read()
        samples = _floats(frame) if frame else np.empty((0, self._channels), np.float32)
        self.blocks.append(to_pcm(self._resampler.resample_chunk(samples, last=is_last)).T)


@contextmanager
def _opened(data: Data, piece: Piece) -> Iterator[InputContainer]:
    options = piece.options | {
        "format_whitelist": piece.format or _OTHER_FORMATS,
        "protocol_whitelist": "none",
    }
    try:
        container = av.open(
            cast(Any, PieceFile(data, piece)),
            "r",
            piece.format,
            container_options=options,
        )
    except av.FFmpegError as error:
        if not piece.format:
            raise BadAudio(_NOT_AUDIO) from None
        raise BadAudio(f"its header or index is damaged or cut off ({error.strerror})") from None
    with container:
        if not container.streams.audio:
            raise BadAudio("the file holds no audio")
        for stream in container.streams.audio:
            if not stream.codec_context:
                raise BadAudio("its audio is in a codec that cannot be read")
            if stream.codec_context.sample_rate:
                _check_form(stream.codec_context.sample_rate, stream.codec_context.channels)
        _check_length(_expected_s(container, piece))
        yield container


def _expected_s(container: InputContainer, piece: Piece) -> float:
    """The length as far as it can be told without decoding, or else 0."""
    if piece.format in _STEADY_FORMATS:  # their headers may hold a placeholder for the length
        bit_rate = container.streams.audio[0].codec_context.bit_rate
        return 8 * (piece.end - piece.start) / bit_rate if bit_rate else 0
    if piece.format == "ogg" and container.start_time:  # a capture from within a live stream
        return 0
    return _declared_s(container)


def _declared_s(container: InputContainer) -> float:
    """0 where the header does not say, and FFmpeg only estimates."""
    is_known = container.duration_estimation_method == "stream"
    return (container.duration or 0) / av.time_base if is_known else 0


def _decode_piece(container: InputContainer, piece: Piece, budget: _Budget) -> list[Pcm]:
    tracks = {stream.index: _Track(stream.codec_context) for stream in container.streams.audio}
    slack_s = _CLOCK_SLACK_S.get(container.format.name, np.inf)
    for index, frame in _frames(container, piece):
        track = tracks[index]
        if track.missing_s(frame) > slack_s:
            raise BadAudio(f"the audio is damaged at {budget.seconds + track.seconds:.1f} s")
        track.push(frame)
        _check_length(budget.seconds + track.seconds)
        weight = max(1, _COSTING_RATE / frame.sample_rate)
        budget.samples_left -= weight * frame.samples * frame.layout.nb_channels
        if budget.is_spent:
            break
    for track in tracks.values():
        track.finish()
    seconds = max(track.seconds for track in tracks.values())
    budget.seconds += seconds
    if _declared_s(container) - seconds > slack_s and not budget.is_spent:
        raise cut_off()
    if len(tracks) == 1:
        return tracks.popitem()[1].blocks
    channels = [channel for track in tracks.values() for channel in _joined(track.blocks)]
    if (count := len(channels)) > _MOST_CHANNELS:
        raise BadAudio(f"it has {count} channels, and the limit is {_MOST_CHANNELS}")
    longest = max(map(len, channels), default=0)
    return [np.array([np.pad(c, (0, longest - len(c))) for c in channels])] if channels else []


def _frames(container: InputContainer, piece: Piece) -> Iterator[tuple[int, av.AudioFrame]]:
    """Only the last packet may be bad, as it is when a recorder stops in the middle of one."""
    codecs = {stream.index: _decoder(stream.codec_context) for stream in container.streams.audio}
    at, has_failed = piece.start, False
    try:
        for packet in container.demux(container.streams.audio):
            if packet.size and has_failed:
                raise damaged_at(at)
            at = piece.start + packet.pos if packet.pos else at
            try:
                for frame in _decoded(codecs[packet.stream_index], packet):
                    yield packet.stream_index, frame
            except av.FFmpegError:
                if packet.size > _LONGEST_PACKET:
                    raise
                has_failed = True
    except av.FFmpegError:
        raise damaged_at(at) from None


def _decoder(codec: av.AudioCodecContext) -> av.AudioCodecContext:
    if codec.name in ("flac", "wavpack"):
        codec.options = {"err_detect": "crccheck+explode"}
    if codec.name != "opus":
        return codec
    # FFmpeg's own decoder delays telephone speech by a sample, and the reference one does not.
    libopus = av.CodecContext.create("libopus", "r")
    libopus.extradata, libopus.layout = codec.extradata, codec.layout
    libopus.options = {"request_sample_fmt": "flt"}
    return libopus


def _is_opus_of_8_khz(codec: av.AudioCodecContext) -> bool:
    """By the input rate in its header, RFC 7845 section 5.1."""
    rate = int.from_bytes((codec.extradata or b"")[12:16], "little")
    return codec.name == "opus" and rate == SAMPLE_RATE


def _decoded(codec: av.AudioCodecContext, packet: "av.Packet[Any]") -> list[av.AudioFrame]:
    if 0 < packet.size <= _AMR_PAUSE_BYTES and codec.name in ("amrnb", "amrwb"):
        # Phones send no speech during a pause, and FFmpeg takes such a frame for an error.
        pause = av.AudioFrame.from_ndarray(
            np.zeros((1, codec.sample_rate // 50), np.float32), "fltp", "mono"
        )
        pause.sample_rate = codec.sample_rate
        return [pause]
    return codec.decode(packet)


def _floats(frame: av.AudioFrame) -> Floats:
    """Of the shape (samples, channels), with full scale at 1."""
    found = frame.to_ndarray()
    found = found.T if frame.format.is_planar else found.reshape(frame.samples, -1)
    if found.dtype.kind == "f":
        if not np.isfinite(found).all():
            raise BadAudio("some samples are not finite numbers")
        return np.array(found.clip(-_LOUDEST, _LOUDEST), np.float32, order="C")
    samples = np.array(found, np.float32, order="C")
    if found.dtype.kind == "u":
        return (samples - 128) / 128
    return samples / np.float32(2 ** (8 * found.itemsize - 1))


def _joined(blocks: list[Pcm]) -> list[Pcm]:
    """A mono stretch goes to every channel. Where a channel is otherwise missing, it is silent."""

    def channel_of(block: Pcm, index: int) -> Pcm:
        if len(block) > 1 and index >= len(block):
            return np.zeros(block.shape[1], np.int16)
        return cast(Pcm, block[min(index, len(block) - 1)])

    count = max(map(len, blocks), default=0)
    return [np.concatenate([channel_of(block, n) for block in blocks]) for n in range(count)]


def _check_form(rate: int, channels: int) -> None:
    if rate < _LOWEST_RATE:
        raise BadAudio(f"a rate of {rate} Hz is too low for speech")
    if rate > _HIGHEST_RATE:
        raise BadAudio(f"a rate of {rate} Hz is above the limit of {_HIGHEST_RATE} Hz")
    if channels > _MOST_CHANNELS:
        raise BadAudio(f"it has {channels} channels, and the limit is {_MOST_CHANNELS}")


def _check_length(seconds: float) -> None:
    if seconds > _LONGEST_HOURS * 3600:
        raise BadAudio(f"longer than the limit of {_LONGEST_HOURS} hours")
