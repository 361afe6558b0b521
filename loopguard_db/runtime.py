"""The one place that knows how threads and event loops are started, and about forks and exit.

Each guard does its database work in a thread of its own, as plain blocking code. So it does not
matter how many event loops the host has, how long they live, or whether one of them is blocked.
"""

import asyncio
import atexit
import os
import selectors
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, TypeVar
from weakref import WeakSet

T = TypeVar("T")

POLL_SECONDS = 0.5


def start_thread(name: str, work: Callable[[], object]) -> threading.Thread:
    """Start a daemon thread, so that a guard that was never closed cannot hang the exit.

    What only such a thread refers to is never finalized at exit or in a forked child. That is how
    a child is kept from hanging up its parent's connection.
    """
    thread = threading.Thread(target=work, name=f"loopguard {name}", daemon=True)
    thread.start()
    return thread


def in_thread(work: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

    start_thread("call", run)
    return future


class _Running(NamedTuple):
    """The event loop that a thread is running, and the task that it is in. Either may be None."""

    loop: asyncio.AbstractEventLoop | None = None
    task: asyncio.Task[Any] | None = None


def _switch_to(new: _Running) -> _Running:
    """Tell asyncio what this thread runs from now on, and give what it ran before."""
    loop = asyncio._get_running_loop()
    task = asyncio.current_task(loop) if loop else None
    if loop and task:
        asyncio._leave_task(loop, task)
    asyncio._set_running_loop(new.loop)
    if new.loop and new.task:
        asyncio._enter_task(new.loop, new.task)
    return _Running(loop, task)


class Loop:
    """A private event loop, through which blocking code calls an asyncio driver.

    asyncio allows a thread one running loop and one running task. But `copy` reads through one of
    these from within another, and under gevent and eventlet all threads are really one. So this
    sets aside whatever was running, and puts it back whenever it waits.
    """

    def __init__(self) -> None:
        selector = selectors.DefaultSelector()
        self._select = selector.select
        selector.select = self._wait  # type: ignore[method-assign]
        self._loop = asyncio.SelectorEventLoop(selector)
        self._other = _Running()
        self._task: asyncio.Task[Any] | None = None

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        self._other = _switch_to(_Running())
        try:
            self._task = task = self._loop.create_task(coroutine)
            return self._loop.run_until_complete(task)
        finally:
            _switch_to(self._other)

    def interrupt(self) -> None:
        """From any thread: have the `run` that is under way raise `CancelledError`."""
        if self._task and not self._task.done():
            with suppress(RuntimeError):  # It has just finished, and the loop is closed.
                self._loop.call_soon_threadsafe(self._task.cancel)

    def close(self) -> None:
        with suppress(asyncio.CancelledError):
            self.run(_cancel_other_tasks())
        self._loop.close()

    def _wait(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        ours = _switch_to(self._other)
        try:
            return self._select(timeout)
        finally:
            self._other = _switch_to(ours)


async def _cancel_other_tasks() -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)


class Resident(Protocol):
    """Something that lives as long as its process, and must hear what happens to that."""

    def poll(self) -> None:
        """Called twice a second, if asked for."""

    def forked(self) -> None:
        """Called in a new child process, where none of the parent's threads exist."""

    def close(self) -> None:
        """Called at exit."""


class OpenFile(Protocol):
    def hang_up(self) -> None:
        """Wait until the file is not in use, and close it until it is needed again."""


_residents: WeakSet[Resident] = WeakSet()
_polled: WeakSet[Resident] = WeakSet()
_poller: threading.Thread | None = None
_open_files: WeakSet[OpenFile] = WeakSet()
_lock = threading.RLock()
"""Guards the names above, and is held across a fork."""

migration_lock = threading.Lock()
"""Alembic keeps its context in module globals, so even separate databases must take turns."""


def register(resident: Resident, *, polled: bool) -> None:
    """Tell `resident` of forks and of the exit, for as long as something else refers to it."""
    global _poller
    with _lock:
        _residents.add(resident)
        if polled:
            _polled.add(resident)
            _poller = _poller or start_thread("config", _poll)


def start_using(file: OpenFile, in_use: "threading.Lock") -> None:
    """Take the lock that marks `file` as in use. It will be asked to hang up before any later fork.

    SQLite tracks its file locks in process memory, and a child inherits that record without the
    locks. Even a new connection there could corrupt the file, so none may be open at a fork.
    """
    with _lock:
        _open_files.add(file)
        in_use.acquire()


def _poll() -> None:
    global _poller
    while True:
        time.sleep(POLL_SECONDS)
        with _lock:
            residents = list(_polled)
            if not residents:
                _poller = None
                return
        while residents:
            residents.pop().poll()


def _before_fork() -> None:
    migration_lock.acquire()
    _lock.acquire()
    for file in list(_open_files):
        file.hang_up()


def _after_fork() -> None:
    _lock.release()
    migration_lock.release()


def _in_child() -> None:
    global _poller
    _after_fork()
    for resident in list(_residents):
        resident.forked()
    _poller = start_thread("config", _poll) if _polled else None


@atexit.register
def _at_exit() -> None:
    for resident in list(_residents):
        resident.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
