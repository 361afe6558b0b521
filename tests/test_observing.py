"""`observeOnly`: everything is judged and recorded as usual, but no budget refuses."""

from dataclasses import replace
from datetime import timedelta

import pytest

from tests.support.traffic import bot, one_by_one, settings, together, trip

THREE = [{"maxEventsPerWindow": 3, "windowSeconds": 3600}]


@pytest.mark.parametrize(
    ("block", "reason"),
    [
        ({"maxEventsPerWindow": 3}, "pair_budget"),
        ({"unattended": THREE}, "unattended_budget"),
        ({"maxStreak": 3}, "streak"),
        ({"ceiling": THREE}, "ceiling"),
    ],
)
async def test_a_verdict_is_the_one_it_would_have_been_but_allowed(open_guard, block, reason):
    async def verdicts(guard, channel):
        return await one_by_one(guard, [bot(n, channel=channel) for n in (1, 2, 3, 4, 5, 5)])

    enforced = await verdicts(await open_guard(settings(**block)), "slack")
    observed = await verdicts(await open_guard(settings(**block, observeOnly=True)), "discord")
    assert [v.reason for v in enforced[3:]] == [reason] * 3
    assert observed[:3] == enforced[:3]
    assert observed[3:] == [
        replace(v, allowed=True, suppressed=False, observed=True) for v in enforced[3:]
    ]
    assert [v.tripped for v in observed] == [False] * 3 + [True, False, False]


async def test_a_repeat_is_only_observed(open_guard):
    guard = await open_guard(settings(observeOnly=True))
    _, edit = await one_by_one(guard, [bot(1), bot(1, edit=True)])
    assert (edit.allowed, edit.observed, edit.reason) == (True, True, "repeat")


async def test_the_views_and_the_log_say_what_was_only_observed(open_guard, database, caplog):
    guard = await open_guard(settings(observeOnly=True), clock=None)
    await together(guard, [bot()] * 25)
    await trip(await open_guard(clock=None), conversation="enforced")
    for view in ("suppressed_pairs", "cooldown_history"):
        rows = database.sql(f"SELECT conversation, observed, dropped FROM loopguard_{view}")
        assert sorted(rows) == [("enforced", False, 1), ("room", True, 5)]
    assert [(p.admitted, p.dropped) for p in await guard.pairs(conversation="room")] == [(20, 5)]
    assert ["(only observed)" in message for message in caplog.messages] == [True, False]


async def test_holds_own_messages_and_allow_bots_still_refuse(open_guard):
    config = settings(observeOnly=True, cooldownSeconds=3600)
    config["channels"] |= {"slack": {"allowBots": False}, "matrix": {"allowBots": "mentions"}}
    guard = await open_guard(config)
    await together(guard, [bot(n) for n in range(21)])
    # The cooldown outlasts the hold, and must not hide it.
    await guard.hold("discord", "room", duration=timedelta(minutes=1))
    events = [bot(), bot(1), bot(author="self"), bot(channel="slack"), bot(channel="matrix")]
    verdicts = await together(guard, events)
    reasons = ["held", "held", "own_message", "bots_not_allowed", "not_mentioned"]
    assert [v.reason for v in verdicts] == reasons
    assert not any(v.allowed or v.observed for v in verdicts)


async def test_an_observed_cooldown_binds_once_enforcing_begins(open_guard):
    guard = await open_guard(settings(observeOnly=True))
    *_, tripped = await together(guard, [bot()] * 21)
    await guard.reload(settings())
    verdict = await guard.check(bot())
    assert (verdict.allowed, verdict.until) == (False, tripped.until)
