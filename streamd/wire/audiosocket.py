"""Asterisk's AudioSocket: a kind byte, a big-endian length, and a payload."""

import struct
import uuid
from collections.abc import Iterator

from streamd.wire.media import Closed, Decoder, Event, Format, Malformed, Opened

_HEADER = struct.Struct(">BH")
_HANG_UP, _UUID, _DTMF, _AUDIO, _ERROR = 0x00, 0x01, 0x03, 0x10, 0xFF
_RATES = dict(enumerate([8000, 12000, 16000, 24000, 32000, 44100, 48000, 96000, 192000], _AUDIO))


class AudioSocket:
    def __init__(self, unlabelled: Format) -> None:
        """`unlabelled` is what kind 0x10 holds; older Asterisks use that kind for every format."""
        self._unlabelled, self._buffer = unlabelled, bytearray()
        self._is_open = False
        self._kind: int | None = None
        self._decoder = Decoder(unlabelled)

    def push(self, data: bytes) -> Iterator[Event]:
        self._buffer += data
        while len(self._buffer) >= _HEADER.size:
            kind, length = _HEADER.unpack_from(self._buffer)
            self._check(kind, length)
            end = _HEADER.size + length
            if len(self._buffer) < end:
                return
            payload = self._take_run(end) if kind in _RATES else self._take(end)
            if kind in _RATES:
                if kind != self._kind:
                    yield from self._decoder.finish()
                    form = self._unlabelled if kind == _AUDIO else Format("SLIN", _RATES[kind])
                    self._kind, self._decoder = kind, Decoder(form)
                if length % self._decoder.format.frame_bytes:
                    raise Malformed("16-bit audio of odd length; is the channel's codec slin?")
                yield self._decoder(payload)
            elif kind == _UUID:
                self._is_open = True
                yield Opened(str(uuid.UUID(bytes=payload)))
            elif kind == _HANG_UP:
                yield from self.finish()

    def finish(self) -> Iterator[Event]:
        yield from self._decoder.finish()
        yield Closed()

    def _take(self, size: int) -> bytes:
        payload = bytes(self._buffer[_HEADER.size : size])
        del self._buffer[:size]
        return payload

    def _take_run(self, size: int) -> bytes:
        """The joined payloads of all the messages in a row that have the first one's header.

        Slicing with a stride compares and removes the headers without a loop over the messages.
        """
        count = len(self._buffer) // size
        for place in range(_HEADER.size):
            column = self._buffer[place : count * size : size]
            count -= len(column.lstrip(column[:1]))
        run = self._buffer[: count * size]
        del self._buffer[: count * size]
        for removed in range(_HEADER.size):
            del run[:: size - removed]
        return bytes(run)

    def _check(self, kind: int, length: int) -> None:
        if not self._is_open:
            if (kind, length) != (_UUID, 16):
                raise Malformed("an AudioSocket stream must start with its 16-byte UUID")
        elif kind == _ERROR:
            raise Malformed("Asterisk reported an error")
        elif kind not in (*_RATES, _DTMF, _HANG_UP):
            raise Malformed("a second UUID" if kind == _UUID else "a message of an unknown kind")
