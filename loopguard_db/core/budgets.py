"""The four budgets: pair, unattended, streak and ceiling.

Each says what it must know, how much room it has, and what restarts it. `rules.py` treats them
all alike, so another kind takes a class here, a reason and a setting.
"""

from abc import ABC, abstractmethod
from bisect import insort
from functools import lru_cache
from operator import attrgetter
from typing import ClassVar, NamedTuple

from .draft import NOTHING, Draft
from .events import Reason
from .keys import Ids, digest, keys_of
from .policy import MILLION, CostLimit, Limit, Policy
from .requests import Check
from .state import Cooldown, Entry, Questions, Row, Since, Span, Window
from .times import DAY_MS, FOREVER
from .windows import fullest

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
    def __init__(self, ids: Ids) -> None: ...

    def ask(self, questions: Questions, check: Check) -> None:  # noqa: B027
        """Ask for the windows that `room` will look at."""

    def hear(self, draft: Draft, check: Check, entry: Entry, written: int) -> Entry:
        """Give the entry as a new message leaves it, whether that is admitted or not."""
        return entry

    @abstractmethod
    def room(self, draft: Draft, check: Check, entry: Entry, written: int) -> int | Spent | None:
        """How many more events fit, this one included. None if no limit here is on events."""

    @abstractmethod
    def count(self, draft: Draft, entry: Entry, written: int) -> None:
        """Count an admitted event."""

    def tripped(self, draft: Draft, entry: Entry, cooldown: Cooldown) -> Entry:
        """Give the entry as a trip leaves it."""
        return entry | {"cooldown": cooldown}

    @abstractmethod
    def released(self, draft: Draft, entry: Entry) -> Entry:
        """Give the entry as an operator's release leaves it."""

    def person_spoke(self, draft: Draft, entry: Entry, spoke: int) -> Entry:
        """Give the entry as a person's message leaves it."""
        return entry

    @abstractmethod
    def covers(self) -> Row:
        """The columns that say whom its cooldowns suppress."""


class Pair(Budget):
    """Two bots in one conversation, in both directions. It counts the stored events themselves."""

    __slots__ = ()
    reason = Reason.PAIR_BUDGET

    def __init__(self, ids: Ids) -> None:
        keys = keys_of(ids)
        self.ids, self.row, self.key = ids, keys.conversation, keys.pair
        self.name = f"{self.reason}:{keys.pair}"

    def ask(self, questions: Questions, check: Check) -> None:
        at = FOREVER if check.sent is None else check.sent
        if check.clock is not None and check.clock < at:
            at = check.clock
        _widen(questions.event_times, self.key, at, check.policy.window_seconds * 1000)

    def room(self, draft: Draft, check: Check, entry: Entry, written: int) -> int | Spent:
        most, seconds = check.policy.max_events_per_window, check.policy.window_seconds
        times = draft.event_times(self.key, entry.get("restarted", 0))
        room = most - fullest(times, written, seconds * 1000)
        return room if room > 0 else Spent(most, seconds, check.policy.cooldown_seconds * 1000)

    def count(self, draft: Draft, entry: Entry, written: int) -> None:
        round_ = entry.get("restarted", 0)
        draft.changes.events[-1]["round"] = round_
        insort(draft.event_times(self.key, round_), written)

    def tripped(self, draft: Draft, entry: Entry, cooldown: Cooldown) -> Entry:
        # Events carry the time of the restart before them as their round, so it must rise.
        restarted = max(draft.now, entry.get("restarted", 0) + 1)
        expires = max(draft.keep_until, cooldown["ends"])
        return {"cooldown": cooldown, "restarted": restarted, "expires": expires}

    def released(self, draft: Draft, entry: Entry) -> Entry:
        return _without(entry, "cooldown")

    def covers(self) -> Row:
        bot_a, bot_b = sorted((self.ids.sender, self.ids.receiver))
        return {"conversation": self.ids.conversation, "bot_a": bot_a, "bot_b": bot_b}


class Unattended(Budget):
    """All that one receiver is given in a conversation since a person last spoke there."""

    __slots__ = ()
    reason = Reason.UNATTENDED_BUDGET

    def __init__(self, ids: Ids) -> None:
        self.ids, self.row = ids, keys_of(ids).conversation
        self.name = f"{self.reason}:{ids.receiver}"
        self.key = digest("receiver", ids.channel, ids.scope, ids.conversation, ids.receiver)

    def ask(self, questions: Questions, check: Check) -> None:
        at = FOREVER if check.clock is None else check.clock
        for limit in check.policy.unattended:
            _widen(questions.count_times, self.key, at, limit.window_seconds * 1000)

    def room(self, draft: Draft, check: Check, entry: Entry, written: int) -> int | Spent | None:
        times = draft.count_times(self.key)
        limits = check.policy.unattended
        used = [fullest(times, draft.now, limit.window_seconds * 1000) for limit in limits]
        return _tightest(limits, used)

    def count(self, draft: Draft, entry: Entry, written: int) -> None:
        draft.edit(self.row)[self.name] = entry  # So that a person's message finds this budget.
        draft.add_count(self.key, draft.now, events=1)

    def released(self, draft: Draft, entry: Entry) -> Entry:
        draft.forget_counts(self.key, FOREVER)
        return NOTHING

    def person_spoke(self, draft: Draft, entry: Entry, spoke: int) -> Entry:
        draft.forget_counts(self.key, spoke)
        return NOTHING if _lift(draft, entry, spoke) else entry

    def covers(self) -> Row:
        return {"conversation": self.ids.conversation, "receiver": self.ids.receiver}


class Streak(Budget):
    """The run of messages to one receiver in one thread, with no person and no gap in it."""

    __slots__ = ()
    reason = Reason.STREAK

    def __init__(self, ids: Ids) -> None:
        self.ids, self.row = ids, keys_of(ids).thread
        self.name = f"{self.reason}:{ids.receiver}"

    def hear(self, draft: Draft, check: Check, entry: Entry, written: int) -> Entry:
        newest = min(entry.get("newest", written), draft.now)  # The clock may have stepped back.
        if written - newest >= check.policy.streak_gap_seconds * 1000:
            entry = _without(entry, "count", "senders", "feed", "lone_sender", "lone_messages")
        elif "lone_sender" in entry:
            entry = self._tell_feed_from_loop(entry, draft.now)
        entry = entry | {"newest": written if written > newest else newest}
        draft.edit(self.row)[self.name] = entry
        return entry

    def _tell_feed_from_loop(self, entry: Entry, now: int) -> Entry:
        """A loop dies when we go quiet. A feed goes on through the cooldown, alone and steadily."""
        cooldown, messages = entry["cooldown"], entry["lone_messages"]
        alone = self.ids.sender == entry["lone_sender"]
        if alone and now < cooldown["ends"]:
            return entry | {"lone_messages": messages + 1}
        steady = messages * FEED_PACE_MS <= cooldown["ends"] - cooldown["started"]
        return _without(entry, "lone_sender", "lone_messages") | {"feed": alone and steady}

    def room(self, draft: Draft, check: Check, entry: Entry, written: int) -> int | Spent:
        most = (check.policy.max_streak or 0) * (FEED_STREAKS if entry.get("feed") else 1)
        room = most - entry.get("count", 0)
        if room > 0:
            return room
        last = entry.get("cooldown")
        if last is None or entry.get("feed") or draft.now - last["ends"] >= DAY_MS:
            return Spent(most, None, STREAK_COOLDOWN_MS)
        grown = (last["ends"] - last["started"]) * STREAK_COOLDOWN_GROWTH
        return Spent(most, None, min(grown, DAY_MS))

    def count(self, draft: Draft, entry: Entry, written: int) -> None:
        senders = entry.get("senders", [])
        if self.ids.sender not in senders:
            senders = [*senders, self.ids.sender]
        counted: Entry = {"count": entry.get("count", 0) + 1, "senders": senders}
        draft.edit(self.row)[self.name] = entry | counted

    def tripped(self, draft: Draft, entry: Entry, cooldown: Cooldown) -> Entry:
        return {
            "cooldown": cooldown,
            "newest": entry["newest"],
            "lone_sender": self.ids.sender,
            "lone_messages": 1,
        }

    def released(self, draft: Draft, entry: Entry) -> Entry:
        return NOTHING

    def person_spoke(self, draft: Draft, entry: Entry, spoke: int) -> Entry:
        if not _lift(draft, entry, spoke):
            return entry
        if not entry.get("count") or not spoke < entry["newest"] <= draft.now:
            return NOTHING
        # The person's message came late, so those written after it are still a streak.
        count = entry["count"]
        # If it is so late that some of those may have been pruned, the whole streak stands.
        if draft.now - spoke < draft.keep_until - draft.now:
            pairs = {s: keys_of(self.ids._replace(sender=s)).pair for s in entry["senders"]}
            after = sum(
                draft.counted_since(Since(pair, sender, self.ids.thread, spoke))
                for sender, pair in pairs.items()
            )
            count = min(after, count)
        return {"count": count, "senders": entry["senders"], "newest": entry["newest"]}

    def covers(self) -> Row:
        ids, thread = self.ids, self.ids.thread or None
        return {"conversation": ids.conversation, "thread": thread, "receiver": ids.receiver}


class Ceiling(Budget):
    """What one receiver spends on bots, in events or in cost, over all its conversations."""

    __slots__ = ()
    reason = Reason.CEILING

    def __init__(self, ids: Ids) -> None:
        self.ids, self.name = ids, self.reason.value
        self.row = self.key = digest("ceiling", ids.channel, ids.scope, ids.receiver)

    def ask(self, questions: Questions, check: Check) -> None:
        for limit in check.policy.ceiling:
            questions.totals.add(Window(self.key, check.clock, limit.window_seconds * 1000))

    def room(self, draft: Draft, check: Check, entry: Entry, written: int) -> int | Spent | None:
        used = []
        for limit in check.policy.ceiling:
            events, cost = draft.total(Window(self.key, check.clock, limit.window_seconds * 1000))
            used.append(events if isinstance(limit, Limit) else int(cost))
        return _tightest(check.policy.ceiling, used)

    def count(self, draft: Draft, entry: Entry, written: int) -> None:
        draft.edit(self.row, draft.keep_until)  # So that two replicas cannot both take the last.
        draft.add_count(self.key, draft.now, events=1)

    def charge(self, draft: Draft, admitted_at: int, millionths: int) -> None:
        """Count a cost at the time of its event, unless a release has since forgiven that."""
        if admitted_at >= draft.read(self.row).get(self.name, NOTHING).get("restarted", 0):
            draft.add_count(self.key, admitted_at, cost=millionths)

    def released(self, draft: Draft, entry: Entry) -> Entry:
        draft.forget_counts(self.key, FOREVER)
        return {"restarted": draft.now}

    def covers(self) -> Row:
        return {"receiver": self.ids.receiver}


KINDS: dict[str, type[Budget]] = {kind.reason: kind for kind in (Pair, Unattended, Streak, Ceiling)}


def budgets_of(ids: Ids, policy: Policy) -> tuple[Budget, ...]:
    """The budgets that a policy switches on, in the order in which they are tried."""
    return _budgets(
        ids, True, bool(policy.unattended), bool(policy.max_streak), bool(policy.ceiling)
    )


@lru_cache(maxsize=2048)
def _budgets(ids: Ids, *switches: bool) -> tuple[Budget, ...]:
    return tuple(kind(ids) for kind, on in zip(KINDS.values(), switches, strict=True) if on)


def _widen(spans: dict[int, Span], key: int, at: int, reach: int) -> None:
    span = spans.get(key)
    if span is None:
        spans[key] = {"key": key, "first_ms": at, "last_ms": at, "reach_ms": reach}
    else:
        span["first_ms"], span["last_ms"] = min(span["first_ms"], at), max(span["last_ms"], at)
        span["reach_ms"] = max(span["reach_ms"], reach)


def _tightest(limits: tuple[Limit | CostLimit, ...], used: list[int]) -> int | Spent | None:
    """The longest full window, whose length is the cooldown, or else the least room in any."""
    full, rooms = [], []
    for limit, amount in zip(limits, used, strict=True):
        seconds = limit.window_seconds
        if isinstance(limit, CostLimit):
            if amount >= limit.max_cost_per_window * MILLION:
                full.append(Spent(None, seconds, seconds * 1000))
        elif amount >= limit.max_events_per_window:
            full.append(Spent(limit.max_events_per_window, seconds, seconds * 1000))
        else:
            rooms.append(limit.max_events_per_window - amount)
    return max(full, key=attrgetter("cooldown_ms")) if full else min(rooms, default=None)


def _lift(draft: Draft, entry: Entry, spoke: int) -> bool:
    """End the cooldown, if any, for a person's message. False if that was written before it."""
    cooldown = entry.get("cooldown")
    if cooldown is None:
        return True
    # A cooldown that starts in the future was tripped before the clock stepped back.
    if spoke < cooldown["started"] <= draft.now:
        return False
    if cooldown["ends"] > draft.now:
        draft.end_cooldown(cooldown["key"], spoke, "person", "a person spoke")
    return True


def _without(entry: Entry, *names: str) -> Entry:
    return {name: value for name, value in entry.items() if name not in names}  # type: ignore[return-value]
