"""The requests about voices and recorded calls. The commands use them without a daemon too."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Self

from streamd.client.node import present
from streamd.wire import requests
from streamd.wire.events import Moment
from streamd.wire.history import CallRecord, Overview
from streamd.wire.records import AuditEntry, Export, FraudGroup, Identification, Record

log = logging.getLogger(__name__)

_PAGE = 5000


class SpeakerRequests(ABC):
    by: str | None = None
    """Who is asking, such as the agent, for the audit trail."""
    last_stored: requests.Reply = requests.OK
    """The whole reply to the latest voice that was stored. Its `warning` is also logged."""

    def enroll(
        self,
        speaker_id: str,
        *recordings: bytes,
        replace: bool = False,
        add: bool = False,
        consent: str | None = None,
        override: str | None = None,
        holder: str | None = None,
    ) -> float:
        """The seconds of speech in the new voiceprint."""
        request = requests.Enroll(
            speaker_id, replace, add, consent, None, override, holder, by=self.by
        )
        return self._store(request, recordings)

    def speakers(self, search: str = "") -> Iterator[Record]:
        return self._listed(requests.Speakers, search)

    def show(self, speaker_id: str, holder: str | None = None) -> Record:
        return present(self.ask(requests.Show(speaker_id, holder, by=self.by)).speaker)

    def delete(self, speaker_id: str, holder: str | None = None) -> bool:
        """One further holder, or else the whole account. Returns whether a voice was erased."""
        return self._erase(requests.Delete(speaker_id, holder, by=self.by))

    def opt_out(self, speaker_id: str, holder: str | None = None) -> bool:
        """Returns whether a voice was erased."""
        return self._erase(requests.OptOut(speaker_id, holder, by=self.by))

    def opt_in(self, speaker_id: str, holder: str | None = None) -> None:
        self.ask(requests.OptIn(speaker_id, holder, by=self.by))

    def export(self, speaker_id: str, holder: str | None = None) -> Export:
        return present(self.ask(requests.Export(speaker_id, holder, by=self.by)).export)

    def audit(self, speaker_id: str | None = None, **filters: object) -> Iterator[AuditEntry]:
        """The filters are the fields of the request `audit`."""
        fields = {"speaker_id": speaker_id, "limit": _PAGE} | filters
        while page := present(self.ask(requests.built(requests.Audit, fields)).audit):
            yield from page
            fields["after"] = page[-1].entry

    def history(self, **filters: object) -> Iterator[CallRecord]:
        """The records of calls, newest first. The filters are the fields of that request."""
        fields = {"by": self.by, "limit": 1000} | filters
        while page := present(self.ask(requests.built(requests.History, fields)).call_records):
            yield from page
            fields["after"] = page[-1].record

    def show_call(self, call_id: str, record: str | None = None) -> CallRecord:
        return present(self.ask(requests.ShowCall(call_id, record, by=self.by)).record)

    def timeline(self, call_id: str, record: str | None = None) -> list[Moment]:
        return present(self.ask(requests.Timeline(call_id, record)).timeline)

    def overview(self, since: str | None = None, until: str | None = None) -> Overview:
        return present(self.ask(requests.Overview(since, until)).overview)

    def confirm(self, call_id: str) -> bool:
        """The caller proved who they are by other means. Whether the voiceprint has learnt."""
        if warning := self.ask(requests.Confirm(call_id, by=self.by)).warning:
            log.warning("%s", warning)
        return not warning

    def unlearn(
        self, speaker_id: str, holder: str | None = None, call_id: str | None = None
    ) -> None:
        self.ask(requests.Unlearn(speaker_id, holder, call_id, by=self.by))

    def fraud_groups(self) -> list[FraudGroup]:
        return self.ask(requests.FraudGroups()).groups or []

    def forget_group(self, group: str) -> None:
        self.ask(requests.ForgetGroup(group, by=self.by))

    def watch(
        self,
        entry_id: str,
        *recordings: bytes,
        note: str | None = None,
        call_id: str | None = None,
        group: str | None = None,
        add: bool = False,
        careful: bool = False,
        override: str | None = None,
    ) -> float:
        """Puts a voice on the watchlist, from recordings, a live call or a fraud group."""
        request = requests.Watch(entry_id, note, call_id, group, add, careful, override, by=self.by)
        return self._store(request, recordings)

    def unwatch(self, entry_id: str) -> None:
        self.ask(requests.Unwatch(entry_id, by=self.by))

    def watchlist(self, search: str = "") -> Iterator[Record]:
        return self._listed(requests.Watchlist, search)

    def add_agent(
        self,
        name: str,
        *recordings: bytes,
        speaker_id: str | None = None,
        replace: bool = False,
        note: str | None = None,
        call_id: str | None = None,
    ) -> float:
        """Stores a voice that is never the customer, except as `name` or `speaker_id`."""
        request = requests.AddAgent(name, speaker_id, replace, note, call_id, by=self.by)
        return self._store(request, recordings)

    def remove_agent(self, name: str) -> None:
        self.ask(requests.RemoveAgent(name, by=self.by))

    def export_agent(self, name: str) -> Export:
        return present(self.ask(requests.ExportAgent(name, by=self.by)).export)

    def agents(self, search: str = "") -> Iterator[Record]:
        return self._listed(requests.Agents, search)

    def identify(
        self, *recording: bytes, call_id: str | None = None, speaker_id: str | None = None
    ) -> Identification:
        request = requests.Identify(call_id, speaker_id, by=self.by)
        return present(self.ask(request, *recording).identification)

    @abstractmethod
    def ask(self, request: requests.Request, *audio: bytes) -> requests.Reply: ...

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _store(self, request: requests.VoiceRequest, recordings: Sequence[bytes]) -> float:
        self.last_stored = reply = self.ask(request, *recordings)
        if reply.warning:
            log.warning("%s", reply.warning)
        return present(reply.speech_s)

    def _erase(self, request: requests.Delete | requests.OptOut) -> bool:
        reply = self.ask(request)
        if reply.warning:
            log.warning("%s", reply.warning)
        return reply.erased is not False

    def _listed(self, kind: type[requests.ListRequest], search: str) -> Iterator[Record]:
        after = ""
        while True:
            reply = self.ask(kind(search, after, _PAGE))
            if not (page := reply.speakers or reply.watchlist or reply.agents):
                return
            yield from page
            after = page[-1].id
