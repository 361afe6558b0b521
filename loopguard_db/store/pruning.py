"""Deletes old rows a few at a time, so that nobody waits long for it."""

import time
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial

import sqlalchemy as sa

from ..records import Pruned
from .link import Link
from .statements import delete, expired
from .tables import cooldowns, events, people

STEP = 512
"""Rows deleted at once. That is more than a batch adds, so pruning always catches up."""
PAUSE_MS = 1000
STATEMENTS = (expired(events, STEP), delete(events), expired(people, STEP), delete(people))


async def delete_some(link: Link, table: sa.Table, now: int) -> int:
    if keys := await link.fetch(expired(table, STEP), [(now,)]):
        await link.fetch(delete(table), keys)
    return len(keys)


class Pruner:
    """Rides on checks' transactions: once a second, or on each while there is more to do."""

    def __init__(self) -> None:
        self._caught_up_at: int | None = None

    async def step(self, link: Link, now: int) -> None:
        if self._caught_up_at is None or abs(now - self._caught_up_at) >= PAUSE_MS:
            deleted = [await delete_some(link, table, now) for table in (events, people)]
            self._caught_up_at = None if STEP in deleted else now


async def prune(link: Link, now: int | None, history_ms: int | None) -> AsyncIterator[Pruned]:
    """Delete all that is old, a step to a transaction, and give the totals after each."""
    if now is None:
        now = await link.transact(Link.now, None, _deadline())
    total = Pruned()
    for name, table in (("events", events), ("people", people)):
        step = partial(delete_some, table=table, now=now)
        while deleted := await link.transact(step, (), _deadline()):
            total = replace(total, **{name: getattr(total, name) + deleted})
            yield total
    ids = [0]
    while history_ms is not None and ids:
        ended = partial(_delete_history, before=now - history_ms, after_id=max(ids))
        ids = await link.transact(ended, (), _deadline())
        total = replace(total, cooldowns=total.cooldowns + len(ids))
        yield total


def _deadline() -> float:
    return time.monotonic() + 60


async def _delete_history(link: Link, before: int, after_id: int) -> list[int]:
    """Delete some suppressions that ended before a time, and give their ids."""
    c, later = cooldowns.c, cooldowns.alias("later")
    # A budget's latest cooldown holds its round, which its stored events are counted under.
    needed = sa.and_(
        ~sa.exists().where(later.c.budget_key == c.budget_key, later.c.id > c.id),
        sa.or_(
            sa.exists().where(events.c.pair_key == c.budget_key, events.c.pair_lane.is_not(None)),
            sa.exists().where(events.c.receiver_key == c.budget_key),
        ),
    )
    ended = sa.func.coalesce(c.released_ms, c.ends_ms) <= before
    some = sa.select(c.id).where(c.id > after_id, ended, ~needed).order_by(c.id).limit(STEP)
    deleted = await link.query(cooldowns.delete().where(c.id.in_(some)).returning(c.id))
    return [id_ for (id_,) in deleted]
