"""Writes and reads the records of calls.

A call's rows are written when something about it changes, and every half minute. In between, one
row a second in the journal holds the progress of all of a node's calls. That row also shows that
the node is alive.
"""

import time
import zlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
from msgspec.structs import asdict
from msgspec.structs import replace as changed
from sqlalchemy import Row, Table, bindparam, exists, func, select

from streamd.store import rights
from streamd.store.schema import call_claims, call_journal, call_risks, call_timelines, calls
from streamd.store.vault import Transaction
from streamd.wire.events import Moment, timestamp
from streamd.wire.history import CUT_OFF, CallClaim, CallRecord, concerns_of, seconds_of
from streamd_pipeline.decision.state import Alarms

SAVE_EVERY_S = 30
_SILENT_S = 10
"""A node that has calls, and writes nothing for this long, is taken for dead."""


class Point(msgspec.Struct, array_like=True, gc=False):
    """A `Moment` that names nobody. A timeline is these as lines of JSON."""

    audio_s: float
    speech_s: float
    llr: float
    decision: str
    speaker_changes: int
    speaker_changed_s: float | None
    reason: str
    claims: int
    """How many the call has had."""


class Progress(msgspec.Struct, array_like=True):
    """What moves on while a call's decision stays the same."""

    seq: int
    audio_s: float
    speech_s: float
    llr: float
    alarms: Alarms
    points: bytes
    """Those since the last write."""


@dataclass(frozen=True)
class Stored:
    record: CallRecord
    alarms: Alarms
    node: str
    points: bytes = b""

    def timeline(self) -> list[Moment]:
        names = [None, *(claim.speaker_id for claim in self.record.claims)]
        found = []
        for point in _POINTS.decode_lines(self.points):
            fields = asdict(point)
            found.append(Moment(speaker_id=names[fields.pop("claims")], **fields))
        return found

    def advanced(self, progress: Progress) -> "Stored":
        record = self.record
        if progress.seq <= record.seq:
            return self
        passed_s = progress.audio_s - record.audio_s
        record = changed(
            record,
            seq=progress.seq,
            audio_s=progress.audio_s,
            speech_s=progress.speech_s,
            llr=progress.llr,
            accepted_s=round(record.accepted_s + passed_s * (record.decision == "accept"), 3),
            rejected_s=round(record.rejected_s + passed_s * (record.decision == "reject"), 3),
        )
        return Stored(record, progress.alarms, self.node, self.points + progress.points)


_LATEST = (
    select(calls.c.record, calls.c.ended)
    .where(calls.c.call_id == bindparam("call_id"))
    .order_by(calls.c.record.desc())
    .limit(10)
)
_POINTS = msgspec.json.Decoder(Point)
_DETAIL = msgspec.json.Decoder(tuple[CallRecord, Alarms])
_JOURNAL_ROW = msgspec.msgpack.Decoder(dict[str, msgspec.Raw])
_PROGRESS = msgspec.msgpack.Decoder(Progress)


def save(t: Transaction, batch: Sequence[Stored]) -> None:
    """Each takes the place of what was stored of that call."""
    tables: dict[Table, list[dict[str, Any]]] = {
        table: [] for table in (calls, call_claims, call_risks, call_timelines)
    }
    rows, claims, risks, timelines = tables.values()
    for each in batch:
        record = each.record
        own = {"record": record.record, "outcome": record.outcome}
        nameless = changed(record, speaker_id=None, holder=None, claims=())
        is_verified = record.ended and not record.ever_rejected
        rows.append(
            own
            | {
                "call_id": record.call_id,
                "node": each.node,
                "started": int(seconds_of(record.started)),
                "ended": seconds_of(record.ended) if record.ended else None,
                "is_claimed": bool(record.claims),
                "verified_s": record.first_accept_s if is_verified else None,
                "detail": msgspec.json.encode((nameless, each.alarms)),
            }
        )
        claims += [
            own | asdict(claim) | {"number": number, "time": seconds_of(claim.time)}
            for number, claim in enumerate(record.claims)
        ]
        risks += [own | {"risk": risk} for risk in concerns_of(record)]
        timelines.append({"record": record.record, "points": zlib.compress(each.points, 1)})
    rights.hide_deleted(t, claims)
    if rows:
        t.execute(calls.delete().where(calls.c.record.in_([row["record"] for row in rows])))
    for table, new in tables.items():
        t.insert(table, *new)


def write_journal(t: Transaction, node: str, progress: Mapping[str, Progress]) -> bool:
    """Returns whether the node had a journal. It loses that when it is taken for dead."""
    own, now = call_journal.c.node == node, time.time()
    had_one = bool(t.scalar(select(exists().where(own))))
    t.execute(call_journal.delete().where(own, call_journal.c.time < now - 2 * SAVE_EVERY_S))
    row = {"node": node, "time": now, "progress": msgspec.msgpack.encode(progress)}
    t.insert(call_journal, row)
    return had_one


def load(t: Transaction, ids: Sequence[str], with_timelines: bool = False) -> list[Stored]:
    """In the order given."""
    if not ids:
        return []
    claims = defaultdict(list)
    query = call_claims.select().where(call_claims.c.record.in_(ids))
    for row in t.execute(query.order_by(call_claims.c.number)):
        claims[row.record].append(_claim(row))
    points = {}
    if with_timelines:
        query = call_timelines.select().where(call_timelines.c.record.in_(ids))
        points = {row.record: zlib.decompress(row.points) for row in t.execute(query)}
    found = {}
    for row in t.execute(calls.select().where(calls.c.record.in_(ids))):
        record, alarms = _DETAIL.decode(row.detail)
        record = with_claims(record, claims[row.record])
        found[row.record] = Stored(record, alarms, row.node, points.get(row.record, b""))
    unfinished = [name for name, each in found.items() if not each.record.ended]
    if nodes := {found[name].node for name in unfinished}:
        journal = select(call_journal.c.progress).where(call_journal.c.node.in_(nodes))
        for data in t.execute(journal.order_by(call_journal.c.time)).scalars():
            progress = _JOURNAL_ROW.decode(data)
            for name in progress.keys() & unfinished:
                found[name] = found[name].advanced(_PROGRESS.decode(progress[name]))
    return [found[name] for name in ids if name in found]


def with_claims(record: CallRecord, claims: Sequence[CallClaim]) -> CallRecord:
    speaker_id, holder = (claims[-1].speaker_id, claims[-1].holder) if claims else (None, None)
    return changed(record, speaker_id=speaker_id, holder=holder, claims=tuple(claims))


def latest_ids(t: Transaction, call_id: str, most: int) -> list[str]:
    """The records of a call id, starting with the one that was last in progress."""
    rows = t.execute(_LATEST, {"call_id": call_id}).all()
    return [row.record for row in sorted(rows, key=lambda r: -(r.ended or time.time()))][:most]


def busy_nodes(t: Transaction) -> set[str]:
    """Those whose calls have not all ended."""
    return set(t.execute(select(calls.c.node).where(calls.c.ended.is_(None)).distinct()).scalars())


def silent_nodes(t: Transaction) -> set[str]:
    return {node for node in busy_nodes(t) if _last_heard(t, node) < time.time() - _SILENT_S}


def cut_off(t: Transaction, nodes: Collection[str]) -> list[CallRecord]:
    """Ends the calls of nodes that have died, with all that those had written."""
    batch = []
    for node in nodes:
        query = select(calls.c.record).where(calls.c.node == node, calls.c.ended.is_(None))
        last_heard = timestamp(_last_heard(t, node))
        for each in load(t, t.execute(query).scalars().all(), with_timelines=True):
            ended, seq = max(last_heard, each.record.started), each.record.seq + 1
            record = changed(each.record, ended=ended, seq=seq, ended_by=CUT_OFF, outcome="cut_off")
            batch.append(replace(each, record=record))
        t.execute(call_journal.delete().where(call_journal.c.node == node))
    save(t, batch)
    return [each.record for each in batch]


def forget_before(t: Transaction, moment: float) -> int:
    """Drops some of the older records, so that no statement takes long. Returns how many."""
    is_due = calls.c.record < rights.key_at(moment), calls.c.ended.is_not(None)
    due = select(calls.c.record).where(*is_due).order_by(calls.c.record).limit(2000)
    t.execute(call_journal.delete().where(call_journal.c.time < moment))
    return t.execute(calls.delete().where(calls.c.record.in_(due))).rowcount


def _last_heard(t: Transaction, node: str) -> float:
    return t.scalar(select(func.max(call_journal.c.time)).where(call_journal.c.node == node)) or 0


def _claim(row: Row[Any]) -> CallClaim:
    when = timestamp(row.time)
    return CallClaim(row.speaker_id, when, row.audio_s, row.actor, row.accepted, row.holder)
