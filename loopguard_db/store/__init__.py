"""Everything that touches the database."""

import asyncio
import atexit
import ctypes
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from weakref import WeakSet

from ..errors import SchemaError
from . import schema
from .batching import Batcher, connected
from .link import Database, Link
from .pruning import Pruner
from .requests import Notes
from .tables import REVISIONS

OPEN_TIMEOUT = 10.0
"""Seconds allowed for connecting, where no check's own timeout applies."""


class Store:
    """A guard's database, and its connections: one for each event loop that checks."""

    def __init__(
        self, database: Database, migrate: bool | None, timeout: float, retention_ms: int
    ) -> None:
        self.database = database
        self.timeout = timeout
        self.retention_ms = retention_ms
        self.logs_trips = True
        self.notes = Notes()
        self.pruner = Pruner()
        self._migrate = database.embedded if migrate is None else migrate
        self._batchers: dict[asyncio.AbstractEventLoop, Batcher] = {}
        _stores.add(self)

    def batcher(self, loop: asyncio.AbstractEventLoop) -> Batcher:
        batcher = self._batchers.get(loop)
        if batcher is None:
            for closed in [other for other in list(self._batchers) if other.is_closed()]:
                if orphan := self._batchers.pop(closed, None):
                    orphan.abandon()
            batcher = self._batchers.setdefault(loop, Batcher(self, loop))
        return batcher

    async def open(self) -> None:
        await self.batcher(asyncio.get_running_loop()).open(max(OPEN_TIMEOUT, self.timeout))

    async def close(self) -> None:
        """Calls that come in the meantime get a new batcher, so they cannot keep this waiting."""
        loop = asyncio.get_running_loop()
        self.batcher(loop)  # Even if this loop never checked, it must write the notes.
        batchers, self._batchers = self._batchers, {}
        for batcher in batchers.values():
            if batcher.loop is loop:
                await batcher.close()
            elif batcher.loop.is_running():
                closing = asyncio.run_coroutine_threadsafe(batcher.close(), batcher.loop)
                await asyncio.wait([asyncio.wrap_future(closing)], timeout=2 * self.timeout)
            else:
                batcher.close_soon()

    def close_soon(self) -> None:
        """For a guard that was dropped without being closed."""
        for batcher in list(self._batchers.values()):
            batcher.close_soon()

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Link]:
        """A connection of its own, so that a report or a prune never holds up a check."""
        link = await self.connect(time.monotonic() + max(OPEN_TIMEOUT, self.timeout))
        try:
            yield link
        finally:
            await link.close()

    async def connect(
        self, deadline: float, migrating: Callable[[], AbstractContextManager[None]] = nullcontext
    ) -> Link:
        """Connect to a schema that is up to date, migrating it first if that is allowed."""
        try:
            return await self._connect_verified(deadline)
        except _Behind as behind:
            if not self._migrate:
                raise SchemaError(*behind.args) from None
        with migrating():
            await asyncio.to_thread(schema.upgrade, self.database)
            return await self._connect_verified(time.monotonic() + OPEN_TIMEOUT)

    async def _connect_verified(self, deadline: float) -> Link:
        remedy = "Run `loopguard-db migrate` on it, or `alembic upgrade head` in a clone."
        link = await self.database.connect(deadline, self.timeout)
        if link is None:
            raise _Behind(f"There is no database at {self.database}. {remedy}")
        try:
            revision = await link.transact(lambda link: link.revision(), None, deadline)
            schema.refuse_newer(self.database, revision)
            if revision != REVISIONS[-1]:
                state = "has no loopguard schema" if revision is None else "has an older schema"
                raise _Behind(f"{self.database} {state}. {remedy}")
        except BaseException:
            await link.close()
            raise
        return link


class _Behind(SchemaError):
    """A migration would put it right."""


_stores: WeakSet[Store] = WeakSet()


def never_finalize(thing: object) -> None:
    """Keep an object alive through the interpreter's shutdown, so that no `__del__` runs."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


def _disown() -> None:
    # In a forked child, a finalizer would hang up the parent's connection and unhook it from the
    # parent's event loop. At exit, it would only complain about a loop that is gone.
    never_finalize([*connected, *(store._batchers for store in list(_stores))])
    connected.clear()
    for store in list(_stores):
        store._batchers, store.notes = {}, Notes()


atexit.register(_disown)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
