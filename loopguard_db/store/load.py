"""Reading a batch's state: turns `Questions` into parameters, and the answers into a `State`.

Every read is an index look-up for each row or key of the parameter that shares its name.
"""

from collections import namedtuple
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import sqlalchemy as sa

from ..core.holds import Hold
from ..core.state import MessageName, Questions, State
from .sql import TEXT, ZERO, Condition, Dialect, Query, Value, ints, limited
from .tables import cooldowns, counts, events, states


def _states(sql: Dialect) -> Query:
    c = states.c
    return sa.select(c.key, c.version, c.value, c.expires_ms).where(sql.among(c.key, "states"))


def _holds(sql: Dialect) -> Query:
    c = cooldowns.c
    running = c.ends_ms > sql.now("first_clock"), c.released_ms.is_(None), c.hold_key.is_not(None)
    columns = (c[name] for name in Hold._fields)
    return sa.select(*columns).where(sql.among(c.hold_key, "holds"), *running)


def _event_times(sql: Dialect) -> Query:
    c = events.c
    return _times(sql, "event_times", c.pair_key, c.written_ms, c.round, c.round >= ZERO)


def _count_times(sql: Dialect) -> Query:
    return _times(sql, "count_times", counts.c.key, counts.c.at_ms, counts.c.events)


def _times(
    sql: Dialect, name: str, key: Value, time: Value, note: Value, *only: Condition
) -> Query:
    """For each span, the times of the rows in it, and one more column of theirs."""
    span, now = (
        sql.rows(name, ints("key", "first_ms", "last_ms", "reach_ms")),
        sql.now("last_clock"),
    )
    found = sa.select(sql.array(sql.gather(time), sql.gather(note))).where(
        key == span.c.key,
        time > sql.least(span.c.first_ms, now) - span.c.reach_ms,
        time < sql.least(span.c.last_ms, now) + span.c.reach_ms,
        *only,
    )
    return sa.select(span.c.key, sql.nested(found.scalar_subquery()).label("found"))


def _totals(sql: Dialect) -> Query:
    window, c = sql.rows("totals", ints("n", "key", "at_ms", "length_ms")), counts.c
    at = sa.func.coalesce(window.c.at_ms, sql.clock())
    sums = (sa.func.coalesce(sa.func.sum(column), ZERO) for column in (c.events, c.cost))
    found = sa.select(sql.array(*sums)).where(
        c.key == window.c.key, c.at_ms > at - window.c.length_ms, c.at_ms < at + window.c.length_ms
    )
    return sa.select(window.c.n, sql.nested(found.scalar_subquery()).label("found"))


def _messages(sql: Dialect) -> Query:
    name = sql.rows("messages", ints("pair_key") | {"sender": TEXT, "message_id": TEXT})
    return _events(
        sql, name, sa.select(events.c.id).where(events.c.message_id == name.c.message_id)
    )


def _newest(sql: Dialect) -> Query:
    name, c = sql.rows("newest", ints("pair_key") | {"sender": TEXT}), events.c
    admitted = sa.select(c.id).where(c.round.is_not(None))
    return _events(sql, name, admitted.order_by(c.written_ms.desc(), c.id.desc()))


def _events(sql: Dialect, name: sa.CTE, ids: Query) -> Query:
    """For each name, the first of these events that is from its sender and has not expired."""
    c, found = events.c, events.alias("found").c
    # As a difference, the test of expiry cannot tempt a planner to use that index.
    live = c.expires_ms - sql.now("first_clock") > ZERO
    ids = limited(ids.where(c.pair_key == name.c.pair_key, c.sender == name.c.sender, live), 1)
    each = sa.select(ids.correlate(name).scalar_subquery()).select_from(name)
    wanted = ["id", "pair_key", "sender", "message_id", "seen_ms", "written_ms", "expires_ms"]
    wanted += ["deliveries", "addressed", "exempt"]
    return sa.select(*(found[column] for column in wanted)).where(sql.among(found.id, each))


def _since(sql: Dialect) -> Query:
    since = sql.rows("since", ints("n", "pair_key", "after_ms") | {"sender": TEXT, "thread": TEXT})
    c = events.c
    found = sa.select(sa.func.count()).where(
        c.pair_key == since.c.pair_key,
        c.written_ms > since.c.after_ms,
        c.round >= ZERO,
        c.sender == since.c.sender,
        sa.func.coalesce(c.thread, sa.literal_column("''")) == since.c.thread,
    )
    return sa.select(since.c.n, found.scalar_subquery().label("found"))


READS: dict[str, Callable[[Dialect], Query]] = {
    "states": _states,
    "holds": _holds,
    "event_times": _event_times,
    "messages": _messages,
    "count_times": _count_times,
    "totals": _totals,
    "newest": _newest,
    "since": _since,
}
USUAL_READS = ("states", "holds", "event_times", "messages")
"""All that a check needs under the default settings."""


def parameters(questions: Questions) -> dict[str, Any]:
    """The clocks, and a parameter for each read that has anything to look up."""
    lists: dict[str, Sequence[Any]] = {
        "states": tuple(questions.states),
        "holds": tuple(questions.holds),
        "event_times": list(questions.event_times.values()),
        "count_times": list(questions.count_times.values()),
        "totals": [{"n": n, **window._asdict()} for n, window in enumerate(questions.totals)],
        "since": [{"n": n, **since._asdict()} for n, since in enumerate(questions.since)],
        "messages": [_message(name) for name in questions.messages if name.message_id],
        "newest": [_message(name) for name in questions.messages if not name.message_id],
    }
    clocks = {"first_clock": questions.first_clock, "last_clock": questions.last_clock}
    return clocks | {name: rows for name, rows in lists.items() if rows}


def _message(name: MessageName) -> dict[str, Any]:
    return {"pair_key": name.pair_key, "sender": name.sender, "message_id": name.message_id}


def fill(
    state: State, questions: Questions, answers: Mapping[str, list[Any]], kind: type[Dialect]
) -> State:
    """Put the answers, which are the packed rows of each read, into `state`."""

    def rows(read: str) -> Iterable[Any]:
        found = answers.get(read)
        return map(partial(tuple.__new__, _row_type(read, kind)), found) if found else ()

    state.states = {row.key: row for row in rows("states")}
    for row in rows("holds"):
        state.holds.setdefault(row.hold_key, []).append(Hold(**row._asdict()))
    state.event_times = {row.key: row.found for row in rows("event_times") if row.found[0]}
    state.count_times = {row.key: row.found for row in rows("count_times") if row.found[0]}
    for row in rows("messages"):
        state.messages[MessageName(row.pair_key, row.sender, row.message_id)] = row._asdict()
    for row in rows("newest"):
        state.messages[MessageName(row.pair_key, row.sender, None)] = row._asdict()
    windows, since = list(questions.totals), list(questions.since)
    state.totals = {windows[row.n]: row.found for row in rows("totals")}
    state.since = {since[row.n]: row.found for row in rows("since")}
    return state


@cache
def _row_type(read: str, kind: type[Dialect]) -> Any:
    """Names the fields of a packed row after its statement's columns, so their order is free."""
    return namedtuple("Row", READS[read](kind()).selected_columns.keys())
