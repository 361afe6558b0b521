"""The SQL that is particular to SQLite, and how its statements take their parameters."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain, compress, cycle, repeat
from operator import ne
from typing import Any

import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import astuple
from sqlalchemy.dialects import sqlite

from ..core.changes import StateRow
from . import commit
from .sql import INT, TEXT, Compiled, Condition, Dialect, Query, Value, as_json, columns_of
from .tables import states

_MOST_ROWS = 256


class SQLiteDialect(Dialect):
    sqlalchemy = sqlite.dialect()

    def clock(self) -> Value:
        return sa.bindparam("clock", 0, INT)

    def rows(self, name: str, kind: type[Struct]) -> sa.CTE:
        self.as_values, columns = name, columns_of(kind)
        fields = ", ".join(f'column{n} AS "{c.name}"' for n, c in enumerate(columns, 1))
        values = sa.text(f"SELECT {fields} FROM (VALUES :{name})").bindparams(**{name: None})
        return values.columns(*columns).cte(name)

    def among(self, column: Value, values: str | Query) -> Condition:
        # A join is quicker, but old statistics can make it read the whole list for each row.
        if isinstance(values, str):
            self.encoders[values] = as_json
            each = sa.func.json_each(sa.bindparam(values, None, TEXT)).table_valued("value")
            values = sa.select(each.c.value)
        return column.in_(values)

    def least(self, a: Value, b: Value) -> Value:
        return sa.func.min(a, b, type_=INT)

    def array(self, *values: Value) -> Value:
        return sa.func.json_array(*values)

    def gather(self, value: Value) -> Value:
        return sa.func.json_group_array(value)


def save_states(sql: Dialect) -> sa.Insert:
    upsert = sqlite.insert(states).prefix_with("OR ROLLBACK")
    return commit.save_states(upsert, sql.rows("states", StateRow))


def bound(statement: Compiled, given: Mapping[str, Any]) -> list[tuple[str, list[Any]]]:
    """The SQL and its arguments: once or, if it takes a list of rows, once for each part of that.

    Rows go into a VALUES clause, which SQLite reads several times faster than JSON.
    """
    arguments = statement.arguments(given)
    if statement.as_values is None:
        return [(statement.sql, arguments)]
    at = statement.names.index(statement.as_values)
    rows, parts = list(map(astuple, arguments[at])), []
    while rows:
        # In powers of two, so that each statement has few shapes and all stay prepared.
        count = min(1 << len(rows).bit_length() - 1, _MOST_ROWS)
        filled, values = _flattened(rows[:count])
        sql = _with_rows(statement.sql, filled, count)
        parts.append((sql, arguments[:at] + values + arguments[at + 1 :]))
        del rows[:count]
    return parts


def _flattened(rows: list[tuple[Any, ...]]) -> tuple[tuple[bool, ...], list[Any]]:
    """Which columns to bind, and their values, row by row.

    A column that no row has becomes a literal NULL, since sqlite3 is slow to bind None.
    """
    values = chain.from_iterable(rows)
    if None not in rows[0]:
        return (True,) * len(rows[0]), list(values)
    filled = tuple(map(ne, zip(*rows, strict=True), repeat((None,) * len(rows))))
    return filled, list(compress(values, cycle(filled)))


@lru_cache(maxsize=512)
def _with_rows(sql: str, filled: Sequence[bool], count: int) -> str:
    row = f"({', '.join('?' if has_values else 'NULL' for has_values in filled)})"
    return sql.replace("(VALUES ?)", f"(VALUES {', '.join([row] * count)})")
