"""Placing a hold, and finding the suppressions that an operator names."""

import secrets
from collections.abc import Callable, Sequence
from functools import partial

import sqlalchemy as sa

from ..arguments import Hold, Where
from ..core.events import Reason
from ..core.holds import bot_name, hold_key, room_name
from ..core.text import folded
from ..core.times import FOREVER, MILLISECOND, to_ms
from ..records import Suppression
from .audit import suppression
from .connection import Connection, Row
from .sql import Dialect, Query
from .tables import cooldowns


def place(connection: Connection, now: int, hold: Hold) -> Suppression:
    bot_a, bot_b = sorted(hold.pair) if hold.pair else (hold.bot, None)
    insert = cooldowns.insert().values(
        key=secrets.randbits(63),
        hold_key=hold_key(hold.conversation, bot_a),
        started_ms=now,
        ends_ms=FOREVER if hold.duration is None else now + hold.duration // MILLISECOND,
        dropped=0,
        observed=0,
        reason=Reason.HELD.value,
        channel=hold.channel,
        scope=hold.scope,
        conversation=hold.conversation,
        bot_a=bot_a,
        bot_b=bot_b,
        held_by=hold.by,
        hold_note=hold.note,
    )
    (row,) = connection.query(insert.returning(cooldowns))
    return suppression(row)


def find(connection: Connection, ids: Sequence[int]) -> dict[int, Row]:
    """The rows of the suppressions with these ids, by id."""
    return {row["id"]: row for row in connection.run(_with_ids, ids=tuple(ids))}


def running_within(connection: Connection, now: int, where: Where) -> list[Row]:
    """The rows of the running suppressions that reach no further than `where`, oldest first."""
    c = cooldowns.c
    query = sa.select(cooldowns).where(c.ends_ms > now, c.released_ms.is_(None)).order_by(c.id)
    return [row for row in connection.query(query) if _is_within(row, where)]


def _is_within(row: Row, where: Where) -> bool:
    def same(stored: str | None, asked: str | None, loosely: Callable[[str], str]) -> bool:
        if asked is None or stored == asked:
            return True
        # A hold's ids were typed, so they are compared as forgivingly as the hold itself matches.
        typed = row["reason"] == Reason.HELD
        return typed and stored is not None and loosely(stored) == loosely(asked)

    return (
        where.channel in (None, row["channel"])
        and same(row["scope"], where.scope, folded)
        and same(row["conversation"], where.conversation, partial(room_name, row["channel"]))
        and any(
            same(row[column], where.bot, partial(bot_name, row["channel"]))
            for column in ("bot_a", "bot_b", "receiver")
        )
        and (where.since is None or row["started_ms"] >= to_ms(where.since))
    )


def _with_ids(sql: Dialect) -> Query:
    return sa.select(cooldowns).where(sql.among(cooldowns.c.id, "ids"))
