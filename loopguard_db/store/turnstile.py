"""Lets the processes that share a SQLite file write to it one at a time, and in turn.

SQLite's own write lock falls short twice. Before 3.51.3 it lets a checkpoint overlap another
connection's commit, which can corrupt a WAL database. And a busy process takes it again before
a waiting one wakes, so that the waiter starves.
"""

import os
import time
from pathlib import Path

from filelock import lock_descriptor, unlock_descriptor


class Turnstile:
    """Two locks: `-lock` is held while writing, and `-next` by whoever writes next.

    A writer that has just left must pass `-next` too, so it cannot overtake the one who waits.
    The operating system frees both when their holder dies.
    """

    def __init__(self, database: Path) -> None:
        self._paths = (f"{database}-next", f"{database}-lock")
        self._files: list[int] = []
        self._inside = False

    def enter(self, deadline: float) -> None:
        for path in self._paths[len(self._files) :]:
            self._files.append(os.open(path, os.O_RDONLY | os.O_CREAT, 0o666))
        queue, lock = self._files
        _take(queue, deadline, 0.001)
        try:
            _take(lock, deadline, 0.0001)
            self._inside = True
        finally:
            unlock_descriptor(queue)

    def leave(self) -> None:
        if self._inside:
            self._inside = False
            unlock_descriptor(self._files[1])

    def close(self) -> None:
        self.leave()
        while self._files:
            os.close(self._files.pop())


def _take(file: int, deadline: float, pause: float) -> None:
    # Polled, because a blocking lock call cannot be given a deadline.
    while not lock_descriptor(file, blocking=False):
        if time.monotonic() >= deadline:
            raise TimeoutError("it is locked by another process")
        time.sleep(pause)
