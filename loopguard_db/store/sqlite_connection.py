"""aiosqlite connections that are safe at exit and across forks."""

import os
import sqlite3
import threading
from collections.abc import Awaitable, Callable
from typing import TypeVar
from weakref import WeakSet

import aiosqlite

T = TypeVar("T")


class Connection(aiosqlite.Connection):
    def __init__(self, dial: Callable[[], sqlite3.Connection]) -> None:
        super().__init__(dial, iter_chunk_size=64)
        self._thread.daemon = True  # Or an unclosed guard would hang the interpreter at exit.

    def stop(self) -> None:
        """Unlike aiosqlite's, this leaves the thread no later call to a loop that may be closed."""
        self._running = False
        self._tx.put_nowait((None, lambda: aiosqlite.core._STOP_RUNNING_SENTINEL))
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()
        if self._connection is not None:
            self._connection.close()
        self._connection = None


class ForkSafeConnection(Connection):
    """Hangs up before the process forks, and dials again on the next visit.

    SQLite tracks its file locks in process memory, and a child inherits that record without the
    locks. Even a new connection there could corrupt the file, so none may be open at a fork.
    """

    def __init__(
        self, dial: Callable[[], sqlite3.Connection], on_hang_up: Callable[[], None]
    ) -> None:
        super().__init__(lambda: self._inside(lambda raw: raw))
        self._dial = dial
        self._on_hang_up = on_hang_up
        self._raw: sqlite3.Connection | None = None
        self._busy = threading.Lock()

    def visit(self, work: Callable[[sqlite3.Connection], T]) -> Awaitable[T]:
        """Run a whole transaction in the connection's thread.

        That saves thread switches, and the write lock is never held while the gateway's event
        loop is busy with something else.
        """
        return self._execute(self._inside, work)  # type: ignore[no-untyped-call]

    async def close(self) -> None:
        try:
            # In the thread, since closing may checkpoint, which is slow.
            await self._execute(self._hang_up)  # type: ignore[no-untyped-call]
        finally:
            self.stop()

    def stop(self) -> None:
        super().stop()
        self._hang_up()

    def _inside(self, work: Callable[[sqlite3.Connection], T]) -> T:
        with _forking:
            self._busy.acquire()
            if self._raw is None:
                _dialled.add(self)
        try:
            self._raw = self._raw or self._dial()
            return work(self._raw)
        finally:
            self._busy.release()

    def _hang_up(self) -> None:
        with self._busy:
            raw, self._raw = self._raw, None
            if raw is not None:
                raw.close()
            self._on_hang_up()


_dialled: WeakSet[ForkSafeConnection] = WeakSet()
_forking = threading.Lock()


def _hang_up_all() -> None:
    _forking.acquire()
    for connection in list(_dialled):
        connection._hang_up()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_hang_up_all, after_in_parent=_forking.release, after_in_child=_forking.release
    )
