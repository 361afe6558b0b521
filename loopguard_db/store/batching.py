"""Group commit: checks that arrive while a transaction is in flight share the next one.

There is no timer to fill a batch, so a lone check waits for nobody.
"""

import asyncio
import contextvars
import time
from collections import deque
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from types import AsyncGeneratorType
from typing import TYPE_CHECKING, cast

from ..errors import LoopGuardError
from ..logs import log, log_trip
from . import ledger, pruning, statements
from .link import Link, LinkLost
from .requests import Check, Note
from .waiters import answer

if TYPE_CHECKING:
    from . import Store

MAX_BATCH = 256
MAX_WAITING = 50_000
RETRY_NOTES_AFTER = 1.0

# All that can follow the insert of a cooldown, where starting over would skip an id.
_EXPECTED = (statements.insert_events, statements.set_deliveries, *pruning.STATEMENTS)

# Keeps a batcher from the garbage collector until it has disconnected in good order.
connected: set["Batcher"] = set()


class Batcher:
    """The queue and the connection of one store on one event loop."""

    def __init__(self, store: "Store", loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._store = store
        self._link: Link | None = None
        self._queue: deque[Check] = deque()
        self._flying: list[Check] = []
        self._worker: asyncio.Task[None] | None = None
        self._reaper: asyncio.TimerHandle | None = None
        self._retry: asyncio.TimerHandle | None = None
        self._shutdown_hook: AsyncGeneratorType[None, None] | None = None
        self._awake = False
        self._migrating = False
        self._retired = False

    def enqueue(self, check: Check) -> None:
        """Safe from any thread. Call `wake` or `wake_from_thread` next."""
        if len(self._queue) >= MAX_WAITING:
            raise self._store.database.unavailable(f"{MAX_WAITING:,} checks are already waiting")
        self._queue.append(check)

    def wake(self) -> None:
        if self._worker is None or self._worker.done():
            self._worker = self.loop.create_task(self._work(), context=contextvars.Context())

    def wake_from_thread(self) -> None:
        if not self._awake:
            self._awake = True
            self.loop.call_soon_threadsafe(self.wake)

    async def open(self, timeout: float) -> None:
        if self._link is None:
            await self._connect(time.monotonic() + timeout)

    async def close(self) -> None:
        """Answer the checks that wait, make one attempt at the notes, and disconnect."""
        await self._drain()
        if self._shutdown_hook and not self._shutdown_hook.ag_running:
            await self._shutdown_hook.aclose()

    def close_soon(self) -> None:
        """Safe from any thread, and from a finalizer."""
        idle = self._retired or not (self._link or self._store.notes)
        self._retired = True
        if idle:
            return
        try:
            self.loop.call_soon_threadsafe(self.wake)
        except RuntimeError:  # The loop is closed.
            self.abandon()

    def abandon(self) -> None:
        link, self._link = self._link, None
        connected.discard(self)
        if link:
            link.abandon()

    async def _drain(self) -> None:
        self._retired = True
        self.wake()
        assert self._worker is not None
        await asyncio.wait([self._worker])

    async def _work(self) -> None:
        failed = False
        while True:
            # Lowered before the queue is read, so that a thread's check is never left behind.
            self._awake = False
            if self._queue or (self._store.notes and not failed):
                self._awake = True
                failed = not await self._run_batch()
            elif self._retired and self._link:
                await self._disconnect()
            else:
                break
        if self._retry:
            self._retry.cancel()
        if self._store.notes and not self._retired:
            self._retry = self.loop.call_later(RETRY_NOTES_AFTER, self.wake)

    async def _run_batch(self) -> bool:
        checks, notes = self._take()
        self._flying = checks
        if self._reaper is None:
            self._reap()
        try:
            await self._commit(checks, notes)
            if len(checks) > 1 or self._queue:
                # Those who check again at once then join the next batch. Otherwise busy callers
                # fall into two groups that alternate, and pay for twice the commits.
                await asyncio.sleep(0)
        except BaseException as error:
            log.debug("A batch failed: %r", error)
            self._fail(checks, error)
            await self._disconnect()
            if not isinstance(error, Exception):
                raise
            return False
        finally:
            self._flying = []
        return True

    def _take(self) -> tuple[list[Check], list[Note]]:
        """The next batch. Its notes are written first, so none may follow a check in its room."""
        checks: list[Check] = []
        notes: dict[int, Note] = {}
        attended = set()
        # A check that would time out in mid-commit is shed now, rather than counted unanswered.
        too_late = time.monotonic() + self._store.timeout / 20
        while self._queue and len(checks) < MAX_BATCH:
            check = self._queue[0]
            if check.deadline < too_late or check.waiter.done():
                self._time_out([self._queue.popleft()])
                continue
            note = check.note
            if note and not note.written and notes.get(note.key) is not note:
                if note.key in attended:
                    break
                notes[note.key] = note
            attended.add(check.people_key)
            checks.append(self._queue.popleft())
        if not self._queue:
            for note in self._store.notes.oldest(MAX_BATCH):
                if note.key not in attended:
                    notes[note.key] = note
        return checks, list(notes.values())

    async def _commit(self, checks: list[Check], notes: list[Note]) -> None:
        if not (checks or notes):
            return
        locks = {check.room_key for check in checks}
        locks.update(note.room_key for note in notes)
        work = partial(self._transaction, checks, notes)

        def deadline() -> float:
            return checks[-1].deadline if checks else time.monotonic() + self._store.timeout

        try:
            link = self._link or await self._connect(deadline())
            judged = await link.transact(work, locks, deadline())
        except LinkLost:
            await self._disconnect()
            link = await self._connect(deadline())
            judged = await link.transact(work, locks, deadline())

        self._store.notes.mark_written(notes)
        try:
            for check in judged:
                if check.decision.verdict.tripped and self._store.logs_trips:
                    log_trip(check.event, check.decision)
        finally:  # What is committed is answered, whatever a host's logging does.
            answer((check.waiter, check.decision.verdict) for check in judged)

    async def _transaction(self, checks: list[Check], notes: list[Note], link: Link) -> list[Check]:
        link.expect(_EXPECTED)
        if notes:
            await ledger.record_people(link, notes)
        if not checks:
            return []
        judged = await ledger.judge(link, checks, self._store.retention_ms)
        await self._store.pruner.step(link, checks[-1].now)
        return judged

    async def _connect(self, deadline: float) -> Link:
        if self._shutdown_hook is None:
            self._shutdown_hook = cast("AsyncGeneratorType[None, None]", self._close_with_loop())
            await anext(self._shutdown_hook)
        link = await self._store.connect(deadline, self._deadlines_paused)
        if self._link is None:
            self._link = link
            connected.add(self)
            return link
        first = self._link
        await link.close()
        return first

    async def _disconnect(self) -> None:
        link, self._link = self._link, None
        if link:
            connected.discard(self)
            await link.close()

    async def _close_with_loop(self) -> AsyncGenerator[None, None]:
        """`asyncio.run` closes open generators as it ends: the only notice of that there is."""
        try:
            yield
        finally:
            if self._link or not (self._retired and self._worker and self._worker.done()):
                await self._drain()

    @contextmanager
    def _deadlines_paused(self) -> Iterator[None]:
        self._migrating = True
        try:
            yield
        finally:
            self._migrating = False
            deadline = time.monotonic() + self._store.timeout
            for check in (*self._flying, *self._queue.copy()):
                check.deadline = deadline

    def _reap(self) -> None:
        """Time out the overdue. Checks fall due in the order that they came, so one timer does."""
        self._reaper = None
        now = time.monotonic()
        due = now + self._store.timeout
        if not self._migrating:
            self._time_out(check for check in self._flying if check.deadline <= now)
            while self._queue and self._queue[0].deadline <= now:
                self._time_out([self._queue.popleft()])
            waiting = [check.deadline for check in self._flying if check.deadline > now]
            due = min(waiting, default=self._queue[0].deadline if self._queue else due)
        if self._worker and not self._worker.done():
            self._reaper = self.loop.call_later(due - now, self._reap)

    def _time_out(self, checks: Iterable[Check]) -> None:
        store = self._store
        why = f"it was locked, busy or silent for the whole timeout of {store.timeout:g} s"
        self._fail(checks, store.database.unavailable(why))

    def _fail(self, checks: Iterable[Check], error: BaseException) -> None:
        if not isinstance(error, LoopGuardError):
            cause, error = error, self._store.database.unavailable(repr(error))
            error.__cause__ = cause
        for check in checks:
            if not check.waiter.done():
                # One each, or the callers' tracebacks would pile up on a shared exception.
                own = type(error)(*error.args)
                own.__cause__ = error.__cause__
                check.waiter.set_exception(own)
