"""The time that counts toward a timeout."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

TICK = 0.05
_LONGEST_STEP = 3 * TICK


class Stopwatch:
    """Runs only while something ticks it on time.

    If the whole process stalls, whether it was suspended or a thread kept the GIL, the ticks stop
    too. That time was not the database's, and must not look like an outage.
    """

    def __init__(self) -> None:
        self._last_tick = (0.0, time.monotonic())
        self._step = _LONGEST_STEP

    def now(self) -> float:
        elapsed, at = self._last_tick
        since = time.monotonic() - at
        return elapsed + (since if since < self._step else self._step)

    def tick(self) -> None:
        self._last_tick = self.now(), time.monotonic()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._step = 0.0
        try:
            yield
        finally:
            self.tick()
            self._step = _LONGEST_STEP
