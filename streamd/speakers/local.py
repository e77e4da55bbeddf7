"""The requests about voices, answered in this process, for when no daemon is running."""

import logging
import time
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.client.speakers import SpeakerRequests
from streamd.host.access import user_name
from streamd.speakers import history
from streamd.speakers.answers import answer
from streamd.speakers.fetching import fetch_if_wanted
from streamd.speakers.records import Records
from streamd.store import call_records, outbox, rights
from streamd.store.vault import Transaction
from streamd.wire import requests, webhooks

if TYPE_CHECKING:
    from streamd.speakers.registrar import Registrar

log = logging.getLogger(__name__)


class Local(SpeakerRequests):
    def __init__(self, settings: Settings) -> None:
        self.records = Records(settings)

    @cached_property
    def registrar(self) -> "Registrar":
        """The models are slow to load, and most commands need none."""
        from streamd.speakers.registrar import Registrar

        fetch_if_wanted(self.records.settings)
        return Registrar(self.records)

    def ask(self, request: requests.Request, *audio: bytes) -> requests.Reply:
        actor = requests.actor_of(request, user_name())
        if isinstance(request, requests.VoiceRequest):
            asked = time.time()  # before the models load, so that a deletion meanwhile counts
            reply = self.registrar.answer(request, audio, actor, asked)
            if isinstance(request, requests.Enroll) and self.records.settings.webhook_url:
                webhook = webhooks.about_enrolment(request, reply)
                self._also(lambda t: outbox.post(t, [webhook]), "no webhook tells of the enrolment")
            return reply
        if isinstance(request, requests.HistoryRequest):
            self._cut_off_dead_calls()
        reply = answer(self.records, request, actor)
        if entry := history.viewing(request, reply, actor):
            self._also(lambda t: rights.record(t, entry), "the audit trail lacks this view")
        return reply

    def close(self) -> None:
        self.records.vault.close()

    def _cut_off_dead_calls(self) -> None:
        settings = self.records.settings

        def dead_nodes(t: Transaction) -> set[str]:
            own = set() if settings.folder.has_daemon() else {history.node_name(settings)}
            return (call_records.busy_nodes(t) & own) | call_records.silent_nodes(t)

        with self.records.vault.read() as t:
            if not dead_nodes(t):
                return
        consequence = "calls that were cut off are shown as in progress"
        self._also(lambda t: history.cut_off(settings, t, dead_nodes(t)), consequence)

    def _also(self, write: Callable[[Transaction], None], consequence: str) -> None:
        """A write that the answer does not depend on. A full disk can still be read."""
        try:
            with self.records.vault.write() as t:
                write(t)
        except StreamdError as error:
            log.error("%s: %s", consequence, error)
