"""The streak: bot messages to one receiver in one thread, with no person and no gap."""

import pytest

from tests.support.traffic import at, bot, one_by_one, paced, person, settings, together, trip

MINUTE, HOUR, DAY = 60, 3600, 86400


@pytest.fixture
async def guard(open_guard):
    return await open_guard(settings(maxStreak=3))


async def cooldown_of_a_trip(guard, clock, length=3, **fields):
    """Trip a streak of just this length, and give its cooldown in minutes."""
    verdict = await trip(guard, length, **fields)
    assert verdict.reason == "streak"
    return (verdict.until - clock.now).total_seconds() / MINUTE


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        ({}, 100),
        ({"maxEventsPerWindow": 10}, 100),
        ({"maxEventsPerWindow": 30}, 150),
        ({"maxStreak": 7, "unattended": True}, 7),
    ],
)
async def test_so_many_are_admitted_and_the_next_trips(open_guard, clock, block, expected):
    guard = await open_guard(settings(**block))
    *before, last = await paced(guard, clock, ((n * 8, bot(n)) for n in range(expected + 1)))
    assert all(before)
    assert [verdict.remaining for verdict in before[-3:]] == [2, 1, 0]
    assert (last.reason, last.tripped, last.until) == ("streak", True, at(expected * 8 + 600))


@pytest.mark.parametrize(("pause", "remaining"), [(239.999, 0), (240, 2)])
async def test_a_gap_of_four_minutes_ends_it(guard, clock, pause, remaining):
    verdicts = await paced(guard, clock, [(0, bot()), (0, bot()), (pause, bot())])
    assert verdicts[-1].remaining == remaining


async def test_a_backlog_has_the_gaps_with_which_it_was_written(guard):
    backlog = [bot(n, sent_at=at(n * 300 - HOUR)) for n in range(10)]
    assert {verdict.remaining for verdict in await together(guard, backlog)} == {2}


async def test_a_message_that_was_dropped_bridges_a_gap(guard, clock):
    await guard.check(bot())
    hold = await guard.hold("discord", "room")
    await paced(guard, clock, [(200, bot())])
    await guard.release(hold.id)
    assert (await paced(guard, clock, [(400, bot())]))[0].remaining == 1


@pytest.mark.parametrize("between", [bot("first"), bot(sender="alerts")], ids=["repeat", "exempt"])
async def test_a_repeat_or_an_exempt_sender_bridges_no_gap(open_guard, clock, between):
    guard = await open_guard(settings(maxStreak=3, exemptSenders=["alerts"]))
    verdicts = await paced(guard, clock, [(0, bot("first")), (200, between), (400, bot())])
    assert [verdict.remaining for verdict in verdicts] == [2, None, 2]


@pytest.mark.parametrize("field", ["channel", "scope", "conversation", "thread", "receiver"])
async def test_it_binds_all_senders_but_only_in_its_own_place(guard, field):
    await trip(guard, 3, thread="1")
    assert (await guard.check(bot(sender="mink", thread="1"))).reason == "streak"
    assert await guard.check(bot(**{"thread": "1"} | {field: "other"}))


async def test_threads_share_the_pair_budget(guard):
    verdicts = await together(guard, [bot(thread=n) for n in range(21)])
    assert verdicts[-1].reason == "pair_budget"


async def test_the_cooldown_grows_fourfold_up_to_a_day(guard, clock):
    minutes = []
    for _ in range(6):
        minutes.append(await cooldown_of_a_trip(guard, clock))
        clock.advance(minutes[-1] * MINUTE)
    assert minutes == [10, 40, 160, 640, 1440, 1440]


@pytest.mark.parametrize(("quiet", "minutes"), [(DAY - 0.001, 40), (DAY, 10)])
async def test_a_cooldown_is_forgotten_a_day_after_its_end(guard, clock, quiet, minutes):
    await trip(guard, 3)
    clock.advance(10 * MINUTE + quiet)
    assert await cooldown_of_a_trip(guard, clock) == minutes


@pytest.mark.parametrize(
    ("during", "after", "expected"),
    [
        pytest.param([(t, "otter") for t in range(20, 600, 20)], "otter", (30, 10), id="a feed"),
        pytest.param([(t, "otter") for t in range(10, 600, 20)], "otter", (3, 40), id="too fast"),
        pytest.param([(200, "otter"), (440, "otter")], "otter", (3, 40), id="a gap"),
        pytest.param([(200, "otter"), (360, "otter")], "otter", (3, 40), id="a gap at the end"),
        pytest.param([(200, "mink"), (400, "otter")], "otter", (3, 40), id="another sender"),
        pytest.param([(200, "otter"), (400, "otter")], "mink", (3, 40), id="another goes on"),
    ],
)
async def test_only_a_feed_gets_a_longer_streak(open_guard, clock, during, after, expected):
    guard = await open_guard(settings(maxStreak=3, maxEventsPerWindow=100))
    await trip(guard, 3)
    assert not any(await paced(guard, clock, ((t, bot(sender=sender)) for t, sender in during)))
    clock.now = at(600)
    length, minutes = expected
    assert await cooldown_of_a_trip(guard, clock, length, sender=after) == minutes


@pytest.mark.parametrize("by", ["person", "on-call"])
async def test_a_person_or_a_release_ends_the_cooldown_and_its_growth(guard, clock, by):
    await trip(guard, 3, thread="1")
    clock.advance(10 * MINUTE)
    assert await cooldown_of_a_trip(guard, clock, thread="1") == 40
    if by == "person":
        await guard.check(person(thread="1"))
    else:
        await guard.release((await guard.status())[0].id, by=by)
    assert await cooldown_of_a_trip(guard, clock, thread="1") == 10
    assert [s.released_by for s in await guard.history()] == [None, by, None]


@pytest.mark.parametrize(
    "fields",
    [{"thread": None}, {"thread": "2"}, {"sent_at": at(-0.001)}, {"edit": True}],
    ids=["at the top level", "in another thread", "before the trip", "in an edit"],
)
async def test_a_person_who_speaks_otherwise_lifts_nothing(guard, clock, fields):
    await trip(guard, 3, thread="1")
    await guard.check(bot(thread="2"))
    clock.advance(5)
    await guard.check(person(**{"thread": "1"} | fields))
    assert (await guard.check(bot(thread="1"))).reason == "streak"


async def test_a_persons_message_delivered_again_restarts_nothing_more(guard):
    again = person(sent_at=at(0))
    verdicts = await one_by_one(guard, [bot(), again, bot(), bot(), again, bot(), bot()])
    assert [verdict.remaining for verdict in verdicts] == [2, None, 2, 1, None, 0, None]


async def test_a_late_person_leaves_the_messages_that_were_written_afterwards(guard, clock):
    await paced(guard, clock, [(0, bot()), (20, bot(sender="mink")), (30, bot())])
    await guard.check(person(sent_at=at(10)))
    assert (await guard.check(bot())).remaining == 0


@pytest.mark.parametrize("block", [{"maxStreak": False}, {"unattended": True}])
async def test_a_running_cooldown_is_ignored_where_streaks_are_off(guard, open_guard, block):
    await trip(guard, 3)
    assert await (await open_guard(settings(**block))).check(bot())
    assert not await guard.check(bot())


async def test_the_views_and_the_log_name_the_thread_and_the_remedies(open_guard, database, caplog):
    await trip(await open_guard(settings(maxStreak=3), clock=None), 3, thread="1")
    for view in ("loopguard_suppressed_pairs", "loopguard_cooldown_history"):
        rows = database.sql(f"SELECT reason, thread, receiver, bot_a FROM {view}")
        assert rows == [("streak", "1", "heron", None)]
    assert database.sql("SELECT DISTINCT thread FROM loopguard_event_log") == [("1",)]
    (record,) = caplog.records
    assert record.thread_id == "1"
    for remedy in ("unattended", "ceiling", "exemptSenders", "maxStreak", "humanSenders"):
        assert remedy in record.getMessage()
