"""SQLite, through aiosqlite."""

import os
import sqlite3
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import aiosqlite
import sqlalchemy as sa
from pydantic_core import from_json
from sqlalchemy.dialects import sqlite

from .link import Columns, Compiled, Database, Dialect, Link, LinkLost, Row, T, migration_engine
from .tables import VERSION_TABLE, metadata
from .turnstile import Turnstile

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection

OLDEST_VERSION = (3, 35)
_MOST_ROWS = 256
_PRAGMAS = (
    "synchronous = FULL",
    "fullfsync = ON",  # A plain fsync does not flush on macOS.
    "temp_store = MEMORY",
    "wal_autocheckpoint = 4000",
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
            connection = _Connection(partial(self._open, "rw", timeout))
            await connection
            return SQLiteLink(self, connection)
        except (sqlite3.Error, OSError) as error:
            raise self.unavailable(error) from error

    @asynccontextmanager
    async def migrating(self, timeout: float) -> AsyncIterator["AsyncConnection"]:
        engine = migration_engine(
            "sqlite+aiosqlite://",
            async_creator=lambda: _Connection(partial(self._open, "rwc", timeout)),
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

    def _open(self, mode: str, timeout: float) -> sqlite3.Connection:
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
            # The layout of a file that someone else made is theirs to choose.
            if mode == "rwc" and connection.execute("PRAGMA page_count").fetchone() == (0,):
                # Each event rewrites a page of the pair index for the sake of one short entry.
                connection.execute("PRAGMA page_size = 2048")
                connection.execute("PRAGMA journal_mode = WAL")
        except BaseException:
            connection.close()
            raise
        return connection


class _Connection(aiosqlite.Connection):
    """An aiosqlite connection that can run a whole transaction in one visit to its thread.

    That is four times fewer thread switches, and the write lock is never held while the
    gateway's event loop is busy with something else.
    """

    def __init__(self, connector: Callable[[], sqlite3.Connection]) -> None:
        super().__init__(connector, iter_chunk_size=64)
        self._thread.daemon = True  # Or an unclosed guard would hang the interpreter at exit.

    @property
    def raw(self) -> sqlite3.Connection:
        return self._conn

    def visit(self, function: Callable[..., T], *args: object) -> Awaitable[T]:
        return self._execute(function, *args)  # type: ignore[no-untyped-call]

    def stop(self) -> None:
        """Unlike aiosqlite's, this leaves the thread no later call to a loop that may be closed."""
        if self._connection is not None:
            self._connection.close()
        self._running, self._connection = False, None
        self._tx.put_nowait((None, lambda: aiosqlite.core._STOP_RUNNING_SENTINEL))
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()


class SQLiteLink(Link):
    dialect = SQLiteDialect

    def __init__(self, file: SQLiteFile, connection: _Connection) -> None:
        self._file = file
        self._connection = connection
        self._raw = connection.raw
        self._turnstile = Turnstile(file.path)
        self._busy = threading.RLock()
        self._open = True
        self._now = 0
        _links.add(self)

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
                for row in rows:
                    parameters += row
            else:
                parameters.append(self._now if name == "clock" else statement.values[name])
        found: list[Row] = self._raw.execute(sql, parameters).fetchall()
        return from_json(found[0][0]) if statement.packed else found

    async def transact(
        self, work: Callable[[Link], Awaitable[T]], locks: Collection[int] | None, deadline: float
    ) -> T:
        try:
            return await self._connection.visit(self._transact, work, locks is not None, deadline)
        except (sqlite3.Error, OSError) as error:
            raise self._file.unavailable(error) from error

    def _transact(self, work: Callable[[Link], Awaitable[T]], writes: bool, deadline: float) -> T:
        with self._busy:
            if not self._open:
                raise LinkLost(f"The connection to {self._file} was closed for a fork.")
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
        try:
            await self._connection.visit(self._hang_up)  # Closing may checkpoint, which is slow.
        finally:
            self.abandon()

    def abandon(self) -> None:
        self._hang_up()
        self._connection.stop()

    def _hang_up(self) -> None:
        with self._busy:
            self._open = False
            self._raw.close()
            self._turnstile.close()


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


_links: WeakSet[SQLiteLink] = WeakSet()


def _hang_up_all() -> None:
    # SQLite tracks its file locks in process memory, and a child inherits that record without
    # the locks. Even a new connection there could corrupt the file, so none may be open at a fork.
    for link in list(_links):
        link._hang_up()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_hang_up_all)
