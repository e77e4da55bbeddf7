"""Answers the requests that read, change or erase what is stored, and need no audio."""

from collections.abc import Sequence
from dataclasses import replace

from streamd.base.errors import StreamdError
from streamd.speakers import exports, groups, history, listing, memory
from streamd.speakers.records import Records, event_about, person_of
from streamd.store import rights, voices
from streamd.store.person import Person, folded
from streamd.store.rights import AuditEvent
from streamd.store.vault import Transaction
from streamd.store.voices import Kind
from streamd.wire import requests
from streamd.wire.requests import Reply


def answer(
    records: Records, request: requests.Request, actor: str, is_being_stored: bool = False
) -> Reply:
    """`is_being_stored` says that the voice to be erased is just being enrolled."""
    if isinstance(request, requests.ReadRequest):
        with records.vault.read() as t:
            return _read(records, t, request)
    if isinstance(request, requests.Confirm):
        with records.vault.write() as t:
            outcome = memory.confirm(t, records.settings, request, actor)
        if isinstance(outcome, StreamdError):
            raise outcome
        return Reply(ok=True, warning=outcome or None)
    with records.vault.write() as t:
        if isinstance(request, requests.Export):
            return Reply(ok=True, export=exports.of_person(records, t, person_of(request), actor))
        if isinstance(request, requests.ExportAgent):
            return Reply(ok=True, export=exports.of_agent(t, request.name, actor))
        reply = _reply_to_change(t, request, is_being_stored)
        refusal = _change(t, request, actor, is_being_stored)
    if refusal:
        raise StreamdError(refusal + _suggestion(reply.similar), "unknown_speaker")
    return reply


def not_enrolled(person: Person, similar: Sequence[str]) -> str:
    return f"{person} is not enrolled{_suggestion(similar)}"


def _suggestion(similar: Sequence[str] | None) -> str:
    return f"; did you mean {' or '.join(map(repr, similar))}?" if similar else ""


def _reply_to_change(t: Transaction, request: requests.Request, is_being_stored: bool) -> Reply:
    """Says whether an erasure finds a voiceprint, since a mistyped id would leave the real one."""
    if not isinstance(request, requests.Delete | requests.OptOut):
        return requests.OK
    person, is_deletion = person_of(request), isinstance(request, requests.Delete)
    is_account = is_deletion and not person.holder
    stored = voices.of_accounts(t, Kind.SPEAKER, [person.speaker_id])
    if is_being_stored or any(is_account or voice.id == person.key for voice in stored):
        return requests.OK if is_deletion else Reply(ok=True, erased=True)
    similar = voices.similar_ids(t, person.speaker_id)
    warning = f"no voiceprint was erased: {not_enrolled(person, similar)}"
    return Reply(ok=True, erased=False, warning=warning, similar=similar or None)


def _read(records: Records, t: Transaction, request: requests.ReadRequest) -> Reply:
    match request:
        case requests.Speakers(search, after, limit, whole):
            names = voices.speaker_ids(t, voices.matching(search, whole), after, limit)
            if search and not after:  # an opt-out leaves only a hash, which the whole id finds
                spellings = {search, search.strip(), folded(search)} - set(names)
                names = [*sorted(rights.opted_out(t, spellings)), *names]
            return Reply(ok=True, speakers=listing.accounts(records, t, names))
        case requests.Watchlist():
            return Reply(ok=True, watchlist=listing.listed(records, t, Kind.WATCHED, request))
        case requests.Agents():
            return Reply(ok=True, agents=listing.listed(records, t, Kind.AGENT, request))
        case requests.Show(speaker_id, holder):
            person = person_of(request)
            if holder:
                record = listing.person_record(records, t, person)
            else:
                (record,) = listing.accounts(records, t, [speaker_id])
            if record.status == "not_enrolled" and not record.holders:
                message = not_enrolled(person, voices.similar_ids(t, speaker_id))
                raise StreamdError(message, "unknown_speaker")
            return Reply(ok=True, speaker=memory.described(t, records.settings, record))
        case requests.FraudGroups():
            return Reply(ok=True, groups=groups.listed(t, records.settings))
        case requests.Audit():
            return Reply(ok=True, audit=listing.entries(rights.search(t, request)))
    return history.answer(records.settings, t, request)


def _change(
    t: Transaction, request: requests.Request, actor: str, is_being_stored: bool
) -> str | None:
    """Returns why there was nothing to change, if so.

    An erasure's time is committed even then, since another node or command may be enrolling
    that voice, and checks the time before it stores anything.
    """
    match request:
        case requests.Delete():
            if not rights.delete(t, person := person_of(request), is_being_stored):
                return f"nothing is held about {person}"
            rights.record(t, event_about(person, "delete", actor))
        case requests.OptOut():
            rights.erase(t, Kind.SPEAKER, (person := person_of(request)).key, is_opted_out=True)
            rights.record(t, event_about(person, "opt_out", actor))
        case requests.OptIn():
            if not rights.opted_out(t, [(person := person_of(request)).key]):
                return f"{person} has not opted out"
            rights.opt_in(t, person)
            rights.record(t, event_about(person, "opt_in", actor))
        case requests.Unlearn():
            if not (count := memory.unlearn(t, person := person_of(request), request.call_id)):
                source = f"call {request.call_id!r}" if request.call_id else "any call"
                return f"the voiceprint of {person} has learnt nothing from {source}"
            entry = event_about(person, "unlearn", actor)
            rights.record(t, replace(entry, call_id=request.call_id, outcome=f"calls: {count}"))
        case requests.ForgetGroup(group):
            if not groups.forget(t, group):
                return groups.unknown(group)
            rights.record(t, AuditEvent("forget_group", actor, outcome=group))
        case requests.Unwatch(name):
            if not rights.erase(t, Kind.WATCHED, name) and not is_being_stored:
                return f"{name!r} is not on the watchlist"
            rights.record(t, AuditEvent("unwatch", actor, outcome=name))
        case requests.RemoveAgent(name):
            if not rights.erase(t, Kind.AGENT, name) and not is_being_stored:
                return f"{name!r} is not an agent"
            rights.record(t, AuditEvent("remove_agent", actor, other_id=name))
            rights.pseudonymise_agent(t, name)
        case _:
            raise TypeError(request)
    return None
