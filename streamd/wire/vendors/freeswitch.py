"""FreeSWITCH's mod_audio_stream and jambonz: perhaps a text frame, then 16-bit audio."""

from streamd.wire.media import Format, Malformed, Opened
from streamd.wire.websocket import Frame, RawStream, json_object, opened, text_of


class FreeswitchStream(RawStream):
    def describe(self, first: Frame) -> tuple[Opened, Format]:
        """Nothing in raw audio tells its rate or whose it is, so the sender has to."""
        given = self.handshake.query | json_object(first)
        mix, rate = text_of(given, "mixType"), text_of(given, "sampleRate")
        if mix not in ("mono", "stereo"):
            raise Malformed(
                "mixType must be given as mono or stereo; mixed audio includes the agent"
            )
        if not rate:
            raise Malformed("neither the metadata nor the URL gives sampleRate")
        mono = Format.parse(f"SLIN/{rate.replace('k', '000')}")
        form = Format("SLIN", mono.rate, 2 if mix == "stereo" else 1)
        return opened(given, text_of(given, "callSid")), form


VENDOR = FreeswitchStream
