"""Who has been writing to whom lately, and what the budgets remember of that."""

import json
from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from ..core.keys import Ids
from ..core.people import IN_CONVERSATION
from ..core.state import Value, decode_value
from .connection import Connection
from .sql import Dialect, Query
from .tables import events, states


class Traffic(NamedTuple):
    """The stored events from one sender to one receiver in one thread."""

    ids: Ids
    account: str
    aliases: tuple[str, ...]
    events: int


def traffic(connection: Connection, since_ms: int) -> list[Traffic]:
    """What has been stored since a time, the most recently seen first."""
    c = events.c
    names = [c[name] for name in (*Ids._fields, "account", "aliases")]
    query = (
        sa.select(*names, sa.func.count().label("events"))
        .where(c.seen_ms >= since_ms)
        .group_by(*names)
        .order_by(sa.func.max(c.id).desc())
    )
    return [
        Traffic(
            Ids._make(row[name] or "" for name in Ids._fields),
            row["account"] or row["scope"],
            tuple(json.loads(row["aliases"])) if row["aliases"] else (),
            row["events"],
        )
        for row in connection.query(query)
    ]


def state_values(connection: Connection, keys: Collection[int]) -> dict[int, Value]:
    """The values of those of these state rows that exist, by key."""
    rows = connection.run(_with_keys, keys=tuple(keys))
    return {row["key"]: decode_value(row["value"]) for row in rows}


def anyone_spoke(connection: Connection) -> bool:
    """Whether a person's message is remembered in any conversation at all."""
    spoke = states.c.value.contains(f'"{IN_CONVERSATION}":')
    return bool(connection.query(sa.select(states.c.key).where(spoke).limit(1)))


def _with_keys(sql: Dialect) -> Query:
    return sa.select(states.c.key, states.c.value).where(sql.among(states.c.key, "keys"))
