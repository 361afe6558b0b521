"""Writing a batch's `Changes`. Each write takes the rows of the field that shares its name.

State rows are not here, since writing them is how each database settles a race.
"""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from ..core.changes import (
    Changes,
    CooldownRow,
    CooldownUpdate,
    CountReset,
    CountRow,
    EventRow,
    EventUpdate,
)
from .sql import ZERO, Dialect, Query, Value, limited
from .tables import cooldowns, counts, events


def insert(table: sa.Table, rows: sa.CTE, where: Any = True, **more: Value) -> sa.Insert:
    """Insert those columns of the rows that the table has."""
    values = {name: column for name, column in rows.c.items() if name in table.c} | more
    statement = table.insert().from_select(list(values), sa.select(*values.values()).where(where))
    # Or SQLite would copy each page that it changes, to be able to undo this statement alone.
    return statement.prefix_with("OR ROLLBACK", dialect="sqlite")


def save_states(upsert: Any, rows: sa.CTE, where: Any = True) -> sa.Insert:
    """Write state rows, new or not, through a dialect's own INSERT.

    Unlike an UPDATE, that has no join which a planner could start from the table.
    """
    names = ["key", "version", "expires_ms", "value"]
    upsert = upsert.from_select(names, sa.select(*(rows.c[name] for name in names)).where(where))
    changed = {name: upsert.excluded[name] for name in names if name != "key"}
    statement: sa.Insert = upsert.on_conflict_do_update(index_elements=["key"], set_=changed)
    return statement


def _cooldowns(sql: Dialect) -> sa.Insert:
    new = sql.rows("cooldowns", CooldownRow)
    statement = insert(cooldowns, new, sql.won(new))
    return statement.returning(cooldowns.c.key, cooldowns.c.id)


def _cooldown_updates(sql: Dialect) -> sa.Update:
    given, c = sql.rows("cooldown_updates", CooldownUpdate), cooldowns.c
    release = "released_ms", "released_by", "release_note"
    # Several groups may share a hold, and an UPDATE takes one row for each that it changes.
    change = (
        sa.select(given.c.key, sa.func.sum(given.c.dropped).label("dropped"))
        .add_columns(*(sa.func.max(given.c[name]).label(name) for name in release))
        .where(sql.won(given))
        .group_by(given.c.key)
        .subquery()
    )
    running = c.released_ms.is_(None)
    values = {name: sa.case((running, change.c[name]), else_=c[name]) for name in release}
    return (
        cooldowns.update()
        .where(c.key == change.c.key, sql.among(c.key, sa.select(given.c.key)))
        .values(dropped=c.dropped + change.c.dropped, **values)
    )


def _events(sql: Dialect) -> sa.Insert:
    new = sql.rows("events", EventRow)
    ids = (
        limited(sa.select(table.c.id).where(table.c.key == new.c.cooldown_key), 1).scalar_subquery()
        for table in (*sql.cooldown_tables(), cooldowns)
    )
    cooldown_id = sa.case((new.c.cooldown_key.is_not(None), sa.func.coalesce(*ids, sa.null())))
    return insert(events, new, sql.won(new), cooldown_id=cooldown_id)


def _event_updates(sql: Dialect) -> sa.Update:
    given, c = sql.rows("event_updates", EventUpdate), events.c
    amounts = "deliveries", "addressed", "cost"
    change = (
        sa.select(given.c.id, *(sa.func.sum(given.c[name]).label(name) for name in amounts))
        .where(sql.won(given))
        .group_by(given.c.id)
        .subquery()
    )
    newest: Query = sa.select(sa.func.max(events.alias("newest").c.id))
    charged = change.c.cost > ZERO
    return (
        events.update()
        .where(c.id == change.c.id, sql.among(c.id, sa.select(given.c.id)))
        .values(
            deliveries=c.deliveries + change.c.deliveries,
            addressed=sa.case((change.c.addressed > ZERO, 1), else_=c.addressed),
            cost=sa.case((charged, sa.func.coalesce(c.cost, ZERO) + change.c.cost), else_=c.cost),
            charged_after=sa.case((charged, newest.scalar_subquery()), else_=c.charged_after),
        )
    )


def _count_resets(sql: Dialect) -> sa.Delete:
    reset, c = sql.rows("count_resets", CountReset), counts.c
    until = sa.select(sa.func.max(reset.c.until_ms)).where(reset.c.key == c.key, sql.won(reset))
    keys = sql.among(c.key, sa.select(reset.c.key))
    return counts.delete().where(keys, c.at_ms <= until.correlate(counts).scalar_subquery())


def _counts(sql: Dialect) -> sa.Insert:
    new = sql.rows("counts", CountRow)
    return insert(counts, new, sql.won(new))


WRITES: dict[str, Callable[[Dialect], sa.Insert | sa.Update | sa.Delete]] = {
    "cooldowns": _cooldowns,
    "cooldown_updates": _cooldown_updates,
    "event_updates": _event_updates,  # A charge is placed before its batch's new events.
    "events": _events,
    "count_resets": _count_resets,
    "counts": _counts,
}
"""In the order in which they must run, where they run one by one."""

USUAL_WRITES = ("events",)
"""All that admitting a message takes under the default settings."""


def parameters(changes: Changes) -> dict[str, Any]:
    """A parameter for each write that has any rows."""
    return {name: rows for name in ("states", *WRITES) if (rows := getattr(changes, name))}
