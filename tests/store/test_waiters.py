"""Threads wake one another with their verdicts."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from loopguard_db import Reason, Verdict
from loopguard_db.store.waiters import ThreadWaiter, answer


@pytest.mark.parametrize("interrupted", [(), (0,), (0, 1), (3,), (6, 7)])
def test_a_thread_that_stopped_waiting_keeps_no_other_from_its_verdict(interrupted):
    waiters = [ThreadWaiter() for _ in range(8)]
    verdicts = [Verdict(allowed=True, reason=Reason.WITHIN_BUDGET, remaining=n) for n in range(8)]
    with ThreadPoolExecutor(8) as threads:
        waits = {n: threads.submit(waiters[n].wait) for n in range(8) if n not in interrupted}
        answer(zip(waiters, verdicts, strict=True))
        try:
            assert all(wait.result(timeout=5) is verdicts[n] for n, wait in waits.items())
        finally:
            for waiter in waiters:
                waiter.wake()
