"""Ceilings, which cap one receiver over all its conversations, and the costs that they count."""

from decimal import Decimal

import pytest

from loopguard_db import BlockingLoopGuard, ConfigError, LoopGuard
from tests.support.traffic import at, bot, one_by_one, paced, person, settings, together, trip

THREE_EVENTS = {"maxEventsPerWindow": 3, "windowSeconds": 100}
ONE_DOLLAR = {"maxCostPerWindow": 1, "windowSeconds": 500}


def costs(database):
    rows = database.sql("SELECT message_id, cost FROM loopguard_event_log")
    return {message_id: float(cost) for message_id, cost in rows if cost}


async def test_a_loop_that_opens_a_new_conversation_each_turn_is_stopped(open_guard, database):
    guard = await open_guard(settings(ceiling=[THREE_EVENTS]))
    verdicts = await one_by_one(guard, [bot(conversation=n, sender=n) for n in range(5)])
    assert [(v.remaining, v.tripped, v.until) for v in verdicts] == [
        *((n, False, None) for n in (2, 1, 0)),
        (None, True, at(100)),
        (None, False, at(100)),
    ]
    assert database.sql(
        "SELECT reason, conversation, receiver, dropped FROM loopguard_cooldown_history"
    ) == [("ceiling", None, "heron", 2)]


@pytest.mark.parametrize("field", ["channel", "scope", "receiver"])
async def test_each_of_our_bots_has_its_own(open_guard, field):
    guard = await open_guard(settings(ceiling=[THREE_EVENTS]))
    await trip(guard, 3)
    assert (await guard.check(bot(**{field: "other"}))).remaining == 2


async def test_people_and_exempt_senders_pass_uncounted_and_restart_nothing(open_guard):
    guard = await open_guard(settings(ceiling=[THREE_EVENTS], exemptSenders=["alerts"]))
    verdicts = await one_by_one(guard, [bot(), person(), bot(sender="alerts")] * 5)
    assert [v.allowed for v in verdicts] == [True] * 9 + [False, True, True] * 2


async def test_its_windows_go_by_the_time_of_admission(open_guard, clock):
    guard = await open_guard(settings(ceiling=[THREE_EVENTS]))
    backlog = [(t, bot(sent_at=at(t * 100 - 86400))) for t in (0, 50, 99.999, 100, 101)]
    assert [v.remaining for v in await paced(guard, clock, backlog)] == [2, 1, 0, 0, None]


async def test_the_longest_full_window_is_the_cooldown(open_guard):
    roomy = {"maxEventsPerWindow": 9, "windowSeconds": 9000}
    guard = await open_guard(settings(ceiling=[THREE_EVENTS, ONE_DOLLAR, roomy]))
    await together(guard, [bot()] * 3)
    await guard.charge(bot(), 1)
    assert (await guard.check(bot())).until == at(500)


@pytest.mark.parametrize(("last", "allowed"), [(0.099999, True), (0.1, False)])
async def test_costs_add_up_exactly_and_trip_at_the_limit(open_guard, last, allowed):
    guard = await open_guard(settings(ceiling=[ONE_DOLLAR]))
    assert (await guard.check(bot("m"))).remaining == 19
    for amount in [0.1] * 9 + [last]:
        assert await guard.charge(bot("m"), amount)
    assert (await guard.check(bot(conversation="other"))).allowed == allowed


async def test_a_cost_leaves_the_window_with_its_event(open_guard, clock):
    guard = await open_guard(settings(ceiling=[ONE_DOLLAR]))
    await guard.check(bot("m"))
    clock.advance(400)
    await guard.charge(bot("m"), 5)
    clock.advance(100)
    assert await guard.check(bot())


async def test_a_release_restarts_it_and_forgives_replies_still_being_written(open_guard, clock):
    guard = await open_guard(settings(ceiling=[THREE_EVENTS, ONE_DOLLAR]))
    await together(guard, map(bot, range(4)))
    await guard.charge(bot(0), 5)
    clock.advance(1)
    await guard.release((await guard.status())[0].id)
    await guard.charge(bot(1), 5)
    await trip(guard, 3)


async def test_the_budgets_are_tried_in_order(open_guard):
    block = {
        "maxEventsPerWindow": 3,
        "unattended": [THREE_EVENTS],
        "maxStreak": 3,
        "ceiling": [THREE_EVENTS],
    }
    reasons = []
    for name in list(block):
        guard = await open_guard(settings(**block))
        reasons.append((await trip(guard, 3, scope=name)).reason)
        del block[name]
    assert reasons == ["pair_budget", "unattended_budget", "streak", "ceiling"]


async def test_costs_show_in_the_views_and_reports_with_no_ceiling(guard, database):
    await together(guard, [bot("a"), bot("b"), bot("c", sender="heron", receiver="otter")])
    for event, amount in [(bot("a"), 1200), (bot("a"), Decimal("0.000001")), (bot(), 0.5)]:
        assert await guard.charge(event, amount)
    assert costs(database) == {"a": 1200.000001, "b": 0.5}
    assert float(database.value("SELECT cost FROM loopguard_pair_activity")) == 1200.500001
    assert [pair.cost for pair in await guard.pairs()] == [1200.500001]


async def test_only_an_admitted_event_of_a_bot_is_charged(guard, database):
    await together(guard, map(bot, range(21)))
    others = [
        bot(20),
        bot("unseen"),
        bot(sender="mink"),
        person(message_id=1),
        bot(1, author="self"),
    ]
    assert [await guard.charge(event, 1) for event in others] == [False] * 5
    assert await guard.charge(bot(), 2)
    assert costs(database) == {"19": 2}


async def test_an_exempt_senders_cost_is_shown_but_not_counted(open_guard, database):
    guard = await open_guard(settings(ceiling=[ONE_DOLLAR], exemptSenders=["alerts"]))
    await guard.check(alert := bot("m", sender="alerts"))
    assert await guard.charge(alert, 5)
    assert await guard.check(bot())
    assert costs(database) == {"m": 5}


def test_the_blocking_guard_charges_too(database):
    with BlockingLoopGuard(database.url, settings(ceiling=[ONE_DOLLAR]), timeout=20) as guard:
        assert not guard.charge(bot("m"), 1)
        assert guard.check(bot("m"))
        assert guard.charge(bot("m"), 1)
        assert guard.check(bot()).reason == "ceiling"


@pytest.mark.parametrize(
    "amount", [-1, -1e-9, float("nan"), float("inf"), Decimal("sNaN"), 10**400, "12", None, True]
)
@pytest.mark.parametrize("event", [bot(), person()], ids=["bot", "person"])
async def test_a_bad_amount_is_named_before_the_database_is_touched(tmp_path, event, amount):
    with pytest.raises(ConfigError, match=r"^amount: "):
        await LoopGuard(tmp_path / "never.db").charge(event, amount)
    with pytest.raises(ConfigError, match=r"^amount: "):
        BlockingLoopGuard(tmp_path / "never.db").charge(event, amount)
    assert list(tmp_path.iterdir()) == []
