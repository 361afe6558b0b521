"""Postgres, through asyncpg."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import asyncpg
import sqlalchemy as sa
from asyncpg.prepared_stmt import PreparedStatement
from pydantic_core import from_json, to_json
from sqlalchemy.dialects import postgresql
from sqlalchemy.dialects.postgresql.asyncpg import PGDialect_asyncpg

from ..errors import StoreUnavailable
from .link import (
    Columns,
    Compiled,
    Database,
    Dialect,
    Link,
    LinkLost,
    Row,
    Statement,
    T,
    Work,
    compiled,
    migration_engine,
)
from .postgres_address import PostgresAddress
from .tables import VERSION_TABLE, digest

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection

_FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)

_JSON_ESCAPE = re.compile(r"\\(u....|.)")

_SETTINGS = (
    "synchronous_commit = on",
    # Planning costs more than running, so plans are reused, and the planner is left only indexes.
    "plan_cache_mode = force_generic_plan",
    "enable_seqscan = off",
    "enable_bitmapscan = off",
    "enable_hashjoin = off",
    "enable_mergejoin = off",
    "jit = off",
)
_BEGIN_READING = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL jit = off"


class PostgresDialect(Dialect):
    sqlalchemy = PGDialect_asyncpg(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]

    @staticmethod
    def clock() -> sa.ColumnElement[int]:
        # Not now(), which stopped before the wait for the locks.
        milliseconds = "floor(date_part('epoch', statement_timestamp()) * 1000)::bigint"
        return sa.literal_column(milliseconds, sa.BigInteger)

    @staticmethod
    def rows(columns: Columns) -> sa.FromClause:
        # In the select list, unnest streams. In a FROM clause it would first store each array.
        return sa.select(
            *(
                sa.func.unnest(
                    sa.cast(sa.bindparam(str(n), "", sa.Text), postgresql.ARRAY(type_)), type_=type_
                ).label(name)
                for n, (name, type_) in enumerate({"n": sa.Integer(), **columns}.items())
            )
        ).subquery()

    insert = staticmethod(postgresql.insert)


class PostgresServer(Database):
    embedded = False

    def __init__(self, address: PostgresAddress) -> None:
        self.name = address.name
        self._address = address

    async def connect(self, deadline: float, timeout: float) -> Link:
        return PostgresLink(self, await self._dial(deadline - time.monotonic()), timeout)

    @asynccontextmanager
    async def migrating(self, timeout: float) -> AsyncIterator["AsyncConnection"]:
        engine = migration_engine(
            "postgresql+asyncpg://",
            connect_args={
                "async_creator_fn": lambda: self._dial(timeout, command_timeout=10 * timeout),
                # Behind a pooler, statement names must not be reused.
                "prepared_statement_cache_size": 0,
                "prepared_statement_name_func": lambda: f"loopguard_{uuid4().hex}",
            },
            isolation_level="READ COMMITTED",
        )
        try:
            async with engine.begin() as connection:
                await connection.exec_driver_sql(f"SET LOCAL lock_timeout = {_ms(timeout)}")
                await connection.exec_driver_sql(
                    f"SELECT pg_advisory_xact_lock({digest('migration')})"
                )
                yield connection
        except (sa.exc.DBAPIError, *_FAILURES) as error:
            raise self.unavailable(getattr(error, "orig", error)) from error

    async def _dial(
        self, timeout: float, command_timeout: float | None = None
    ) -> "asyncpg.Connection[Any]":
        timeout = min(timeout, self._address.connect_timeout or timeout)
        try:
            connection = await asyncpg.connect(
                self._address.dsn,
                ssl=self._address.ssl,
                timeout=timeout,
                command_timeout=command_timeout,
                statement_cache_size=0,
            )
        except TimeoutError:
            raise self.unavailable(f"it did not answer within {timeout:.3g} s") from None
        except (*_FAILURES, ValueError) as error:
            raise self.unavailable(error) from error
        if connection.get_settings().server_encoding not in ("UTF8", "SQL_ASCII"):
            connection.terminate()
            raise self.unavailable("its encoding cannot hold every id. Use a UTF8 database.")
        return connection


class _Unprepared(Exception):
    """A transaction needs this SQL prepared before it can go on."""


class PostgresLink(Link):
    dialect = PostgresDialect

    def __init__(
        self, server: PostgresServer, connection: "asyncpg.Connection[Any]", timeout: float
    ) -> None:
        self._server = server
        self._connection = connection
        self._settings = (
            *_SETTINGS,
            f"lock_timeout = {_ms(timeout)}",
            # Half, so that those who wait for a frozen gateway still finish in time.
            f"idle_in_transaction_session_timeout = {_ms(timeout / 2)}",
        )
        self._direct = self._writing = False
        self._expected: Sequence[Statement] = ()
        self._prepared: dict[str, PreparedStatement[Any]] = {}

    async def execute(self, statement: Compiled, rows: Sequence[Row]) -> Sequence[Row]:
        columns = [(*range(len(rows)),), *zip(*rows, strict=True)]
        arguments = [
            _array(columns[int(name)]) if name.isdigit() else statement.values[name]
            for name in statement.names
        ]
        if not self._writing:
            return await self._connection.fetch(statement.sql, *arguments)
        if statement.sql not in self._prepared:
            raise _Unprepared(statement.sql)
        return await self._prepared[statement.sql].fetch(*arguments)

    def expect(self, statements: Sequence[Statement]) -> None:
        if statements is not self._expected:
            self._expected = statements
            raise _Unprepared(
                *{compiled(s, self.dialect).sql for s in statements} - {*self._prepared}
            )

    async def transact(self, work: Work[T], locks: Collection[int] | None, deadline: float) -> T:
        committing = False
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                result = await self._attempt(work, locks)
                committing = not self._connection.is_closed()
                await self._connection.execute("COMMIT")
                return result
        except BaseException as error:
            lost = self._connection.is_closed() and not committing
            self.abandon()
            if isinstance(error, _FAILURES):
                raise self._explain(error, lost) from error
            raise

    async def _attempt(self, work: Work[T], locks: Collection[int] | None) -> T:
        """Do the work, starting again whenever it meets a statement for the first time.

        No timeout of the server's covers a client that freezes while it prepares a statement, so
        that must never happen under the locks.
        """
        self._writing = locks is not None
        while True:
            await self._connection.execute(self._begin(locks))
            try:
                return await work(self)
            except _Unprepared as new:
                missing = new.args
            await self._connection.execute("ROLLBACK AND CHAIN")
            for sql in missing:
                # One with no name is sent again with each call, so it suits any server connection.
                name = f"loopguard_{len(self._prepared)}" if self._direct else ""
                self._prepared[sql] = await self._connection.prepare(sql, name=name)
            await self._connection.execute("ROLLBACK")
            self._replan_at = 0  # The settings were rolled back too.

    def _begin(self, locks: Collection[int] | None) -> str:
        if locks is None:
            return _BEGIN_READING
        steps = ["BEGIN ISOLATION LEVEL READ COMMITTED"]
        if not self._direct:  # Nothing may outlast the transaction, or other clients would get it.
            steps += (f"SET LOCAL {setting}" for setting in self._settings)
        elif self._replan_is_due():
            steps += ("DISCARD PLANS", *(f"SET {setting}" for setting in self._settings))
        # Sorted, so that two batches cannot deadlock. State is read by later statements, since
        # under READ COMMITTED a statement sees only what was committed before it began.
        if len(locks) == 1:  # That is quicker to plan.
            steps.append(f"SELECT pg_advisory_xact_lock({min(locks)})")
        elif locks:
            keys = _array(sorted(locks))
            steps.append(f"SELECT pg_advisory_xact_lock(unnest('{keys}'::bigint[]))")
        return ";".join(steps)

    def _explain(self, error: Exception, lost: bool) -> StoreUnavailable:
        if isinstance(error, TimeoutError):
            return self._server.unavailable("it was locked, busy or silent for too long")
        failure = self._server.unavailable(error)
        return LinkLost(*failure.args) if lost else failure

    async def revision(self) -> str | None:
        find = f"SELECT to_regclass('{VERSION_TABLE}') IS NOT NULL, pg_backend_pid()"
        ((exists, pid),) = await self._connection.fetch(find)
        # A pooler greets us with a process id of its own making. Behind one, the next transaction
        # may run on another server connection, which would not have our prepared statements.
        self._direct = pid == self._connection.get_server_pid()
        if not exists:
            return None
        found = await self._connection.fetchval(f"SELECT max(version_num) FROM {VERSION_TABLE}")
        return None if found is None else str(found)

    async def warnings(self) -> list[str]:
        risks = {
            "fsync": "a power cut can lose cooldowns",
            "autovacuum": "pruned rows are never reclaimed, and checks grow slow",
        }
        return [
            f"The server runs with {setting} off, so {risk}."
            for setting, risk in risks.items()
            if await self._connection.fetchval(f"SHOW {setting}") == "off"
        ]

    async def close(self) -> None:
        self.abandon()
        await asyncio.sleep(0)  # The socket is closed by a callback.

    def abandon(self) -> None:
        with suppress(RuntimeError):  # The loop is closed, but the server has been told.
            self._connection.terminate()


def _array(values: Row) -> str:
    """An array as text, which asyncpg sends several times faster than it does a list."""
    if values[0] is None and values.count(None) == len(values):
        return "{}"  # unnest pads it with NULLs.
    items = to_json(values).decode()[1:-1]
    if "\\" in items:  # To Postgres, a backslash only quotes the next character.
        items = _JSON_ESCAPE.sub(lambda escape: "\\" + from_json(f'"{escape[0]}"'), items)
    return f"{{{items}}}"


def _ms(seconds: float) -> int:
    return min(max(1, int(seconds * 1000)), 2**31 - 1)
