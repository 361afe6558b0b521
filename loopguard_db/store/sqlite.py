"""A connection to SQLite. A batch runs wholly under the write lock, so nobody loses a race."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from .. import runtime
from ..core.state import Questions, State
from . import commit, load
from .connection import Commit, Committed, Connection, ConnectionLost, Database, Row
from .sql import Compiled, Statement, compile_now, compiled
from .sqlite_sql import SQLiteDialect, bound, save_states
from .tables import VERSION_TABLE, metadata
from .write_lock import WriteLock

ANALYZE_EVERY = 2.0

CACHE_KIB = 8000
_DELETING_CACHE_KIB = 48_000
"""Old rows lie all over the index of pairs. A page that does not fit is written again and again."""


class SQLiteConnection(Connection):
    """It opens the file when it is first used, and again after a fork has made it hang up."""

    def __init__(
        self, file: Database, path: Path, open_: Callable[[], sqlite3.Connection], patience: float
    ) -> None:
        self._file, self._path, self._open = file, path, open_
        self._patience = patience
        self._lock = WriteLock(path)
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
                self.run(save_states, **given)
            written = {n: self.run(w, **given) for n, w in commit.WRITES.items() if n in given}
        return Committed({row["key"]: row["id"] for row in written.get("cooldowns", ())})

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[None]:
        runtime.start_using(self, self._in_use)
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

    def pages(self, query: sa.ClauseElement, size: int) -> Iterator[Sequence[Row]]:
        self._raw.execute("PRAGMA temp_store = FILE")  # For sorting.
        built = compile_now(lambda _: query, SQLiteDialect)
        cursor = self._raw.execute(built.sql, built.arguments({}))
        while rows := cursor.fetchmany(size):
            yield rows

    def delete(self, statements: tuple[Statement, ...], **parameters: Any) -> list[int]:
        deleted = []
        with self.transaction(write=True):
            self._raw.execute(f"PRAGMA cache_size = -{_DELETING_CACHE_KIB}")
            for statement in statements:
                self.run(statement, **parameters)
                deleted.append(self._value("SELECT changes()"))
            self._raw.execute(f"PRAGMA cache_size = -{CACHE_KIB}")
        return deleted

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
            self._opened = self._open()
            self._opened.row_factory = sqlite3.Row
            names = (f"{self._path}{suffix}" for suffix in ("", "-wal", "-shm"))
            self._inodes = {name: _inode(name) for name in names}
        return self._opened

    def _notice_replacement(self) -> None:
        """Let go of a file that has been deleted, or has had another put in its place."""
        path = str(self._path)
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
        for name, read in load.READS.items():
            if name in asked:
                for (packed,) in self._execute(compiled(read.query, SQLiteDialect), asked):
                    if packed:
                        load.add(state, name, packed)
        return state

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
