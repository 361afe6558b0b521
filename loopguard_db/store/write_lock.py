"""Lets the processes that share a SQLite file write to it one at a time, and in turn.

SQLite's own write lock falls short twice. Before 3.51.3 it lets a checkpoint overlap another
connection's commit, which can corrupt a WAL database. And a busy process takes it again before
a waiting one wakes, so that the waiter starves.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

from filelock import lock_descriptor, unlock_descriptor


class WriteLock:
    """Two lock files: `-lock` is held while writing, and `-next` by whoever writes next.

    A writer that has just left must pass `-next` too, so it cannot overtake the one who waits.
    The operating system frees both when their holder dies.
    """

    def __init__(self, database: Path) -> None:
        self._database = database
        self._files: list[int] = []
        self._held = False

    def acquire(self, seconds: float) -> None:
        """Raises `TimeoutError` if it takes longer than that."""
        for suffix in ("next", "lock")[len(self._files) :]:
            self._files.append(
                os.open(f"{self._database}-{suffix}", os.O_RDONLY | os.O_CREAT, 0o666)
            )
            self._share(self._files[-1])
        queue, lock = self._files
        deadline = time.monotonic() + seconds
        _take(queue, deadline, 0.001)
        try:
            _take(lock, deadline, 0.0001)
            self._held = True
        finally:
            unlock_descriptor(queue)

    def release(self) -> None:
        if self._held:
            self._held = False
            unlock_descriptor(self._files[1])

    def close(self) -> None:
        self.release()
        while self._files:
            self._share(self._files[-1])  # The database may not have existed until now.
            os.close(self._files.pop())

    def _share(self, file: int) -> None:
        """Give a lock file the database's permissions, group and owner, as far as this user may."""
        with suppress(OSError, AttributeError):  # Windows has no such calls.
            database = self._database.stat()
            os.fchmod(file, database.st_mode & 0o666)
            os.fchown(file, -1, database.st_gid)
            os.fchown(file, database.st_uid, -1)


def _take(file: int, deadline: float, pause: float) -> None:
    # Polled, because a blocking lock call cannot be given a deadline.
    while not lock_descriptor(file, blocking=False):
        if time.monotonic() >= deadline:
            raise TimeoutError("it is locked by another process")
        time.sleep(pause)
