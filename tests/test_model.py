"""The guard agrees with an independent model, whether events come alone or in batches."""

import asyncio
from collections import Counter
from datetime import timedelta
from itertools import count
from random import Random

import hypothesis
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from loopguard_db import LoopGuard
from loopguard_db.core.times import from_ms, to_ms
from tests.support.model import NEVER, Model
from tests.support.traffic import START, Clock, bot, person, settings

LONG = "".join(chr(0x4E00 + n * 37) for n in range(512))
BOTS = [("a", "b"), ("b", "a"), (LONG, "b")]
ROOMS = [("s", "c"), ("t", "c"), (LONG, LONG)]


def some_rules(rng):
    def limit(most, windows):
        return {"maxEventsPerWindow": rng.randint(1, most), "windowSeconds": rng.choice(windows)}

    return limit(6, [1, 3, 10]) | {
        "cooldownSeconds": rng.choice([1, 4]),
        "unattended": [limit(8, [2, 5, 20]) for _ in range(rng.randrange(3))],
        "exemptSenders": rng.choice([[], [], [], ["a"]]),
    }


def some_steps(rng):
    """Mostly one pair in one room, on a grid of times, so that edges and ties are common."""
    for _ in range(rng.randint(10, 60)):
        yield {
            "wait": rng.choices([0, 500, 1000, 3000, 1, 999], [30, 10, 10, 2, 1, 1])[0],
            "bots": rng.choices([*BOTS, None], [6, 2, 2, 1])[0],
            "room": rng.choices(ROOMS, [10, 1, 1])[0],
            "message_id": rng.choices([None, "new", "1", LONG], [2, 4, 1, 1])[0],
            "edit": rng.random() < 0.2,
            "age": rng.choice(
                [None, None, "stuck", -5000, 0, 1, *range(500, 12_000, 1500), 1000, 3000]
            ),
        }


# Hypothesis picks the operations and the seeds. Its own lists are too short to fill a window.
seeds = st.integers(0, 2**32).map(Random)
rules = seeds.map(some_rules)


class Machine(RuleBasedStateMachine):
    def __init__(self, url, channel, reached):
        super().__init__()
        self.url, self.channel, self.reached = url, channel, reached
        self.model, self.clock, self.ids = Model(), Clock(), count(2)
        self.runner = asyncio.Runner()
        self.guard = None

    @property
    def now(self):
        return to_ms(self.clock.now)

    @initialize(rules=rules)
    def start(self, rules):
        self.rules = rules
        self.guard = LoopGuard(
            self.url, settings(**rules, maxStreak=False), clock=self.clock, timeout=20
        )

    @rule(rules=st.none() | rules)
    def restart(self, rules):
        self.runner.run(self.guard.close())
        self.start(rules or self.rules)

    @rule(batch=seeds.map(some_steps).map(list), at_once=st.booleans())
    def traffic(self, batch, at_once):
        async def play():
            if at_once:
                await asyncio.gather(*map(self.step, batch))
            else:
                for step in batch:
                    await self.step(step)

        self.runner.run(play())

    async def step(self, step):
        self.clock.now += timedelta(milliseconds=step["wait"])
        age, room = step["age"], step["room"]
        sent = None if age is None else to_ms(START) if age == "stuck" else self.now - age
        where = {"channel": self.channel, "scope": room[0], "conversation": room[1]}
        where["sent_at"] = sent and from_ms(sent)
        if step["bots"] is None:
            self.model.person(room, sent, self.now, self.rules)
            assert await self.guard.check(person(**where))
            return
        sender, receiver = step["bots"]
        id_ = str(next(self.ids)) if step["message_id"] == "new" else step["message_id"]
        expected = self.model.bot(
            room, sender, receiver, id_, step["edit"], sent, self.now, self.rules
        )
        v = await self.guard.check(
            bot(id_, sender=sender, receiver=receiver, edit=step["edit"], **where)
        )
        until = to_ms(v.until) if v.until else NEVER if v.suppressed else None
        assert (v.reason, until, v.tripped, v.duplicate, v.remaining) == expected
        assert v.allowed == (v.reason in ("within_budget", "exempt"))
        self.reached[v.reason] += 1

    @precondition(lambda self: all(s.reason != "held" for s in self.model.suppressions[-3:]))
    @rule(
        scope=st.sampled_from([None, "s"]), pair=st.sampled_from([None, *BOTS]), timed=st.booleans()
    )
    def hold(self, scope, pair, timed):
        duration = timedelta(seconds=2) if timed else None
        self.runner.run(
            self.guard.hold(self.channel, "c", scope=scope, pair=pair, duration=duration)
        )
        ends = self.now + 2000 if timed else NEVER
        self.model.suppress("held", ("c", scope, pair and frozenset(pair)), self.now, ends)

    @rule()
    def audit_then_release_all(self):
        self.runner.run(self.guard.close())
        history = self.runner.run(self.guard.history(channel=self.channel))
        assert sorted((to_ms(s.started_at), s.reason, s.dropped) for s in history) == sorted(
            (s.started, s.reason, s.dropped) for s in self.model.suppressions
        )
        running = self.runner.run(self.guard.status(channel=self.channel))
        assert len(running) == len(self.model.running(self.now))
        for stored, modelled in zip(running, self.model.running(self.now), strict=True):
            self.runner.run(self.guard.release(stored.id))
            self.model.release(modelled)

    def teardown(self):
        self.runner.close()


def test_the_guard_agrees_with_the_model(database):
    channels, reached = count(), Counter()
    run_state_machine_as_test(
        lambda: Machine(database.url, f"example-{next(channels)}", reached),
        settings=hypothesis.settings(max_examples=100, stateful_step_count=20),
    )
    assert len(reached) == 6, "some reason was never reached"
