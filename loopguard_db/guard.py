"""The guard for asyncio code. blocking.py is the same without `await`."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from decimal import Decimal
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from . import runtime
from .base import BaseGuard
from .config import ConfigSource
from .core.events import Event, Verdict
from .engine import new_future
from .engine.operations import Operations

P = ParamSpec("P")
T = TypeVar("T")


async def _in_thread(work: Callable[[], T]) -> T:
    # Not asyncio.wrap_future: under gevent, it takes the thread for the loop's and never wakes it.
    loop, finished = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # The loop is closed, so nobody waits any more.
            loop.call_soon_threadsafe(finished.set)

    running = runtime.in_thread(work)
    running.add_done_callback(wake)
    await finished.wait()
    return running.result()


def _awaited(
    method: Callable[Concatenate[Operations, P], T],
) -> Callable[Concatenate["LoopGuard", P], Coroutine[Any, Any, T]]:
    async def call(self: "LoopGuard", /, *args: P.args, **kwargs: P.kwargs) -> T:
        if callable(progress := kwargs.get("progress")):  # It belongs on the caller's loop.
            kwargs["progress"] = partial(asyncio.get_running_loop().call_soon_threadsafe, progress)
        return await _in_thread(partial(method, Operations(self.engine), *args, **kwargs))

    wraps(method)(call)
    return call


class LoopGuard(BaseGuard):
    """Decides whether a bot should answer a message, and remembers that in a database.

    Use it in `async with`, or let it connect on first use and `close` it. Keep one for the life of
    the process: any number of tasks, event loops and threads may share it, and so share commits.
    """

    async def __aenter__(self) -> Self:
        self.engine.connected(await self.engine.connect(new_future()))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Finish the checks in flight, store who spoke, and disconnect until the next use."""
        await _in_thread(self.engine.start_closing().join)

    async def check(self, event: Event) -> Verdict:
        """Judge a message. What is decided is committed and flushed before this returns.

        Pass people's messages too, since they restart budgets. They are allowed at once.

        Raises:
            StoreUnavailable: The database failed or timed out, and `on_error` is "raise".
            SchemaError: The database needs migrating, or is newer than this version.
        """
        return await self.engine.check(event)

    async def charge(self, event: Event, amount: float | Decimal) -> bool:
        """Add what a reply cost to the admitted event that it answered, and say if there was one.

        That is the event with this `message_id` or, with none, the newest from this sender. The
        unit is yours. Amounts are kept to six decimals, and several charges add up.

        Raises `ConfigError` for an amount that is not a number from 0 up. Otherwise it fails as
        `check` does, and gives False where `on_error` is "allow" or "refuse".
        """
        charge = self.engine.screen_charge(event, amount)
        if charge is None:
            return False
        return self.engine.charged(await self.engine.submit(charge, new_future()))

    async def reload(self, config: ConfigSource = None) -> None:
        """Read the config again, or a new one.

        A bad one raises `ConfigError`, and changes nothing.
        """
        await _in_thread(partial(self.engine.reload, config))

    status = _awaited(Operations.status)
    history = _awaited(Operations.history)
    pairs = _awaited(Operations.pairs)
    activity = _awaited(Operations.activity)
    hold = _awaited(Operations.hold)
    release = _awaited(Operations.release)
    release_many = _awaited(Operations.release_many)
    release_all = _awaited(Operations.release_all)
    prune = _awaited(Operations.prune)
    doctor = _awaited(Operations.doctor)
