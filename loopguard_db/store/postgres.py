"""A connection to Postgres, through asyncpg. postgres_sql.py has the statements."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from operator import attrgetter
from typing import Any, TypeVar

import asyncpg
import sqlalchemy as sa
from msgspec.json import decode

from .. import runtime
from ..core.state import Questions, State
from . import commit, load
from .connection import Commit, Committed, Connection, ConnectionLost, Database, Row
from .postgres_plans import DirectPlans, Plans, PooledPlans
from .postgres_sql import (
    FLUSH,
    PostgresDialect,
    commit_statement,
    delete_statement,
    load_statement,
    revision_statement,
)
from .sql import Compiled, Statement, compile_now, compiled

T = TypeVar("T")

LONGEST_QUERY = 300.0
CANCEL_SECONDS = 0.25
FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)
_RACES = (asyncpg.UniqueViolationError, asyncpg.SerializationError, asyncpg.DeadlockDetectedError)


class PostgresConnection(Connection):
    def __init__(
        self,
        server: Database,
        loop: runtime.Loop,
        raw: "asyncpg.Connection[Any]",
        patience: float,
    ) -> None:
        self._server, self._loop, self._raw = server, loop, raw
        self._patience = patience
        self._plans: Plans = PooledPlans(raw, server.schema)

    def revision(self) -> str | None:
        async def ask() -> str | None:
            try:
                (row,) = await self._fetch_once(self._compiled(revision_statement), {})
            except asyncpg.UndefinedTableError:
                return None
            # A pooler greets us with a process id of its own making.
            if row["pid"] == self._raw.get_server_pid():
                self._plans = DirectPlans(self._raw)
            return row["revision"]  # type: ignore[no-any-return]

        return self._wait(ask(), max(10, self._patience))

    def prepare(self) -> None:
        # The whole commit too: preparing it at the first trip would overrun a turn.
        commits = map(commit_statement, (commit.USUAL_WRITES, tuple(commit.WRITES)))
        statements = list(map(self._compiled, (load_statement(load.USUAL_READS), *commits)))
        preparing = self._plans.prepare(statements, milliseconds(self._patience))
        self._wait(preparing, max(10, self._patience))

    def transact(self, questions: Questions, decide: Callable[[State], Commit]) -> Committed:
        return self._wait(self._transact(questions, decide))

    async def _transact(self, questions: Questions, decide: Callable[[State], Commit]) -> Committed:
        state = await self._load(questions)
        loading = time.monotonic() - state.moment
        return await self._commit(decide(state), state, loading)

    async def _load(self, questions: Questions) -> State:
        asked = load.parameters(questions)
        reads = _needed(asked, load.USUAL_READS, load.READS)
        started = time.monotonic()
        row = await self._fetch_safely(load_statement(reads), asked)
        state = State(row["now"], started)
        for name in reads:
            if packed := row[name]:
                load.add(state, name, packed)
        return state

    async def _commit(self, terms: Commit, state: State, loading: float) -> Committed:
        given = commit.parameters(terms.changes)
        if not given:
            return Committed()
        # A turn must span one round trip and the deciding, and is doubled each time that it proves
        # too short. One measured during a stall must not use up the time that is left.
        spent, longest = time.monotonic() - state.moment, max(terms.seconds_left / 4, 0)
        doublings = min(max(terms.losses.values(), default=1) - 1, 4)
        turn = min((1.2 * spent + 0.001) * 2**doublings, longest)
        lead = min(loading, longest)
        given |= {
            # Rows are locked in one order, so that two commits cannot deadlock.
            "states": sorted(terms.changes.states, key=attrgetter("key")),
            "turns": list(terms.losses),
            "turn": turn * 1000,
            "lead": lead * 1000,
            "deadline": state.now + (spent + terms.seconds_left) * 1000,
        }
        writes = _needed(given, commit.USUAL_WRITES, commit.WRITES)
        try:
            row = await self._plans.fetch(self._compiled(commit_statement(writes)), given)
        except _RACES:
            return Committed(all_lost=True)
        return _committed(row, head_start=turn + lead)

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[None]:
        if write:
            begin = f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT {FLUSH}"
        else:
            begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        settings = f"SET LOCAL jit = off; SET LOCAL lock_timeout = {milliseconds(self._patience)}"
        self._wait(self._raw.execute(f"{begin}; {settings}"), LONGEST_QUERY)
        yield
        self._wait(self._raw.execute("COMMIT"), LONGEST_QUERY)

    def run(self, statement: Statement, **parameters: Any) -> Sequence[Row]:
        return self._wait(self._fetch_once(self._compiled(statement), parameters), LONGEST_QUERY)

    def query(self, statement: sa.ClauseElement) -> Sequence[Row]:
        built = compile_now(lambda _: statement, PostgresDialect, self._server.schema)
        return self._wait(self._fetch_once(built, {}), LONGEST_QUERY)

    def pages(self, query: sa.ClauseElement, size: int) -> Iterator[Sequence[Row]]:
        # Spelled out, since asyncpg's own cursors would leave a named statement behind a pooler.
        built = compile_now(lambda _: query, PostgresDialect, self._server.schema)
        declare = f"DECLARE pages NO SCROLL CURSOR FOR {built.sql}"
        self._wait(self._raw.fetch(declare, *built.arguments({})), LONGEST_QUERY)
        while rows := self._wait(self._raw.fetch(f"FETCH {size} FROM pages"), LONGEST_QUERY):
            yield rows
        self._wait(self._raw.execute("CLOSE pages"), LONGEST_QUERY)

    def delete(self, statements: tuple[Statement, ...], **parameters: Any) -> list[int]:
        deleting = self._fetch_safely(delete_statement(statements), parameters)
        return list(self._wait(deleting, LONGEST_QUERY).values())

    def interrupt(self) -> None:
        self._loop.interrupt()

    def close(self) -> None:
        # Closing also gives the driver a moment to cancel a statement that was interrupted.
        with suppress(*FAILURES, asyncio.CancelledError):
            self._loop.run(asyncio.wait_for(self._raw.close(), CANCEL_SECONDS))
        self._raw.terminate()
        self._loop.close()

    def _wait(self, work: Coroutine[Any, Any, T], seconds: float | None = None) -> T:
        try:
            return self._loop.run(work if seconds is None else asyncio.wait_for(work, seconds))
        except (TimeoutError, asyncio.CancelledError):
            raise self._server.unavailable("it was locked, busy or silent for too long") from None
        except FAILURES as error:
            raise self._server.unavailable(error) from error

    def _compiled(self, statement: Statement) -> Compiled:
        return compiled(statement, PostgresDialect, self._server.schema)

    async def _fetch_safely(self, statement: Statement, parameters: Mapping[str, Any]) -> Any:
        """Run a statement that gives one row, and that it does no harm to run twice."""
        try:
            return await self._plans.fetch(self._compiled(statement), parameters)
        except FAILURES as error:
            if self._raw.is_closed() or isinstance(error, asyncpg.OperatorInterventionError):
                raise self._server.unavailable(error, ConnectionLost) from error
            raise

    async def _fetch_once(self, statement: Compiled, parameters: Mapping[str, Any]) -> list[Any]:
        return await self._raw.fetch(statement.sql, *statement.arguments(parameters))


def _needed(given: Mapping[str, Any], usual: tuple[str, ...], every: Mapping[str, Any]) -> Any:
    """Either the usual parts of a statement or all of them: only two shapes are ever prepared."""
    return usual if (given.keys() & every).issubset(usual) else tuple(every)


def _committed(row: Any, head_start: float) -> Committed:
    """`head_start` is how long before the end of its turn a loser must send its next load."""
    lost, booked, added = (decode(row.get(n) or "[]") for n in ("lost", "booked", "cooldowns"))
    result = Committed({cooldown["key"]: cooldown["id"] for cooldown in added})
    waits = {turn["key"]: turn["over_in"] / 1000 - head_start for turn in booked if turn["over_in"]}
    for loser in lost:
        wait = waits.get(loser["key"], head_start)
        result.lost[loser["group"]] = max(result.lost.get(loser["group"], 0), wait)
    return result


def milliseconds(seconds: float) -> int:
    return min(max(1, int(seconds * 1000)), 2**31 - 1)
