"""How a caller is answered: through an asyncio future, or through one for a thread."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct

from ..core.requests import Request
from ..core.rules import Outcome

Answer = Outcome | Exception
"""An error is handed over like any other answer, and raised by the caller."""


class Bell:
    """Wakes one thread. A ring is kept until it is heard, and is safe even in a finalizer."""

    __slots__ = ("_lock",)

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()

    def ring(self) -> None:
        if self._lock.locked():
            with suppress(RuntimeError):  # Another thread has just rung.
                self._lock.release()

    def wait(self, seconds: float | None = None) -> None:
        self._lock.acquire(timeout=-1 if seconds is None else seconds)


class ThreadWaiter:
    """A future for one waiting thread, at a fraction of the cost of `concurrent.futures`'."""

    __slots__ = ("_answer", "_pending")

    def __init__(self) -> None:
        self._answer: Answer = None
        self._pending = threading.Lock()
        self._pending.acquire()

    def set_result(self, answer: Answer) -> None:
        self._answer = answer
        self._pending.release()

    def cancelled(self) -> bool:
        return False

    def done(self) -> bool:
        return not self._pending.locked()

    def wait(self) -> Answer:
        with self._pending:
            return self._answer


Waiter = asyncio.Future[Answer] | ThreadWaiter


class Pending(Struct, eq=False):
    request: Request
    waiter: Waiter | None = None
    """None for a person's message, which nobody waits for."""
    deadline: float = float("inf")
    answered: bool = False
    losses: int = 0
    """How many races it has lost."""


def deliver(answers: Iterable[tuple[Pending, Answer]]) -> None:
    """From any thread: give each waiter its answer, waking each event loop just once."""
    by_loop = defaultdict(list)
    for pending, answer in answers:
        waiter = pending.waiter
        if isinstance(waiter, ThreadWaiter):
            waiter.set_result(answer)
        elif waiter is not None:
            by_loop[waiter.get_loop()].append((waiter, answer))
    for loop, its_answers in by_loop.items():
        with suppress(RuntimeError):  # The loop is closed, so nobody waits any more.
            loop.call_soon_threadsafe(_set_results, its_answers)


def _set_results(answers: list[tuple[asyncio.Future[Answer], Answer]]) -> None:
    for future, answer in answers:
        if not future.done():
            future.set_result(answer)
