"""The guard for code without an event loop. guard.py is the same with `await`."""

from collections.abc import Callable
from decimal import Decimal
from functools import wraps
from typing import Concatenate, ParamSpec, Self, TypeVar

from .base import BaseGuard
from .config import ConfigSource
from .core.events import Event, Verdict
from .engine.operations import Operations
from .engine.waiters import ThreadWaiter

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[Operations, P], T],
) -> Callable[Concatenate["BlockingLoopGuard", P], T]:
    def call(self: "BlockingLoopGuard", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return method(Operations(self.engine), *args, **kwargs)

    wraps(method)(call)
    return call


class BlockingLoopGuard(BaseGuard):
    """`LoopGuard` without `await`. Threads may share one, and then share its commits too."""

    def __enter__(self) -> Self:
        self.engine.connected(self.engine.connect(ThreadWaiter()).wait())
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Finish the checks in flight, store who spoke, and disconnect until the next use."""
        self.engine.close()

    def check(self, event: Event) -> Verdict:
        """Judge a message, and wait until that is committed. See `LoopGuard.check`."""
        return self.engine.check_blocking(event)

    def charge(self, event: Event, amount: float | Decimal) -> bool:
        """Add what a reply cost to the event that it answered. See `LoopGuard.charge`."""
        charge = self.engine.screen_charge(event, amount)
        if charge is None:
            return False
        return self.engine.charged(self.engine.submit(charge, ThreadWaiter()).wait())

    def reload(self, config: ConfigSource = None) -> None:
        """Read the config again, or a new one. See `LoopGuard.reload`."""
        self.engine.reload(config)

    status = _blocking(Operations.status)
    history = _blocking(Operations.history)
    pairs = _blocking(Operations.pairs)
    activity = _blocking(Operations.activity)
    hold = _blocking(Operations.hold)
    release = _blocking(Operations.release)
    release_many = _blocking(Operations.release_many)
    release_all = _blocking(Operations.release_all)
    prune = _blocking(Operations.prune)
    doctor = _blocking(Operations.doctor)
