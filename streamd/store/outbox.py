"""The webhooks that wait to be delivered. Those of one call form a line, and go in order."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Row, Select, exists, func, select

from streamd.store import rights
from streamd.store.schema import outbox
from streamd.store.vault import Transaction
from streamd.wire.webhooks import Webhook

MOST_WAITING = 100_000
LEASE_S = 30
"""How long other nodes leave a line to the node that has taken it."""
_KEPT_S = 3 * 86400


class Line(NamedTuple):
    name: str
    webhooks: dict[int, Webhook]
    """By number, in order."""


def post(t: Transaction, webhooks: Sequence[Webhook]) -> None:
    if not webhooks:
        return
    # Numbers rise even if the clock is set back, and are not used again when the table empties.
    first = max(time.time_ns() // 1000, 1 + (t.scalar(select(func.max(outbox.c.number))) or 0))
    rows = [
        vars(each)
        | {"number": number, "line": each.call_id or t.tag(each.speaker_id or ""), "due": 0}
        | {"data": msgspec.json.encode(each.data)}
        for number, each in enumerate(webhooks, first)
    ]
    rights.hide_deleted(t, rows)
    t.insert(outbox, *rows)


def has_due(t: Transaction) -> bool:
    return t.scalar(_due_lines().limit(1)) is not None


def take(t: Transaction, node: str, most: int) -> list[Line]:
    """Lines that are due, with those that have not been tried first."""
    lines = {name: Line(name, {}) for name in t.execute(_due_lines().limit(most)).scalars()}
    if lines:
        taken = outbox.c.line.in_(lines)
        t.execute(outbox.update().where(taken).values(due=time.time() + LEASE_S, node=node))
        for row in t.execute(outbox.select().where(taken).order_by(outbox.c.number)):
            lines[row.line].webhooks[row.number] = _webhook(row)
    return list(lines.values())


def settle(t: Transaction, line: str, delivered: Sequence[int], due: float) -> None:
    """Hands a line back. What is left of it is tried again when it is `due`."""
    if delivered:
        t.execute(outbox.delete().where(outbox.c.number.in_(delivered)))
    t.execute(outbox.update().where(outbox.c.line == line).values(due=due, node=None))


def hurry(t: Transaction, node: str) -> None:
    """Makes all due that no other node is sending."""
    is_free = outbox.c.node.is_(None) | (outbox.c.node == node)
    t.execute(outbox.update().where(is_free, outbox.c.due > time.time()).values(due=0, node=None))


def backlog(t: Transaction) -> tuple[int, float]:
    """How many wait, and the age of the oldest in seconds."""
    oldest = t.scalar(select(outbox.c.time).order_by(outbox.c.number).limit(1))
    if oldest is None:
        return 0, 0.0
    return t.scalar(select(func.count()).select_from(outbox)) or 0, time.time() - oldest


def is_too_much(count: int, age_s: float) -> bool:
    return count > MOST_WAITING or age_s > _KEPT_S


def trim(t: Transaction) -> int:
    """Drops the oldest, down to the limits. Returns how many."""
    newest_first = select(outbox.c.number).order_by(outbox.c.number.desc())
    is_surplus = outbox.c.number <= (t.scalar(newest_first.offset(MOST_WAITING).limit(1)) or 0)
    is_old = outbox.c.time < time.time() - _KEPT_S
    return t.execute(outbox.delete().where(is_surplus | is_old)).rowcount


def _due_lines() -> Select[Any]:
    other = outbox.alias()
    is_behind = exists().where(other.c.line == outbox.c.line, other.c.number < outbox.c.number)
    query = select(outbox.c.line).where(outbox.c.due <= time.time(), ~is_behind)
    return query.order_by(outbox.c.due, outbox.c.number)


def _webhook(row: Row[Any]) -> Webhook:
    data = msgspec.json.decode(row.data)
    return Webhook(row.type, row.call_id, row.speaker_id, row.holder, data, row.time, row.id)
