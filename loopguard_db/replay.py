"""Tries a config on a log of past events."""

from collections import Counter
from datetime import datetime

from .arguments import Options
from .config import ConfigSource
from .core.events import Event, Reason, Verdict
from .core.requests import Check
from .core.rules import Trip
from .core.times import EPOCH
from .engine import Engine
from .errors import PayloadError
from .guard import LoopGuard
from .observe import Observer
from .store.connection import Database


class _Tally(Observer):
    """Counts instead of logging, since whoever watches the log must not be paged for a trial."""

    def __init__(self) -> None:
        super().__init__()
        self.reasons: Counter[Reason] = Counter()
        self.trips = 0

    def screened(self, event: Event, verdict: Verdict) -> None:
        self.reasons[verdict.reason] += 1

    def judged(self, check: Check, verdict: Verdict) -> None:
        self.reasons[verdict.reason] += 1

    def tripped(self, event: Event, trip: Trip, on_scratch: bool) -> None:
        self.trips += 1


class _ReplayEngine(Engine):
    def __init__(self, database: Database, config: ConfigSource, options: Options) -> None:
        self.tally = _Tally()
        self._now: datetime = EPOCH
        options = options.model_copy(update={"clock": lambda: self._now})
        super().__init__(database, config, options, self.tally)

    def screen(self, event: Event) -> Verdict | Check:
        if event.sent_at is None:
            raise PayloadError("sent_at: Field required in a replay, where it is the clock")
        self._now = event.sent_at
        return super().screen(event)


class Replay(LoopGuard):
    """A guard on a scratch database, whose clock is the `sent_at` of the event in hand.

    `check` raises `PayloadError` for an event that has none.
    """

    engine: _ReplayEngine
    _engine_class = _ReplayEngine

    def __init__(self, config: ConfigSource = None) -> None:
        super().__init__(":memory:", config, timeout=60)

    @property
    def reasons(self) -> Counter[Reason]:
        """How many verdicts have had each reason."""
        return self.engine.tally.reasons

    @property
    def trips(self) -> int:
        """How many events have tripped a budget."""
        return self.engine.tally.trips
