"""How a caller is answered: through an asyncio future, or through one for a thread."""

import asyncio
import threading
from collections.abc import Iterable
from queue import SimpleQueue

from ..core.events import Verdict

_AT_ONCE = 2


class ThreadWaiter:
    """A future for one waiting thread, at a fraction of the cost of `concurrent.futures`'."""

    __slots__ = ("_bell", "asleep", "next", "outcome")

    def __init__(self) -> None:
        self.outcome: Verdict | BaseException | None = None
        self.next: ThreadWaiter | None = None
        self.asleep = threading.Lock()
        self.asleep.acquire()
        self._bell: SimpleQueue[None] = SimpleQueue()

    def done(self) -> bool:
        return self.outcome is not None

    def set_exception(self, error: BaseException, /) -> None:
        self.outcome = error
        self.wake()

    def wake(self) -> None:
        self._bell.put(None)

    def wait(self) -> Verdict:
        self._bell.get()
        if self.next:
            self.next.wake()
        self.asleep.release()
        if isinstance(self.outcome, BaseException):
            raise self.outcome
        assert self.outcome is not None
        return self.outcome


Waiter = asyncio.Future[Verdict] | ThreadWaiter


def answer(verdicts: Iterable[tuple[Waiter, Verdict]]) -> None:
    """Give each caller that still waits its verdict."""
    threads = []
    for waiter, verdict in verdicts:
        if waiter.done():
            continue
        if isinstance(waiter, ThreadWaiter):
            waiter.outcome = verdict
            threads.append(waiter)
        else:
            waiter.set_result(verdict)
    if threads:
        _relay(threads)


def _relay(threads: list[ThreadWaiter]) -> None:
    """Let each thread wake another. Woken all at once, they would only queue for the GIL."""
    for thread, following in zip(threads, threads[_AT_ONCE:], strict=False):
        thread.next = following
    for thread in threads[:_AT_ONCE]:
        thread.wake()
    # One that is slow, or was interrupted, must not keep the rest waiting.
    if not all(last.asleep.acquire(timeout=0.002) for last in threads[-_AT_ONCE:]):
        for thread in threads:
            thread.wake()
