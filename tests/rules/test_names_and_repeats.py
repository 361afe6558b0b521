"""Who a sender is, which channel is meant, and whether a message is new."""

import pytest

from tests.support.traffic import bot, one_by_one, paced, person, settings, together, trip


async def test_a_channel_has_one_budget_however_it_is_spelt(open_guard):
    guard = await open_guard({"channels": {"Slack": {"botLoopProtection": {"maxStreak": 3}}}})
    events = [bot(channel=name) for name in ("slack", "Slack", " SLACK ", "sLack")]
    assert [v.remaining for v in await together(guard, events)] == [2, 1, 0, None]
    assert [s.channel for s in await guard.status(channel="SLACK")] == ["slack"]


@pytest.mark.parametrize(
    ("author", "sender", "reason"),
    [
        ("human", "@helper:example.org", "within_budget"),
        ("human", "@bot_7:example.org", "within_budget"),
        ("human", "@bot_7:example.org.net", "human"),
        ("bot", "@bridge_ada:example.org", "human"),
        ("bot", "@bridge_relay:example.org", "within_budget"),
        ("bot", "@bot_fan:example.org", "human"),
        ("self", "@bridge_ada:example.org", "own_message"),
        ("self", "@helper:example.org", "own_message"),
    ],
)
async def test_the_sender_lists_outrank_the_platform(open_guard, author, sender, reason):
    bots = ["@helper:example.org", "@bot_*:example.org", "@bridge_relay:example.org"]
    humans = ["@bridge_*", "@bot_fan:example.org"]
    guard = await open_guard(settings(botSenders=bots, humanSenders=humans))
    assert (await guard.check(bot(author=author, sender=sender))).reason == reason


async def test_a_listed_bot_trips_a_streak_and_a_listed_person_lifts_it(open_guard):
    guard = await open_guard(settings(maxStreak=3, botSenders=["otter"], humanSenders=["hook*"]))
    await trip(guard, 3, author="human")
    assert await guard.charge(person(sender="otter"), 1)
    verdicts = await one_by_one(guard, [person(sender="otter"), bot(sender="hook7"), bot()])
    assert [verdict.reason for verdict in verdicts] == ["streak", "human", "within_budget"]


async def test_a_redelivery_is_allowed_for_ten_minutes_from_the_first(guard, clock):
    deliveries = [(seconds, bot("m")) for seconds in (0, 300, 600, 600.001, 17 * 3600)]
    assert [(v.reason, v.duplicate) for v in await paced(guard, clock, deliveries)] == [
        ("within_budget", False),
        *[("within_budget", True)] * 2,
        *[("repeat", True)] * 2,
    ]


@pytest.mark.parametrize("check_all", [one_by_one, together])
@pytest.mark.parametrize("how", ["mentioned", "direct"])
async def test_the_first_edit_that_addresses_us_is_allowed_uncounted(guard, check_all, how):
    plain, addressing = bot("m", edit=True), bot("m", edit=True, **{how: True})
    verdicts = await check_all(guard, [bot("m"), plain, addressing, addressing, bot()])
    assert [(v.allowed, v.remaining) for v in verdicts] == [
        (True, 19),
        (False, None),
        (True, None),
        (False, None),
        (True, 18),
    ]


async def test_an_edit_adds_nothing_to_a_message_that_already_addressed_us(guard):
    await guard.check(bot("m", mentioned=True))
    assert (await guard.check(bot("m", mentioned=True, edit=True))).reason == "repeat"
