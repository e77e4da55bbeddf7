"""A microphone through PyAudio, at its own rate, as 8 kHz audio."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import soxr

from streamd.base.errors import StreamdError
from streamd_pipeline.units import SAMPLE_RATE, Pcm

_INSTALL = (
    "the microphone needs PyAudio. Install PortAudio (`sudo apt install portaudio19-dev`, or "
    "`brew install portaudio`), then run `pip install pyaudio` where streamd is installed"
)


@contextmanager
def open_microphone(device: str | None) -> Iterator[tuple[str, Iterator[Pcm]]]:
    """The input with this number or name, or the default: its name, and endless audio."""
    with _audio_system() as system:
        chosen = _choose(system, device)
        rate, sample_format = int(chosen["defaultSampleRate"]), system.get_format_from_width(2)
        try:
            with _quiet_stderr():
                stream = system.open(
                    rate, 1, sample_format, True, input_device_index=chosen["index"], start=False
                )
        except OSError as error:
            cause = f"{chosen['name']} cannot be opened ({error.strerror}); close what uses it"
            raise StreamdError(
                f"{cause}, or pick another with --device:\n{_described(system)}"
            ) from None
        yield f"{chosen['name']} at {rate} Hz", _read(stream, rate)


def describe_inputs() -> str:
    with _audio_system() as system:
        return _described(system)


@contextmanager
def _audio_system() -> Iterator[Any]:
    try:
        import pyaudio
    except ImportError:
        raise StreamdError(_INSTALL) from None
    with _quiet_stderr():
        system = pyaudio.PyAudio()
    try:
        yield system
    finally:
        system.terminate()


def _inputs(system: Any) -> list[Any]:
    devices = map(system.get_device_info_by_index, range(system.get_device_count()))
    if inputs := [device for device in devices if device["maxInputChannels"]]:
        return inputs
    raise StreamdError(
        "no microphone was found. Plug one in and allow this terminal to use it (on Linux, "
        "PulseAudio and PipeWire need libasound2-plugins), or try `streamd demo`"
    )


def _described(system: Any) -> str:
    return "\n".join(
        f"{d['index']:3}  {d['name']}, {d['defaultSampleRate']:.0f} Hz" for d in _inputs(system)
    )


def _choose(system: Any, wanted: str | None) -> Any:
    inputs = _inputs(system)
    if wanted is None:
        with suppress(OSError):
            return system.get_default_input_device_info()
        return inputs[0]
    exact = [device for device in inputs if wanted in (str(device["index"]), device["name"])]
    found = exact[:1] or [device for device in inputs if wanted.lower() in device["name"].lower()]
    if len(found) != 1:
        raise StreamdError(f"{wanted!r} names {len(found)} of the inputs:\n{_described(system)}")
    return found[0]


def _read(stream: Any, rate: int) -> Iterator[Pcm]:
    resampler = soxr.ResampleStream(rate, SAMPLE_RATE, 1, dtype="int16")
    stream.start_stream()
    while True:
        data = stream.read(rate // 10, exception_on_overflow=False)
        yield resampler.resample_chunk(np.frombuffer(data, np.int16))


@contextmanager
def _quiet_stderr() -> Iterator[None]:
    """ALSA and JACK print an error for every device that they try and do not find."""
    kept, null = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 2)
    try:
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)
        os.close(null)
