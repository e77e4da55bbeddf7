"""The agents' voiceprints in memory, for enrolment to tell them from a customer."""

from collections.abc import Collection

from streamd.speakers.voiceprints import Voiceprints
from streamd.store import voices
from streamd.store.vault import Vault
from streamd.store.voices import Kind
from streamd_pipeline.evidence.gallery import Gallery
from streamd_pipeline.scoring.claim import Voiceprint


class Agents:
    def __init__(self, vault: Vault, voiceprints: Voiceprints) -> None:
        self._vault, self._voiceprints = vault, voiceprints
        self._serials: dict[str, int] = {}
        self._loaded: dict[str, Voiceprint] = {}
        self._everyone: Gallery | None = None

    def gallery(self, but: Collection[str] = ()) -> Gallery:
        """As the store has them now."""
        self.refresh()
        if but:
            others = {name: found for name, found in self._loaded.items() if name not in but}
            return Gallery(self._voiceprints.profile, others)
        if self._everyone is None:
            self._everyone = Gallery(self._voiceprints.profile, self._loaded)
        return self._everyone

    def refresh(self) -> None:
        with self._vault.read() as t:
            stored = voices.where(t, Kind.AGENT)
        if (serials := {voice.id: voice.serial for voice in stored}) == self._serials:
            return
        loaded = {}
        for voice in stored:
            known = (
                self._loaded.get(voice.id) if self._serials.get(voice.id) == voice.serial else None
            )
            if found := known or self._voiceprints.usable(voice):
                loaded[voice.id] = found
        self._serials, self._loaded, self._everyone = serials, loaded, None
