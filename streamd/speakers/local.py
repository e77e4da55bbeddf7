"""The requests about voices, answered in this process, for when no daemon is running."""

import time
from functools import cached_property
from typing import TYPE_CHECKING

from streamd.base.settings import Settings
from streamd.client.speakers import SpeakerRequests
from streamd.host.access import user_name
from streamd.speakers.answers import answer
from streamd.speakers.records import Records
from streamd.wire import requests

if TYPE_CHECKING:
    from streamd.speakers.registrar import Registrar


class Local(SpeakerRequests):
    def __init__(self, settings: Settings) -> None:
        self.records = Records(settings)

    @cached_property
    def registrar(self) -> "Registrar":
        """The models are slow to load, and most commands need none."""
        from streamd.speakers.registrar import Registrar

        return Registrar(self.records)

    def ask(self, request: requests.Request, *audio: bytes) -> requests.Reply:
        actor = requests.actor_of(request, user_name())
        if isinstance(request, requests.VoiceRequest):
            asked = time.time()  # before the models load, so that a deletion meanwhile counts
            return self.registrar.answer(request, audio, actor, asked)
        return answer(self.records, request, actor)

    def close(self) -> None:
        self.records.vault.close()
