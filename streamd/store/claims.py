"""Claims on their way to the node that has the call."""

import time
from typing import Any

from sqlalchemy import Row

from streamd.store.schema import claims
from streamd.store.vault import Transaction


def post(t: Transaction, wait_s: float, **claim: object) -> None:
    t.execute(claims.delete().where(claims.c.expires < time.time()))
    row = {"number": t.count("claims"), "expires": time.time() + wait_s}
    t.insert(claims, row | claim)


def since(t: Transaction, number: int) -> list[Row[Any]]:
    query = claims.select().where(claims.c.number > number, claims.c.expires > time.time())
    return list(t.execute(query.order_by(claims.c.number)))
