"""What the store holds about an account, and what may be done with it. It needs no model."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.speakers import memory
from streamd.store import call_records, rights, voices
from streamd.store.person import Person
from streamd.store.rights import AuditEvent
from streamd.store.vault import Transaction, Vault
from streamd.store.voices import Kind, Packed, Voice
from streamd.wire import requests
from streamd.wire.events import DecisionEvent
from streamd.wire.history import concerns_of
from streamd_pipeline.decision.history import History
from streamd_pipeline.decision.state import STILL_ACCEPTED, Reason

DELETED_MEANWHILE = "the voice was deleted meanwhile"
_DAY_S = 86400
_MOST_HOLDERS = 10  # each is scored on every call that claims the account


@dataclass(frozen=True)
class SpeakerLookup:
    """What the store holds for a speaker id. Two are equal if nothing changed between them."""

    reason: Reason | None
    """Why nobody on the account has a voiceprint."""
    serials: Mapping[str | None, int] = field(default_factory=dict)
    """Of those who have one, by holder. The first holder is None."""
    own_agents: tuple[str, ...] = ()
    """The agents whose own account this is."""
    voices: Mapping[str | None, Voice] = field(default_factory=dict, compare=False, repr=False)
    parts: Packed | Reason = field(default_factory=dict, compare=False, repr=False)
    """The first holder's, once loaded. A reason if only further holders have any."""
    holders: Mapping[str, Packed] = field(default_factory=dict, compare=False, repr=False)
    """The parts of the further people of a joint account, once loaded."""
    history: History = field(default_factory=History, compare=False, repr=False)
    """What the account remembers of earlier calls, once loaded."""

    @property
    def voice(self) -> Voice | None:
        """The first holder's."""
        return self.voices.get(None)

    def with_parts(self, loaded: Mapping[str | None, Packed]) -> "SpeakerLookup":
        holders = {name: parts for name, parts in loaded.items() if name}
        return replace(self, parts=loaded.get(None, Reason.NOT_ENROLLED), holders=holders)


class Records:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.vault = settings, Vault.of(settings)
        self.models: Callable[[], Collection[str]] = cache(partial(_models_in_use, settings))
        """The parts that a voiceprint needs. The daemon, which knows them, replaces this."""

    def find(self, t: Transaction, speaker_id: str) -> SpeakerLookup:
        """Without the parts of the voiceprints."""
        return self.find_each(t, [speaker_id])[speaker_id]

    def find_each(self, t: Transaction, speaker_ids: Collection[str]) -> dict[str, SpeakerLookup]:
        if not speaker_ids:
            return {}  # SQLite would go through every speaker to find none
        stored: dict[str, dict[str | None, Voice]] = defaultdict(dict)
        for voice in voices.of_accounts(t, Kind.SPEAKER, speaker_ids):
            person = Person.of(voice.id)  # unlike the column `account`, the id is sealed in
            stored[person.speaker_id][person.holder] = voice
        agents: dict[str, list[str]] = defaultdict(list)
        for agent in voices.of_accounts(t, Kind.AGENT, speaker_ids):
            for speaker_id in {agent.id, agent.account}:
                agents[speaker_id].append(agent.id)
        opted_out = rights.opted_out(t, [name for name in speaker_ids if None not in stored[name]])
        found = {}
        for name in speaker_ids:
            current = {h: voice for h, voice in stored[name].items() if not self.has_expired(voice)}
            reason = Reason.EXPIRED if stored[name] else Reason.NOT_ENROLLED
            found[name] = SpeakerLookup(
                None if current else Reason.OPTED_OUT if name in opted_out else reason,
                {holder: voice.serial for holder, voice in current.items()},
                tuple(agents[name]),
                current,
            )
        return found

    def look_up(self, speaker_id: str, models: Collection[str]) -> SpeakerLookup:
        """With those parts of the voiceprints that there are."""
        with self.vault.read() as t:
            found = self.find(t, speaker_id)
            loaded = {h: voices.parts_of(t, voice, models) for h, voice in found.voices.items()}
        return found.with_parts(loaded) if loaded else found

    def allow(self, t: Transaction, request: requests.Enroll) -> SpeakerLookup:
        """The checks that need no audio. Returns the account as it is."""
        person, account = person_of(request), self.find(t, request.speaker_id)
        present = account.voices.get(person.holder)
        if rights.opted_out(t, [person.key]):
            raise StreamdError(f"{person} has opted out", "opted_out")
        if present and not (request.replace or request.add):
            message = f"{person} is already enrolled; use --replace to enrol afresh, or --add"
            raise StreamdError(message, "speaker_exists")
        if request.add and not present:
            raise StreamdError(f"{person} has no voiceprint to add to", "unknown_speaker")
        if request.add and present and not voices.has_speech(t, present):
            message = f"no speech of {person} was kept to add to; use --replace"
            raise StreamdError(message, "needs_enrolment")
        if account.voices and not present:
            _allow_to_join(request, account)
        self.check_consent(request.consent or (present.consent if present else None))
        return account

    def check_consent(self, consent: str | None, why: str = "") -> None:
        if self.settings.require_consent and not consent:
            message = f"{why}this site needs a consent reference (--consent)"
            raise StreamdError(message, "consent_required")

    def note_refusal(self, request: requests.Enroll, event: AuditEvent, asked: float) -> None:
        """Writes the entry. A deletion since the enrolment was `asked` for covers it too."""
        person = person_of(request)
        event = replace(event, speaker_id=person.speaker_id, holder=person.holder)
        with self.vault.write() as t:
            if rights.erased_at(t, Kind.SPEAKER, person.all_holders_key) > asked:
                event = rights.pseudonymised(t, event)
            elif rights.erased_at(t, Kind.SPEAKER, person.key) > asked:
                event = rights.pseudonymised(t, event, whole_account=False)
            rights.record(t, event)

    def tidy(self) -> None:
        """Erases the voiceprints that have expired, and the entries and records past their time."""
        with self.vault.write() as t:
            memory.forget_old(t, self.settings)
        is_more = True
        while is_more:
            with self.vault.write() as t:
                expired = voices.erase_expired(t, time.time() - self.lifetime_s)
                rights.record(t, *(event_about(person, "expire", "streamd") for person in expired))
                oldest = time.time() - self.settings.audit_days * _DAY_S
                is_more = bool(expired or rights.forget_before(t, oldest))
                oldest = time.time() - self.settings.call_days * _DAY_S
                is_more |= bool(call_records.forget_before(t, oldest))

    def has_expired(self, voice: Voice) -> bool:
        is_old = voice.kind == Kind.SPEAKER and voice.used + self.lifetime_s < time.time()
        return bool(voice.is_erased or is_old)

    @property
    def lifetime_s(self) -> float:
        return self.settings.expiry_days * _DAY_S


def _models_in_use(settings: Settings) -> Collection[str]:
    """None if they cannot be loaded, which must not keep anyone from reading a record."""
    from streamd.models import load_profile
    from streamd_pipeline.voiceprints.enrolment import models_of

    try:
        return models_of(load_profile(settings))
    except StreamdError:
        return ()


def _allow_to_join(request: requests.Enroll, account: SpeakerLookup) -> None:
    """A new voice gets access to an account that is in use, just as with a replacement."""
    name = repr(request.speaker_id)
    if not (request.holder or request.replace):
        message = f"{name} has holders; use --holder for another, or --replace to be its first"
        raise StreamdError(message, "speaker_exists")
    if request.call_id and not request.override:
        message = f"no accept can vouch for a voice that is new to {name}, so it needs an override"
        raise StreamdError(message, "not_accepted")
    if len(account.voices) >= _MOST_HOLDERS:
        raise StreamdError(f"an account has at most {_MOST_HOLDERS} holders")


def refuse_if_erased(t: Transaction, kind: Kind, name: str, since: float) -> None:
    if rights.erased_at(t, kind, name) > since:
        raise StreamdError(DELETED_MEANWHILE, "conflict")


def person_of(request: requests.PersonRequest) -> Person:
    return Person(request.speaker_id, request.holder)


def erases(erasure: requests.Delete | requests.OptOut, enrolment: requests.Enroll) -> bool:
    """A deletion that names no holder is of the whole account. An opt-out is one person's."""
    if isinstance(erasure, requests.Delete) and not erasure.holder:
        return erasure.speaker_id == enrolment.speaker_id
    return person_of(erasure) == person_of(enrolment)


def event_about(person: Person, action: str, actor: str) -> AuditEvent:
    return AuditEvent(action, actor, person.speaker_id, holder=person.holder)


def outcome_of(last: DecisionEvent, actor: str, model: str, action: str = "call") -> AuditEvent:
    assert last.summary
    facts = [f"{last.decision} ({last.reason})", f"ended by {last.summary.ended_by}"]
    if last.summary.first_accept_s is not None:
        facts.append(f"first accepted at {last.summary.first_accept_s:g} s")
    if last.ever_rejected:
        facts.append(f"watchlist hit {last.watchlist_hit}" if last.watchlist_hit else "rejected")
    outcome = "; ".join([*facts, *(f"risk {name}" for name in sorted(concerns_of(last)))])
    return AuditEvent(
        action, actor, last.speaker_id, last.call_id, model, outcome, holder=last.holder
    )


def is_from_call(voice: Voice, call_id: str, started: float) -> bool:
    """A voiceprint that may have been made from a call would match whoever is speaking in it."""
    return bool(voice.call_id == call_id or voice.enrolled > started)


def renews(last: DecisionEvent) -> bool:
    """Whether a call ended accepted, if only with a silence or a hold after it."""
    was_accepted = last.summary is not None and last.summary.first_accept_s is not None
    return was_accepted and last.reason in STILL_ACCEPTED
