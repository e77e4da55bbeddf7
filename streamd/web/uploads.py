"""Turns uploaded files into audio, in processes of their own.

A small file can hold hours of audio, or trip a decoder, and the main process has calls to serve.
"""

import asyncio
import os
import re
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import IO

from streamd.base.errors import StreamdError
from streamd.host.cores import ONE_THREAD

REFUSED = 3
"""The decoder's exit status for a bad file."""

_MOST_UPLOADS, _AT_ONCE, _DECODE_S = 64, 2, 20


class Uploads:
    def __init__(self) -> None:
        self._count, self._turn = 0, asyncio.Semaphore(_AT_ONCE)

    @contextmanager
    def scratch_file(self) -> Iterator[IO[bytes]]:
        """Where a body waits for its turn. It has no name, so not even a crash leaves it behind."""
        if self._count >= _MOST_UPLOADS:
            raise StreamdError(f"{_MOST_UPLOADS} uploads are waiting already", "rate_limited")
        self._count += 1
        try:
            with tempfile.TemporaryFile() as file:
                yield file
        finally:
            self._count -= 1

    @asynccontextmanager
    async def decoded(
        self, file: IO[bytes], filename: str, channel: int | None
    ) -> AsyncIterator[bytes]:
        """The turn lasts while the audio is in use, which bounds how much of it is in memory."""
        async with self._turn:
            try:
                audio = await _decode(file, Path(filename).suffix, channel)
            except StreamdError as error:
                raise StreamdError(f"{filename or 'the body'}: {error}", error.code) from None
            yield audio


async def _decode(file: IO[bytes], suffix: str, channel: int | None) -> bytes:
    """The suffix matters only for the formats that have no header."""
    file.flush()
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-Pm", "streamd.web.decoder"),
        suffix if re.fullmatch(r"\.[A-Za-z0-9]{1,9}", suffix) else "",
        "" if channel is None else str(channel),
        stdin=file.fileno(),
        stdout=asyncio.subprocess.PIPE,
        env=os.environ | ONE_THREAD,
        start_new_session=True,  # Ctrl-C is for the daemon
    )
    try:
        output, _ = await asyncio.wait_for(process.communicate(), _DECODE_S)
    except TimeoutError:
        raise StreamdError(f"it took more than {_DECODE_S} s to decode", "bad_audio") from None
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()
    if process.returncode == REFUSED:
        raise StreamdError(output.decode().replace("--channel", "channel"), "bad_audio")
    if process.returncode:
        raise StreamdError(f"the decoder failed with status {process.returncode}", "bad_audio")
    return output
