"""The guard agrees with an independent model, whether events come alone or in batches."""

import asyncio
from collections import Counter
from datetime import timedelta
from itertools import count

import hypothesis
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from loopguard_db import LoopGuard
from loopguard_db.times import from_ms, to_ms
from tests.support.model import NEVER, Model
from tests.support.traffic import START, Clock, bot, person, settings

LONG = "".join(chr(0x4E00 + n * 37) for n in range(512))
BOTS = [("a", "b"), ("b", "a"), (LONG, "b")]
ROOMS = [("s", "c"), ("s", "c"), ("s", "c"), ("t", "c"), (LONG, LONG)]

limits = st.fixed_dictionaries(
    {"maxEventsPerWindow": st.integers(1, 6), "windowSeconds": st.sampled_from([2, 5, 20])}
)
rules = st.fixed_dictionaries(
    {
        "maxEventsPerWindow": st.integers(1, 5),
        "windowSeconds": st.sampled_from([1, 3, 10]),
        "cooldownSeconds": st.sampled_from([1, 4]),
        "unattended": st.lists(limits, max_size=2),
        "exemptSenders": st.sampled_from([[], [], [], ["a"]]),
    }
)
steps = st.fixed_dictionaries(
    {
        "wait": st.sampled_from([0, 0, 1, 500, 999, 1000, 3000]),
        "bots": st.sampled_from([*BOTS, *BOTS, None]),
        "room": st.sampled_from(ROOMS),
        "message_id": st.sampled_from([None, "new", "new", "1", LONG]),
        "edit": st.sampled_from([False, False, True]),
        "age": st.sampled_from([None, None, "stuck", -5000, 0, 1, 999, 1000, 2500, 3000, 9000]),
    }
)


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
        self.guard = LoopGuard(self.url, settings(**rules), clock=self.clock, timeout=20)

    @rule(rules=st.none() | rules)
    def restart(self, rules):
        self.runner.run(self.guard.close())
        self.start(rules or self.rules)

    @rule(batch=st.lists(steps, min_size=3, max_size=25), at_once=st.booleans())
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
        settings=hypothesis.settings(max_examples=80, stateful_step_count=20),
    )
    assert len(reached) == 6, "some reason was never reached"
