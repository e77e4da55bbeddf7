"""The worker that enrols, rebuilds and searches, so that no call waits for it."""

import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from streamd.logs import set_up_logs
from streamd.settings import Settings
from streamd.wire.requests import Listening, Reply
from streamd.worker.messages import Order

if TYPE_CHECKING:
    from streamd.speakers.registrar import Registrar
    from streamd.store.voices import Packed, Voice

_NICENESS = 5


class Enrolling:
    def __init__(self) -> None:
        os.nice(_NICENESS)

    def prepared(self, orders: list[Order]) -> Iterable[Order]:
        return orders

    def configure(self, settings: Settings) -> None:
        set_up_logs(settings.log_level, settings.log_format)
        self._settings = settings
        if old := vars(self).pop("_registrar", None):
            old.records.vault.close()

    def answer(self, request: Listening, audio: Sequence[bytes], actor: str, since: float) -> Reply:
        return self._registrar.answer(request, audio, actor, since)

    def rebuild(self, voice: "Voice") -> "Packed":
        return self._registrar.voiceprints.rebuild(voice)

    def refresh(self) -> None:
        self._registrar.search.refresh()

    @cached_property
    def _registrar(self) -> "Registrar":
        """If the database is away, the next request tries again."""
        from streamd.speakers.records import Records
        from streamd.speakers.registrar import Registrar

        return Registrar(Records(self._settings))
