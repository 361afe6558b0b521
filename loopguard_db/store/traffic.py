"""Reads the stored events back in the order in which they were judged, for a replay."""

from collections.abc import Iterator
from itertools import starmap

import sqlalchemy as sa
from msgspec import Struct

from ..arguments import Where
from .audit import matching_events
from .connection import Connection
from .sql import Condition
from .tables import events

PAGE = 2000


class StoredEvent(Struct, gc=False):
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


def pages(
    connection: Connection, where: Where, *, by_conversation: bool
) -> Iterator[list[StoredEvent]]:
    """All the events that can bear on those which `where` names, oldest first.

    That is over all conversations or, with `by_conversation`, in one after another.
    """
    c, reported = events.c, sa.and_(sa.true(), *matching_events(where))
    columns = {**c, "reported": reported.label("reported")}
    query = sa.select(*(columns[name] for name in StoredEvent.__struct_fields__))
    order = (c.conversation, c.channel, c.scope) if by_conversation else ()
    for rows in connection.pages(query.where(*_judged(where)).order_by(*order, c.id), PAGE):
        yield list(starmap(StoredEvent, rows))


def _judged(where: Where) -> list[Condition]:
    """No budget spans channels or scopes, so only those filters can leave events unread."""
    return matching_events(Where(channel=where.channel, scope=where.scope))
