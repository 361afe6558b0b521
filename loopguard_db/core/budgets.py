"""The four budgets: pair, unattended, streak and ceiling.

Each says what it must know, how much room it has, and what restarts it. `rules.py` treats them
all alike, so another kind takes a class here, a reason and a setting.
"""

from abc import ABC, abstractmethod
from bisect import insort
from operator import attrgetter
from typing import ClassVar, NamedTuple

from .changes import CooldownRow, EventRow
from .draft import NO_VALUE, Draft
from .events import Reason
from .keys import Ids, Keys, digest, keys_of
from .policy import MILLION, CostLimit, Limit, Policy
from .state import NOTHING, Cooldown, Entry, Questions, Since, Span, Window
from .times import DAY_MS, FOREVER
from .windows import fullest

UNLIMITED = 2**62
STREAK_COOLDOWN_MS = 600_000
STREAK_COOLDOWN_GROWTH = 4
FEED_PACE_MS = 20_000
FEED_STREAKS = 10
"""How many times longer a feed's streak may be."""


class Spent(NamedTuple):
    """A budget has no room: the limit that it has reached, and the cooldown that this earns."""

    max_events: int | None
    window_seconds: int | None
    cooldown_ms: int


class Budget(ABC):
    """One budget of one pair or receiver. What it remembers is an entry in a state row."""

    __slots__ = ("ids", "key", "name", "row")

    reason: ClassVar[Reason]
    ids: Ids
    row: int
    """The key of its state row."""
    name: str
    """The name of its entry there."""
    key: int
    """What its windows are counted under."""

    @abstractmethod
    def __init__(self, ids: Ids, keys: Keys) -> None: ...

    def ask(  # noqa: B027
        self, questions: Questions, policy: Policy, clock: int | None, sent: int | None
    ) -> None:
        """Ask for the windows that `room` will look at."""

    def hear(self, draft: Draft, policy: Policy, written: int) -> None:  # noqa: B027
        """Take note of a new message, before it is known whether that will be admitted."""

    @abstractmethod
    def room(self, draft: Draft, policy: Policy, written: int) -> int | Spent:
        """How many more events fit, this one included."""

    @abstractmethod
    def count(self, draft: Draft, event: EventRow) -> None:
        """Count an admitted event."""

    def trip(self, draft: Draft, cooldown: Cooldown) -> None:
        self._edit(draft).cooldown = cooldown

    @abstractmethod
    def release(self, draft: Draft) -> None:
        """An operator has ended its cooldown."""

    def person_spoke(self, draft: Draft, spoke: int) -> None:  # noqa: B027
        """A person spoke at this time, where this budget counts."""

    @abstractmethod
    def cover(self, cooldown: CooldownRow) -> None:
        """Fill in the columns that say whom one of its cooldowns suppresses."""

    def entry(self, draft: Draft) -> Entry:
        return draft.values.get(self.row, NO_VALUE).get(self.name, NOTHING)

    def _edit(self, draft: Draft) -> Entry:
        value = draft.edit(self.row)
        return value.get(self.name) or value.setdefault(self.name, Entry())

    def _replace(self, draft: Draft, entry: Entry) -> None:
        draft.edit(self.row)[self.name] = entry

    def _lift(self, draft: Draft, spoke: int) -> bool:
        """End the cooldown, if any, for a person's message. False if that was written before it."""
        cooldown = self.entry(draft).cooldown
        if cooldown is None:
            return True
        # A cooldown that starts in the future was tripped before the clock stepped back.
        if spoke < cooldown.started <= draft.now:
            return False
        if cooldown.ends > draft.now:
            draft.end_cooldown(cooldown.key, spoke, "person", "a person spoke")
        return True


class Pair(Budget):
    """Two bots in one conversation, in both directions. It counts the stored events themselves.

    Each event carries the time of the restart before it as its *round*, and counts only in that.
    """

    __slots__ = ()
    reason = Reason.PAIR_BUDGET

    def __init__(self, ids: Ids, keys: Keys) -> None:
        self.ids, self.row, self.key = ids, keys.conversation, keys.pair
        self.name = f"{self.reason}:{keys.pair}"

    def ask(
        self, questions: Questions, policy: Policy, clock: int | None, sent: int | None
    ) -> None:
        at = FOREVER if sent is None else sent
        if clock is not None and clock < at:
            at = clock
        _widen(questions.event_times, self.key, at, policy.window_seconds * 1000)

    def room(self, draft: Draft, policy: Policy, written: int) -> int | Spent:
        most, seconds = policy.max_events_per_window, policy.window_seconds
        times = draft.event_times(self.key, self.entry(draft).restarted)
        room = most - fullest(times, written, seconds * 1000)
        return room if room > 0 else Spent(most, seconds, policy.cooldown_seconds * 1000)

    def count(self, draft: Draft, event: EventRow) -> None:
        event.round = round_ = self.entry(draft).restarted
        insort(draft.event_times(self.key, round_), event.written_ms)

    def trip(self, draft: Draft, cooldown: Cooldown) -> None:
        restarted = max(draft.now, self.entry(draft).restarted + 1)
        expires = max(draft.keep_until, cooldown.ends)
        self._replace(draft, Entry(cooldown=cooldown, restarted=restarted, expires=expires))

    def release(self, draft: Draft) -> None:
        self._edit(draft).cooldown = None  # The trip has already restarted it.

    def cover(self, cooldown: CooldownRow) -> None:
        cooldown.conversation = self.ids.conversation
        cooldown.bot_a, cooldown.bot_b = sorted((self.ids.sender, self.ids.receiver))


class Unattended(Budget):
    """All that one receiver is given in a conversation since a person last spoke there."""

    __slots__ = ()
    reason = Reason.UNATTENDED_BUDGET

    def __init__(self, ids: Ids, keys: Keys) -> None:
        self.ids, self.row = ids, keys.conversation
        self.name = f"{self.reason}:{ids.receiver}"
        self.key = digest("receiver", ids.channel, ids.scope, ids.conversation, ids.receiver)

    def ask(
        self, questions: Questions, policy: Policy, clock: int | None, sent: int | None
    ) -> None:
        reach = 1000 * max(limit.window_seconds for limit in policy.unattended)
        _widen(questions.count_times, self.key, FOREVER if clock is None else clock, reach)

    def room(self, draft: Draft, policy: Policy, written: int) -> int | Spent:
        times, limits = draft.count_times(self.key), policy.unattended
        used = [fullest(times, draft.now, limit.window_seconds * 1000) for limit in limits]
        return _tightest(limits, used)

    def count(self, draft: Draft, event: EventRow) -> None:
        self._edit(draft)  # An entry, even an empty one, is how a person's message finds it.
        draft.add_count(self.key, draft.now, events=1)

    def release(self, draft: Draft) -> None:
        draft.forget_counts(self.key, FOREVER)
        self._replace(draft, Entry())

    def person_spoke(self, draft: Draft, spoke: int) -> None:
        draft.forget_counts(self.key, spoke)
        if self._lift(draft, spoke):
            self._replace(draft, Entry())

    def cover(self, cooldown: CooldownRow) -> None:
        cooldown.conversation, cooldown.receiver = self.ids.conversation, self.ids.receiver


class Streak(Budget):
    """The run of messages to one receiver in one thread, with no person and no gap in it."""

    __slots__ = ()
    reason = Reason.STREAK

    def __init__(self, ids: Ids, keys: Keys) -> None:
        self.ids, self.row = ids, keys.thread
        self.name = f"{self.reason}:{ids.receiver}"

    def hear(self, draft: Draft, policy: Policy, written: int) -> None:
        entry = self._edit(draft)
        newest = written if entry.newest is None else entry.newest
        if newest > draft.now:  # The clock has stepped back.
            newest = draft.now
        if written - newest >= policy.streak_gap_seconds * 1000:
            # Only the last cooldown outlives a gap, since the next one grows from it.
            entry = Entry(cooldown=entry.cooldown)
            self._replace(draft, entry)
        elif entry.lone_sender is not None and entry.cooldown:
            self._tell_feed_from_loop(entry, entry.cooldown, draft.now)
        entry.newest = written if written > newest else newest

    def _tell_feed_from_loop(self, entry: Entry, cooldown: Cooldown, now: int) -> None:
        """A loop dies when we go quiet. A feed goes on through the cooldown, alone and steadily."""
        alone = self.ids.sender == entry.lone_sender
        if alone and now < cooldown.ends:
            entry.lone_messages += 1
            return
        steady = entry.lone_messages * FEED_PACE_MS <= cooldown.ends - cooldown.started
        entry.feed = alone and steady
        entry.lone_sender, entry.lone_messages = None, 0

    @staticmethod
    def limit(policy: Policy, entry: Entry) -> int:
        """How long this streak may grow, or 0 where streaks are off."""
        return (policy.max_streak or 0) * (FEED_STREAKS if entry.feed else 1)

    def room(self, draft: Draft, policy: Policy, written: int) -> int | Spent:
        entry = self.entry(draft)
        most = self.limit(policy, entry)
        if most > entry.count:
            return most - entry.count
        last = entry.cooldown
        if last is None or entry.feed or draft.now - last.ends >= DAY_MS:
            return Spent(most, None, STREAK_COOLDOWN_MS)
        grown = (last.ends - last.started) * STREAK_COOLDOWN_GROWTH
        return Spent(most, None, min(grown, DAY_MS))

    def count(self, draft: Draft, event: EventRow) -> None:
        entry = self.entry(draft)  # `hear` has made it, and marked it as changed.
        entry.count += 1
        if event.sender not in entry.senders:
            entry.senders += (event.sender,)

    def trip(self, draft: Draft, cooldown: Cooldown) -> None:
        newest, sender = self.entry(draft).newest, self.ids.sender
        entry = Entry(cooldown=cooldown, newest=newest, lone_sender=sender, lone_messages=1)
        self._replace(draft, entry)

    def release(self, draft: Draft) -> None:
        self._replace(draft, Entry())

    def person_spoke(self, draft: Draft, spoke: int) -> None:
        entry = self.entry(draft)
        if not self._lift(draft, spoke):
            return
        if not entry.count or entry.newest is None or not spoke < entry.newest <= draft.now:
            self._replace(draft, Entry())
            return
        # The person's message came late, so those written after it are still a streak.
        senders, count = entry.senders, entry.count
        # If it is so late that some of those may have been pruned, the whole streak stands.
        if draft.now - spoke < draft.keep_until - draft.now:
            pairs = {sender: keys_of(self.ids._replace(sender=sender)).pair for sender in senders}
            since = (Since(pair, sender, self.ids.thread, spoke) for sender, pair in pairs.items())
            count = min(count, sum(map(draft.counted_since, since)))
        self._replace(draft, Entry(count=count, senders=senders, newest=entry.newest))

    def cover(self, cooldown: CooldownRow) -> None:
        cooldown.conversation, cooldown.receiver = self.ids.conversation, self.ids.receiver
        cooldown.thread = self.ids.thread or None


class Ceiling(Budget):
    """What one receiver spends on bots, in events or in cost, over all its conversations."""

    __slots__ = ()
    reason = Reason.CEILING

    def __init__(self, ids: Ids, keys: Keys) -> None:
        self.ids, self.name = ids, self.reason.value
        self.row = self.key = digest("ceiling", ids.channel, ids.scope, ids.receiver)

    def ask(
        self, questions: Questions, policy: Policy, clock: int | None, sent: int | None
    ) -> None:
        for limit in policy.ceiling:
            questions.totals.add(Window(self.key, clock, limit.window_seconds * 1000))

    def room(self, draft: Draft, policy: Policy, written: int) -> int | Spent:
        used = []
        for limit in policy.ceiling:
            events, cost = draft.total(self.key, limit.window_seconds * 1000)
            used.append(events if isinstance(limit, Limit) else int(cost))
        return _tightest(policy.ceiling, used)

    def count(self, draft: Draft, event: EventRow) -> None:
        draft.edit(self.row, draft.keep_until)  # So that two replicas cannot both take the last.
        draft.add_count(self.key, draft.now, events=1)

    def charge(self, draft: Draft, admitted_at: int, millionths: int) -> None:
        """Count a cost at the time of its event, unless a release has since forgiven that."""
        if admitted_at >= self.entry(draft).restarted:
            draft.add_count(self.key, admitted_at, cost=millionths)

    def release(self, draft: Draft) -> None:
        draft.forget_counts(self.key, FOREVER)
        self._replace(draft, Entry(restarted=draft.now))

    def cover(self, cooldown: CooldownRow) -> None:
        cooldown.receiver = self.ids.receiver


KINDS: dict[str, type[Budget]] = {kind.reason: kind for kind in (Pair, Unattended, Streak, Ceiling)}
"""Every kind, by the reason that it gives."""


def _widen(spans: dict[int, Span], key: int, at: int, reach: int) -> None:
    span = spans.get(key)
    if span is None:
        spans[key] = Span(key, first_ms=at, last_ms=at, reach_ms=reach)
    elif at != span.first_ms or reach != span.reach_ms:
        span.first_ms, span.last_ms = min(span.first_ms, at), max(span.last_ms, at)
        span.reach_ms, span.one_window = max(span.reach_ms, reach), 0


def _tightest(limits: tuple[Limit | CostLimit, ...], used: list[int]) -> int | Spent:
    """The longest full window, whose length is the cooldown, or else the least room in any."""
    full, room = [], UNLIMITED
    for limit, amount in zip(limits, used, strict=True):
        seconds = limit.window_seconds
        if isinstance(limit, CostLimit):
            if amount >= limit.max_cost_per_window * MILLION:
                full.append(Spent(None, seconds, seconds * 1000))
        elif amount >= limit.max_events_per_window:
            full.append(Spent(limit.max_events_per_window, seconds, seconds * 1000))
        else:
            room = min(room, limit.max_events_per_window - amount)
    return max(full, key=attrgetter("cooldown_ms")) if full else room
