"""The guard for code without an event loop. It runs `LoopGuard` on a loop of its own."""

import atexit
from collections.abc import Callable, Coroutine
from datetime import datetime, timedelta
from functools import wraps
from os import PathLike
from typing import Any, Concatenate, Literal, ParamSpec, Self, TypeVar
from weakref import WeakSet

from .background import background
from .config import Config, ConfigSource
from .core.events import Event, Verdict
from .errors import StoreUnavailable
from .guard import LoopGuard
from .store.waiters import ThreadWaiter

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[LoopGuard, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["BlockingLoopGuard", P], T]:
    def call(self: "BlockingLoopGuard", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return background.run(method(self._guard, *args, **kwargs))

    wraps(method)(call)
    return call


class BlockingLoopGuard:
    """`LoopGuard` without `await`. Threads may share one, and then share its commits too."""

    def __init__(
        self,
        database: str | PathLike[str],
        config: ConfigSource = None,
        *,
        migrate: bool | None = None,
        timeout: float = 2.0,
        on_error: Literal["raise", "allow", "refuse"] = "raise",
        retention: timedelta = timedelta(days=7),
        clock: Callable[[], datetime] | None = None,
    ) -> None:
        self._guard = LoopGuard(
            database,
            config,
            migrate=migrate,
            timeout=timeout,
            on_error=on_error,
            retention=retention,
            clock=clock,
        )
        _guards.add(self)

    @classmethod
    def _around(cls, guard: LoopGuard) -> Self:
        self = cls.__new__(cls)
        self._guard = guard
        _guards.add(self)
        return self

    @property
    def config(self) -> Config:
        return self._guard.config

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {self._guard._store.database}>"

    def __enter__(self) -> Self:
        background.run(self._guard.__aenter__())
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def check(self, event: Event) -> Verdict:
        """Judge a message. What is decided is committed and flushed before this returns."""
        guard = self._guard
        policy, verdict = guard._screen(event)
        if verdict is not None:
            if policy.unattended and guard._note_person(event, policy):
                guard._store.batcher(background.loop()).wake_from_thread()
            return verdict
        batcher, answer = guard._store.batcher(background.loop()), ThreadWaiter()
        try:
            guard._enqueue(batcher, event, policy, answer)
            batcher.wake_from_thread()
            return answer.wait()
        except StoreUnavailable as error:
            return guard._without_store(error)

    close = _blocking(LoopGuard.close)
    status = _blocking(LoopGuard.status)
    history = _blocking(LoopGuard.history)
    pairs = _blocking(LoopGuard.pairs)
    activity = _blocking(LoopGuard.activity)
    hold = _blocking(LoopGuard.hold)
    release = _blocking(LoopGuard.release)
    prune = _blocking(LoopGuard.prune)
    doctor = _blocking(LoopGuard.doctor)


_guards: WeakSet[BlockingLoopGuard] = WeakSet()


@atexit.register
def _flush_at_exit() -> None:
    for guard in list(_guards):
        if guard._guard._store.notes:
            guard.close()
