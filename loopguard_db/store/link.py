"""What the store asks of a database. sqlite.py and postgres.py each supply it.

Statements are written once in SQLAlchemy Core, compiled once for each dialect, and run straight
on the driver's connection, which is about twice as fast as going through an engine.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import sqlalchemy as sa

from ..core.text import printable
from ..errors import StoreUnavailable

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

REPLAN_AFTER = 2.0

T = TypeVar("T")
Row = Sequence[Any]
Work = Callable[["Link"], Awaitable[T]]
Columns = dict[str, sa.types.TypeEngine[Any]]


class LinkLost(StoreUnavailable):
    """The connection broke before the commit was sent, so the work may safely be run again."""


class Dialect(ABC):
    """The pieces of SQL that the two databases do not share."""

    sqlalchemy: ClassVar[sa.Dialect]

    @staticmethod
    @abstractmethod
    def clock() -> sa.ColumnElement[int]:
        """The time in milliseconds, read after the locks were taken."""

    @staticmethod
    @abstractmethod
    def rows(columns: Columns) -> sa.FromClause:
        """The rows passed with a statement, as a table. Its column `n` is their order."""

    @staticmethod
    @abstractmethod
    def insert(table: sa.Table) -> Any:
        """An INSERT that has `on_conflict_do_update`."""

    @staticmethod
    def packed(query: sa.Select[*tuple[Any, ...]]) -> sa.ClauseElement | None:
        """The query with all its rows in one JSON array, where the driver is better off so."""
        return None


Statement = Callable[[type[Dialect]], sa.ClauseElement]


@dataclass(frozen=True, slots=True)
class Compiled:
    sql: str
    names: Sequence[str]
    """The name of each positional parameter."""
    values: dict[str, Any]
    packed: bool = False

    @classmethod
    def of(cls, statement: sa.ClauseElement, dialect: type[Dialect]) -> "Compiled":
        compiled = statement.compile(
            dialect=dialect.sqlalchemy, compile_kwargs={"render_postcompile": True}
        )
        assert isinstance(compiled, sa.sql.compiler.SQLCompiler)
        return cls(str(compiled), tuple(compiled.positiontup or ()), compiled.params)


@cache
def compiled(statement: Statement, dialect: type[Dialect]) -> Compiled:
    built = statement(dialect)
    if isinstance(built, sa.Select) and (packed := dialect.packed(built)) is not None:
        return replace(Compiled.of(packed, dialect), packed=True)
    return Compiled.of(built, dialect)


class Link(ABC):
    """One connection, which runs one transaction at a time."""

    dialect: ClassVar[type[Dialect]]
    _replan_at = 0.0

    def _replan_is_due(self) -> bool:
        """A plan that suited a nearly empty table may scan it once it has grown."""
        now = time.monotonic()
        due = now >= self._replan_at
        if due:
            self._replan_at = now + REPLAN_AFTER
        return due

    async def fetch(self, statement: Statement, rows: Sequence[Row] = ()) -> Sequence[Row]:
        """Run a statement of fixed shape on a list of rows."""
        return await self.execute(compiled(statement, self.dialect), rows)

    async def query(self, statement: sa.ClauseElement) -> Sequence[Row]:
        """Run a statement that was built for this one call."""
        return await self.execute(Compiled.of(statement, self.dialect), ())

    def expect(self, statements: Sequence[Statement]) -> None:  # noqa: B027
        """Say early what a transaction may run, for a link that must start over to prepare it."""

    async def now(self) -> int:
        ((now,),) = await self.fetch(_read_clock)
        return int(now)

    @abstractmethod
    async def execute(self, statement: Compiled, rows: Sequence[Row]) -> Sequence[Row]: ...

    @abstractmethod
    async def transact(self, work: Work[T], locks: Collection[int] | None, deadline: float) -> T:
        """Run `work` in a transaction, and return once that is committed and flushed.

        `work` awaits nothing but this link. It holds the locks of the given room keys, or only
        reads if they are None. `deadline` is on `time.monotonic`. Raises `StoreUnavailable`,
        after which the link is fit only to be closed.
        """

    @abstractmethod
    async def revision(self) -> str | None:
        """Within a transaction: the schema's revision, or None if there is no schema."""

    @abstractmethod
    async def warnings(self) -> list[str]:
        """Within a transaction: what an operator should change about this database."""

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    def abandon(self) -> None:
        """Hang up without the event loop, which has gone."""


def _read_clock(dialect: type[Dialect]) -> sa.ClauseElement:
    return sa.select(dialect.clock())


def migration_engine(url: str, **options: Any) -> "AsyncEngine":
    from sqlalchemy.ext.asyncio import create_async_engine  # It imports the whole ORM.

    return create_async_engine(url, poolclass=sa.NullPool, **options)


class Database(ABC):
    """Where a database is. Its `str` and `repr` show no password."""

    embedded: ClassVar[bool]
    """Whether it is ours to create and upgrade unless told otherwise."""

    name: str

    @abstractmethod
    async def connect(self, deadline: float, timeout: float) -> Link | None:
        """Connect for checks of this timeout. None means a file that does not exist yet."""

    @abstractmethod
    def migrating(self, timeout: float) -> AbstractAsyncContextManager["AsyncConnection"]:
        """A transaction for Alembic, during which no other process migrates."""

    def unavailable(self, cause: object) -> StoreUnavailable:
        return StoreUnavailable(printable(f"Cannot use {self}: {cause}"))

    def __repr__(self) -> str:
        return printable(self.name)
