"""Runs the statements of checks in one round trip each, on plans that the server keeps.

Planning one costs more than running it. A plan that was made while a table was small must still
suit it when it has grown, so the planner is left only the indexes.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import asyncpg
from asyncpg.prepared_stmt import PreparedStatement
from msgspec.json import decode

from ..core.keys import digest
from .connection import Row
from .postgres_sql import qualified
from .sql import Compiled

# The function loopguard_run_prepared sets the same.
_PLANNING = (
    "plan_cache_mode = force_generic_plan",
    "enable_seqscan = off",
    "enable_bitmapscan = off",
    "enable_hashjoin = off",
    "enable_mergejoin = off",
    "jit = off",
)


class Plans(ABC):
    @abstractmethod
    async def prepare(self, statements: Sequence[Compiled], lock_timeout_ms: int) -> None:
        """Get ready to run these, so that no check pays for that."""

    @abstractmethod
    async def fetch(self, statement: Compiled, parameters: Mapping[str, Any]) -> Row:
        """Run a statement that gives one row."""


class DirectPlans(Plans):
    """For a server connection that is ours alone."""

    def __init__(self, raw: "asyncpg.Connection[Any]") -> None:
        self._raw = raw
        self._prepared: dict[str, PreparedStatement[Any]] = {}

    async def prepare(self, statements: Sequence[Compiled], lock_timeout_ms: int) -> None:
        for statement in statements:
            await self._prepare(statement.sql)
        # Preparing leaves a transaction open until the next statement, so this must come last.
        settings = (*_PLANNING, f"lock_timeout = {lock_timeout_ms}")
        await self._raw.execute("".join(f"SET {setting};" for setting in settings))

    async def fetch(self, statement: Compiled, parameters: Mapping[str, Any]) -> Row:
        prepared = self._prepared.get(statement.sql) or await self._prepare(statement.sql)
        row: Row = (await prepared.fetch(*statement.arguments(parameters)))[0]
        return row

    async def _prepare(self, sql: str) -> "PreparedStatement[Any]":
        self._prepared[sql] = await self._raw.prepare(sql, name=_name(sql))
        return self._prepared[sql]


class PooledPlans(Plans):
    """For a pooler, which may send each statement to another server connection.

    Nothing can be prepared or set ahead there, so a function of our schema does both when called.
    """

    def __init__(self, raw: "asyncpg.Connection[Any]", schema: str | None) -> None:
        self._raw, self._schema = raw, schema
        self._call: PreparedStatement[Any] | None = None

    async def prepare(self, statements: Sequence[Compiled], lock_timeout_ms: int) -> None:
        await self._prepare()
        await self._raw.execute("SELECT")  # Ends the transaction that preparing has left open.

    async def fetch(self, statement: Compiled, parameters: Mapping[str, Any]) -> Row:
        values = statement.arguments(parameters)
        arguments = [None if value is None else str(value) for value in values]
        call = self._call or await self._prepare()
        row: Row = decode((await call.fetch(_name(statement.sql), statement.sql, arguments))[0][0])
        return row

    async def _prepare(self) -> "PreparedStatement[Any]":
        # A statement with no name is sent again with each call, so it suits any server connection.
        function = qualified(self._schema, "loopguard_run_prepared")
        self._call = await self._raw.prepare(f"SELECT {function}($1, $2, $3)", name="")
        return self._call


@cache
def _name(sql: str) -> str:
    """From the text, since gateways of other versions may share a server connection."""
    return f"loopguard_{abs(digest(sql)):x}"
