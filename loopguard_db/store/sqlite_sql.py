"""The SQL that is particular to SQLite, and how its statements take their parameters."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from operator import itemgetter
from typing import Any

import sqlalchemy as sa
from pydantic_core import to_json
from sqlalchemy.dialects import sqlite

from . import commit, load
from .sql import INT, TEXT, Columns, Compiled, Condition, Dialect, Query, Statement, Value
from .tables import states

_MOST_ROWS = 256


class SQLiteDialect(Dialect):
    sqlalchemy = sqlite.dialect()

    def clock(self) -> Value:
        return sa.bindparam("clock", 0, INT)

    def rows(self, name: str, columns: Columns) -> sa.CTE:
        self.row_columns = list(columns)
        fields = ", ".join(f'column{n} AS "{column}"' for n, column in enumerate(columns, 1))
        values = sa.text(f"SELECT {fields} FROM (VALUES :{name})").bindparams(**{name: None})
        return values.columns(*(sa.column(*column) for column in columns.items())).cte(name)

    def among(self, column: Value, values: str | Query) -> Condition:
        if isinstance(values, str):
            each = sa.func.json_each(sa.bindparam(values, None, TEXT)).table_valued("value")
            values = sa.select(each.c.value)
        return column.in_(values)

    def least(self, a: Value, b: Value) -> Value:
        return sa.func.min(a, b, type_=INT)

    def array(self, *values: Value) -> Value:
        return sa.func.json_array(*values)

    def gather(self, value: Value) -> Value:
        return sa.func.json_group_array(value)

    def nested(self, json: Value) -> Value:
        return sa.func.json(json)


@cache
def packed_read(name: str) -> Statement:
    # sqlite3 gives up the GIL for every row, and may wait 5 ms to get it back each time.
    return lambda sql: sql.packed(load.READS[name](sql))


def save_states(sql: Dialect) -> sa.Insert:
    upsert = sqlite.insert(states).prefix_with("OR ROLLBACK")
    return commit.save_states(upsert, sql.rows("states", commit.STATE_COLUMNS))


def bound(statement: Compiled, given: Mapping[str, Any]) -> Iterator[tuple[str, list[Any]]]:
    """The SQL and its arguments: once or, if it takes a list of rows, once for each part of that.

    Rows go into a VALUES clause, which SQLite reads several times faster than JSON.
    """
    values = [given[name] if name in given else statement.values[name] for name in statement.names]
    values = [to_json(value).decode() if isinstance(value, tuple) else value for value in values]
    if not statement.row_columns:
        yield statement.sql, values
        return
    at = [isinstance(value, list) for value in values].index(True)
    for rows in _parts(values[at]):
        # A column that no row has is a literal NULL, since sqlite3 is slow to bind None.
        present = set().union(*rows)
        columns = tuple(column if column in present else None for column in statement.row_columns)
        arguments = _flat(rows, [column for column in columns if column], len(present))
        yield (
            _with_rows(statement.sql, columns, len(rows)),
            [*values[:at], *arguments, *values[at + 1 :]],
        )


def _parts(rows: list[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    """In powers of two, so that each statement has few shapes and all stay prepared."""
    while rows:
        count = min(1 << len(rows).bit_length() - 1, _MOST_ROWS)
        yield rows[:count]
        rows = rows[count:]


def _flat(rows: list[dict[str, Any]], columns: Sequence[str], width: int) -> list[Any]:
    whole, flat = itemgetter(*columns), list[Any]()
    for row in rows:
        flat += whole(row) if len(row) == width else map(row.get, columns)
    return flat


@lru_cache(maxsize=512)
def _with_rows(sql: str, columns: tuple[str | None, ...], count: int) -> str:
    row = f"({', '.join('?' if column else 'NULL' for column in columns)})"
    return sql.replace("(VALUES ?)", f"(VALUES {', '.join([row] * count)})")
