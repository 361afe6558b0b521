"""The queries behind the reports. They read the tables, and agree with the views."""

from datetime import datetime

import sqlalchemy as sa

from ..arguments import Activity, Report, Where
from ..core.events import Reason
from ..core.times import FOREVER, from_ms, from_optional_ms, to_ms
from ..records import PairActivity, Period, Suppression
from .link import Link, Row
from .statements import Condition, running
from .tables import cooldowns, events

_ADMITTED = sa.func.count() - sa.func.count(events.c.cooldown_id)
_DROPPED = sa.func.count(events.c.cooldown_id)


async def suppressions(
    link: Link, where: Report, *, running_at: int | None = None
) -> list[Suppression]:
    c = cooldowns.c
    conditions = _place(cooldowns, where)
    if where.bot is not None:
        whole_room = sa.and_(c.bot_a.is_(None), c.receiver.is_(None))
        named = (column == where.bot for column in (c.bot_a, c.bot_b, c.receiver))
        conditions.append(sa.or_(*named, whole_room))
    if where.since is not None:
        conditions.append(sa.func.coalesce(c.released_ms, c.ends_ms) > to_ms(where.since))
    if running_at is not None:
        conditions.append(running(running_at))
    query = sa.select(cooldowns).where(*conditions).order_by(c.started_ms.desc(), c.id.desc())
    return [suppression(row) for row in await link.query(query.limit(where.limit))]


def suppression(row: Row) -> Suppression:
    """The record for a whole row of the cooldowns table."""
    id_, _, _, _, started, ends, released, dropped, most, window, reason, *rest = row
    channel, scope, conversation, a, b, receiver, held_by, hold_note, released_by, note = rest
    return Suppression(
        id=id_,
        channel=channel,
        scope=scope,
        conversation=conversation,
        bot_a=a,
        bot_b=b,
        receiver=receiver,
        reason=Reason(reason),
        started_at=from_ms(started),
        ends_at=from_optional_ms(ends),
        dropped=dropped,
        max_events_per_window=most,
        window_seconds=window,
        cooldown_seconds=None if ends == FOREVER else (ends - started) // 1000,
        held_by=held_by,
        hold_note=hold_note,
        released_at=from_optional_ms(released),
        released_by=released_by,
        note=hold_note if note is None else note,
    )


async def pairs(link: Link, where: Report) -> list[PairActivity]:
    e = events.c
    last_seen = sa.func.max(e.seen_ms)
    # Grouped by the key alone, which is far cheaper to sort than the ids; one row then names it.
    totals = (
        sa.select(
            sa.func.max(e.id).label("example"),
            _ADMITTED.label("admitted"),
            _DROPPED.label("dropped"),
            sa.func.min(e.seen_ms).label("first_seen"),
            last_seen.label("last_seen"),
        )
        .where(*_matching_events(where))
        .group_by(e.pair_key)
        .order_by(last_seen.desc(), sa.func.max(e.id).desc())
        .limit(where.limit)
        .subquery()
    )
    query = (
        sa.select(e.channel, e.scope, e.conversation, e.sender, e.receiver, *totals.c[1:])
        .join_from(totals, events, e.id == totals.c.example)
        .order_by(totals.c.last_seen.desc(), e.id.desc())
    )
    return [
        PairActivity(
            channel, scope, room, min(a, b), max(a, b), admitted, dropped, from_ms(t0), from_ms(t1)
        )
        for channel, scope, room, a, b, admitted, dropped, t0, t1 in await link.query(query)
    ]


async def activity(link: Link, where: Activity) -> list[Period]:
    seen, conditions = events.c.seen_ms, _matching_events(where)
    span = sa.select(sa.func.min(seen), sa.func.max(seen)).where(*conditions)
    ((first, last),) = await link.query(span)
    if first is None:
        return []
    step = (last - first) // where.periods + 1
    period = ((seen - first) // step).label("period")
    query = sa.select(period, _ADMITTED, _DROPPED).where(*conditions).group_by("period")
    counts = {n: (admitted, dropped) for n, admitted, dropped in await link.query(query)}
    return [
        Period(from_ms(first + n * step), from_ms(first + (n + 1) * step), *counts.get(n, (0, 0)))
        for n in range((last - first) // step + 1)
    ]


async def last_events(link: Link) -> dict[str, datetime]:
    query = sa.select(events.c.channel, sa.func.max(events.c.seen_ms)).group_by(events.c.channel)
    return {channel: from_ms(seen) for channel, seen in await link.query(query)}


def _matching_events(where: Where) -> list[Condition]:
    conditions = _place(events, where)
    if where.bot is not None:
        conditions.append(sa.or_(events.c.sender == where.bot, events.c.receiver == where.bot))
    if where.since is not None:
        conditions.append(events.c.seen_ms >= to_ms(where.since))
    return conditions


def _place(table: sa.Table, where: Where) -> list[Condition]:
    conditions = []
    if where.channel is not None:
        conditions.append(table.c.channel == where.channel)
    if where.conversation is not None:
        conditions.append(table.c.conversation == where.conversation)
    if where.scope is not None:
        conditions.append(sa.or_(table.c.scope == where.scope, table.c.scope.is_(None)))
    return conditions
