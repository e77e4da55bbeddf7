"""Searches the stored voices for the one that is speaking."""

import math
from collections.abc import Callable, Sequence

from streamd.speakers.index import Index
from streamd.speakers.records import Records, is_from_call
from streamd.store import schema, voices
from streamd.store.voices import Kind, Voice
from streamd.wire.records import Candidate, Identification
from streamd_pipeline.evidence.gallery import Probe, threshold
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.claim import Voiceprint
from streamd_pipeline.scoring.speech import SpeechBlock

_SHORTLIST = 10
_MOST_REPAIRS = 10  # that one search waits for


class Search:
    def __init__(
        self, profile: Profile, records: Records, voiceprint: Callable[[Voice], Voiceprint | None]
    ) -> None:
        self._profile, self._records, self._voiceprint = profile, records, voiceprint
        self._indexes: dict[Kind, Index] = {}

    def identify(
        self, speech: Sequence[SpeechBlock], claimed: Voice | None, call: tuple[str, float] | None
    ) -> Identification:
        """`call` is a live one's id and start.

        A claim needs an ordinary accept, and also that no other speaker could be named.
        """
        ranked, index = self._ranked(Kind.SPEAKER, speech, claimed, call)
        share = self._records.settings.false_accept
        to_name = threshold(self._profile, share, len(index))
        best, _, best_nats = ranked[0] if ranked else (None, 0, -math.inf)
        accepted = None
        if claimed:
            accepted = best == claimed.id and best_nats >= threshold(self._profile, share, 1)
            accepted &= all(nats < to_name for _, _, nats in ranked[1:])
        return Identification(
            best if best_nats >= to_name else None,
            [Candidate(name, round(llr, 3)) for name, llr, _ in ranked],
            len(index),
            index.unsearched,
            accepted,
        )

    def watched(self, speech: Sequence[SpeechBlock]) -> str | None:
        ranked, index = self._ranked(Kind.WATCHED, speech)
        to_hit = threshold(self._profile, self._records.settings.false_alarm, len(index))
        return ranked[0][0] if ranked and ranked[0][2] >= to_hit else None

    def refresh(self) -> None:
        with self._records.vault.read() as t:
            for index in self._indexes.values():
                index.refresh(t)

    def _repair(self, index: Index, kind: Kind) -> None:
        """Loading a damaged voiceprint makes it again, or logs why it is left out."""
        with self._records.vault.read() as t:
            index.refresh(t)
            serials, index.damaged = index.damaged[:_MOST_REPAIRS], index.damaged[_MOST_REPAIRS:]
            found = voices.where(t, kind, schema.voices.c.serial.in_(serials)) if serials else []
        for voice in found:
            self._voiceprint(voice)

    def _ranked(
        self,
        kind: Kind,
        speech: Sequence[SpeechBlock],
        also: Voice | None = None,
        call: tuple[str, float] | None = None,
    ) -> tuple[list[tuple[str, float, float]], Index]:
        """The id, and the `Match`, for each of a shortlist."""
        index = self._indexes.setdefault(kind, Index(self._profile.best, kind))
        self._repair(index, kind)
        with self._records.vault.read() as t:
            index.refresh(t)
            if not len(index) and not also:
                return [], index
            probe = Probe.of(self._profile, speech)
            serials = index.nearest(probe, _SHORTLIST) + ([also.serial] if also else [])
            found = voices.where(t, kind, schema.voices.c.serial.in_(serials))
        found = [voice for voice in found if not (call and is_from_call(voice, *call))]
        ranked = [
            (voice.id, *probe.match(voiceprint))
            for voice in found
            if not self._records.has_expired(voice) and (voiceprint := self._voiceprint(voice))
        ]
        return sorted(ranked, key=lambda row: -row[1]), index
