"""The requests about voices. The commands use them without a daemon too."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Self

from streamd.client.node import present
from streamd.wire import requests
from streamd.wire.records import AuditEntry, Export, Identification, Record

_PAGE = 5000


class SpeakerRequests(ABC):
    by: str | None = None
    """Who is asking, such as the agent, for the audit trail."""

    def enroll(
        self,
        speaker_id: str,
        *recordings: bytes,
        replace: bool = False,
        add: bool = False,
        consent: str | None = None,
    ) -> float:
        """The seconds of speech in the new voiceprint."""
        request = requests.Enroll(speaker_id, replace, add, consent, by=self.by)
        return present(self.ask(request, *recordings).speech_s)

    def speakers(self, search: str = "") -> Iterator[Record]:
        return self._listed(requests.Speakers, search)

    def show(self, speaker_id: str) -> Record:
        return present(self.ask(requests.Show(speaker_id)).speaker)

    def delete(self, speaker_id: str) -> None:
        self.ask(requests.Delete(speaker_id, by=self.by))

    def opt_out(self, speaker_id: str) -> None:
        self.ask(requests.OptOut(speaker_id, by=self.by))

    def opt_in(self, speaker_id: str) -> None:
        self.ask(requests.OptIn(speaker_id, by=self.by))

    def export(self, speaker_id: str) -> Export:
        return present(self.ask(requests.Export(speaker_id, by=self.by)).export)

    def audit(self, speaker_id: str | None = None) -> Iterator[AuditEntry]:
        after = ""
        while page := present(self.ask(requests.Audit(speaker_id, after, _PAGE)).audit):
            yield from page
            after = page[-1].entry

    def watch(
        self, entry_id: str, *recordings: bytes, note: str | None = None, call_id: str | None = None
    ) -> float:
        """Puts a voice on the watchlist, from recordings or from what a live call has just said."""
        request = requests.Watch(entry_id, note, call_id, by=self.by)
        return present(self.ask(request, *recordings).speech_s)

    def unwatch(self, entry_id: str) -> None:
        self.ask(requests.Unwatch(entry_id, by=self.by))

    def watchlist(self, search: str = "") -> Iterator[Record]:
        return self._listed(requests.Watchlist, search)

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

    def _listed(
        self, kind: type[requests.Speakers | requests.Watchlist], search: str
    ) -> Iterator[Record]:
        after = ""
        while page := (reply := self.ask(kind(search, after, _PAGE))).speakers or reply.watchlist:
            yield from page
            after = page[-1].id
