"""Uploads are decoded outside the daemon's main process, and within bounds."""

import asyncio
import struct
from contextlib import ExitStack

import numpy as np
import pytest
import soundfile

from streamd.base.errors import StreamdError
from streamd.web.uploads import Uploads
from streamd.wire.requests import MOST_AUDIO_BYTES
from support import refused, silence, voice, write

JUNE = voice("june", 0, 2)


def decoded(body, filename="", channel=None):
    async def run():
        uploads = Uploads()
        with uploads.scratch_file() as file:
            file.write(body)
            async with uploads.decoded(file, filename, channel) as audio:
                return audio

    return asyncio.run(run())


def test_the_name_and_the_channel_reach_the_decoder(tmp_path):
    assert decoded(JUNE.tobytes(), "a.SLN") == JUNE.tobytes()
    stereo = write(tmp_path / "a.wav", np.column_stack([voice("carlo", 0, 2), JUNE])).read_bytes()
    assert decoded(stereo, "a.\0", 2) == JUNE.tobytes()
    with pytest.raises(StreamdError, match=r"a\.wav: its 2 channels differ.* with channel"):
        decoded(stereo, "a.wav")


def test_of_hours_in_a_small_file_only_the_start_is_decoded(tmp_path):
    soundfile.write(tmp_path / "a.flac", silence(600), 8000)
    hours = (tmp_path / "a.flac").read_bytes() * 72
    assert decoded(hours + b"never reached" * 99) == bytes(MOST_AUDIO_BYTES)


def test_an_absurd_rate_is_refused(tmp_path):
    wav = bytearray(write(tmp_path / "a.wav", JUNE).read_bytes())
    struct.pack_into("<I", wav, 24, 10**9)
    with pytest.raises(StreamdError, match="the body: a rate of 1000000000 Hz"):
        decoded(wav)


def test_a_decoder_that_takes_too_long_is_stopped(monkeypatch):
    monkeypatch.setattr("streamd.web.uploads._DECODE_S", 0)
    with pytest.raises(StreamdError, match="to decode"):
        decoded(JUNE.tobytes(), "a.sln")


def test_only_so_many_uploads_wait():
    uploads = Uploads()
    with ExitStack() as waiting:
        for _ in range(64):
            waiting.enter_context(uploads.scratch_file())
        with refused("rate_limited"):
            waiting.enter_context(uploads.scratch_file())
    with uploads.scratch_file() as file:
        assert file.writable()
