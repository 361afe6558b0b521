"""How a statement is written once for both databases.

A statement is a function from a `Dialect` to SQLAlchemy Core. It is compiled once, and run straight
on the driver's connection, which is about twice as fast as going through an engine. Its parameters
have names, and may be whole lists of rows, so that one statement serves a batch.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import sqlalchemy as sa

Condition = sa.ColumnElement[bool]
Value = sa.ColumnElement[Any]
Query = sa.Select[*tuple[Any, ...]]
Columns = dict[str, sa.types.TypeEngine[Any]]

INT, TEXT = sa.BigInteger(), sa.Text()
ZERO: Value = sa.literal_column("0")


class Dialect(ABC):
    """The pieces of SQL that the two databases do not share. Each statement gets a new one."""

    sqlalchemy: ClassVar[sa.Dialect]

    def __init__(self) -> None:
        self.row_columns: list[str] = []
        """The columns of the last list of rows that the statement takes."""

    @abstractmethod
    def clock(self) -> Value:
        """The database's time in milliseconds. It stands still during a statement."""

    @abstractmethod
    def rows(self, name: str, columns: Columns) -> sa.CTE:
        """The parameter `name`, a list of dicts, as a table. A missing key is NULL."""

    @abstractmethod
    def among(self, column: Value, values: str | Query) -> Condition:
        """Look `column` up in its index for each integer of a tuple parameter, or of a query."""

    @abstractmethod
    def least(self, a: Value, b: Value) -> Value: ...

    @abstractmethod
    def array(self, *values: Value) -> Value:
        """A JSON array of these values."""

    @abstractmethod
    def gather(self, value: Value) -> Value:
        """An aggregate: a JSON array with the value of every row."""

    def nested(self, json: Value) -> Value:
        """JSON from a subquery, made fit to go into `array`."""
        return json

    def won(self, rows: sa.CTE) -> Condition:
        """Whether a row's group is to be written, not having lost a race."""
        return sa.true()

    def cooldown_tables(self) -> Sequence[sa.FromClause]:
        """Where, besides their table, a commit finds the suppressions that it has itself added."""
        return ()

    def now(self, injected: str) -> Value:
        """The time in a parameter, which holds an injected clock's, or else the database's."""
        return sa.func.coalesce(sa.bindparam(injected, None, INT), self.clock())

    def packed(self, query: Query) -> Query:
        """The query with all its rows in one JSON value, which is far cheaper to fetch."""
        row = self.array(*query.selected_columns)
        return query.with_only_columns(self.gather(row), maintain_column_froms=True)


Statement = Callable[[Any], sa.ClauseElement]


@dataclass(frozen=True, slots=True)
class Compiled:
    sql: str
    names: Sequence[str]
    """The name of each positional parameter."""
    values: dict[str, Any]
    """The values that the statement gave its parameters."""
    row_columns: Sequence[str]


def compile_now(statement: Statement, kind: type[Dialect], schema: str | None = None) -> Compiled:
    dialect = kind()
    result = statement(dialect).compile(
        dialect=kind.sqlalchemy,
        schema_translate_map={None: schema} if schema else None,
        render_schema_translate=bool(schema),
        compile_kwargs={"render_postcompile": True},
    )
    assert isinstance(result, sa.sql.compiler.SQLCompiler)
    names = tuple(result.positiontup or ())
    return Compiled(str(result), names, result.params, dialect.row_columns)


compiled = cache(compile_now)


def ints(*names: str) -> Columns:
    return dict.fromkeys(names, INT)


def columns_of(table: sa.Table, *, without: Sequence[str] = ()) -> Columns:
    return {
        column.name: TEXT if isinstance(column.type, sa.Text) else column.type
        for column in table.c
        if column.name not in without
    }


def limited(query: Query, rows: int) -> Query:
    # Spelled out, since a LIMIT that is a parameter hides from Postgres how few rows are wanted.
    return query.limit(sa.literal_column(str(rows))).offset(ZERO)
