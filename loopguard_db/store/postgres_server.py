"""A Postgres server: connecting to it, migrating it, and what `doctor` asks of it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import asyncpg
import sqlalchemy as sa

from .. import runtime
from ..core.keys import digest
from .connection import Connection, Database, migration_engine
from .postgres import FAILURES, PostgresConnection, milliseconds
from .postgres_address import PostgresAddress
from .postgres_sql import qualified
from .tables import cooldowns, counts, events, states

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection


class PostgresServer(Database):
    embedded = False

    def __init__(self, address: PostgresAddress) -> None:
        self.name, self.schema = address.name, address.schema
        self._address = address

    def connect(self, allowance: float, patience: float) -> Connection:
        loop = runtime.Loop()
        try:
            return PostgresConnection(self, loop, loop.run(self._dial(allowance)), patience)
        except BaseException:
            loop.close()
            raise

    @asynccontextmanager
    async def migrating(self, timeout: float) -> AsyncIterator["AsyncConnection"]:
        engine = migration_engine(
            "postgresql+asyncpg://",
            connect_args={
                "async_creator_fn": lambda: self._dial(timeout),
                # Behind a pooler, statement names must not be reused.
                "prepared_statement_cache_size": 0,
                "prepared_statement_name_func": lambda: f"loopguard_{uuid4().hex}",
            },
            isolation_level="READ COMMITTED",
        )
        try:
            async with engine.begin() as connection:
                run = connection.exec_driver_sql
                await run(f"SET LOCAL lock_timeout = {milliseconds(timeout)}")
                await run(f"SELECT pg_advisory_xact_lock({digest('migration')})")
                if self.schema:
                    await _enter_schema(connection, self.schema)
                yield connection
        except (sa.exc.DBAPIError, *FAILURES) as error:
            raise self.unavailable(getattr(error, "orig", error)) from error

    def warnings(self, connection: Connection) -> list[str]:
        found = []
        names = ("fsync", "autovacuum", "transaction_read_only")
        (server,) = connection.query(
            sa.select(*(sa.func.current_setting(n).label(n) for n in names))
        )
        if server["transaction_read_only"] == "on":
            found.append("Checks will fail: the server, or this role on it, is read-only.")
        elif missing := self._missing_grants(connection):
            found.append(f"Checks will fail under this role, which lacks {', '.join(missing)}.")
        if server["fsync"] == "off":
            found.append("The server runs with fsync off, so a power cut can lose cooldowns.")
        if server["autovacuum"] == "off":
            found.append(
                "The server runs with autovacuum off, so pruned rows are never reclaimed, "
                "and checks grow slow."
            )
        return found

    def _missing_grants(self, connection: Connection) -> list[str]:
        needed = {
            f"{right} on {table.name}": sa.func.has_table_privilege(
                qualified(self.schema, table.name), right
            )
            for table in (events, cooldowns, states, counts)
            for right in ("SELECT", "INSERT", "UPDATE", "DELETE")
            if (table, right) != (cooldowns, "DELETE")
        }
        (row,) = connection.query(sa.select(*(test.label(grant) for grant, test in needed.items())))
        return [grant for grant in needed if not row[grant]]

    async def _dial(self, seconds: float) -> "asyncpg.Connection[Any]":
        address = self._address
        seconds = min(seconds, address.connect_timeout or seconds)
        try:
            connection = await asyncpg.connect(
                address.dsn, ssl=address.ssl, timeout=seconds, statement_cache_size=0
            )
        except TimeoutError as error:
            raise self.unavailable(f"it did not answer within {seconds:.3g} s") from error
        except (*FAILURES, ValueError) as error:
            raise self.unavailable(error) from error
        if connection.get_settings().server_encoding not in ("UTF8", "SQL_ASCII"):
            connection.terminate()
            raise self.unavailable("its encoding cannot hold every id. Use a UTF8 database.")
        return connection


async def _enter_schema(connection: "AsyncConnection", schema: str) -> None:
    # Even with IF NOT EXISTS, CREATE SCHEMA needs a right that the schema's owner may lack.
    if not await connection.run_sync(lambda sync: sa.inspect(sync).has_schema(schema)):
        await connection.execute(sa.schema.CreateSchema(schema))
    path = sa.func.set_config("search_path", sa.func.quote_ident(schema), True)
    await connection.execute(sa.select(path))
