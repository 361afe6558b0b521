"""The SQL that changes state. Each statement takes a list of rows, so it serves a whole batch."""

from functools import cache
from typing import Any

import sqlalchemy as sa

from .link import Columns, Dialect, Statement
from .tables import cooldowns, events, people

Condition = sa.ColumnElement[bool]
Value = sa.ColumnElement[Any]

_INT, TEXT = sa.BigInteger(), sa.Text()


def ints(*names: str) -> Columns:
    return dict.fromkeys(names, _INT)


def _columns(table: sa.Table, *names: str) -> Columns:
    return {name: _INT if isinstance(table.c[name].type, sa.Integer) else TEXT for name in names}


def running(now: Value | int) -> Condition:
    return sa.and_(cooldowns.c.ends_ms > now, cooldowns.c.released_ms.is_(None))


def first(query: sa.Select[Any], table: sa.Table) -> Value:
    # Spelled out, since a LIMIT that is a parameter hides from Postgres how few rows are wanted.
    return query.suffix_with("LIMIT 1").correlate_except(table).scalar_subquery()


def same_message(row: sa.FromClause) -> Condition:
    return sa.and_(
        events.c.message_id == row.c.message_id,
        events.c.pair_key == row.c.pair_key,
        events.c.sender == row.c.sender,
    )


def _insert(dialect: type[Dialect], table: sa.Table, names: list[str]) -> sa.Insert:
    row = dialect.rows(_columns(table, *names))
    insert = table.insert().from_select(names, sa.select(*(row.c[name] for name in names)))
    # Or SQLite would copy each page that it changes, to be able to undo this statement alone.
    return insert.prefix_with("OR ROLLBACK", dialect="sqlite")


def insert_events(dialect: type[Dialect]) -> sa.ClauseElement:
    """Takes rows with every column but the id, in the table's order."""
    return _insert(dialect, events, events.c.keys()[1:])


def insert_cooldowns(dialect: type[Dialect]) -> sa.ClauseElement:
    names = [
        *("budget_key", "round", "room_key", "started_ms", "ends_ms", "dropped"),
        *("max_events_per_window", "window_seconds", "reason"),
        *("channel", "scope", "conversation", "bot_a", "bot_b", "receiver"),
    ]
    c = cooldowns.c
    return _insert(dialect, cooldowns, names).returning(c.budget_key, c.started_ms, c.id)


def add_dropped(dialect: type[Dialect]) -> sa.ClauseElement:
    row = dialect.rows(ints("id", "dropped"))
    total = cooldowns.c.dropped + row.c.dropped
    return cooldowns.update().where(cooldowns.c.id == row.c.id).values(dropped=total)


def set_deliveries(dialect: type[Dialect]) -> sa.ClauseElement:
    row = dialect.rows(_columns(events, "pair_key", "sender", "message_id", "deliveries"))
    return events.update().where(same_message(row)).values(deliveries=row.c.deliveries)


def last_spoke(dialect: type[Dialect]) -> sa.ClauseElement:
    row = dialect.rows(ints("key", "now_ms"))
    query = sa.select(sa.func.coalesce(row.c.now_ms, dialect.clock()), people.c.spoke_ms)
    return query.select_from(row.outerjoin(people, people.c.key == row.c.key)).order_by(row.c.n)


def set_spoke(dialect: type[Dialect]) -> sa.ClauseElement:
    names = ["key", "spoke_ms", "expires_ms", "channel", "scope", "conversation"]
    row = dialect.rows(_columns(people, *names))
    last_event = sa.select(sa.func.coalesce(sa.func.max(events.c.id), 0)).scalar_subquery()
    # Without a WHERE, SQLite would read ON CONFLICT as part of a join.
    new = sa.select(last_event, *(row.c[name] for name in names)).where(sa.true())
    insert = dialect.insert(people).from_select(["last_event_id", *names], new)
    changed = {name: insert.excluded[name] for name in ("spoke_ms", "last_event_id", "expires_ms")}
    upsert: sa.ClauseElement = insert.on_conflict_do_update(index_elements=["key"], set_=changed)
    return upsert


def lift_unattended(dialect: type[Dialect]) -> sa.ClauseElement:
    row = dialect.rows(ints("people_key", "spoke_ms", "now_ms"))
    c = cooldowns.c
    # One that began in the future was tripped before the clock stepped back.
    came_after = sa.or_(c.started_ms <= row.c.spoke_ms, c.started_ms > row.c.now_ms)
    return (
        cooldowns.update()
        .where(c.room_key == row.c.people_key, running(row.c.now_ms), came_after)
        .values(released_ms=row.c.spoke_ms, released_by="person", release_note="a person spoke")
    )


@cache
def expired(table: sa.Table, limit: int) -> Statement:
    """Takes one row, the time. It passes over what another process is already deleting."""

    def build(dialect: type[Dialect]) -> sa.ClauseElement:
        now = sa.select(dialect.rows(ints("now_ms")).c.now_ms).scalar_subquery()
        query = sa.select(*table.primary_key).where(table.c.expires_ms <= now)
        query = query.order_by(table.c.expires_ms).limit(sa.literal_column(str(limit)))
        return query.with_for_update(skip_locked=True)

    return build


@cache
def delete(table: sa.Table) -> Statement:
    (key,) = table.primary_key
    return lambda dialect: table.delete().where(key.in_(sa.select(dialect.rows(ints("key")).c.key)))
