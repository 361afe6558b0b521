"""The most that a policy admits in a day to a loop that is restarted as soon as it may be.

The loop is one bot writing to one of ours in one thread, at a steady pace, with no person there.
It stops at each trip, and starts again the moment that the cooldown ends. This works from trip to
trip and not from message to message, so a huge budget takes no longer than a small one. The tests
hold it to what `rules.py` decides.
"""

from bisect import bisect_right
from functools import lru_cache
from itertools import chain

from .budgets import FEED_STREAKS, STREAK_COOLDOWN_GROWTH, STREAK_COOLDOWN_MS
from .policy import Limit, Policy
from .times import DAY_MS

NEVER = 2**128
"""The number of a message that does not come."""


@lru_cache(maxsize=256)
def most_in_a_day(policy: Policy) -> int | None:
    """How many messages the loop gets at the worst pace, or None if no budget is enforced.

    Limits on cost are left out, since what a reply will cost is not known.
    """
    if policy.allow_bots is False:
        return 0
    if policy.observe_only or not policy.enabled:
        return None
    return max(admitted_in_a_day(policy, pace) for pace in _telling_paces(policy))


def refill_warning(policy: Policy) -> str | None:
    """Say so if a cooldown that is shorter than the window admits more than the budget suggests."""
    budget, window = policy.max_events_per_window, policy.window_seconds
    if policy.cooldown_seconds >= window:
        return None
    most = most_in_a_day(policy)
    if most is None or most <= budget * _ceil(DAY_MS, window * 1000):
        return None
    return (
        f"{budget:,} in {window:,} s is not a cap: the budget starts afresh after each "
        f"{policy.cooldown_seconds:,} s cooldown, so {most:,} messages can pass in a day. For a "
        f"cap, set ceiling: [{{maxEventsPerWindow: {budget}, windowSeconds: {window}}}]."
    )


def admitted_in_a_day(policy: Policy, pace_ms: int) -> int:
    """How many messages the loop gets in its first 24 hours, if it writes so often."""
    loop, gap = _Loop(pace_ms), policy.streak_gap_seconds * 1000
    pair = Limit(policy.max_events_per_window, policy.window_seconds)
    pair_start = streak_start = streak_cooldown = 0
    feed = False
    while True:
        streak_trip = NEVER
        if policy.max_streak and pace_ms < gap:
            streak_trip = streak_start + policy.max_streak * (FEED_STREAKS if feed else 1)
        pair_trip = loop.overfills(pair, pair_start)
        unattended_trip, unattended_cooldown = loop.first_full(policy.unattended)
        ceiling_trip, ceiling_cooldown = loop.first_full(_ceilings(policy))
        trip = min(pair_trip, unattended_trip, streak_trip, ceiling_trip)
        if trip >= (last := loop.by_end_of_day()):
            return last

        if trip == pair_trip:
            cooldown, pair_start = policy.cooldown_seconds * 1000, trip
        elif trip == unattended_trip:
            cooldown = unattended_cooldown
        elif trip == streak_trip:
            grown = 0 if feed else streak_cooldown * STREAK_COOLDOWN_GROWTH
            cooldown = streak_cooldown = max(grown, STREAK_COOLDOWN_MS)
            # Unless its silence is a gap, a lone sender that comes back passes for a feed.
            streak_start, feed = trip, True
        else:
            cooldown = ceiling_cooldown
        if cooldown >= gap:
            streak_start, feed = trip, False
        loop.wait(trip, cooldown)


class _Loop:
    """When each admitted message comes: its number times the pace, plus the cooldowns before it."""

    def __init__(self, pace_ms: int) -> None:
        self._pace = pace_ms
        # For each unbroken run: the number of its first message, and all the waiting before that.
        self._firsts = [0]
        self._waited = [0]

    def wait(self, refused: int, cooldown_ms: int) -> None:
        self._firsts.append(refused)
        self._waited.append(self._waited[-1] + cooldown_ms)

    def by_end_of_day(self) -> int:
        """How many messages there will have been, if nothing more trips."""
        first, left = self._firsts[-1], DAY_MS - self._waited[-1]
        if left <= first * self._pace:
            return first
        return _ceil(left, self._pace) if self._pace else NEVER

    def overfills(self, limit: Limit, counted_from: int = 0) -> int:
        """The next message that comes within a window of the one a whole budget before it."""
        most = limit.max_events_per_window
        slack = limit.window_seconds * 1000 - most * self._pace
        if slack <= 0:
            return NEVER
        # That earlier message must be in a run since which the loop has waited less than the slack.
        run = bisect_right(self._waited, self._waited[-1] - slack)
        return max(max(self._firsts[run], counted_from) + most, self._firsts[-1])

    def first_full(self, limits: tuple[Limit, ...]) -> tuple[int, int]:
        """The next message that finds one of these full, and the cooldown that it earns."""
        trips = ((self.overfills(limit), limit.window_seconds * 1000) for limit in limits)
        return min(trips, key=lambda trip: (trip[0], -trip[1]), default=(NEVER, 0))


def _telling_paces(policy: Policy) -> set[int]:
    """A faster loop gets more until it trips something new, so try the pace just short of each."""
    budget, cooldown = policy.max_events_per_window, policy.cooldown_seconds * 1000
    paces = {0, _ceil(policy.window_seconds * 1000, budget), policy.streak_gap_seconds * 1000}
    for limit in chain(policy.unattended, _ceilings(policy)):
        most, window = limit.max_events_per_window, limit.window_seconds * 1000
        # The pair budget's cooldowns may do part of the slowing down.
        for waited in (0, most // budget * cooldown):
            paces.add(max(0, _ceil(window - waited, most)))
    return paces


def _ceilings(policy: Policy) -> tuple[Limit, ...]:
    return tuple(limit for limit in policy.ceiling if isinstance(limit, Limit))


def _ceil(amount: int, divisor: int) -> int:
    return -(-amount // divisor)
