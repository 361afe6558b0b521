"""SQLite, through aiosqlite."""

import sqlite3
import time
from collections.abc import AsyncIterator, Awaitable, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from pydantic_core import from_json
from sqlalchemy.dialects import sqlite

from .link import Columns, Compiled, Database, Dialect, Link, Row, T, Work, migration_engine
from .sqlite_connection import Connection, ForkSafeConnection
from .tables import VERSION_TABLE, metadata
from .turnstile import Turnstile

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection

OLDEST_VERSION = (3, 35)
_MOST_ROWS = 256
_NULL = float("nan")
"""SQLite takes NaN for NULL, and sqlite3 binds it ten times faster than None."""
_PRAGMAS = (
    "synchronous = FULL",
    "fullfsync = ON",  # A plain fsync does not flush on macOS.
    "temp_store = MEMORY",
    "wal_autocheckpoint = 2000",
)


class SQLiteDialect(Dialect):
    sqlalchemy = sqlite.dialect()

    @staticmethod
    def clock() -> sa.ColumnElement[int]:
        return sa.bindparam("clock", 0, sa.BigInteger)

    @staticmethod
    def rows(columns: Columns) -> sa.FromClause:
        named = {"n": sa.Integer(), **columns}
        fields = ", ".join(f"column{n} AS {name}" for n, name in enumerate(named, 1))
        values = sa.text(f"SELECT {fields} FROM (VALUES :rows)").bindparams(rows=None)
        return values.columns(*(sa.column(*column) for column in named.items())).subquery()

    @staticmethod
    def packed(query: sa.Select[*tuple[Any, ...]]) -> sa.ClauseElement | None:
        # sqlite3 gives up the GIL for every row, and may wait 5 ms to get it back each time.
        return sa.select(sa.func.json_group_array(sa.func.json_array(*query.subquery().c)))

    insert = staticmethod(sqlite.insert)


class SQLiteFile(Database):
    embedded = True

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = str(path)

    async def connect(self, deadline: float, timeout: float) -> Link | None:
        try:
            if not self.path.exists() or self.path.stat().st_size == 0:
                return None
            return await SQLiteLink(self, timeout).start()
        except (sqlite3.Error, OSError) as error:
            raise self.unavailable(error) from error

    @asynccontextmanager
    async def migrating(self, timeout: float) -> AsyncIterator["AsyncConnection"]:
        engine = migration_engine(
            "sqlite+aiosqlite://",
            async_creator=lambda: Connection(partial(self.open, "rwc", timeout)),
        )
        if not self.path.parent.is_dir():
            raise self.unavailable("its folder does not exist")
        turnstile = Turnstile(self.path)
        try:
            turnstile.enter(time.monotonic() + timeout)
            async with engine.begin() as connection:
                await connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection
        except (sa.exc.DBAPIError, sqlite3.Error, OSError) as error:
            raise self.unavailable(getattr(error, "orig", error)) from error
        finally:
            turnstile.close()

    def open(self, mode: str, timeout: float) -> sqlite3.Connection:
        if sqlite3.sqlite_version_info < OLDEST_VERSION:
            raise sqlite3.NotSupportedError(f"SQLite {sqlite3.sqlite_version} is older than 3.35")
        # SQLite itself takes a file of one byte for an empty database, and would overwrite it.
        if self.path.is_file() and self.path.stat().st_size == 1:
            raise sqlite3.DatabaseError("file is not a database")
        connection = sqlite3.connect(
            f"{self.path.as_uri()}?mode={mode}",
            uri=True,
            timeout=timeout,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=256,
        )
        try:
            for pragma in _PRAGMAS:
                connection.execute(f"PRAGMA {pragma}")
            # The journal mode of a file that someone else made is theirs to choose.
            if mode == "rwc" and connection.execute("PRAGMA page_count").fetchone() == (0,):
                connection.execute("PRAGMA journal_mode = WAL")
        except BaseException:
            connection.close()
            raise
        return connection


class SQLiteLink(Link):
    dialect = SQLiteDialect

    _raw: sqlite3.Connection

    def __init__(self, file: SQLiteFile, timeout: float) -> None:
        self._file = file
        self._turnstile = Turnstile(file.path)
        self._connection = ForkSafeConnection(
            partial(file.open, "rw", timeout), self._turnstile.close
        )
        self._now = 0

    async def start(self) -> Link:
        await self._connection
        return self

    async def execute(self, statement: Compiled, rows: Sequence[Row]) -> Sequence[Row]:
        if not rows:
            return self._run(statement, statement.sql, ())
        # In powers of two, so that each statement has few shapes and all stay prepared.
        found: list[Row] = []
        done = 0
        while done < len(rows):
            count = min(1 << (len(rows) - done).bit_length() - 1, _MOST_ROWS)
            sql = _with_rows(statement.sql, count, len(rows[0]))
            found += self._run(statement, sql, rows[done : done + count])
            done += count
        return found

    def _run(self, statement: Compiled, sql: str, rows: Sequence[Row]) -> list[Row]:
        parameters: list[object] = []
        for name in statement.names:
            if name == "rows":
                parameters += [_NULL if value is None else value for row in rows for value in row]
            else:
                parameters.append(self._now if name == "clock" else statement.values[name])
        found: list[Row] = self._raw.execute(sql, parameters).fetchall()
        return from_json(found[0][0]) if statement.packed else found

    async def transact(self, work: Work[T], locks: Collection[int] | None, deadline: float) -> T:
        try:
            return await self._connection.visit(
                partial(self._transact, work, locks is not None, deadline)
            )
        except (sqlite3.Error, OSError) as error:
            raise self._file.unavailable(error) from error

    def _transact(
        self,
        work: Work[T],
        writes: bool,
        deadline: float,
        raw: sqlite3.Connection,
    ) -> T:
        self._raw = raw
        try:
            if writes:
                self._turnstile.enter(deadline)
            # A deferred BEGIN would let two writers read the same count.
            self._raw.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            if writes and self._replan_is_due():
                self._refresh_statistics()
            self._now = time.time_ns() // 1_000_000
            result = _finish(work(self))
            self._raw.execute("COMMIT")
            return result
        except BaseException:
            with suppress(sqlite3.Error):
                self._raw.rollback()
            raise
        finally:
            self._turnstile.leave()

    def _refresh_statistics(self) -> None:
        """With none, SQLite uses every index. If anyone has run ANALYZE, they must stay true."""
        if self._has_table("sqlite_stat1"):
            self._raw.execute("PRAGMA analysis_limit = 400")
            for table in metadata.tables:
                self._raw.execute(f"ANALYZE {table}")

    def _has_table(self, name: str) -> bool:
        return bool(
            self._raw.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]).fetchall()
        )

    async def revision(self) -> str | None:
        if not self._has_table(VERSION_TABLE):
            return None
        row = self._raw.execute(f"SELECT max(version_num) FROM {VERSION_TABLE}").fetchone()
        return None if row[0] is None else str(row[0])

    async def warnings(self) -> list[str]:
        if self._raw.execute("PRAGMA journal_mode").fetchone() == ("wal",):
            return []
        return [
            "The file is not in WAL mode, so an open query stalls checks. "
            "Run PRAGMA journal_mode = WAL on it."
        ]

    async def close(self) -> None:
        await self._connection.close()

    def abandon(self) -> None:
        self._connection.stop()


@cache
def _with_rows(sql: str, count: int, width: int) -> str:
    rows = ", ".join(f"({n}{', ?' * width})" for n in range(count))
    return sql.replace("(VALUES ?)", f"(VALUES {rows})")


def _finish(work: Awaitable[T]) -> T:
    """Run a coroutine that never suspends, as one that awaits only a `SQLiteLink` does not."""
    try:
        next(work.__await__())
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    raise RuntimeError("A transaction awaited something other than its link.")
