"""Holds, releases, pruning and reports, as library calls."""

from datetime import datetime, timedelta

import pytest

from loopguard_db import ConfigError, LoopGuardError
from tests.support.traffic import at, bot, one_by_one, paced, settings, together, trip, unattended

DAY = 86400


@pytest.mark.parametrize(
    ("hold", "stopped"),
    [
        ({}, [True, True, True, False]),
        ({"scope": "default"}, [True, True, False, False]),
        ({"pair": ("otter", "heron")}, [True, False, True, False]),
    ],
)
async def test_a_hold_covers_what_it_names(guard, open_guard, hold, stopped):
    await (await open_guard()).hold("discord", "room", **hold)
    events = [bot(), bot(sender="mink"), bot(scope="other"), bot(conversation="other")]
    assert [v.reason == "held" for v in await together(guard, events)] == stopped


async def test_a_timed_hold_ends_and_the_last_end_is_the_one_reported(guard, clock):
    await trip(guard)
    await guard.hold("discord", "room", duration=timedelta(seconds=30))
    assert (await guard.check(bot())).reason == "pair_budget"
    await guard.hold("discord", "room", duration=timedelta(seconds=90))
    during, after = await paced(guard, clock, [(0, bot()), (90, bot())])
    assert (during.reason, during.until, after.allowed) == ("held", at(90), True)


async def test_of_holds_that_end_together_the_narrowest_counts_the_drop(guard):
    for where in [{"conversation": "*"}, {"conversation": "*", "bot": "otter"}]:
        await guard.hold("discord", **where)
    await guard.hold("discord", "room")
    await guard.check(bot())
    await guard.check(bot(conversation="other"))
    dropped = {(held.conversation, held.bot_a): held.dropped for held in await guard.status()}
    assert dropped == {("room", None): 1, ("*", "otter"): 1, ("*", None): 0}


async def test_releasing_a_hold_restarts_no_budget_and_keeps_both_notes(guard, clock):
    await together(guard, [bot()] * 15)
    held = await guard.hold("discord", "room", by="on-call", note="noisy")
    assert (await guard.check(bot())).until is None
    clock.advance(1)
    over = await guard.release(held.id, by="admin", note="fixed")
    assert (await guard.check(bot())).remaining == 4
    assert (over.held_by, over.hold_note, over.started_at) == ("on-call", "noisy", at(0))
    assert (over.released_by, over.note, over.released_at) == ("admin", "fixed", at(1))
    assert await guard.history() == [over]


@pytest.mark.parametrize("config", [settings(maxEventsPerWindow=3), unattended(3)])
async def test_releasing_a_cooldown_restarts_its_budget_and_keeps_its_end(open_guard, config):
    guard = await open_guard(config)
    tripped = await trip(guard, 3)
    assert (await guard.release(1)).ends_at == tripped.until
    await trip(guard, 3)


async def test_only_what_is_running_can_be_released(guard, clock):
    await trip(guard)
    await trip(guard, sender="mink")
    first = await guard.release(1, by="first")
    clock.advance(60)
    for id_, message in [(1, "was released at"), (2, "ended at"), (3, "no suppression 3")]:
        with pytest.raises(LoopGuardError, match=message):
            await guard.release(id_, by="second")
    assert (await guard.history())[1] == first


async def test_a_hold_is_refused_where_it_would_do_nothing(open_guard, database):
    on = {"accounts": {"work": {"botLoopProtection": {"enabled": True}}}}
    config = settings(enabled=False)
    config["channels"]["slack"] = on
    guard = await open_guard(config)
    for channel, scope in [("discord", None), ("slack", "default")]:
        with pytest.raises(ConfigError, match="enabled: false"):
            await guard.hold(channel, "room", scope=scope)
    await guard.hold("slack", "room")
    assert database.count("loopguard_cooldowns") == 1


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda guard: guard.hold("discord", ""), "conversation"),
        (lambda guard: guard.hold("discord", "room", pair=("a", "a")), "pair"),
        (lambda guard: guard.hold("discord", "room", duration=timedelta(0)), "duration"),
        (lambda guard: guard.hold("discord", "room", note="a\0b"), "note"),
        (lambda guard: guard.release(2**64), "id"),
        (lambda guard: guard.status(room="x"), "room"),
        (lambda guard: guard.history(since=datetime(2026, 1, 1)), "since"),  # noqa: DTZ001
    ],
)
async def test_a_bad_argument_is_named(guard, call, named):
    with pytest.raises(ConfigError, match=named):
        await call(guard)


async def test_filters_narrow_every_report(guard, clock):
    await trip(guard)
    clock.advance(100)
    await trip(guard, channel="slack", conversation=7, sender="mink", scope="work")
    for where in [
        {"channel": "slack"},
        {"conversation": 7},
        {"bot": "mink"},
        {"scope": "work"},
        {"since": at(61)},
    ]:
        assert [s.channel for s in await guard.history(**where)] == ["slack"]
        assert [(p.bot_a, p.bot_b) for p in await guard.pairs(**where)] == [("heron", "mink")]
        assert [(p.admitted, p.dropped) for p in await guard.activity(**where)] == [(20, 1)]
    assert [s.id for s in await guard.history(1)] == [s.id for s in await guard.status()] == [2]
    assert [p.admitted for p in await guard.activity(4)] == [20, 0, 0, 20]
    with pytest.raises(ConfigError, match=r"^periods: "):
        await guard.activity(0)
    assert await guard.status(bot="' OR 1=1 --") == []


async def test_checks_prune_as_they_go_but_never_what_a_window_needs(open_guard, clock, database):
    brief = await open_guard(retention=timedelta(minutes=5))
    patient = await open_guard(settings(windowSeconds=3600), retention=timedelta(0))
    await together(brief, [bot(conversation=n) for n in range(5000)])
    await together(patient, [bot()] * 20)
    clock.advance(3599)
    await brief.check(bot(sender="mink"))
    assert 3000 < database.count("loopguard_events") < 5000
    await one_by_one(brief, [bot(sender="mink")] * 4)
    assert database.count("loopguard_events") == 25
    assert (await patient.check(bot())).tripped


async def test_prune_keeps_history_unless_asked_and_never_what_runs(guard, clock):
    await together(guard, [bot()] * 1200)
    held = await guard.hold("discord", "other")
    clock.advance(8 * DAY)
    steps = []
    assert (await guard.prune(progress=steps.append)).events == 1200
    assert len(steps) > 1
    assert [s.dropped for s in await guard.history()] == [0, 1180]
    assert (await guard.prune(timedelta(days=9))).cooldowns == 0
    assert (await guard.prune(timedelta(0))).cooldowns == 1
    assert await guard.history() == [held]


async def test_pruning_history_changes_no_budget(guard, clock):
    for _ in range(2):
        await trip(guard)
        clock.advance(60)
    await together(guard, [bot()] * 5)
    assert (await guard.prune(timedelta(0))).cooldowns == 2
    assert (await guard.check(bot())).remaining == 14


async def test_an_open_read_transaction_does_not_stall_checks(open_guard, database):
    guard = await open_guard(timeout=2)
    await guard.check(bot(conversation="before"))
    reads = ["SELECT * FROM loopguard_pair_activity", "SELECT * FROM loopguard_suppressed_pairs"]
    async with database.transaction("BEGIN", *reads):
        await trip(guard)
        await together(guard, [bot(n, conversation=n) for n in range(5000)])
