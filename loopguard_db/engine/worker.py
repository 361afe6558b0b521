"""Serves a guard's requests from one thread, on one connection, within their timeouts.

Requests that arrive while a batch is in flight share the next one, and so share its flush. No timer
waits for a batch to fill, so a lone check waits for nobody. A second thread watches the deadlines.
Neither ever runs the host's code, not even a log handler.
"""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

from .. import runtime
from ..core.requests import Connect, Person, Request
from ..errors import LoopGuardError
from ..store.connection import Connection, ConnectionLost
from ..store.pruning import Pruner
from .batch import Batch
from .connector import Connector, Settings
from .queue import MAX_WAITING, Queue
from .stopwatch import TICK, Stopwatch
from .waiters import Answer, Bell, Pending, Waiter, deliver

RETRY_PEOPLE_AFTER = 1.0


A = TypeVar("A")
Divert = Callable[["Worker", Pending, Exception], bool]
"""Is offered each request that the store failed, and says whether it will answer it instead."""


class Worker:
    """Its threads start with the first request, and end once it is retired and idle."""

    def __init__(self, settings: Settings, divert: Divert | None = None) -> None:
        self.retired = False
        self._settings = settings
        self._divert = divert
        self._lock = threading.Lock()
        self._queue = Queue(settings.timeout)
        self._flying: list[Pending] = []
        self._flying_until = 0.0
        self._thread: threading.Thread | None = None
        self._work_bell, self._watch_bell = Bell(), Bell()
        self._stopwatch = Stopwatch()
        # Only the serving thread uses these.
        self._connector = Connector(settings, self._stopwatch)
        self._pruner = Pruner()
        self._people_wait_until = 0.0
        self._batch_seconds = 0.0
        self._callers = 0
        """How many requests were under way when the last batch was answered."""

    def submit(self, request: Request, waiter: Waiter, seconds: float = 0) -> None:
        """Have `waiter` answered within the timeout, or within `seconds` if that is longer."""
        deadline = self._stopwatch.now() + max(seconds, self._settings.timeout)
        pending = Pending(request, waiter, deadline)
        with self._lock:
            if len(self._queue.waiting) < MAX_WAITING:
                self._queue.add(pending)
                return self._wake()
        why = f"{MAX_WAITING:,} checks are already waiting"
        return self._fail([pending], self._settings.database.unavailable(why))

    def submit_person(self, person: Person) -> None:
        with self._lock:
            self._queue.add_person(person)
            self._wake()

    def retire(self) -> None:
        """Have it answer what waits, make one attempt to store who spoke, and disconnect."""
        self.retired = True
        self._people_wait_until = 0.0
        self._work_bell.ring()

    def join(self) -> None:
        """After `retire`: wait for that, but not for a database that keeps everyone waiting."""
        give_up = self._stopwatch.now() + 2 * self._settings.timeout + 1
        thread = self._thread
        while thread and thread.is_alive() and self._stopwatch.now() < give_up:
            self._stopwatch.tick()
            thread.join(TICK)

    def _wake(self) -> None:
        if self._thread is None:
            self._thread = thread = runtime.start_thread("checks", self._serve)
            runtime.start_thread("deadlines", lambda: self._watch(thread))
        self._work_bell.ring()

    def _serve(self) -> None:
        while batch := self._next_batch():
            self._watch_bell.ring()
            started = time.monotonic()
            try:
                self._run(batch)
            except Exception as error:
                self._fail(batch, error)
                with self._lock:
                    self._queue.keep_people(batch)
                self._people_wait_until = started + RETRY_PEOPLE_AFTER
                self._connector.disconnect()
            self._flying = []
        self._watch_bell.ring()

    def _next_batch(self) -> list[Pending]:
        """Wait for something to do. Gives nothing once the thread should end."""
        while True:
            self._let_callers_return()
            with self._lock:
                rest = self._people_wait_until - time.monotonic()
                turn = self._queue.next_turn()
                # A batch that started just before a turn would make its owner miss it.
                if not (turn and turn < self._batch_seconds):
                    self._flying = self._queue.take(with_people=rest <= 0)
                    self._flying_until = self._stopwatch.now() + self._settings.timeout
                    if self._flying:
                        return self._flying
                    turn = self._queue.next_turn()
                finished = self.retired and turn is None and not self._queue.waiting
                if finished and self._connector.connection is None:
                    self._thread = None
                    return []
                pause = 0 if self._queue.waiting and turn is None else turn
                if pause is None and self._queue.has_people:
                    pause = max(rest, 0)
            if finished:
                self._connector.disconnect()
            else:
                self._work_bell.wait(pause)

    def _let_callers_return(self) -> None:
        """Give up the GIL for as long as that brings in more of those who were just answered.

        Threads come back one at a time, and would otherwise split into small batches. Waiting for
        longer than a batch takes would gain nothing.
        """
        seen, give_up = 0, time.monotonic() + self._batch_seconds
        while seen < len(self._queue.waiting) < self._callers and time.monotonic() < give_up:
            seen = len(self._queue.waiting)
            time.sleep(0)

    def _run(self, batch: list[Pending]) -> None:
        if self._connector.connection is None and self._pointless(batch):
            return
        try:
            self._run_connected(batch)
        except ConnectionLost:
            self._connector.disconnect()
            self._run_connected(batch)

    def _pointless(self, batch: list[Pending]) -> bool:
        """Where there is no database yet, no bot has been counted, so people change nothing."""
        idle = all(isinstance(p.request, Person) and not p.request.policy.unattended for p in batch)
        return idle and not self._settings.database.exists()

    def _run_connected(self, batch: list[Pending]) -> None:
        connection = self._connected(batch)
        # A check that would time out in mid-commit fails now, rather than be counted unanswered.
        too_late = self._stopwatch.now() + self._settings.timeout / 20
        self._time_out([pending for pending in batch if pending.deadline < too_late])
        if not (batch := [pending for pending in batch if not pending.answered]):
            return
        self._pruner.step(connection, batch[0].request.clock, int(time.monotonic() * 1000))

        started = time.monotonic()
        result = Batch(batch, self._settings.retention_ms, self._seconds_until).run(connection)
        self._batch_seconds = min(time.monotonic() - started, self._settings.timeout / 10)
        self._callers = len(batch) + len(self._queue.waiting)
        deliver(self._claim(result.stored))
        if result.lost:
            with self._lock:
                self._queue.retry(result.lost)

    def _seconds_until(self, deadline: float) -> float:
        return min(deadline - self._stopwatch.now(), self._settings.timeout)

    def _connected(self, batch: list[Pending]) -> Connection:
        opening = [(pending, None) for pending in batch if isinstance(pending.request, Connect)]
        if self._connector.connection is None:
            connection = self._connector.connect(patiently=bool(opening))
            # The time spent connecting must not make the watcher interrupt the new connection.
            self._flying_until = self._stopwatch.now() + self._settings.timeout
            self._connector.connection = connection
        if opening:
            deliver(self._claim(opening))
        return self._connector.connection

    def _watch(self, serving: threading.Thread) -> None:
        """Time out the overdue, and give up on a batch that nobody waits for any more."""
        while self._thread is serving:
            self._stopwatch.tick()
            now, connection = self._stopwatch.now(), self._connector.connection
            with self._lock:
                flying, stuck = self._flying, now >= self._flying_until
                everyone = [*flying, *self._queue.waiting]
            self._time_out([pending for pending in everyone if pending.deadline <= now])
            if connection and stuck and flying and flying is self._flying:
                connection.interrupt()
            if not everyone:
                self._watch_bell.wait()
                self._stopwatch.tick()
            soonest = min((p.deadline for p in everyone if p.deadline > now), default=now + TICK)
            time.sleep(min(TICK, max(soonest - now, TICK / 10)))

    def _time_out(self, late: list[Pending]) -> None:
        if late := [pending for pending in late if not pending.answered]:
            timeout = self._settings.timeout
            why = f"it was locked, busy or silent for the whole timeout of {timeout:g} s"
            self._fail(late, self._settings.database.unavailable(why))

    def _fail(self, batch: list[Pending], error: Exception) -> None:
        if not isinstance(error, LoopGuardError):
            cause, error = error, self._settings.database.unavailable(repr(error))
            error.__cause__ = cause
        answers: list[tuple[Pending, Answer]] = []
        for pending, _ in self._claim([(pending, None) for pending in batch]):
            # One each, or the callers' tracebacks would pile up on a shared exception.
            own = type(error)(*error.args)
            own.__cause__ = error.__cause__
            if not (self._divert and self._divert(self, pending, own)):
                answers.append((pending, own))
        deliver(answers)

    def _claim(self, answers: list[tuple[Pending, A]]) -> list[tuple[Pending, A]]:
        """Keep those that nobody has answered yet, since a verdict may race with its timeout."""
        with self._lock:
            claimed = [answer for answer in answers if answer[0].waiter and not answer[0].answered]
            for pending, _ in claimed:
                pending.answered = True
        return claimed
