"""How a caller is answered: through an asyncio future, or through one for a thread."""

import asyncio
import threading
from collections.abc import Sequence

from ..events import Verdict


class ThreadWaiter:
    """A future for one waiting thread, at a fraction of the cost of `concurrent.futures`'."""

    __slots__ = ("_outcome", "_unanswered", "asleep")

    def __init__(self) -> None:
        self._outcome: Verdict | BaseException | None = None
        self._unanswered, self.asleep = threading.Lock(), threading.Lock()
        self._unanswered.acquire()
        self.asleep.acquire()

    def done(self) -> bool:
        return self._outcome is not None

    def set_result(self, outcome: Verdict | BaseException, /) -> None:
        self._outcome = outcome
        self._unanswered.release()

    set_exception = set_result

    def wait(self) -> Verdict:
        self._unanswered.acquire()
        self.asleep.release()
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        assert self._outcome is not None
        return self._outcome


Waiter = asyncio.Future[Verdict] | ThreadWaiter


async def let_run(answered: Sequence[Waiter]) -> None:
    """Give the callers just answered a turn before the next batch is taken.

    Those who check again at once then join it. Otherwise busy callers fall into two groups that
    alternate, and pay for twice the commits.
    """
    for waiter in reversed(answered):
        if isinstance(waiter, asyncio.Future):
            await asyncio.sleep(0)
            return
        if not waiter.asleep.acquire(timeout=0.002):
            return
