"""Tries a config on a log of past events."""

from collections import Counter
from datetime import datetime

from .config import ConfigSource
from .core.events import Event, Reason, Verdict
from .core.times import EPOCH
from .errors import PayloadError
from .guard import LoopGuard


class Replay(LoopGuard):
    """A guard on a scratch database, whose clock is the `sent_at` of the event in hand."""

    def __init__(self, config: ConfigSource = None) -> None:
        self._now: datetime = EPOCH
        super().__init__(":memory:", config, timeout=60, clock=lambda: self._now)
        self._store.logs_trips = False  # Whoever watches the log must not be paged for a trial.
        self.reasons: Counter[Reason] = Counter()
        """How many verdicts have had each reason."""
        self.trips = 0

    async def check(self, event: Event) -> Verdict:
        if event.sent_at is None:
            raise PayloadError("sent_at: Field required in a replay, where it is the clock")
        self._now = event.sent_at
        verdict = await super().check(event)
        self.reasons[verdict.reason] += 1
        self.trips += verdict.tripped
        return verdict
