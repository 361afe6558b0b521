"""A draft that is never committed, so that the rule can run for any length of time in memory."""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict

from ..core.changes import CooldownRow, EventRow
from ..core.draft import Draft
from ..core.keys import Ids, Keys
from ..core.state import MessageName, Since, State, Value


class MemoryDraft(Draft):
    """Keeps what the budgets look at, changes it in place, and forgets it when it has expired.

    It keeps no suppression rows, no holds and no message ids.
    """

    def __init__(self) -> None:
        super().__init__(State(now=0), retention_ms=0)
        self.charged: EventRow | None = None
        """The event that the next charge is for."""
        self._expiries: dict[int, int] = {}
        self._pairs: dict[int, _Times] = {}
        self._counted: dict[int, _Times] = defaultdict(_Times)
        self._costs: dict[int, _Costs] = defaultdict(_Costs)
        self._admitted: dict[tuple[int, str, str], _Times] = {}
        self._streak_rows: dict[tuple[int, str, str], int] = {}

    def forget_expired(self, now: int) -> None:
        for key in [key for key, expires in self._expiries.items() if expires <= now]:
            del self.values[key], self._expiries[key]
        for lists in (self._pairs, self._counted, self._costs):
            for key in [key for key, times in lists.items() if not times.trim(now)]:
                del lists[key]
        # A person's late message is set against a whole streak, however long ago that began.
        for name, row in list(self._streak_rows.items()):
            streaks = [entry.count for entry in self.values.get(row, {}).values()]
            if not self._admitted[name].trim(now, keep=max(streaks, default=0)):
                del self._admitted[name], self._streak_rows[name]

    # State rows.

    def edit(self, key: int, keep_until: int = 0) -> Value:
        if key not in self.values:
            self.values[key], self._expiries[key] = {}, keep_until
        elif keep_until > self._expiries[key]:
            self._expiries[key] = keep_until
        return self.values[key]

    # Events.

    def event_times(self, pair_key: int, round_: int) -> list[int]:
        times = self._pairs.get(pair_key)
        if times is None or times.round < round_:
            times = self._pairs[pair_key] = _Times(round_=round_)
        times.lifetime = self.keep_until - self.now
        return times

    def add_event(self, row: EventRow, name: MessageName | None = None) -> None:
        self.changes.events = [row]

    def count_in_streak(self, ids: Ids, keys: Keys, written: int) -> None:
        """Note that an event was admitted and counted, for `counted_since`."""
        name = keys.pair, ids.sender, ids.thread
        times = self._admitted.get(name)
        if times is None:
            times = self._admitted[name] = _Times(self.keep_until - self.now)
            self._streak_rows[name] = keys.thread
        insort(times, written)

    def counted_since(self, since: Since) -> int:
        times = self._admitted.get((since.pair_key, since.sender, since.thread), ())
        return len(times) - bisect_right(times, since.after_ms)

    def message(self, name: MessageName) -> EventRow | None:
        return self.charged

    # Counts.

    def count_times(self, key: int) -> list[int]:
        return self._counted[key]

    def total(self, key: int, length_ms: int) -> tuple[int, float]:
        after, before = self.now - length_ms, self.now + length_ms
        times = self._counted[key]
        events = bisect_left(times, before) - bisect_right(times, after)
        return events, self._costs[key].between(after, before)

    def add_count(self, key: int, at: int, *, events: int = 0, cost: int = 0) -> None:
        times = self._costs[key] if cost else self._counted[key]
        times.lifetime = self.keep_until - self.now
        if cost:
            self._costs[key].add(at, cost)
        elif events:
            insort(times, at)

    def forget_counts(self, key: int, until: int) -> None:
        times = self._counted[key]
        del times[: bisect_right(times, until)]

    # Suppressions. All that the rule needs of one is in its budget's entry.

    def new_cooldown_key(self, state_key: int) -> int:
        return 0

    def add_cooldown(self, row: CooldownRow) -> None:
        pass

    def count_drop(self, key: int) -> None:
        pass

    def end_cooldown(self, key: int, at: int, by: str, note: str | None) -> None:
        pass


class _Times(list[int]):
    """Sorted times, each of which matters for `lifetime` milliseconds."""

    __slots__ = ("lifetime", "round")

    def __init__(self, lifetime: int = 0, round_: int = 0) -> None:
        self.lifetime, self.round = lifetime, round_

    def trim(self, now: int, keep: int = 0) -> int:
        """Drop the expired ones, but for the newest `keep`, and give how many are left."""
        del self[: min(bisect_right(self, now - self.lifetime), max(len(self) - keep, 0))]
        return len(self)


class _Costs(_Times):
    """Times with a cost each. Running totals make the sum of any window a subtraction."""

    __slots__ = ("_before",)

    def __init__(self) -> None:
        super().__init__()
        self._before = [0]
        """The total before each time, and last the total of all."""

    def add(self, at: int, cost: int) -> None:
        n = bisect_right(self, at)
        self.insert(n, at)
        self._before[n + 1 :] = [total + cost for total in self._before[n:]]

    def between(self, after: int, before: int) -> int:
        return self._before[bisect_left(self, before)] - self._before[bisect_right(self, after)]

    def trim(self, now: int, keep: int = 0) -> int:
        left = super().trim(now, keep)
        del self._before[: -left - 1]
        return left
