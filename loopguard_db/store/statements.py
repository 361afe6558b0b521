"""The SQL of a check. Each statement takes a list of rows, so it serves a whole batch."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import sqlalchemy as sa

from .link import Columns, Dialect, Statement
from .tables import cooldowns, events, people

Condition = sa.ColumnElement[bool]
Value = sa.ColumnElement[Any]

LATE = -1

_INT, _TEXT = sa.BigInteger(), sa.Text()
_ONE: Value = sa.literal_column("1")


def _ints(*names: str) -> Columns:
    return dict.fromkeys(names, _INT)


def _columns(table: sa.Table, *names: str) -> Columns:
    return {name: _INT if isinstance(table.c[name].type, sa.Integer) else _TEXT for name in names}


def running(now: Value | int) -> Condition:
    return sa.and_(cooldowns.c.ends_ms > now, cooldowns.c.released_ms.is_(None))


def _first(query: sa.Select[Any]) -> Value:
    # Spelled out, since a LIMIT that is a parameter hides from Postgres how few rows are wanted.
    return query.suffix_with("LIMIT 1").correlate_except(events).scalar_subquery()


@dataclass(frozen=True, eq=False)
class Series:
    """The columns, and so the index, in which one kind of budget is counted."""

    key: Value
    lane: Value
    time: Value
    ordinal: Value

    def newest_ordinal(self, key: Value, round_: Value, at: Value) -> Value:
        """Or LATE, where the newest event is later than `at`."""
        ordinal = sa.case((self.time <= at, self.ordinal), else_=sa.literal_column(str(LATE)))
        in_order = sa.select(ordinal).where(self.key == key, self.lane == round_)
        return _first(in_order.order_by(self.time.desc(), self.ordinal.desc()))

    def oldest_ordinal(self, key: Value, round_: Value, *within: Condition) -> Value:
        in_order = sa.select(self.ordinal).where(self.key == key, self.lane == round_, *within)
        return _first(in_order.order_by(self.time, self.ordinal))

    def late_count(self, key: Value, round_: Value, *within: Condition) -> Value:
        late = sa.select(sa.func.count()).where(self.key == key, self.lane == -round_, *within)
        return late.correlate_except(events).scalar_subquery()


PAIR = Series(events.c.pair_key, events.c.pair_lane, events.c.written_ms, events.c.pair_ordinal)
RECEIVER = Series(
    events.c.receiver_key, events.c.receiver_lane, events.c.seen_ms, events.c.receiver_ordinal
)


def _budget(
    series: Series, source: sa.FromClause, key: Value, at: Value, windows: list[list[Condition]]
) -> sa.Select[Any]:
    """A budget's round, latest cooldown and newest event, then two terms for each window's count.

    Every term is one index look-up, whatever the size of the budget or of the table.
    """
    latest = cooldowns.alias("latest")
    latest_id = sa.select(cooldowns.c.id).where(cooldowns.c.budget_key == key)
    latest_id = latest_id.order_by(cooldowns.c.round.desc(), cooldowns.c.id.desc()).suffix_with(
        "LIMIT 1"
    )
    round_ = sa.func.coalesce(latest.c.round, _ONE)
    query = sa.select(
        round_,
        latest.c.id,
        sa.case((latest.c.released_ms.is_(None), latest.c.ends_ms)),
        series.newest_ordinal(key, round_, at),
    )
    for within in windows:
        query = query.add_columns(
            series.oldest_ordinal(key, round_, *within), series.late_count(key, round_, *within)
        )
    on = latest.c.id == latest_id.correlate_except(cooldowns).scalar_subquery()
    return query.select_from(source.outerjoin(latest, on))


def probe_pairs(dialect: type[Dialect]) -> sa.ClauseElement:
    """For each event: its pair's budget, its times, its deliveries, and any sign of a hold."""
    given = _ints("pair_key", "room_key", "window_ms", "now_ms", "sent_ms")
    row = dialect.rows(given | {"message_id": _TEXT, "sender": _TEXT})
    now = sa.func.coalesce(row.c.now_ms, dialect.clock())
    written = sa.case((row.c.sent_ms < now, row.c.sent_ms), else_=now)
    deliveries = sa.select(events.c.deliveries).where(
        _same_message(row), events.c.expires_ms - now >= _ONE
    )
    hold = sa.select(_ONE).where(cooldowns.c.room_key == row.c.room_key, running(now))
    budget = _budget(PAIR, row, row.c.pair_key, written, [[PAIR.time > written - row.c.window_ms]])
    return budget.add_columns(
        now,
        written,
        _first(deliveries),
        hold.suffix_with("LIMIT 1").correlate_except(cooldowns).scalar_subquery(),
    ).order_by(row.c.n)


def _same_message(row: sa.FromClause) -> Condition:
    return sa.and_(
        events.c.message_id == row.c.message_id,
        events.c.pair_key == row.c.pair_key,
        events.c.sender == row.c.sender,
    )


def _since_person_spoke() -> Condition:
    # The id settles the order within one millisecond, and after the clock has stepped back.
    return sa.or_(
        people.c.key.is_(None),
        events.c.seen_ms > people.c.spoke_ms,
        events.c.id > people.c.last_event_id,
    )


@cache
def probe_receivers(windows: int) -> Statement:
    """For each event: its receiver's budget over so many unattended windows."""

    def build(dialect: type[Dialect]) -> sa.ClauseElement:
        lengths = [f"window_{n}" for n in range(windows)]
        row = dialect.rows(_ints("receiver_key", "people_key", "now_ms", *lengths))
        now, spoke = row.c.now_ms, people.c.spoke_ms
        within = []
        for length in lengths:
            start = now - row.c[length]
            start = sa.case((sa.and_(start < spoke, spoke <= now), spoke - _ONE), else_=start)
            within.append([RECEIVER.time > start, _since_person_spoke()])
        source = row.outerjoin(people, people.c.key == row.c.people_key)
        return _budget(RECEIVER, source, row.c.receiver_key, row.c.now_ms, within).order_by(row.c.n)

    return build


@cache
def times_between(series: Series) -> Statement:
    """The closer look that a late event needs: when each of its neighbours was."""

    def build(dialect: type[Dialect]) -> sa.ClauseElement:
        row = dialect.rows(_ints("key", "lane", "after_ms", "before_ms", "people_key"))
        near = sa.and_(
            series.key == row.c.key,
            series.lane == row.c.lane,
            series.time > row.c.after_ms,
            series.time < row.c.before_ms,
            _since_person_spoke(),
        )
        times = sa.func.aggregate_strings(sa.cast(series.time, _TEXT), ",")
        found = sa.select(times).where(near).correlate_except(events).scalar_subquery()
        source = row.outerjoin(people, people.c.key == row.c.people_key)
        return sa.select(row.c.key, found).select_from(source)

    return build


def running_holds(dialect: type[Dialect]) -> sa.ClauseElement:
    row = dialect.rows(_ints("room_key", "now_ms"))
    c = cooldowns.c
    held = sa.and_(c.room_key == row.c.room_key, running(row.c.now_ms))
    query = sa.select(c.room_key, c.scope, c.bot_a, c.bot_b, c.id, c.ends_ms)
    return query.select_from(row.outerjoin(cooldowns, held)).order_by(c.id)


def _insert(dialect: type[Dialect], table: sa.Table, names: list[str]) -> sa.Insert:
    row = dialect.rows(_columns(table, *names))
    return table.insert().from_select(names, sa.select(*(row.c[name] for name in names)))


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
    row = dialect.rows(_ints("id", "dropped"))
    total = cooldowns.c.dropped + row.c.dropped
    return cooldowns.update().where(cooldowns.c.id == row.c.id).values(dropped=total)


def set_deliveries(dialect: type[Dialect]) -> sa.ClauseElement:
    row = dialect.rows(_columns(events, "pair_key", "sender", "message_id", "deliveries"))
    return events.update().where(_same_message(row)).values(deliveries=row.c.deliveries)


def last_spoke(dialect: type[Dialect]) -> sa.ClauseElement:
    row = dialect.rows(_ints("key", "now_ms"))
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
    row = dialect.rows(_ints("people_key", "spoke_ms", "now_ms"))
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
        now = sa.select(dialect.rows(_ints("now_ms")).c.now_ms).scalar_subquery()
        query = sa.select(*table.primary_key).where(table.c.expires_ms <= now)
        query = query.order_by(table.c.expires_ms).limit(sa.literal_column(str(limit)))
        return query.with_for_update(skip_locked=True)

    return build


@cache
def delete(table: sa.Table) -> Statement:
    (key,) = table.primary_key
    return lambda dialect: table.delete().where(
        key.in_(sa.select(dialect.rows(_ints("key")).c.key))
    )
