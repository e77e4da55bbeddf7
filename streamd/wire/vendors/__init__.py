"""The WebSocket protocols. Each module's `VENDOR` is served at the path with the module's name."""

import pkgutil
from collections.abc import Iterator
from importlib import import_module

from streamd.base.settings import Settings
from streamd.wire.media import Event
from streamd.wire.vendors.freeswitch import FreeswitchStream
from streamd.wire.vendors.twilio import TwilioStream
from streamd.wire.websocket import Frame, Handshake, Stream, json_object

VENDORS: dict[str, type[Stream]] = {
    module.name: import_module(f"{__name__}.{module.name}").VENDOR
    for module in pkgutil.iter_modules(__path__)
}


class AnyStream(Stream):
    """For every other path. The first frame tells Twilio's protocol from FreeSWITCH's."""

    def __init__(self, handshake: Handshake) -> None:
        super().__init__(handshake)
        self._stream: Stream | None = None

    @classmethod
    def authenticate(cls, handshake: Handshake, settings: Settings) -> str | None:
        return TwilioStream.authenticate(handshake, settings)

    def push(self, frame: Frame) -> Iterator[Event]:
        if not self._stream:
            is_twilio = json_object(frame).get("event") in ("connected", "start", "media")
            self._stream = (TwilioStream if is_twilio else FreeswitchStream)(self.handshake)
        return self._stream.push(frame)

    def finish(self) -> Iterator[Event]:
        return self._stream.finish() if self._stream else super().finish()


def vendor_at(path: str) -> type[Stream]:
    return VENDORS.get(path.strip("/").lower(), AnyStream)
