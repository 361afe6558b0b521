"""The SQL that is particular to Postgres: a whole load as one statement, and a commit as another.

No transaction spans the two, so no lock outlasts a round trip, and a frozen or distant gateway
holds nobody up. Instead the commit writes a group's rows only if its state rows still have the
versions that were loaded.

Retrying at once would starve the slower gateways of a busy conversation. So a loser books a turn:
a stretch of time, after all those already booked, that is long enough to load and commit again.
Until the last turn is over, a commit without one loses too, and joins the end of the queue. Turns
only make races rare. The versions alone keep budgets exact.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import sqlalchemy as sa
from msgspec import Struct
from sqlalchemy.dialects import postgresql
from sqlalchemy.dialects.postgresql.asyncpg import PGDialect_asyncpg

from ..core.changes import StateRow
from . import commit, load
from .sql import INT, TEXT, ZERO, Condition, Dialect, Query, Statement, Value, as_json, columns_of
from .tables import states, version

_INTS = postgresql.ARRAY(INT)
_NOW: Value = sa.literal_column("(date_part('epoch', clock_timestamp()) * 1000)", sa.Double)
_EMPTY: Value = sa.literal_column("'[]'")
_DEADLINE: Value = sa.bindparam("deadline", 0, sa.Double)

# Raised for this commit alone. Only remote_apply is stricter than on.
FLUSH = (
    "CASE WHEN current_setting('synchronous_commit') NOT IN ('on', 'remote_apply') "
    "THEN set_config('synchronous_commit', 'on', true) END"
)


class PostgresDialect(Dialect):
    sqlalchemy = PGDialect_asyncpg(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]

    def __init__(self) -> None:
        super().__init__()
        self.lost: sa.CTE | None = None
        self.added_cooldowns: list[sa.CTE] = []

    def clock(self) -> Value:
        milliseconds = "floor(date_part('epoch', statement_timestamp()) * 1000)::bigint"
        return sa.literal_column(milliseconds, INT)

    def now(self, injected: str) -> Value:
        # As a subquery it is worked out once, and not for each look-up.
        return sa.select(super().now(injected)).scalar_subquery()

    def rows(self, name: str, kind: type[Struct]) -> sa.CTE:
        self.encoders[name] = as_json
        table = sa.func.json_to_recordset(sa.bindparam(name, (), postgresql.JSON))
        typed = table.table_valued(*columns_of(kind))
        return sa.select(typed.render_derived(with_types=True)).cte(f"given_{name}")

    def among(self, column: Value, values: str | Query) -> Condition:
        # Unlike a join, this leaves the planner no way to start from the table.
        if isinstance(values, str):
            self.encoders[values] = _as_array
            parsed_once = sa.select(sa.cast(sa.bindparam(values, (), TEXT), _INTS))
            return column == sa.any_(sa.cast(parsed_once.scalar_subquery(), _INTS))
        return column == sa.any_(sa.func.array(values.scalar_subquery()))

    def least(self, a: Value, b: Value) -> Value:
        return sa.func.least(a, b, type_=INT)

    def array(self, *values: Value) -> Value:
        return sa.func.json_build_array(*values)

    def gather(self, value: Value) -> Value:
        return sa.func.coalesce(sa.func.array_to_json(sa.func.array_agg(value)), _EMPTY)

    def won(self, rows: sa.CTE) -> Condition:
        assert self.lost is not None
        return rows.c.group != sa.all_(
            sa.func.array(sa.select(self.lost.c.group).scalar_subquery())
        )

    def cooldown_tables(self) -> Sequence[sa.FromClause]:
        return self.added_cooldowns


def qualified(schema: str | None, name: str) -> str:
    quote = PostgresDialect.sqlalchemy.identifier_preparer.quote
    return f"{quote(schema)}.{name}" if schema else name


def _as_array(numbers: Iterable[int]) -> str:
    # Given a list, asyncpg is slower, and first spends round trips on asking what its type is.
    return f"{{{','.join(map(str, numbers))}}}"


@cache
def load_statement(reads: tuple[str, ...]) -> Statement:
    """One row: the clock, and a column of packed rows for each read."""

    def build(sql: Dialect) -> Query:
        parts = (load.READS[name].query(sql).scalar_subquery().label(name) for name in reads)
        return sa.select(sql.clock().label("now"), *parts)

    return build


@cache
def commit_statement(writes: tuple[str, ...]) -> Statement:
    """One row: the groups that lost, the turns that they booked, and the new suppressions."""

    def build(sql: PostgresDialect) -> Query:
        given = sql.rows("states", StateRow)
        sql.lost = lost = _lost(sql, given)
        booked = _book_turns(lost)

        # A row that another gateway adds at this very moment cannot be locked. The plain INSERT
        # then fails, which undoes the whole statement.
        is_new = given.c.read_version == ZERO
        parts = [
            commit.insert(states, given, sql.won(given) & is_new).cte("add_states"),
            commit.save_states(postgresql.insert(states), given, sql.won(given) & ~is_new).cte(
                "save_states"
            ),
        ]
        answers = {
            "lost": _packed(sql, lost.c.group, lost.c.key),
            "booked": _packed(sql, *booked.c),
        }
        for name in writes:
            parts.append(commit.WRITES[name](sql).cte(f"write_{name}"))
            if name == "cooldowns":
                sql.added_cooldowns.append(parts[-1])
                answers["cooldowns"] = _packed(sql, *parts[-1].c)
        labelled = (answer.label(name) for name, answer in answers.items())
        return sa.select(*labelled, sa.literal_column(FLUSH)).add_cte(*parts)

    return build


def _lost(sql: Dialect, given: sa.CTE) -> sa.CTE:
    """Locks the state rows, which the client has put in order, and gives those that lose."""
    c = states.c
    row = sa.select(c.version, c.booked_until_ms).where(c.key == given.c.key).with_for_update()
    locked = row.correlate(given).lateral("locked")
    unchanged = sa.func.coalesce(locked.c.version, ZERO) == given.c.read_version
    my_turn = sql.among(given.c.group, "turns")
    no_queue = sa.func.coalesce(locked.c.booked_until_ms, ZERO) <= _NOW
    wins = sa.and_(unchanged, my_turn | no_queue, _NOW <= _DEADLINE)
    query = sa.select(given.c.group, given.c.key).select_from(given.outerjoin(locked, sa.true()))
    return query.where(~wins).cte("lost").prefix_with("MATERIALIZED")


def _book_turns(lost: sa.CTE) -> sa.CTE:
    """Books a turn on each row that lost, and gives the milliseconds until it is over.

    A turn that would come after the deadline is not booked, or the queue could grow for ever.
    """
    turn, soonest = sa.bindparam("turn", 0, sa.Double), _NOW + sa.bindparam("lead", 0, sa.Double)
    if_pruned = {
        "key": lost.c.key,
        "version": sa.literal_column("1"),
        "expires_ms": ZERO,
        "value": sa.literal_column("'{}'"),
    }
    upsert = postgresql.insert(states).from_select(list(if_pruned), sa.select(*if_pruned.values()))
    until = sa.func.greatest(states.c.booked_until_ms, soonest) + turn
    booking = upsert.on_conflict_do_update(
        index_elements=["key"], set_={"booked_until_ms": until}, where=until <= _DEADLINE
    )
    over_in = (states.c.booked_until_ms - _NOW).label("over_in")
    return booking.returning(states.c.key, over_in).cte("booked")


def _packed(sql: Dialect, *columns: Value) -> Value:
    """The rows as JSON objects."""
    fields = (part for c in columns for part in (sa.literal_column(f"'{c.name}'", TEXT), c))
    return sa.select(sql.packed(sa.func.json_build_object(*fields))).scalar_subquery()


@cache
def delete_statement(statements: tuple[Statement, ...]) -> Statement:
    """One row, with the number of rows that each statement deleted."""

    def build(sql: Dialect) -> Query:
        deletes: list[Any] = [statement(sql) for statement in statements]
        gone = (delete.returning(ZERO).cte(f"delete_{n}") for n, delete in enumerate(deletes))
        return sa.select(
            *(sa.select(sa.func.count()).select_from(g).scalar_subquery() for g in gone)
        )

    return build


def revision_statement(sql: Dialect) -> Query:
    newest = sa.select(sa.func.max(version.c.version_num)).scalar_subquery()
    return sa.select(newest.label("revision"), sa.func.pg_backend_pid().label("pid"))
