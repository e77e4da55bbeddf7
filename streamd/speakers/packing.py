"""Voiceprints and speech as the store holds them. Both forms are part of its format."""

import io
from collections.abc import Mapping

import msgspec
import numpy as np
import soundfile

from streamd_pipeline.units import SAMPLE_RATE, Arrays, Pcm

_DECODER = msgspec.msgpack.Decoder(dict[str, tuple[str, list[int], bytes]])


def pack_part(arrays: Arrays) -> bytes:
    """MessagePack: for each name, NumPy's type string, the shape and the bytes."""
    fields = {name: (a.dtype.str, a.shape, a.tobytes()) for name, a in arrays.items()}
    return msgspec.msgpack.encode(fields)


def unpack_part(data: bytes) -> Arrays:
    return {
        name: np.frombuffer(bytearray(values), dtype).reshape(shape)
        for name, (dtype, shape, values) in _DECODER.decode(data).items()
    }


def unpack_parts(packed: Mapping[str, bytes]) -> dict[str, Arrays]:
    return {model: unpack_part(data) for model, data in packed.items()}


def pack_speech(pcm: Pcm) -> bytes:
    file = io.BytesIO()
    soundfile.write(file, pcm, SAMPLE_RATE, format="FLAC")
    return file.getvalue()


def unpack_speech(data: bytes) -> Pcm:
    pcm: Pcm = soundfile.read(io.BytesIO(data), dtype="int16")[0]
    return pcm


def pack_whole(voiceprint: Mapping[str, Arrays]) -> bytes:
    """All the parts in one value: MessagePack of each packed part, by its model."""
    return msgspec.msgpack.encode({model: pack_part(part) for model, part in voiceprint.items()})


def parts_in(data: bytes) -> dict[str, bytes]:
    """The packed parts in what `pack_whole` made."""
    return msgspec.msgpack.decode(data, type=dict[str, bytes])
