"""`on_error="fallback"`: judges on a scratch database for as long as the real one is away."""

import threading
import time
from dataclasses import replace

from .. import runtime
from ..core.requests import Charge, Check, Person, Touch
from ..errors import StoreUnavailable
from ..store.urls import locate
from .connector import Settings
from .waiters import Pending, ThreadWaiter, Waiter
from .worker import Worker

RETRY_EVERY = 0.5


class Fallback:
    """The scratch database is made at the first outage, and lasts as long as the guard."""

    def __init__(self, settings: Settings) -> None:
        self.outage: StoreUnavailable | None = None
        """Why checks are going to the scratch database, while they are."""
        self._settings = settings
        self._lock = threading.Lock()
        self._scratch: Worker | None = None

    def divert(self, failed: Worker, pending: Pending, error: Exception) -> bool:
        """Take over a request that the store failed, and the later ones until it is back."""
        request, waiter = pending.request, pending.waiter
        if not (isinstance(error, StoreUnavailable) and isinstance(request, Check | Charge)):
            return False
        assert waiter is not None
        with self._lock:
            if self._scratch is None:
                try:
                    scratch = locate(":memory:")
                except OSError:
                    return False
                self._scratch = Worker(replace(self._settings, database=scratch, migrate=True))
            if self.outage is None:
                runtime.start_thread("retries", lambda: self._wait_for_store(failed, request.clock))
            self.outage = error
        self._scratch.submit(request, waiter)
        return True

    def submit(self, request: Check | Charge, waiter: Waiter) -> bool:
        """Take a request if there is an outage, and say whether it did."""
        if self.outage is None or self._scratch is None:
            return False
        self._scratch.submit(request, waiter)
        return True

    def submit_person(self, person: Person) -> None:
        # Between outages too, or the next one would find budgets that nobody had restarted.
        if self._scratch:
            self._scratch.submit_person(person)

    def retire(self) -> None:
        if self._scratch:
            self._scratch.retire()

    def _wait_for_store(self, store: Worker, clock: int | None) -> None:
        down = True
        while down:
            time.sleep(RETRY_EVERY)
            if store.retired:
                break
            store.submit(Touch(clock), waiter := ThreadWaiter())
            down = isinstance(waiter.wait(), StoreUnavailable)
        with self._lock:
            self.outage = None
