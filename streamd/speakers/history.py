"""The requests about recorded calls, with or without a daemon."""

import socket
import time
from collections.abc import Collection

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.speakers.records import outcome_of
from streamd.store import call_records, call_search, outbox, rights, voices
from streamd.store.rights import AuditEvent
from streamd.store.vault import Transaction
from streamd.wire import requests, webhooks
from streamd.wire.history import seconds_of, span_of
from streamd.wire.requests import Reply

_DAY_S, _MOST_DAYS = 86400, 32


def node_name(settings: Settings) -> str:
    """The same for a daemon after a restart. SQLite has only ever one daemon."""
    return f"{socket.gethostname()}:{settings.folder.path}" if settings.database else ""


def answer(settings: Settings, t: Transaction, request: requests.HistoryRequest) -> Reply:
    oldest = time.time() - settings.call_days * _DAY_S  # older ones may not be erased just yet
    match request:
        case requests.History():
            found = call_records.load(t, call_search.search(t, request, oldest))
            name = None if found or request.after else request.speaker_id
            similar = voices.similar_ids(t, name) if name else []
            return Reply(
                ok=True, call_records=[each.record for each in found], similar=similar or None
            )
        case requests.Overview():
            since = seconds_of(request.since) if request.since else time.time() // _DAY_S * _DAY_S
            until = span_of(request.since, request.until)[1] if request.until else since + _DAY_S
            if not 0 < until - since <= _MOST_DAYS * _DAY_S:
                message = f"an overview needs a since that is up to {_MOST_DAYS} days before until"
                raise StreamdError(message)
            return Reply(ok=True, overview=call_search.overview(t, max(0, since), until))
    ids = [request.record] if request.record else call_records.latest_ids(t, request.call_id, 1)
    for each in call_records.load(t, ids, with_timelines=True):
        if each.record.call_id == request.call_id and seconds_of(each.record.started) >= oldest:
            if isinstance(request, requests.Timeline):
                return Reply(ok=True, timeline=each.timeline())
            return Reply(ok=True, call=each.record.last_event(), record=each.record)
    raise StreamdError(f"there is no record of a call {request.call_id!r}", "unknown_call")


def cut_off(settings: Settings, t: Transaction, nodes: Collection[str]) -> None:
    """Does for the calls of dead nodes what those would have done at each call's end."""
    ended = [(record, record.last_event()) for record in call_records.cut_off(t, nodes)]
    rights.record(t, *(outcome_of(last, "streamd", record.model) for record, last in ended))
    if settings.webhook_url:
        outbox.post(t, [webhooks.about_call("call.ended", last, r.record) for r, last in ended])


def viewing(request: requests.Request, reply: Reply, actor: str) -> AuditEvent | None:
    """The audit entry for a request that has shown someone's record, if it has."""
    match request:
        case requests.Show(speaker_id, holder):
            return AuditEvent("view", actor, speaker_id, holder=holder)
        case requests.History(speaker_id=str(speaker_id), after="") if reply.call_records:
            return AuditEvent("view_calls", actor, speaker_id)
        case requests.ShowCall() if (record := reply.record) and record.ended and record.speaker_id:
            return AuditEvent("view_call", actor, record.speaker_id, record.call_id)
    return None
