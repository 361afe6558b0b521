"""The guard agrees with an independent model, whether events come alone or in batches."""

import asyncio
from collections import Counter
from datetime import timedelta
from decimal import Decimal
from itertools import count
from random import Random

from loopguard_db import LoopGuard
from loopguard_db.core.times import from_ms, to_ms
from tests.support.model import DAY, HOUR, MINUTE, NEVER, REASONS, Message, Model
from tests.support.traffic import START, Clock, bot, person, settings

LONG = "".join(chr(0x4E00 + n * 37) for n in range(512))
BOTS = [("a", "b"), ("b", "a"), (LONG, "b")]
ROOMS = [("s", "c"), ("t", "c"), ("s", LONG), (LONG, LONG)]
THREADS = [None, "1", LONG]
# Times lie on a grid, so that edges and ties are common.
PACES = [
    [0, 0, 0, 0, 0, 500, 500, 1000, 1000, 3000, 1, 999],
    [5000, 10_000, 15_000],
    [10_000, 20_000, 30_000],
    [20_000, 30_000, MINUTE, MINUTE],
    [MINUTE, 2 * MINUTE, 4 * MINUTE - 1, 4 * MINUTE],
]
PAUSES = [0, 0, 0, 0, 0, 0, 4 * MINUTE, 10 * MINUTE, 40 * MINUTE, HOUR, DAY]


def some_rules(rng):
    def limit(most, windows):
        return {"maxEventsPerWindow": rng.randint(1, most), "windowSeconds": rng.choice(windows)}

    def cost_limit():
        return {"maxCostPerWindow": rng.choice([0.3, 1, 2]), "windowSeconds": rng.choice([5, 600])}

    ceiling = [rng.choice([limit(12, [3, 20, 300]), cost_limit()]) for _ in range(2)]
    return limit(6, [1, 3, 10]) | {
        "cooldownSeconds": rng.choice([1, 4]),
        "unattended": [limit(8, [2, 5, 20, 120]) for _ in range(rng.choice([0, 0, 1, 2]))],
        "maxStreak": rng.choice([False, 1, 2, 3, 8, 15]),
        "streakGapSeconds": rng.choice([3, MINUTE // 1000, 240, 240, 240]),
        "ceiling": ceiling[: rng.choice([0, 0, 1, 2])],
        "exemptSenders": rng.choice([[], [], [], [], ["a"]]),
        "observeOnly": rng.random() < 0.1,
    }


class Trial:
    """Does the same random things to a guard and to the model, on a channel of its own."""

    def __init__(self, url, seed):
        self.url, self.channel, self.rng = url, f"seed-{seed}", Random(seed)
        self.model, self.clock, self.ids = Model(), Clock(), count()
        self.open(some_rules(self.rng))

    @property
    def now(self):
        return to_ms(self.clock.now)

    def open(self, rules):
        self.rules, options = rules, {"timeout": 20, "retention": timedelta(days=365)}
        self.guard = LoopGuard(self.url, settings(**rules), clock=self.clock, **options)

    async def run(self):
        actions = [self.traffic, self.restart, self.hold, self.release_all]
        try:
            for action in self.rng.choices(actions, [12, 3, 1, 4], k=16):
                await action()
            await self.audit()
        finally:
            await self.guard.close()

    async def restart(self):
        await self.guard.close()
        self.open(self.rng.choice([self.rules, some_rules(self.rng)]))

    async def traffic(self):
        """A stretch at one pace: either one sender going on and on, or a bit of everything."""
        rng = self.rng
        self.clock.now += timedelta(milliseconds=rng.choice(PAUSES))
        pace, noise = rng.choice(PACES), rng.choice([0, 0.2, 0.6, 0.6])
        thread = rng.choices(THREADS, [4, 1, 1])[0] if noise else None
        steps = [self.step(pace, thread, rng.random() < noise) for _ in range(rng.randint(10, 60))]
        if rng.random() < 0.8:
            await asyncio.gather(*steps)
        else:
            for step in steps:
                await step

    async def step(self, pace, thread, odd):
        rng = self.rng
        self.clock.now += timedelta(milliseconds=rng.choice(pace))
        if not odd:
            await self.bot(ROOMS[0], thread, *BOTS[0], str(next(self.ids)), None)
            return
        room = rng.choices(ROOMS, [10, 1, 2, 1])[0]
        thread = rng.choice([thread, thread, *THREADS])
        ages = [-5000, 0, 1, *(n * rng.choice(pace) for n in (1, 2, 3, 5, 8))]
        sent = rng.choice([None, None, None, to_ms(START), *(self.now - age for age in ages)])
        recent = [m.id for m in self.model.messages[-rng.choice([3, 30]) :]]
        id_ = rng.choice([None, str(next(self.ids)), rng.choice([LONG, *recent])])
        bots, edit = rng.choices(BOTS, [6, 2, 2])[0], rng.random() < 0.3
        match rng.choices(["bot", "person", "charge"], [6, 1, 3])[0]:
            case "bot":
                await self.bot(room, thread, *bots, id_, sent, edit, rng.random() < 0.5)
            case "person":
                await self.person(room, thread, sent, rng.random() < 0.1)
            case "charge":
                await self.charge(room, *bots, id_, Decimal(rng.choice(["0", "0.1", "0.3", "1"])))

    def where(self, room, thread=None, sent=None):
        place = {"channel": self.channel, "scope": room[0], "conversation": room[1]}
        return place | {"thread": thread, "sent_at": sent and from_ms(sent)}

    async def bot(self, room, thread, sender, receiver, id_, sent, edit=False, mentioned=False):
        written = self.now if sent is None else min(sent, self.now)
        message = Message(room, thread, sender, receiver, id_, edit, mentioned, written, self.now)
        expected = self.model.bot(message, self.rules)
        fields = {"sender": sender, "receiver": receiver, "edit": edit, "mentioned": mentioned}
        v = await self.guard.check(bot(id_, **fields, **self.where(room, thread, sent)))

        until = to_ms(v.until) if v.until else NEVER if v.suppressed else None
        got = v.reason, until, v.tripped, v.new_incident, v.duplicate, v.remaining
        assert got == expected, (self.channel, self.rules, message)
        passed = v.reason in ("within_budget", "exempt")
        assert v.observed == (self.rules["observeOnly"] and not passed and v.reason != "held")
        assert v.allowed == (passed or v.observed)
        assert v.suppressed == (v.reason in REASONS and not v.observed)
        self.model.reached[v.reason.value] += 1

    async def person(self, room, thread, sent, edit):
        if not edit:
            self.model.person(room, thread, sent, self.now, self.rules)
        assert await self.guard.check(person(edit=edit, **self.where(room, thread, sent)))

    async def charge(self, room, sender, receiver, id_, amount):
        expected = self.model.charge(room, sender, receiver, id_, amount, self.rules)
        event = bot(id_, sender=sender, receiver=receiver, **self.where(room))
        assert await self.guard.charge(event, amount) == expected

    async def hold(self):
        if any(s.reason == "held" for s in self.model.running(self.now)):
            return
        scope, pair = self.rng.choice([None, "s"]), self.rng.choice([None, *BOTS])
        duration = self.rng.choice([None, timedelta(seconds=2), timedelta(minutes=2)])
        await self.guard.hold(self.channel, "c", scope=scope, pair=pair, duration=duration)
        ends = to_ms(self.clock.now + duration) if duration else NEVER
        self.model.hold("c", scope, pair and frozenset(pair), self.now, ends)

    async def release_all(self):
        await self.guard.close()
        running = await self.guard.status(channel=self.channel)
        assert Counter(s.reason for s in running) == Counter(
            s.reason for s in self.model.running(self.now)
        )
        if running:
            await self.guard.release_many(s.id for s in running)
        for suppression in self.model.running(self.now):
            self.model.release(suppression, self.now)

    async def audit(self):
        await self.guard.close()
        history = await self.guard.history(channel=self.channel)
        assert sorted((to_ms(s.started_at), s.reason, s.dropped) for s in history) == sorted(
            (s.started, s.reason, s.dropped) for s in self.model.suppressions
        )
        pairs, messages = await self.guard.pairs(channel=self.channel), self.model.messages
        assert sum(pair.admitted for pair in pairs) == sum(m.deliveries > 0 for m in messages)
        assert sum(Decimal(str(pair.cost)) for pair in pairs) == sum(m.cost for m in messages)


async def test_the_guard_agrees_with_the_model(database):
    reached = Counter()
    for seed in range(40):
        trial = Trial(database.url, seed)
        await trial.run()
        reached += trial.model.reached
    assert set(reached) == {
        *REASONS,
        *(f"release of {reason}" for reason in REASONS),
        *("within_budget", "exempt", "repeat", "a late replay", "an edit that adds a mention"),
        *("a gap", "a grown cooldown", "a feed", "a flood", "a storm", "a feed's trip"),
        *("a person from before the trip", "a late person within a streak"),
        "a full window of cost",
    }
