"""SQLite. A batch loads, decides and commits under the write lock, so nobody loses a race."""

import os
import sqlite3
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from pydantic_core import from_json

from .. import runtime
from ..core.state import Questions, State
from . import commit, load
from .connection import (
    Commit,
    Committed,
    Connection,
    ConnectionLost,
    Database,
    Row,
    migration_engine,
)
from .sql import Compiled, Statement, compile_now, compiled
from .sqlite_sql import SQLiteDialect, bound, packed_read, save_states
from .tables import VERSION_TABLE, metadata
from .write_lock import WriteLock

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection

OLDEST_VERSION = (3, 35)
ANALYZE_EVERY = 2.0
_PRAGMAS = (
    "synchronous = FULL",
    "fullfsync = ON",  # A plain fsync does not flush on macOS.
    "temp_store = MEMORY",
    "wal_autocheckpoint = 2000",
    f"journal_size_limit = {10 * 2**20}",  # Shrinks a WAL that grew while a reader held it up.
)


class SQLiteFile(Database):
    embedded = True

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = str(path)

    def exists(self) -> bool:
        try:
            return self.path.exists() and self.path.stat().st_size > 0
        except OSError as error:
            raise self.unavailable(error) from error

    def connect(self, allowance: float, patience: float) -> Connection:
        return SQLiteConnection(self, patience)

    @asynccontextmanager
    async def migrating(self, timeout: float) -> AsyncIterator["AsyncConnection"]:
        import aiosqlite

        if not self.path.parent.is_dir():
            raise self.unavailable("its folder does not exist")
        lock = WriteLock(self.path)
        try:
            lock.acquire(timeout)
            # Opened here, since aiosqlite's thread outlives its loop when opening fails there.
            raw = self.open("rwc", timeout)
            engine = migration_engine(
                "sqlite+aiosqlite://", async_creator=lambda: aiosqlite.Connection(lambda: raw, 1024)
            )
            async with engine.begin() as connection:
                await connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection
        except (sa.exc.DBAPIError, sqlite3.Error, OSError) as error:
            raise self.unavailable(getattr(error, "orig", error)) from error
        finally:
            lock.close()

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


class SQLiteConnection(Connection):
    """It opens the file when it is first used, and again after a fork has made it hang up."""

    def __init__(self, file: SQLiteFile, patience: float) -> None:
        self._file = file
        self._patience = patience
        self._lock = WriteLock(file.path)
        self._in_use = threading.Lock()
        self._opened: sqlite3.Connection | None = None
        self._inodes: dict[str, int | None] = {}
        self._clock = 0
        self._analyze_at = 0.0

    def revision(self) -> str | None:
        with self.transaction():
            if not self._has_table(VERSION_TABLE):
                return None
            found: str | None = self._value(f"SELECT max(version_num) FROM {VERSION_TABLE}")
            return found

    def transact(self, questions: Questions, decide: Callable[[State], Commit]) -> Committed:
        with self.transaction(write=True):
            self._refresh_statistics()
            changes = decide(self._load(questions)).changes
            given = commit.parameters(changes)
            if changes.states:
                self.run(save_states, states=changes.states)
            written = {n: self.run(w, **given) for n, w in commit.WRITES.items() if n in given}
        return Committed({row["key"]: row["id"] for row in written.get("cooldowns", ())})

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[None]:
        with runtime.no_fork(self):
            self._in_use.acquire()
        try:
            if write:
                self._lock.acquire(self._patience)
                self._notice_replacement()
            # A deferred BEGIN would let two writers read the same count.
            self._raw.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            self._clock = time.time_ns() // 1_000_000
            yield
            self._raw.execute("COMMIT")
        except (sqlite3.Error, OSError) as error:
            raise self._file.unavailable(error) from error
        finally:
            if self._opened and self._opened.in_transaction:
                with suppress(sqlite3.Error):
                    self._opened.rollback()
            self._lock.release()
            self._in_use.release()

    def run(self, statement: Statement, **parameters: Any) -> Sequence[Row]:
        return self._execute(compiled(statement, SQLiteDialect), parameters)

    def query(self, statement: sa.ClauseElement) -> Sequence[Row]:
        return self._execute(compile_now(lambda _: statement, SQLiteDialect), {})

    def delete(self, statements: tuple[Statement, ...], **parameters: Any) -> list[int]:
        deleted = []
        with self.transaction(write=True):
            for statement in statements:
                self.run(statement, **parameters)
                deleted.append(self._value("SELECT changes()"))
        return deleted

    def warnings(self) -> list[str]:
        path, found = self._file.path, []
        needed = [path, path.parent, *path.parent.glob(f"{path.name}-[ws][ah][lm]")]
        if unwritable := [p for p in needed if not os.access(p, os.W_OK, effective_ids=True)]:
            found.append(f"Checks will fail: this user cannot write to {unwritable[0]}.")
        with self.transaction():
            if self._value("PRAGMA journal_mode") != "wal":
                found.append(
                    "The file is not in WAL mode, so an open query stalls checks. "
                    "Run PRAGMA journal_mode = WAL on it."
                )
        return found

    def hang_up(self) -> None:
        with self._in_use:
            opened, self._opened = self._opened, None
            if opened:
                opened.close()
            self._lock.close()

    def close(self) -> None:
        self.hang_up()

    @property
    def _raw(self) -> sqlite3.Connection:
        if self._opened is None:
            self._opened = self._file.open("rw", self._patience)
            self._opened.row_factory = sqlite3.Row
            names = (f"{self._file.path}{suffix}" for suffix in ("", "-wal", "-shm"))
            self._inodes = {name: _inode(name) for name in names}
        return self._opened

    def _notice_replacement(self) -> None:
        """Let go of a file that has been deleted, or has had another put in its place."""
        path = self._file.name
        if self._opened is None or _inode(path) == self._inodes[path]:
            return
        # The WAL belongs to the old file, and would corrupt the new one.
        self._opened.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        for name, inode in self._inodes.items():
            if inode is not None and _inode(name) == inode:
                Path(name).unlink()
        raise self._file.unavailable("the file has been replaced", ConnectionLost)

    def _execute(self, statement: Compiled, parameters: Mapping[str, Any]) -> list[Any]:
        rows = []
        for sql, arguments in bound(statement, {**parameters, "clock": self._clock}):
            rows += self._raw.execute(sql, arguments).fetchall()
        return rows

    def _load(self, questions: Questions) -> State:
        state, asked = State(self._clock, time.monotonic()), load.parameters(questions)
        answers = {name: self._read(name, asked) for name in load.READS if name in asked}
        return load.fill(state, questions, answers, SQLiteDialect)

    def _read(self, name: str, parameters: Mapping[str, Any]) -> list[Any]:
        parts = self._execute(compiled(packed_read(name), SQLiteDialect), parameters)
        return [row for (packed,) in parts for row in from_json(packed)]

    def _refresh_statistics(self) -> None:
        """With none, SQLite uses every index. If anyone has run ANALYZE, they must stay true."""
        if (now := time.monotonic()) >= self._analyze_at:
            self._analyze_at = now + ANALYZE_EVERY
            if self._has_table("sqlite_stat1"):
                self._raw.execute("PRAGMA analysis_limit = 400")
                for table in metadata.tables:
                    self._raw.execute(f"ANALYZE {table}")

    def _has_table(self, name: str) -> bool:
        return bool(self._value("SELECT count(*) FROM sqlite_master WHERE name = ?", name))

    def _value(self, sql: str, *arguments: object) -> Any:
        return self._raw.execute(sql, arguments).fetchone()[0]


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino  # noqa: PTH116
    except FileNotFoundError:
        return None
