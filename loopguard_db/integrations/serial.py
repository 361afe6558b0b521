"""For SDKs that hand over one message at a time, so that a slow check holds up those behind it.

In an outage each check of a bot's message waits out its timeout, and a person's message would wait
for them all. So after one such wait, bots' messages step out of the line: they are checked and
handled in the background.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..core.events import Event, Reason, Verdict
from ..errors import LoopGuardError
from ..observe import log
from .hook import Guard, Hook, OnTrip, Reading, finish, is_person, refuses

_NO_WAIT = 0.05
"""Seconds within which a failure, such as a refused connection, has held nobody up."""


class SerialHook(Hook):
    """Checks a message, and calls `handler(verdict=...)` unless it is refused."""

    def __init__(self, guard: Guard, on_trip: OnTrip | None) -> None:
        super().__init__(guard, on_trip)
        self._outage_until = 0.0
        self._error: LoopGuardError | None = None
        self._background: set[asyncio.Task[None]] = set()

    async def deliver(self, event: Reading, handler: Callable[..., Any]) -> Any:
        """A check that raises is logged, and its message is skipped."""
        if self._would_wait(event):
            return self._deliver_in_background(event, handler)
        return await self._deliver(event, handler)

    def deliver_blocking(self, event: Reading, handler: Callable[..., Any]) -> Any:
        """A check's error is raised, so that the platform sends the message again."""
        # With no event loop to block, the SDK has a thread for each message.
        if self._would_wait(event) and _in_event_loop():
            if self._error:
                raise type(self._error)(*self._error.args)
            return self._deliver_in_background(event, handler)
        started = time.monotonic()
        try:
            verdict = self.check_blocking(event)
        except LoopGuardError as error:
            self._note_failure(started, error)
            raise
        with self._handling(verdict, started):
            return None if refuses(verdict) else handler(verdict=verdict)

    async def _deliver(self, event: Reading, handler: Callable[..., Any]) -> Any:
        started = time.monotonic()
        try:
            verdict = await self.check(event)
        except LoopGuardError as error:
            self._note_failure(started, error)
            log.error("Skipping a bot's message, which could not be checked. %s", error)
            return None
        with self._handling(verdict, started):
            return None if refuses(verdict) else await finish(handler(verdict=verdict))

    def _deliver_in_background(self, event: Reading, handler: Callable[..., Any]) -> None:
        async def deliver() -> None:
            try:
                await self._deliver(event, handler)
            except Exception:
                log.exception("A handler failed on a bot's message that an outage had delayed.")

        task = asyncio.create_task(deliver())
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    def _would_wait(self, event: Reading) -> bool:
        if not isinstance(event, Event) or time.monotonic() >= self._outage_until:
            return False
        return not is_person(event, self.policy(event))

    def _note_failure(self, started: float, error: LoopGuardError | None = None) -> None:
        """Expect the outage to last as long again as this check waited."""
        now = time.monotonic()
        if now - started > _NO_WAIT:
            self._outage_until, self._error = now + (now - started), error

    @contextmanager
    def _handling(self, verdict: Verdict | None, check_started: float) -> Iterator[None]:
        """Time in a handler does not count towards an outage's end, as the line stands still."""
        if verdict is not None and verdict.reason is Reason.STORE_UNAVAILABLE:
            self._note_failure(check_started)
        started = time.monotonic()
        left = self._outage_until - started
        try:
            yield
        finally:
            if left > 0:
                self._outage_until = max(self._outage_until, time.monotonic() + left)


def _in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
