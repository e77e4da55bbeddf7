"""The worker that enrols, rebuilds and searches, so that no call waits for it."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from streamd.host.logs import set_up_logs
from streamd.models import load_ladder
from streamd.worker import messages
from streamd.worker.messages import Message, check_same_models
from streamd.worker.profiles import describe

if TYPE_CHECKING:
    from streamd.speakers.registrar import Registrar

_NICENESS = 5


class Enrolling:
    def __init__(self) -> None:
        os.nice(_NICENESS)
        self._registrar: Registrar | None = None

    def prepared(self, batch: list[Message[Any]]) -> Iterable[Message[Any]]:
        return batch

    def handle(self, message: Message[Any]) -> object:
        match message:
            case messages.Configure(settings, profiles):
                set_up_logs(settings.log_level, settings.log_format)
                self._settings, self._profiles = settings, profiles
                if self._registrar:
                    self._registrar.records.vault.close()
                self._registrar = None
                return profiles
            case messages.InspectModels(settings):
                set_up_logs(settings.log_level, settings.log_format)
                return describe(load_ladder(settings), settings)
            case messages.AnswerRequest(request, audio, actor, since):
                return self._loaded().answer(request, audio, actor, since)
            case messages.Rebuild(voice):
                return self._loaded().voiceprints.rebuild(voice)
            case messages.FitSite(known):
                profile = self._loaded().site.profile()
                is_known = known and profile.site.name == known
                return None if is_known else messages.UpdateSite(profile.version, profile.site)
            case messages.RefreshSearch():
                if self._registrar:
                    self._registrar.refresh()
                return None
        raise TypeError(type(message))

    def _loaded(self) -> "Registrar":
        """If the database is away, the next request tries again."""
        from streamd.speakers.records import Records
        from streamd.speakers.registrar import Registrar

        if not self._registrar:
            with ExitStack() as on_failure:
                records = Records(self._settings)
                on_failure.callback(records.vault.close)
                registrar = Registrar(records)
                # Voiceprints made by other models would be stored, but of no use to any call.
                found = describe(registrar.voiceprints.profiles, self._settings)
                check_same_models(self._profiles, found)
                on_failure.pop_all()
            self._registrar = registrar
        return self._registrar
