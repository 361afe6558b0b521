"""Deletes old rows a few at a time, so that nobody waits long for it."""

import random
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import sqlalchemy as sa

from ..records import Pruned
from .connection import Connection
from .sql import INT, Condition, Dialect, Query, Statement, limited
from .tables import cooldowns, counts, events, states

STEP = 1500
"""Rows that a guard deletes at once. That is more than a batch adds, so it always catches up."""
LARGE_STEP = 32_000
"""Rows that `prune` deletes at once. On SQLite, checks wait about a quarter of a second for it."""
PAUSE_MS = 60_000

# State rows are rewritten by every check, so an index on their expiry would cost more than it
# saved. Instead each step looks through one slice of the keys.
_SLICES = 16
_SLICE = 2**64 // _SLICES


@cache
def _deletes(rows: int) -> tuple[Statement, ...]:
    def delete(sql: Dialect, table: sa.Table, order: str, *where: Condition) -> sa.Delete:
        (key,) = table.primary_key
        old: Query = sa.select(key).where(table.c.expires_ms <= sql.now("now"), *where)
        # What another process is deleting or changing is passed over.
        old = limited(old.order_by(table.c[order]), rows).with_for_update(skip_locked=True)
        return table.delete().where(sql.among(key, old.correlate(None)))

    in_slice = states.c.key.between(sa.bindparam("first", 0, INT), sa.bindparam("last", 0, INT))
    return (
        lambda sql: delete(sql, events, "expires_ms"),
        lambda sql: delete(sql, counts, "expires_ms"),
        lambda sql: delete(sql, states, "key", in_slice),
    )


def _step(connection: Connection, now: int | None, slice_: int, rows: int) -> tuple[Pruned, bool]:
    """Delete some expired rows. Gives how many, and whether there may be more."""
    first = slice_ * _SLICE - 2**63
    deleted = connection.delete(_deletes(rows), now=now, first=first, last=first + _SLICE - 1)
    old_events, _, old_states = deleted
    return Pruned(events=old_events, people=old_states), rows in deleted


class Pruner:
    """A guard's own pruning: a step each minute, or before each batch while there is more to do."""

    def __init__(self) -> None:
        self._caught_up_at: int | None = None
        self._slice = random.randrange(_SLICES)

    def step(self, connection: Connection, injected: int | None, elapsed_ms: int) -> None:
        now = elapsed_ms if injected is None else injected
        if self._caught_up_at is None or abs(now - self._caught_up_at) >= PAUSE_MS:
            _, more = _step(connection, injected, self._slice, STEP)
            self._caught_up_at = None if more else now
            self._slice = (self._slice + 1) % _SLICES


def prune(connection: Connection, now: int, history_ms: int | None) -> Iterator[Pruned]:
    """Delete all that is old, a step to a transaction, and give the totals after each."""
    total = Pruned()
    for slice_ in range(_SLICES):
        more = True
        while more:
            # The first step is small, so that progress shows at once.
            some, more = _step(connection, now, slice_, LARGE_STEP if total.events else STEP)
            total = Pruned(total.events + some.events, total.people + some.people)
            yield total
    ids = [0]
    while history_ms is not None and ids:
        ids = _delete_history(connection, before=now - history_ms, after_id=max(ids))
        total = replace(total, cooldowns=total.cooldowns + len(ids))
        yield total


def _delete_history(connection: Connection, before: int, after_id: int) -> list[int]:
    """Delete some suppressions that ended before a time, and give their ids."""
    c = cooldowns.c
    ended = sa.func.coalesce(c.released_ms, c.ends_ms) <= before
    some = sa.select(c.id).where(c.id > after_id, ended).order_by(c.id).limit(STEP)
    with connection.transaction(write=True):
        deleted = connection.query(cooldowns.delete().where(c.id.in_(some)).returning(c.id))
    return [row["id"] for row in deleted]
