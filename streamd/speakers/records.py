"""All that is done with the store and needs no model."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.store import rights, schema, voices
from streamd.store.rights import AuditEvent
from streamd.store.vault import Transaction, Vault
from streamd.store.voices import Kind, Packed, Voice
from streamd.wire import requests
from streamd.wire.events import DecisionEvent, timestamp
from streamd.wire.records import AuditEntry, Export, Record
from streamd.wire.requests import Reply
from streamd_pipeline.decision.state import Reason

STILL_ACCEPTED = ("match", "stale", "on_hold")
"""The reasons of an accept, and of one that only a silence or a hold has followed."""
DELETED_MEANWHILE = "the voice was deleted meanwhile"
_DAY_S = 86400


@dataclass(frozen=True)
class SpeakerLookup:
    """What the store holds for a speaker id. Two are equal if nothing changed between them."""

    reason: Reason | None
    """Why there is no voiceprint."""
    serial: int = 0
    voice: Voice | None = field(default=None, compare=False, repr=False)
    parts: Packed = field(default_factory=dict, compare=False, repr=False)
    holders: Mapping[str, Packed] = field(default_factory=dict, compare=False, repr=False)
    """The further people of a joint account."""
    own_agents: tuple[str, ...] = ()
    """The agents whose own account this is."""


class Records:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.vault = settings, Vault.of(settings)

    def answer(self, request: requests.Request, actor: str, is_being_stored: bool = False) -> Reply:
        """`is_being_stored` says that the voice to be erased is just being enrolled."""
        match request:
            case requests.Speakers() | requests.Watchlist():
                return self._list(request)
            case requests.Show(speaker_id):
                with self.vault.read() as t:
                    return Reply(ok=True, speaker=self._show(speaker_id, self.find(t, speaker_id)))
            case requests.Audit(speaker_id, after, limit):
                with self.vault.read() as t:
                    return Reply(ok=True, audit=_entries(t, speaker_id, after, limit))
            case requests.Export(speaker_id):
                return Reply(ok=True, export=self._export(speaker_id, actor))
        with self.vault.write() as t:
            refusal = self._change(t, request, actor, is_being_stored)
        if refusal:
            raise StreamdError(refusal, "unknown_speaker")
        return Reply(ok=True)

    def find(self, t: Transaction, speaker_id: str) -> SpeakerLookup:
        """Without the parts of the voiceprint."""
        return self.find_each(t, [speaker_id])[speaker_id]

    def find_each(self, t: Transaction, speaker_ids: Collection[str]) -> dict[str, SpeakerLookup]:
        if not speaker_ids:
            return {}  # SQLite would go through every speaker to find none
        found = {
            voice.id: SpeakerLookup(
                Reason.EXPIRED if self.has_expired(voice) else None, voice.serial, voice
            )
            for voice in voices.where(t, Kind.SPEAKER, schema.voices.c.id.in_(speaker_ids))
        }
        missing = [name for name in speaker_ids if name not in found]
        opted_out = rights.opted_out(t, missing)
        for name in missing:
            found[name] = SpeakerLookup(
                Reason.OPTED_OUT if name in opted_out else Reason.NOT_ENROLLED
            )
        return found

    def look_up(self, speaker_id: str, models: Collection[str]) -> SpeakerLookup:
        """With those parts of the voiceprint that there are."""
        with self.vault.read() as t:
            found = self.find(t, speaker_id)
            if found.reason or not found.voice:
                return found
            return SpeakerLookup(
                None, found.serial, found.voice, voices.parts_of(t, found.voice, models)
            )

    def allow(self, t: Transaction, request: requests.Enroll) -> Voice | None:
        """The checks that need no audio. Returns the voice that is replaced or added to."""
        name, lookup = request.speaker_id, self.find(t, request.speaker_id)
        present = None if lookup.reason else lookup.voice
        if lookup.reason is Reason.OPTED_OUT:
            raise StreamdError(f"{name!r} has opted out", "opted_out")
        if present and not (request.replace or request.add):
            message = f"{name!r} is already enrolled; use --replace to enrol afresh, or --add"
            raise StreamdError(message, "speaker_exists")
        if request.add and not present:
            raise StreamdError(f"{name!r} has no voiceprint to add to", "unknown_speaker")
        if request.add and present and not voices.has_speech(t, present):
            message = f"no speech of {name!r} was kept to add to; use --replace"
            raise StreamdError(message, "needs_enrolment")
        if self.settings.require_consent and not (request.consent or (present and present.consent)):
            raise StreamdError(
                "this site needs a consent reference (--consent)", "consent_required"
            )
        return present

    def tidy(self) -> None:
        """Erases the voiceprints that have expired, and audit entries past their time."""
        is_more = True
        while is_more:
            with self.vault.write() as t:
                expired = voices.erase_expired(t, time.time() - self._lifetime_s)
                rights.record(t, *(AuditEvent("expire", "streamd", name) for name in expired))
                oldest = time.time() - self.settings.audit_days * _DAY_S
                is_more = bool(expired or rights.forget_before(t, oldest))

    def _change(
        self, t: Transaction, request: requests.Request, actor: str, is_being_stored: bool
    ) -> str | None:
        """Returns why there was nothing to change, if so.

        An erasure's time is committed even then, since another node or command may be enrolling
        that voice, and checks the time before it stores anything.
        """
        match request:
            case requests.Delete(name):
                is_held = is_being_stored or self.find(t, name).reason is not Reason.NOT_ENROLLED
                if not rights.pseudonymise(t, name) and not is_held:
                    rights.erase(t, Kind.SPEAKER, name)
                    return f"nothing is held about {name!r}"
                rights.erase(t, Kind.SPEAKER, name, is_deleted=True)
                rights.record(t, AuditEvent("delete", actor, name))
            case requests.OptOut(name):
                rights.erase(t, Kind.SPEAKER, name, is_opted_out=True)
                rights.record(t, AuditEvent("opt_out", actor, name))
            case requests.OptIn(name):
                if not rights.opted_out(t, [name]):
                    return f"{name!r} has not opted out"
                rights.opt_in(t, name)
                rights.record(t, AuditEvent("opt_in", actor, name))
            case requests.Unwatch(name):
                if not rights.erase(t, Kind.WATCHED, name) and not is_being_stored:
                    return f"{name!r} is not on the watchlist"
                rights.record(t, AuditEvent("unwatch", actor, outcome=name))
            case _:
                raise TypeError(request)
        return None

    def _list(self, request: requests.Speakers | requests.Watchlist) -> Reply:
        kind = Kind.SPEAKER if isinstance(request, requests.Speakers) else Kind.WATCHED
        name = schema.voices.c.id
        tests = name > request.after, name.icontains(request.search, autoescape=True)
        with self.vault.read() as t:
            found = voices.where(t, kind, *tests, most=request.limit)
        records = [self._record(voice) for voice in found]
        return (
            Reply(ok=True, speakers=records)
            if kind == Kind.SPEAKER
            else Reply(ok=True, watchlist=records)
        )

    def _show(self, speaker_id: str, lookup: SpeakerLookup) -> Record:
        if lookup.reason is Reason.NOT_ENROLLED:
            raise StreamdError(f"{speaker_id!r} is not enrolled", "unknown_speaker")
        return self._record(lookup.voice) if lookup.voice else Record(speaker_id, "opted_out")

    def _export(self, speaker_id: str, actor: str) -> Export:
        with self.vault.write() as t:
            lookup, audit = self.find(t, speaker_id), _entries(t, speaker_id)
            is_gone = lookup.reason is Reason.NOT_ENROLLED and audit
            record = (
                Record(speaker_id, "not_enrolled") if is_gone else self._show(speaker_id, lookup)
            )
            rights.record(t, AuditEvent("export", actor, speaker_id))
            if not (voice := lookup.voice):
                return Export(record, audit, None, {})
            parts = voices.parts_of(t, voice)
            return Export(record, audit, voices.speech_of(t, voice), dict(parts))

    def _record(self, voice: Voice) -> Record:
        is_speaker = voice.kind == Kind.SPEAKER
        status = "expired" if self.has_expired(voice) else "enrolled"
        return Record(
            id=voice.id,
            status=status if is_speaker else "watched",
            enrolled=_date(voice.enrolled),
            last_used=_date(voice.used) if is_speaker else None,
            expires=_date(voice.used + self._lifetime_s) if is_speaker else None,
            speech_s=voice.speech_s,
            consent=voice.consent,
            note=voice.note,
            call_id=voice.call_id,
        )

    def has_expired(self, voice: Voice) -> bool:
        is_old = voice.kind == Kind.SPEAKER and voice.used + self._lifetime_s < time.time()
        return bool(voice.is_erased or is_old)

    @property
    def _lifetime_s(self) -> float:
        return self.settings.expiry_days * _DAY_S


def outcome_of(last: DecisionEvent, actor: str, model: str, action: str = "call") -> AuditEvent:
    assert last.summary
    facts = [f"{last.decision} ({last.reason})", f"ended by {last.summary.ended_by}"]
    if last.summary.first_accept_s is not None:
        facts.append(f"first accepted at {last.summary.first_accept_s:g} s")
    if last.ever_rejected:
        facts.append(f"watchlist hit {last.watchlist_hit}" if last.watchlist_hit else "rejected")
    return AuditEvent(action, actor, last.speaker_id, last.call_id, model, "; ".join(facts))


def is_from_call(voice: Voice, call_id: str, started: float) -> bool:
    """A voiceprint that may have been made from a call would match whoever is speaking in it."""
    return bool(voice.call_id == call_id or voice.enrolled > started)


def renews(last: DecisionEvent) -> bool:
    """Whether a call ended accepted, if only with a silence or a hold after it."""
    was_accepted = last.summary is not None and last.summary.first_accept_s is not None
    return was_accepted and last.reason in STILL_ACCEPTED


def _date(seconds: float) -> str | None:
    """None for a damaged value, so that one row cannot stop a whole list."""
    try:
        return timestamp(seconds)
    except (ValueError, OverflowError, OSError):
        return None


def _entries(
    t: Transaction, speaker_id: str | None, after: str = "", most: int | None = None
) -> list[AuditEntry]:
    rows = rights.trail(t, speaker_id, after, most)
    return [AuditEntry(**row._asdict() | {"time": _date(row.time) or ""}) for row in rows]
