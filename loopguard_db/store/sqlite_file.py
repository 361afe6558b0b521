"""A SQLite file: opening it, migrating it, and what `doctor` asks of it."""

import os
import sqlite3
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

import sqlalchemy as sa

from .connection import Connection, Database, migration_engine
from .sqlite import CACHE_KIB, SQLiteConnection
from .write_lock import WriteLock

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection

OLDEST_VERSION = (3, 35)
_PRAGMAS = (
    "synchronous = FULL",
    "fullfsync = ON",  # A plain fsync does not flush on macOS.
    f"cache_size = -{CACHE_KIB}",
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
        return SQLiteConnection(self, self.path, partial(self.open, "rw", patience), patience)

    @contextmanager
    def locked(self, timeout: float) -> Iterator[None]:
        if not self.path.parent.is_dir():
            raise self.unavailable("its folder does not exist")
        with closing(WriteLock(self.path)) as lock:
            try:
                lock.acquire(timeout)
            except OSError as error:
                raise self.unavailable(error) from error
            yield

    @asynccontextmanager
    async def migrating(self, timeout: float) -> AsyncIterator["AsyncConnection"]:
        import aiosqlite

        try:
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

    def warnings(self, connection: Connection) -> list[str]:
        found = []
        needed = [self.path, self.path.parent, Path(f"{self.path}-wal"), Path(f"{self.path}-shm")]
        for path in filter(Path.exists, needed):
            if not os.access(path, os.W_OK, effective_ids=True):
                found.append(f"Checks will fail: this user cannot write to {path}.")
                break
        with connection.transaction():
            (row,) = connection.query(sa.text("PRAGMA journal_mode"))
        if row["journal_mode"] != "wal":
            found.append(
                "The file is not in WAL mode, so an open query stalls checks. "
                "Run PRAGMA journal_mode = WAL on it."
            )
        return found

    def open(self, mode: str, timeout: float) -> sqlite3.Connection:
        if sqlite3.sqlite_version_info < OLDEST_VERSION:
            raise sqlite3.NotSupportedError(f"SQLite {sqlite3.sqlite_version} is older than 3.35")
        # SQLite itself takes a file of one byte for an empty database, and would overwrite it.
        if self.path.is_file() and self.path.stat().st_size == 1:
            raise sqlite3.DatabaseError("file is not a database")
        connection = sqlite3.connect(
            f"file:{quote(bytes(self.path))}?mode={mode}",  # Path.as_uri imports an HTTP client.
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
