"""Finds and counts the records of calls. Every filter has an index that ends with the time."""

from collections import Counter, defaultdict
from collections.abc import Collection

from sqlalchemy import ColumnElement, Table, exists, func, select

from streamd.store.rights import key_at
from streamd.store.schema import call_claims, call_risks, calls
from streamd.store.vault import Transaction
from streamd.wire import requests
from streamd.wire.events import timestamp
from streamd.wire.history import Hour, Overview, span_of

_HOUR_S = 3600


def search(t: Transaction, request: requests.History, oldest: float) -> list[str]:
    """The ids of the records, the newest first."""
    tests: dict[Table, list[ColumnElement[bool]]] = {}  # the one that leaves fewest comes first
    if request.call_id:
        tests[calls] = [calls.c.call_id == request.call_id]
    if request.speaker_id:
        tests[call_claims] = [call_claims.c.speaker_id == request.speaker_id]
    if request.risk:
        tests[call_risks] = [] if request.risk == "any" else [call_risks.c.risk == request.risk]
    first = next(iter(tests), calls)
    key, (since, until) = first.c.record, span_of(request.since, request.until)
    before = min(key_at(until), request.after) if request.after else key_at(until)
    query = select(key).where(key >= key_at(max(since, oldest)), key < before)
    query = query.where(*tests.pop(first, ()))
    if request.outcome:
        query = query.where(first.c.outcome == request.outcome)
    for table, others in tests.items():
        query = query.where(exists().where(table.c.record == key, *others))
    return list(t.execute(query.distinct().order_by(key.desc()).limit(request.limit)).scalars())


def claiming(t: Transaction, speaker_ids: Collection[str]) -> list[str]:
    """All the records that name one of these, the newest first."""
    query = select(call_claims.c.record).where(call_claims.c.speaker_id.in_(speaker_ids))
    return list(t.execute(query.distinct().order_by(call_claims.c.record.desc())).scalars())


def overview(t: Transaction, since: float, until: float) -> Overview:
    def within(table: Table) -> ColumnElement[bool]:
        return (table.c.record >= key_at(since)) & (table.c.record < key_at(until))

    hour = ((calls.c.started - int(since)) // _HOUR_S).label("hour")
    query = select(hour, calls.c.outcome, calls.c.is_claimed, func.count()).where(within(calls))
    hours: dict[int, Counter[str]] = defaultdict(Counter)
    claimed = 0
    for number, outcome, is_claimed, count in t.execute(
        query.group_by("hour", calls.c.outcome, calls.c.is_claimed)
    ):
        hours[number][outcome] += count
        claimed += count if is_claimed and outcome != "in_progress" else 0
    is_verified = within(calls), calls.c.verified_s.is_not(None)
    verified = t.scalar(select(func.count()).where(*is_verified)) or 0
    quickest = select(calls.c.verified_s).where(*is_verified).order_by(calls.c.verified_s)
    risks = select(call_risks.c.risk, func.count()).where(within(call_risks))
    outcomes = sum(hours.values(), Counter[str]())
    return Overview(
        since=timestamp(since),
        until=timestamp(until),
        calls=outcomes.total(),
        outcomes=dict(outcomes),
        claimed=claimed,
        verified=verified,
        median_to_verify_s=t.scalar(quickest.offset(verified // 2).limit(1)),
        risks={row[0]: row[1] for row in t.execute(risks.group_by(call_risks.c.risk))},
        hours=[
            Hour(timestamp(start), dict(hours[number]))
            for number, start in enumerate(range(int(since), int(until), _HOUR_S))
        ],
    )
