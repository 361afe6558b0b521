"""Reading a batch's state: turns `Questions` into parameters, and the answers into a `State`.

Every read is an index look-up for each row or key of the question that shares its name. It gives
all that it finds as one JSON value, which is far cheaper to fetch than many rows.
"""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from msgspec import Struct
from msgspec.json import Decoder

from ..core.holds import Hold
from ..core.state import (
    Counted,
    CountTimes,
    EventTimes,
    Message,
    MessageName,
    Questions,
    Since,
    Span,
    State,
    Stored,
    Total,
    Window,
)
from .sql import ZERO, Condition, Dialect, Query, Value, limited
from .tables import cooldowns, counts, events, states


def _states(sql: Dialect) -> Query:
    found = sql.answer(Stored, states)
    return sa.select(sql.packed(found)).where(sql.among(states.c.key, "states"))


def _holds(sql: Dialect) -> Query:
    c = cooldowns.c
    running = c.ends_ms > sql.now("first_clock"), c.released_ms.is_(None), c.hold_key.is_not(None)
    found = sql.answer(Hold, cooldowns)
    return sa.select(sql.packed(found)).where(sql.among(c.hold_key, "holds"), *running)


def _event_times(sql: Dialect) -> Query:
    """A count where that says all, and otherwise a list, which costs twice as much a row."""
    span, c = _spans(sql, "event_times"), events.c
    near = c.pair_key == span.c.key, _within(span, c.written_ms), c.round >= ZERO

    def answer(times: Value, rounds: Value, copies: Value) -> Value:
        return sql.answer(EventTimes, span, times=times, rounds=rounds, copies=copies)

    count, round_ = sa.func.count(), sa.func.coalesce(sa.func.max(c.round), ZERO)
    alike = (sa.func.max(c.written_ms) <= span.c.last_ms) & (sa.func.min(c.round) == round_)
    counted = answer(sql.array(span.c.last_ms), sql.array(round_), count)
    listed = answer(sql.gather(c.written_ms), sql.gather(c.round), sa.literal_column("1"))

    if_alike = _about(span, sa.case((alike | (count == ZERO), counted)), *near)
    if_one_window = sa.case((span.c.one_window > ZERO, if_alike))
    found = sa.func.coalesce(if_one_window, _about(span, listed, *near))
    return sa.select(sql.packed(found)).select_from(span)


def _count_times(sql: Dialect) -> Query:
    span, c = _spans(sql, "count_times"), counts.c
    found = sql.answer(CountTimes, span, times=sql.gather(c.at_ms), events=sql.gather(c.events))
    return _for_each(sql, span, found, c.key == span.c.key, _within(span, c.at_ms))


def _spans(sql: Dialect, name: str) -> sa.CTE:
    """These spans, with the clock in place of any later moment."""
    c, now = sql.rows(name, Span).c, sql.now("last_clock")
    moments = (sql.least(moment, now).label(moment.name) for moment in (c.first_ms, c.last_ms))
    return sa.select(c.key, c.reach_ms, c.one_window, *moments).cte(f"{name}_spans")


def _within(span: sa.CTE, time: Value) -> Condition:
    return (time > span.c.first_ms - span.c.reach_ms) & (time < span.c.last_ms + span.c.reach_ms)


def _totals(sql: Dialect) -> Query:
    window, c = sql.rows("totals", Window), counts.c
    sums = {name: sa.func.coalesce(sa.func.sum(c[name]), ZERO) for name in ("events", "cost")}
    at, length = sa.func.coalesce(window.c.at_ms, sql.clock()), window.c.length_ms
    near = c.at_ms > at - length, c.at_ms < at + length
    return _for_each(sql, window, sql.answer(Total, window, **sums), c.key == window.c.key, *near)


def _since(sql: Dialect) -> Query:
    since, c = sql.rows("since", Since), events.c
    return _for_each(
        sql,
        since,
        sql.answer(Counted, since, events=sa.func.count()),
        c.pair_key == since.c.pair_key,
        c.written_ms > since.c.after_ms,
        c.round >= ZERO,
        c.sender == since.c.sender,
        sa.func.coalesce(c.thread, sa.literal_column("''")) == since.c.thread,
    )


def _messages(sql: Dialect) -> Query:
    name = sql.rows("messages", MessageName)
    return _first_event(sql, name, events.c.message_id == name.c.message_id)


def _newest(sql: Dialect) -> Query:
    name, c = sql.rows("newest", MessageName), events.c
    return _first_event(sql, name, c.round.is_not(None), c.written_ms.desc(), c.id.desc())


def _first_event(sql: Dialect, name: sa.CTE, where: Condition, *order: Value) -> Query:
    """For each name, the first such event that is from its sender and has not expired."""
    c = events.c
    # As a difference, the test of expiry cannot tempt a planner to use that index.
    live = c.expires_ms - sql.now("first_clock") > ZERO
    theirs = c.pair_key == name.c.pair_key, c.sender == name.c.sender
    found = sql.answer(Message, events, name)
    first = limited(sa.select(found).where(where, *theirs, live).order_by(*order), 1)
    return sa.select(sql.packed(first.correlate(name).scalar_subquery())).select_from(name)


def _for_each(sql: Dialect, question: sa.CTE, found: Value, *where: Condition) -> Query:
    """One answer for each question, which sums up the rows that match it."""
    return sa.select(sql.packed(_about(question, found, *where))).select_from(question)


def _about(question: sa.CTE, found: Value, *where: Condition) -> Value:
    return sa.select(found).where(*where).correlate(question).scalar_subquery()


class Read(Struct):
    query: Callable[[Dialect], Query]
    decoder: Decoder[Any]


READS = {
    "states": Read(_states, Decoder(list[Stored])),
    "holds": Read(_holds, Decoder(list[Hold])),
    "event_times": Read(_event_times, Decoder(list[EventTimes])),
    "messages": Read(_messages, Decoder(list[Message])),
    "count_times": Read(_count_times, Decoder(list[CountTimes])),
    "totals": Read(_totals, Decoder(list[Total])),
    "newest": Read(_newest, Decoder(list[Message])),
    "since": Read(_since, Decoder(list[Counted])),
}
USUAL_READS = ("states", "holds", "event_times", "messages")
"""All that a check needs under the default settings."""


def parameters(questions: Questions) -> dict[str, Any]:
    """The clocks, and a parameter for each read that has anything to look up."""
    given: dict[str, Any]
    given = {"first_clock": questions.first_clock, "last_clock": questions.last_clock}
    for name in READS:
        if asked := getattr(questions, name):
            given[name] = list(asked.values() if isinstance(asked, dict) else asked)
    return given


def add(state: State, read: str, packed: str) -> None:
    """Put what a read has found into `state`."""
    rows = READS[read].decoder.decode(packed)
    match read:
        case "holds":
            for row in rows:
                state.holds.setdefault(row.hold_key, []).append(row)
        case "messages" | "newest":
            state.messages |= {MessageName(r.pair_key, r.sender, r.message_id): r for r in rows}
        case "totals":
            state.totals |= {Window(r.key, r.at_ms, r.length_ms): r for r in rows}
        case "since":
            for r in rows:
                state.since[Since(r.pair_key, r.sender, r.thread, r.after_ms)] = r.events
        case _:
            getattr(state, read).update({row.key: row for row in rows})
