"""Decodes one upload for the daemon: the file is standard input, and the output is 8 kHz audio.

A refusal exits with `REFUSED`, and the output is then its cause.
"""

import os
import resource
import sys
from contextlib import suppress

from streamd.audio.channels import caller_alone, legs_of
from streamd.audio.decode import decode
from streamd.audio.files import mapped
from streamd.audio.piece import BadAudio
from streamd.web.uploads import REFUSED
from streamd.wire.requests import MOST_AUDIO_BYTES
from streamd_pipeline.units import to_bytes

_MOST_SAMPLES = 180_000_000  # half an hour of stereo at 48 kHz, or an hour of it at 8 kHz
_MOST_MEMORY_BYTES = 1 << 30


def main(suffix: str, channel: str) -> int:
    os.nice(10)  # calls come first
    with suppress(ValueError):  # the limit is lower already
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY_BYTES, _MOST_MEMORY_BYTES))
    try:
        channels = decode(mapped(sys.stdin.buffer), suffix, _MOST_SAMPLES)
        caller = caller_alone(legs_of(channels, int(channel) if channel else None))
    except BadAudio as error:
        sys.stdout.buffer.write(str(error).encode())
        return REFUSED
    sys.stdout.buffer.write(to_bytes(caller[: MOST_AUDIO_BYTES // 2]))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
