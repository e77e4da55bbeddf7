"""Searches the stored voices for the one that is speaking."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from streamd.speakers.index import Index
from streamd.speakers.packing import unpack_parts
from streamd.speakers.records import Records, is_from_call
from streamd.store import schema, voices
from streamd.store.person import Person
from streamd.store.vault import Transaction
from streamd.store.voices import Kind, Voice
from streamd.wire.records import Candidate, Identification
from streamd_pipeline.evidence.gallery import Probe, threshold
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.claim import Voiceprint
from streamd_pipeline.voiceprints.enrolment import models_of

_SHORTLIST = 10
_MOST_REPAIRS = 10  # that one search waits for
_MOST_MEANWHILE = 256  # far more than an import's cores store during one enrolment
_OWNER_ALARMS = 2
"""One wrong owner costs only a warning, so it may be this much more common than a false alarm."""


class _Ranked(NamedTuple):
    voice: Voice
    llr: float
    nats: float

    @property
    def person(self) -> Person:
        return Person.of(self.voice.id)


class Search:
    def __init__(
        self, profile: Profile, records: Records, voiceprint: Callable[[Voice], Voiceprint | None]
    ) -> None:
        self._profile, self._records, self._voiceprint = profile, records, voiceprint
        self._indexes: dict[Kind, Index] = {}

    def identify(
        self, probe: Probe, claimed: Sequence[Voice], call: tuple[str, float] | None
    ) -> Identification:
        """`claimed` are an account's holders, and `call` is a live one's id and start.

        A claim needs an ordinary accept, and also that no other speaker could be named.
        """
        ranked, index = self._ranked(Kind.SPEAKER, probe, claimed, call)
        share = self._records.settings.false_accept
        to_name = threshold(probe.profile, share, len(index))
        named = ranked[0].person if ranked and ranked[0].nats >= to_name else None
        accepted = None
        if claimed:
            own = {voice.id for voice in claimed}
            to_accept = threshold(probe.profile, share / len(own), 1)
            accepted = any(best.voice.id in own and best.nats >= to_accept for best in ranked[:1])
            accepted &= all(row.nats < to_name for row in ranked if row.voice.id not in own)
        return Identification(
            named.speaker_id if named else None,
            [Candidate(r.person.speaker_id, round(r.llr, 3), r.person.holder) for r in ranked],
            len(index),
            index.unsearched,
            accepted,
            named.holder if named else None,
        )

    def watched(self, probe: Probe) -> bool:
        ranked, index = self._ranked(Kind.WATCHED, probe)
        to_hit = threshold(self._profile, self._records.settings.false_alarm, len(index))
        return any(row.nats >= to_hit for row in ranked)

    def owners(self, probe: Probe) -> list[Voice]:
        """The speakers who have this voice."""
        ranked, index = self._ranked(Kind.SPEAKER, probe)
        return [row.voice for row in ranked if row.nats >= self._to_own(index)]

    def owners_now(self, t: Transaction, probe: Probe, owners: Sequence[Voice]) -> list[Voice]:
        """Brings the latest answer of `owners` up to date. It is quick, for a writer's sake."""
        index, models = self._indexes[Kind.SPEAKER], models_of(self._profile)
        left = voices.still_stored(t, [voice.serial for voice in owners])
        found = [voice for voice in owners if voice.serial in left]
        for voice in voices.added_since(t, Kind.SPEAKER, index.change, _MOST_MEANWHILE):
            parts = unpack_parts(voices.open_parts(t, voice, models).parts)
            if len(parts) == len(models) and probe.match(parts).nats >= self._to_own(index):
                found.append(voice)
        return found

    def refresh(self) -> None:
        with self._records.vault.read() as t:
            for index in self._indexes.values():
                index.refresh(t)

    def _to_own(self, index: Index) -> float:
        """The share of new voices that get an owner stays the same however many are stored."""
        share = _OWNER_ALARMS * self._records.settings.false_alarm
        return threshold(self._profile, share, len(index))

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
        probe: Probe,
        also: Sequence[Voice] = (),
        call: tuple[str, float] | None = None,
    ) -> tuple[list[_Ranked], Index]:
        """A shortlist, the best first."""
        index = self._indexes.setdefault(kind, Index(self._profile.best, kind))
        self._repair(index, kind)
        with self._records.vault.read() as t:
            index.refresh(t)
            serials = index.nearest(probe, _SHORTLIST) + [voice.serial for voice in also]
            found = voices.where(t, kind, schema.voices.c.serial.in_(serials)) if serials else []
        found = [voice for voice in found if not (call and is_from_call(voice, *call))]
        ranked = [
            _Ranked(voice, *probe.match(voiceprint))
            for voice in found
            if not self._records.has_expired(voice) and (voiceprint := self._voiceprint(voice))
        ]
        return sorted(ranked, key=lambda row: -row.llr), index


def speaker_ids_of(found: Sequence[Voice]) -> set[str]:
    return {Person.of(voice.id).speaker_id for voice in found}
