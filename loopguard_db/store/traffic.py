"""Reads the stored events back in the order in which they were judged, for a replay."""

from collections.abc import Iterator
from typing import NamedTuple

import sqlalchemy as sa

from ..arguments import Where
from .audit import matching_events
from .connection import Connection
from .sql import INT, Condition, Dialect, Query, limited
from .tables import events

PAGE = 2000


class StoredEvent(NamedTuple):
    """The columns that a replay needs. docs/schema.md describes them."""

    id: int
    channel: str
    scope: str
    conversation: str
    thread: str | None
    sender: str
    receiver: str
    account: str | None
    aliases: str | None
    addressed: int
    seen_ms: int
    written_ms: int
    cooldown_id: int | None
    spoke_ms: int | None
    thread_spoke_ms: int | None
    cost: float | None
    charged_after: int | None
    reported: bool
    """It passes the filters. Other events are read because they share budgets with such ones."""


def count(connection: Connection, where: Where) -> int:
    """How many events `pages` will give."""
    query = sa.select(sa.func.count().label("events")).select_from(events).where(*_judged(where))
    return int(connection.query(query)[0]["events"])


def delays(connection: Connection, where: Where, over_ms: int) -> dict[tuple[str, str, str], int]:
    """For each conversation with an event that came more than so late, how late the latest was."""
    c = events.c
    delay, place = c.seen_ms - c.written_ms, (c.channel, c.scope, c.conversation)
    query = sa.select(*place, sa.func.max(delay).label("delay")).group_by(*place)
    rows = connection.query(query.where(delay > over_ms, *_judged(where)))
    return {(row["channel"], row["scope"], row["conversation"]): row["delay"] for row in rows}


def pages(connection: Connection, where: Where) -> Iterator[list[StoredEvent]]:
    """All the events that can bear on those which `where` names, oldest first."""
    reported = sa.and_(sa.true(), *matching_events(where))
    columns = {**events.c, "reported": reported.label("reported")}

    def page(sql: Dialect) -> Query:
        query = sa.select(*(columns[name] for name in StoredEvent._fields))
        query = query.where(events.c.id > sa.bindparam("after", 0, INT), *_judged(where))
        return limited(query.order_by(events.c.id), PAGE)

    after = 0
    while rows := connection.run(page, after=after):
        yield list(map(StoredEvent._make, rows))
        after = rows[-1]["id"]


def _judged(where: Where) -> list[Condition]:
    """No budget spans channels or scopes, so only those filters can leave events unread."""
    return matching_events(Where(channel=where.channel, scope=where.scope))
