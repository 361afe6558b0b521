"""How a statement is written once for both databases.

A statement is a function from a `Dialect` to SQLAlchemy Core. It is compiled once, and run straight
on the driver's connection, which is about twice as fast as going through an engine. Its parameters
have names, and may be whole lists of rows, so that one statement serves a batch.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, get_args, get_type_hints

import sqlalchemy as sa
from msgspec import Struct
from msgspec.json import encode

Condition = sa.ColumnElement[bool]
Value = sa.ColumnElement[Any]
Query = sa.Select[*tuple[Any, ...]]

INT, TEXT = sa.BigInteger(), sa.Text()
ZERO: Value = sa.literal_column("0")


class Dialect(ABC):
    """The pieces of SQL that the two databases do not share. Each statement gets a new one."""

    sqlalchemy: ClassVar[sa.Dialect]

    def __init__(self) -> None:
        self.encoders: dict[str, Callable[[Any], str]] = {}
        """For each parameter that is a list but is sent as text, how to write it."""
        self.as_values: str | None = None
        """The parameter, if any, whose rows it takes in a VALUES clause."""

    @abstractmethod
    def clock(self) -> Value:
        """The database's time in milliseconds. It stands still during a statement."""

    @abstractmethod
    def rows(self, name: str, kind: type[Struct]) -> sa.CTE:
        """The parameter `name`, a list of structs, as a table with a column for each field."""

    @abstractmethod
    def among(self, column: Value, values: str | Query) -> Condition:
        """Look `column` up in its index for each integer of a parameter, or of a query."""

    @abstractmethod
    def least(self, a: Value, b: Value) -> Value: ...

    @abstractmethod
    def array(self, *values: Value) -> Value:
        """A JSON array of these values."""

    @abstractmethod
    def gather(self, value: Value) -> Value:
        """An aggregate: a JSON array with the value of every row."""

    def packed(self, row: Value) -> Value:
        """Like `gather`, but it joins JSON as text, without parsing it. NULL if there is none."""
        rows = sa.func.aggregate_strings(sa.cast(row, TEXT), ",")
        return sa.literal_column("'['", TEXT) + rows + sa.literal_column("']'", TEXT)

    def won(self, rows: sa.CTE) -> Condition:
        """Whether a row's group is to be written, not having lost a race."""
        return sa.true()

    def cooldown_tables(self) -> Sequence[sa.FromClause]:
        """Where, besides their table, a commit finds the suppressions that it has itself added."""
        return ()

    def now(self, injected: str) -> Value:
        """The time in a parameter, which holds an injected clock's, or else the database's."""
        return sa.func.coalesce(sa.bindparam(injected, None, INT), self.clock())

    def answer(self, kind: type[Struct], *sources: sa.FromClause, **columns: Value) -> Value:
        """JSON that decodes to `kind`. Each field is the last column of its name."""
        named = {column.name: column for source in sources for column in source.c} | columns
        return self.array(*(named[name] for name in kind.__struct_fields__))


Statement = Callable[[Any], sa.ClauseElement]


@dataclass(frozen=True, slots=True)
class Compiled:
    sql: str
    names: Sequence[str]
    """The name of each positional parameter."""
    values: dict[str, Any]
    """The values that the statement gave its parameters."""
    encoders: dict[str, Callable[[Any], str]]
    as_values: str | None

    def arguments(self, given: Mapping[str, Any]) -> list[Any]:
        values = {**self.values, **given}
        for name, encoder in self.encoders.items():
            values[name] = encoder(values[name])
        return list(map(values.__getitem__, self.names))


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
    return Compiled(str(result), names, result.params, dialect.encoders, dialect.as_values)


compiled = cache(compile_now)


def as_json(value: object) -> str:
    return encode(value).decode()


def columns_of(kind: type[Struct]) -> list[sa.ColumnClause[Any]]:
    """A column for each field, in the order of the fields."""
    types: dict[type, sa.types.TypeEngine[Any]] = {int: INT, str: TEXT, float: sa.Double()}
    hints = get_type_hints(kind)
    plain = {name: (*get_args(hints[name]), hints[name])[0] for name in kind.__struct_fields__}
    return [sa.column(name, types[type_]) for name, type_ in plain.items()]


def limited(query: Query, rows: int) -> Query:
    # Spelled out, since a LIMIT that is a parameter hides from Postgres how few rows are wanted.
    return query.limit(sa.literal_column(str(rows))).offset(ZERO)
