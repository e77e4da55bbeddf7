"""A microphone through PyAudio, at its own rate, as 8 kHz audio."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import soxr

from streamd.errors import StreamdError
from streamd_pipeline.units import SAMPLE_RATE, Pcm

_INSTALL = (
    "the microphone needs PyAudio. Install PortAudio (`sudo apt install portaudio19-dev`, or "
    "`brew install portaudio`), then run `pip install pyaudio` where streamd is installed"
)


@contextmanager
def open_microphone(device: str | None) -> Iterator[Iterator[Pcm]]:
    """Endless tenths of a second from the input with this number or name, or the default one."""
    try:
        import pyaudio
    except ImportError:
        raise StreamdError(_INSTALL) from None
    with _quiet_stderr():
        system = pyaudio.PyAudio()
    try:
        chosen = _choose(system, device)
        rate = int(chosen["defaultSampleRate"])
        stream = system.open(rate, 1, pyaudio.paInt16, True, input_device_index=chosen["index"])
        yield _read(stream, rate)
    finally:
        system.terminate()


def _choose(system: Any, wanted: str | None) -> Any:
    devices = map(system.get_device_info_by_index, range(system.get_device_count()))
    inputs = [device for device in devices if device["maxInputChannels"]]
    if not inputs:
        raise StreamdError("no microphone was found; plug one in, or try `streamd demo`")
    if wanted is None:
        return system.get_default_input_device_info()
    for device in inputs:
        if wanted in (str(device["index"]), device["name"]):
            return device
    known = "".join(f"\n  {device['index']}: {device['name']}" for device in inputs)
    raise StreamdError(f"there is no input {wanted!r}; the inputs are:{known}")


def _read(stream: Any, rate: int) -> Iterator[Pcm]:
    resampler = soxr.ResampleStream(rate, SAMPLE_RATE, 1, dtype="int16")
    while True:
        data = stream.read(rate // 10, exception_on_overflow=False)
        yield resampler.resample_chunk(np.frombuffer(data, np.int16))


@contextmanager
def _quiet_stderr() -> Iterator[None]:
    """ALSA and JACK complain there about every device that they try and do not find."""
    kept, null = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 2)
    try:
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)
        os.close(null)
