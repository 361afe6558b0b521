"""The state that the rule works on: budgets with their sliding windows, and cooldowns."""

from bisect import bisect_left, bisect_right, insort
from dataclasses import dataclass, field

from .core.events import Reason
from .core.policy import Limit
from .core.times import FOREVER

Place = tuple[int, int]
"""Where an admitted event stands in a budget: its lane and its ordinal."""


@dataclass(slots=True, eq=False)
class Cooldown:
    """A suppression of any kind: a pair's cooldown, an unattended one or a hold."""

    reason: Reason
    ends_ms: int
    id: int | None = None
    """None until it is stored."""
    limit: Limit | None = None
    """What a cooldown that has just begun was tripped by."""
    round: int | None = None
    """The round in which a cooldown that has just begun leaves its budget."""


@dataclass(slots=True, eq=False)
class Budget:
    """The events that count against one pair or one receiver, as far as a batch needs them.

    A *round* is the stretch since the budget last restarted. Within it, events that arrive in
    order are numbered, so that the store counts a window by subtracting two ordinals however
    large the budget is. They are in the *lane* that has the round's number. A late event cannot
    be numbered without renumbering those after it, so it goes to the lane with the opposite sign.
    """

    round: int
    cooldown: Cooldown | None = None
    """The latest one, unless it was released. It may be over."""
    in_order_from: int = -FOREVER
    """An event before this time is late."""
    newest_ordinal: int = 0
    times: list[int] = field(default_factory=list)
    """Sorted: the events known one by one, such as those that this batch has admitted."""
    times_only: bool = False
    """Whether `times` has every event that matters, so that the store's counts do not apply."""

    def count(self, at: int, window_seconds: int, numbered: int) -> int:
        """How many events the fullest window that includes the moment `at` holds.

        `numbered` is the store's count of the numbered events in the window that ends there.
        """
        times = self.times
        if at < self.in_order_from:
            return _fullest(times, at, window_seconds * 1000)
        known = len(times) - bisect_right(times, at - window_seconds * 1000) if times else 0
        return known if self.times_only else known + numbered

    def add(self, at: int) -> Place:
        insort(self.times, at)
        if at < self.in_order_from:
            return -self.round, 0
        self.in_order_from = at
        self.newest_ordinal += 1
        return self.round, self.newest_ordinal

    def restart(self) -> None:
        self.round += 1
        self.in_order_from, self.newest_ordinal = -FOREVER, 0
        self.times, self.times_only = [], True


def _fullest(times: list[int], at: int, window: int) -> int:
    """The most of these sorted times that any one window round the moment `at` holds."""
    most = bisect_left(times, at + window) - bisect_left(times, at)
    first = bisect_right(times, at - window)
    while first + most < len(times) and times[first] <= at:
        if times[first + most] - times[first] < window:
            most = bisect_left(times, times[first] + window) - first
        else:  # Skip every start that is too early to reach one more event.
            first = bisect_right(times, times[first + most] - window)
    return most
