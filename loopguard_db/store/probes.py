"""The SQL that reads a batch's state. Each term is an index look-up, however large the table."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import sqlalchemy as sa

from ..core.events import Reason
from .link import Dialect, Statement
from .statements import TEXT, Condition, Value, first, ints, running, same_message
from .tables import cooldowns, events, people

LATE = -1
"""In place of the newest ordinal, where the newest event is later than the one in hand."""

_ZERO: Value = sa.literal_column("0")
_ONE: Value = sa.literal_column("1")


@dataclass(frozen=True, eq=False)
class Series:
    """One kind of budget, and the columns of the index in which it is counted."""

    reason: Reason
    key: sa.Column[int]
    lane: Value
    time: Value
    ordinal: Value

    def after(self, rows: sa.FromClause, lane: Value, start: Value) -> Condition:
        return sa.and_(self.key == rows.c[self.key.name], self.lane == lane, self.time > start)


_e = events.c
PAIR = Series(Reason.PAIR_BUDGET, _e.pair_key, _e.pair_lane, _e.written_ms, _e.pair_ordinal)
RECEIVER = Series(
    Reason.UNATTENDED_BUDGET, _e.receiver_key, _e.receiver_lane, _e.seen_ms, _e.receiver_ordinal
)


@cache
def probe(windows: int) -> Statement:
    """A row for each event, whose budgets have up to so many unattended windows. Its columns:

    - the clock, its time in the pair's window, its deliveries, and whether its room has a hold;
    - five for the pair's budget (see `_budget`), and five for the receiver's if it has windows;
    - the count of the numbered events in each window, the pair's first.
    """

    def build(dialect: type[Dialect]) -> sa.ClauseElement:
        lengths = [f"window_{n}" for n in range(windows)]
        given = dialect.rows(
            ints("pair_key", "room_key", "window_ms", "now_ms", "sent_ms")
            | {"message_id": TEXT, "sender": TEXT}
            | (ints("receiver_key", "people_key", *lengths) if windows else {})
        )
        now = sa.func.coalesce(given.c.now_ms, dialect.clock())
        written = sa.case((given.c.sent_ms < now, given.c.sent_ms), else_=now)
        rows = _once(sa.select(given, now.label("now"), written.label("written")))
        rows = _with_newest(PAIR, rows, rows.c.written)
        if windows:
            rows = _with_newest(RECEIVER, rows, rows.c.now)

        c = rows.c
        deliveries = sa.select(_e.deliveries).where(
            same_message(rows), _e.expires_ms - c.now > _ZERO
        )
        hold = sa.select(_ONE).where(cooldowns.c.room_key == c.room_key, running(c.now))
        terms = [c.now, c.written, first(deliveries, events), first(hold, cooldowns)]
        start = c.written - c.window_ms
        terms += _budget(PAIR, rows, start)
        counts = [_count(PAIR, rows, start)]
        source: sa.FromClause = rows
        if windows:
            starts = [_not_before_person(c.now - c[length], c.now) for length in lengths]
            terms += _budget(RECEIVER, rows, starts[0])
            counts += [_count(RECEIVER, rows, start, _since_person_spoke()) for start in starts]
            source = rows.outerjoin(people, people.c.key == c.people_key)
        return sa.select(*terms, *counts).select_from(source).order_by(c.n)

    return build


def _with_newest(series: Series, rows: sa.Subquery, at: Value) -> sa.Subquery:
    """The rows, each with its budget's round, latest cooldown (id and end) and newest ordinal."""
    key, latest = rows.c[series.key.name], cooldowns.alias("latest")
    latest_id = sa.select(cooldowns.c.id).where(cooldowns.c.budget_key == key)
    latest_id = latest_id.order_by(cooldowns.c.round.desc(), cooldowns.c.id.desc())
    round_ = sa.func.coalesce(latest.c.round, _ONE)
    ordinal = sa.case((series.time <= at, series.ordinal), else_=sa.literal_column(str(LATE)))
    newest = sa.select(ordinal).where(series.key == key, series.lane == round_)
    terms = {
        "round": round_,
        "cooldown_id": latest.c.id,
        "ends_ms": sa.case((latest.c.released_ms.is_(None), latest.c.ends_ms)),
        "newest": first(newest.order_by(series.time.desc(), series.ordinal.desc()), events),
    }
    query = sa.select(rows, *(term.label(f"{series.reason}_{n}") for n, term in terms.items()))
    source = rows.outerjoin(latest, latest.c.id == first(latest_id, cooldowns))
    return _once(query.select_from(source))


def _once(query: sa.Select[Any]) -> sa.Subquery:
    # With an OFFSET, neither planner works a column out anew in every place that uses it.
    return query.suffix_with("LIMIT 2147483647 OFFSET 0").subquery()


def _budget(series: Series, rows: sa.Subquery, start: Value) -> list[Value]:
    """What `_with_newest` found, and whether any late event comes after `start`."""
    round_, cooldown_id, ends_ms, newest = (
        rows.c[f"{series.reason}_{name}"] for name in ("round", "cooldown_id", "ends_ms", "newest")
    )
    late = first(sa.select(_ONE).where(series.after(rows, -round_, start)), events)
    return [round_, cooldown_id, ends_ms, newest, sa.case((newest > _ZERO, late))]


def _count(series: Series, rows: sa.Subquery, start: Value, *counts: Condition) -> Value:
    """How many numbered events come after `start`: the difference of two ordinals."""
    round_, newest = rows.c[f"{series.reason}_round"], rows.c[f"{series.reason}_newest"]
    within = sa.select(series.ordinal).where(series.after(rows, round_, start), *counts)
    oldest = first(within.order_by(series.time, series.ordinal), events)
    return sa.func.coalesce(sa.case((newest > _ZERO, newest - oldest + _ONE)), _ZERO)


def _not_before_person(start: Value, now: Value) -> Value:
    spoke = people.c.spoke_ms
    return sa.case((sa.and_(start < spoke, spoke <= now), spoke - _ONE), else_=start)


def _since_person_spoke() -> Condition:
    # The id settles the order within one millisecond, and after the clock has stepped back.
    return sa.or_(
        people.c.key.is_(None), _e.seen_ms > people.c.spoke_ms, _e.id > people.c.last_event_id
    )


@cache
def times_between(series: Series) -> Statement:
    """The closer look that late events need: when each event in a stretch of a lane was."""

    def build(dialect: type[Dialect]) -> sa.ClauseElement:
        row = dialect.rows(ints(series.key.name, "lane", "after_ms", "before_ms", "people_key"))
        source = row
        near = [series.after(row, row.c.lane, row.c.after_ms), series.time < row.c.before_ms]
        if series is RECEIVER:
            source = row.outerjoin(people, people.c.key == row.c.people_key)
            near.append(_since_person_spoke())
        times = sa.select(sa.func.aggregate_strings(sa.cast(series.time, TEXT), ",")).where(*near)
        found = times.correlate_except(events).scalar_subquery()
        return sa.select(row.c[series.key.name], found).select_from(source)

    return build


def running_holds(dialect: type[Dialect]) -> sa.ClauseElement:
    row = dialect.rows(ints("room_key", "now_ms"))
    c = cooldowns.c
    held = sa.and_(c.room_key == row.c.room_key, running(row.c.now_ms))
    query = sa.select(c.room_key, c.scope, c.bot_a, c.bot_b, c.id, c.ends_ms)
    return query.select_from(row.outerjoin(cooldowns, held)).order_by(c.id)
