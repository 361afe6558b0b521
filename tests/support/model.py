"""The rules again, as plainly as they can be put: lists, brute force, and no library code.

Times are milliseconds. A room is a (scope, conversation), and `rules` a `botLoopProtection` block.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

NEVER = float("inf")
MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
REASONS = ["held", "pair_budget", "unattended_budget", "streak", "ceiling"]


class Expected(NamedTuple):
    reason: str
    until: float | None = None
    tripped: bool = False
    new_incident: bool = False
    duplicate: bool = False
    remaining: int | None = None


@dataclass(eq=False)
class Message:
    room: tuple
    thread: str | None
    sender: str
    receiver: str
    id: str | None
    edit: bool
    mentioned: bool
    written: int
    seen: int
    deliveries: int = 0
    exempt: bool = False
    cost: Decimal = Decimal(0)

    def key(self, reason):
        """What the message shares with all others that spend the same budget."""
        return {
            "pair_budget": (self.room, frozenset((self.sender, self.receiver))),
            "unattended_budget": (self.room, self.receiver),
            "streak": (self.room, self.thread, self.receiver),
            "ceiling": (self.room[0], self.receiver),
        }[reason]


@dataclass
class Suppression:
    reason: str
    key: tuple
    started: int
    ends: float
    over: bool = False
    dropped: int = 0


@dataclass
class Streak:
    length: int = 0
    senders: set = field(default_factory=set)
    newest: int | None = None
    feed: bool = False
    cooldown: Suppression | None = None
    unbroken: list | None = None
    """The sender of each message since the trip, until a gap or the first after the cooldown."""


class Model:
    def __init__(self):
        self.messages = []
        self.suppressions = []
        self.pairs = defaultdict(list)
        self.turns = defaultdict(list)
        self.streaks = defaultdict(Streak)
        self.spending = defaultdict(list)
        self.forgiven = {}
        self.spoke = {}
        self.last_trip = {}
        self.reached = Counter()
        """The rarer turns that the traffic has taken, so that a test can insist on them all."""

    def running(self, now):
        return [s for s in self.suppressions if s.ends > now and not s.over]

    def hold(self, conversation, scope, pair, now, ends):
        self.suppressions.append(Suppression("held", (conversation, scope, pair), now, ends))

    def release(self, suppression, now):
        suppression.over, key = True, suppression.key
        self.reached[f"release of {suppression.reason}"] += 1
        if suppression.reason == "unattended_budget":
            self.turns[key] = []
        elif suppression.reason == "streak":
            self.streaks[key] = Streak()
        elif suppression.reason == "ceiling":
            self.spending[key], self.forgiven[key] = [], now

    def person(self, room, thread, sent, now, rules):
        spoke = now if sent is None else min(sent, now)
        threads = {m.thread for m in self.messages if m.room == room}
        if not (threads or room in self.spoke or rules["unattended"]):
            return

        def is_news(place):
            before = self.spoke.get(place, -NEVER)
            self.spoke[place] = max(before, spoke)
            return not (spoke < before or sent == spoke == before)

        if is_news(room):
            for key, times in self.turns.items():
                if key[0] == room:
                    times[:] = [time for time in times if time > spoke]
            for s in self.running(now):
                if s.reason == "unattended_budget" and s.key[0] == room and s.started <= spoke:
                    s.over = True
        if thread in {None, *threads} and is_news((room, thread)):
            for key in self.streaks:
                if key[:2] == (room, thread):
                    self._restart_streak(key, spoke)

    def _restart_streak(self, key, spoke):
        old = self.streaks[key]
        if old.cooldown and spoke < old.cooldown.started:
            self.reached["a person from before the trip"] += 1
            return
        if old.cooldown:
            old.cooldown.over = True
        self.streaks[key] = Streak()
        if old.length and old.newest > spoke:
            counted = [m for m in self.messages if m.deliveries and not m.exempt]
            its = [m for m in counted if m.key("streak") == key and m.sender in old.senders]
            after = sum(m.written > spoke for m in its)
            self.streaks[key] = Streak(min(after, old.length), old.senders, old.newest)
            self.reached["a late person within a streak"] += 0 < after < old.length

    def admitted(self, room, sender, receiver):
        between = (room, sender, receiver)
        return [
            m for m in self.messages if (m.room, m.sender, m.receiver) == between and m.deliveries
        ]

    def charge(self, room, sender, receiver, id_, amount, rules):
        found = [m for m in self.admitted(room, sender, receiver) if id_ in (None, m.id)]
        if not found:
            return False
        message = max(reversed(found), key=lambda m: m.written)
        key = message.key("ceiling")
        message.cost += amount
        if rules["ceiling"] and not message.exempt and message.seen >= self.forgiven.get(key, 0):
            self.spending[key].append((message.seen, 0, amount))
        return True

    def bot(self, message, rules):
        now, message.exempt = message.seen, message.sender in rules["exemptSenders"]
        switches = [True, rules["unattended"], rules["maxStreak"], rules["ceiling"]]
        budgets = [
            r for r, on in zip(REASONS[1:], switches, strict=True) if on and not message.exempt
        ]
        binding = self._binding(message, budgets, rules)
        passed = "exempt" if message.exempt else "within_budget"

        if first := self._first_delivery(message):
            if binding:
                return Expected(binding.reason, binding.ends, duplicate=True)
            return Expected(passed if self._again(first, message) else "repeat", duplicate=True)

        self.messages.append(message)
        if "streak" in budgets:
            self._lengthen_or_break(self.streaks[message.key("streak")], message, rules)
        if binding:
            binding.dropped += 1
            return Expected(binding.reason, binding.ends)

        left = []
        for reason in budgets:
            for room, cooldown in self._rooms(reason, message, rules):
                if room <= 0:
                    return self._trip(reason, message, cooldown)
                left.append(room - 1)

        message.deliveries = 1
        if budgets:
            self.pairs[message.key("pair_budget")].append(message.written)
        if "unattended_budget" in budgets:
            self.turns[message.key("unattended_budget")].append(now)
        if "streak" in budgets:
            self.streaks[message.key("streak")].length += 1
            self.streaks[message.key("streak")].senders.add(message.sender)
        if "ceiling" in budgets:
            self.spending[message.key("ceiling")].append((now, 1, 0))
        return Expected(passed, remaining=min(left, default=None))

    def _binding(self, message, budgets, rules):
        (scope, conversation), pair = message.key("pair_budget")
        keys = [(reason, message.key(reason)) for reason in budgets]
        keys += [("held", (conversation, s, p)) for s in (None, scope) for p in (None, pair)]
        found = [s for s in self.running(message.seen) if (s.reason, s.key) in keys]
        if rules["observeOnly"]:
            found = [s for s in found if s.reason == "held"] or found
        return max(found, key=lambda s: (s.ends, -REASONS.index(s.reason)), default=None)

    def _first_delivery(self, message):
        def name(m):
            return m.room, m.sender, m.receiver, m.id

        return message.id and next((m for m in self.messages if name(m) == name(message)), None)

    def _again(self, first, message):
        if first.deliveries in (0, 10):
            return False
        if message.edit and (first.mentioned or not message.mentioned):
            return False
        if message.seen - first.seen > 10 * MINUTE:
            self.reached["a late replay"] += 1
            return False
        self.reached["an edit that adds a mention"] += message.edit
        first.deliveries += 1
        first.mentioned |= message.mentioned
        return True

    def _lengthen_or_break(self, streak, message, rules):
        newest = message.written if streak.newest is None else streak.newest
        streak.newest = max(newest, message.written)
        if message.written - newest >= rules["streakGapSeconds"] * 1000:
            self.reached["a gap"] += 1
            streak.length, streak.senders, streak.feed, streak.unbroken = 0, set(), False, None
        elif streak.unbroken and message.seen < streak.cooldown.ends:
            streak.unbroken.append(message.sender)
        elif streak.unbroken:
            alone = set(streak.unbroken) == {message.sender}
            steady = (
                len(streak.unbroken) <= (streak.cooldown.ends - streak.cooldown.started) / 20_000
            )
            streak.feed, streak.unbroken = alone and steady, None
            self.reached["a feed" if streak.feed else "a flood" if alone else "a storm"] += 1

    def _rooms(self, reason, message, rules):
        """For each limit of a budget, longest first: how many events fit, and the cooldown."""
        now, key = message.seen, message.key(reason)
        if reason == "pair_budget":
            window, times = rules["windowSeconds"] * 1000, [*self.pairs[key], message.written]
            starts = [start for start in times if start <= message.written < start + window]
            fullest = max(sum(start <= time < start + window for time in times) for start in starts)
            yield rules["maxEventsPerWindow"] - fullest + 1, rules["cooldownSeconds"] * 1000
        elif reason == "streak":
            streak, cooldown = self.streaks[key], 10 * MINUTE
            if streak.cooldown and not streak.feed and now < streak.cooldown.ends + DAY:
                cooldown = min(DAY, 4 * (streak.cooldown.ends - streak.cooldown.started))
            yield rules["maxStreak"] * (10 if streak.feed else 1) - streak.length, cooldown
        else:
            ceiling = reason == "ceiling"
            spent = self.spending[key] if ceiling else [(time, 1, 0) for time in self.turns[key]]
            limits = rules["ceiling" if ceiling else "unattended"]
            for limit in sorted(limits, key=lambda limit: -limit["windowSeconds"]):
                window = limit["windowSeconds"] * 1000
                recent = [(events, cost) for time, events, cost in spent if time > now - window]
                if "maxEventsPerWindow" in limit:
                    yield limit["maxEventsPerWindow"] - sum(n for n, _ in recent), window
                elif sum(cost for _, cost in recent) >= Decimal(str(limit["maxCostPerWindow"])):
                    self.reached["a full window of cost"] += 1
                    yield 0, window

    def _trip(self, reason, message, cooldown):
        now, key = message.seen, message.key(reason)
        new = Suppression(reason, key, now, now + cooldown, dropped=1)
        self.suppressions.append(new)
        if reason == "pair_budget":
            self.pairs[key] = []
        elif reason == "streak":
            self.reached["a grown cooldown"] += cooldown > 10 * MINUTE
            self.reached["a feed's trip"] += self.streaks[key].feed
            newest = self.streaks[key].newest
            self.streaks[key] = Streak(newest=newest, cooldown=new, unbroken=[message.sender])
        new_incident = True
        if reason != "ceiling":
            new_incident = now - self.last_trip.get(message.room[1], -NEVER) >= HOUR
            self.last_trip[message.room[1]] = now
        return Expected(reason, new.ends, tripped=True, new_incident=new_incident)
