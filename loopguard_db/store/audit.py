"""The queries behind the reports. They read the tables, and agree with the views."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa

from ..arguments import Activity, Report, Where
from ..core.events import Reason
from ..core.holds import ALL, hold_key
from ..core.policy import MILLION
from ..core.times import FOREVER, from_ms, from_optional_ms, to_ms
from ..records import PairActivity, Period, Suppression
from .connection import Connection, Row
from .sql import Condition
from .tables import cooldowns, events

_ADMITTED = (sa.func.count() - sa.func.count(events.c.cooldown_id)).label("admitted")
_DROPPED = sa.func.count(events.c.cooldown_id).label("dropped")


def suppressions(
    connection: Connection, where: Report, *, running_at: int | None = None
) -> list[Suppression]:
    """The suppressions that bear on what `where` names, wider ones included."""
    c, conditions = cooldowns.c, list[Condition]()
    if where.channel is not None:
        conditions.append(c.channel.in_([where.channel, ALL]))
    if where.scope is not None:
        typed = c.hold_key.is_not(None) & (sa.func.lower(c.scope) == where.scope.lower())
        conditions.append(sa.or_(c.scope == where.scope, c.scope.is_(None), typed))
    if where.conversation is not None:
        named = c.conversation.in_([where.conversation, ALL])
        held = c.hold_key == hold_key(where.conversation)
        conditions.append(sa.or_(named, held, c.conversation.is_(None)))
    if where.bot is not None:
        whole_room = sa.and_(c.bot_a.is_(None), c.receiver.is_(None))
        bots = (column == where.bot for column in (c.bot_a, c.bot_b, c.receiver))
        typed_on_slack = sa.and_(
            c.hold_key.is_not(None),
            c.channel.in_(["slack", ALL]),
            sa.or_(*(sa.func.lower(bot) == where.bot.lower() for bot in (c.bot_a, c.bot_b))),
        )
        conditions.append(sa.or_(*bots, typed_on_slack, whole_room))
    if where.since is not None:
        conditions.append(sa.func.coalesce(c.released_ms, c.ends_ms) > to_ms(where.since))
    if running_at is not None:
        conditions += [c.ends_ms > running_at, c.released_ms.is_(None)]
    query = sa.select(cooldowns).where(*conditions).order_by(c.started_ms.desc(), c.id.desc())
    return [suppression(row) for row in connection.query(query.limit(where.limit))]


def suppression(row: Row) -> Suppression:
    """The record for a whole row of the cooldowns table."""
    started, ends = row["started_ms"], row["ends_ms"]
    return Suppression(
        **{name: row[name] for name in _AS_STORED},
        reason=Reason(row["reason"]),
        started_at=from_ms(started),
        ends_at=from_optional_ms(ends),
        cooldown_seconds=None if ends == FOREVER else (ends - started) // 1000,
        released_at=from_optional_ms(row["released_ms"]),
        note=row["hold_note"] if row["release_note"] is None else row["release_note"],
        observed=bool(row["observed"]),
    )


_AS_STORED = (
    *("id", "channel", "scope", "conversation", "thread", "bot_a", "bot_b", "receiver"),
    *("dropped", "max_events_per_window", "window_seconds", "held_by", "hold_note", "released_by"),
)


def pairs(connection: Connection, where: Report) -> list[PairActivity]:
    e = events.c
    last_seen = sa.func.max(e.seen_ms)
    # Grouped by the key alone, which is far cheaper to sort than the ids; one row then names it.
    totals = (
        sa.select(
            sa.func.max(e.id).label("example"),
            _ADMITTED,
            _DROPPED,
            sa.func.min(e.seen_ms).label("first_seen"),
            last_seen.label("last_seen"),
            sa.func.sum(e.cost).label("cost"),
        )
        .where(*matching_events(where))
        .group_by(e.pair_key)
        .order_by(last_seen.desc(), sa.func.max(e.id).desc())
        .limit(where.limit)
        .subquery()
    )
    query = (
        sa.select(e.channel, e.scope, e.conversation, e.sender, e.receiver, totals)
        .join_from(totals, events, e.id == totals.c.example)
        .order_by(totals.c.last_seen.desc(), e.id.desc())
    )
    return [
        PairActivity(
            channel=row["channel"],
            scope=row["scope"],
            conversation=row["conversation"],
            bot_a=min(row["sender"], row["receiver"]),
            bot_b=max(row["sender"], row["receiver"]),
            admitted=row["admitted"],
            dropped=row["dropped"],
            first_seen=from_ms(row["first_seen"]),
            last_seen=from_ms(row["last_seen"]),
            cost=(row["cost"] or 0) / MILLION,
        )
        for row in connection.query(query)
    ]


def activity(connection: Connection, where: Activity) -> list[Period]:
    seen, conditions = events.c.seen_ms, matching_events(where)
    ends: Any = sa.select(sa.func.min(seen).label("first"), sa.func.max(seen).label("last"))
    (span,) = connection.query(ends.where(*conditions))
    first, last = span["first"], span["last"]
    if first is None:
        return []
    step = (last - first) // where.periods + 1
    period = ((seen - first) // step).label("period")
    query = sa.select(period, _ADMITTED, _DROPPED).where(*conditions).group_by("period")
    counts = {row["period"]: (row["admitted"], row["dropped"]) for row in connection.query(query)}
    return [
        Period(from_ms(first + n * step), from_ms(first + (n + 1) * step), *counts.get(n, (0, 0)))
        for n in range((last - first) // step + 1)
    ]


def last_events(connection: Connection) -> dict[str, datetime]:
    channel, last = events.c.channel, sa.func.max(events.c.seen_ms).label("last")
    rows = connection.query(sa.select(channel, last).group_by(channel))
    return {row["channel"]: from_ms(row["last"]) for row in rows}


def matching_events(where: Where) -> list[Condition]:
    c = events.c
    named = {c.channel: where.channel, c.scope: where.scope, c.conversation: where.conversation}
    conditions = [column == value for column, value in named.items() if value is not None]
    if where.bot is not None:
        conditions.append(sa.or_(c.sender == where.bot, c.receiver == where.bot))
    if where.since is not None:
        conditions.append(c.seen_ms >= to_ms(where.since))
    return conditions
