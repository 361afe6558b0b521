"""What all hooks share: checking an event, alerting on a trip, and passing the verdict on."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, TypeVar

from ..blocking import BlockingLoopGuard
from ..channels import Channel, Options
from ..core.events import Event, Verdict
from ..errors import ConfigError, LoopGuardError
from ..guard import LoopGuard
from ..logs import log

C = TypeVar("C", bound=Channel)
Guard = LoopGuard | BlockingLoopGuard
OnTrip = Callable[[Event, Verdict], object]


class MissingExtra(LoopGuardError, ImportError):
    """A hook's SDK is not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"This hook needs the module {error.name}. Install the extra loopguard-db[{extra}]."
        ) from error


class Hook:
    """Checks events for an SDK. Either kind of guard serves either kind of handler."""

    def __init__(self, guard: Guard, on_trip: OnTrip | None) -> None:
        if not isinstance(guard, Guard):
            raise ConfigError(f"A hook takes a guard first, not a {type(guard).__name__}.")
        self.guard = guard if isinstance(guard, LoopGuard) else guard._guard
        self._blocking = BlockingLoopGuard._around(self.guard)
        self._on_trip = on_trip

    async def check(self, event: Event | None) -> Verdict | None:
        if event is None:
            return None
        verdict = await self.guard.check(event)
        if verdict.tripped and self._on_trip:
            with _logging_failure():
                await finish(self._on_trip(event, verdict))
        return verdict

    def check_blocking(self, event: Event | None) -> Verdict | None:
        if event is None:
            return None
        verdict = self._blocking.check(event)
        if verdict.tripped and self._on_trip:
            with _logging_failure():
                if inspect.isawaitable(alert := self._on_trip(event, verdict)):
                    # In a thread, since a synchronous handler may be inside its SDK's own loop.
                    with ThreadPoolExecutor(1) as thread:
                        thread.submit(asyncio.run, finish(alert)).result()
        return verdict


def adapters(kind: Callable[..., C], options: Options) -> Callable[..., C]:
    """Gives the adapter for our own ids, which an SDK knows only once messages arrive."""
    kind(user_id="0", **options)  # So that a bad option fails now, and not for every message.
    return lru_cache(maxsize=1024)(partial(kind, **options))


def refuses(verdict: Verdict | None) -> bool:
    """What is no message has no verdict, and passes."""
    return verdict is not None and not verdict.allowed


def with_verdict(handler: Callable[..., Any]) -> Callable[..., Any]:
    """The handler, made to take `verdict=` whether it has such a parameter or not."""
    if "verdict" in inspect.signature(handler).parameters:
        return handler
    return lambda *args, verdict, **kwargs: handler(*args, **kwargs)


async def finish(result: Awaitable[Any] | object) -> Any:
    return await result if inspect.isawaitable(result) else result


@contextmanager
def _logging_failure() -> Iterator[None]:
    try:
        yield
    except Exception:
        log.exception("on_trip failed. The verdict stands.")
