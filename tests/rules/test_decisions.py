"""The pair budget and the steps before it, through the public API."""

import logging
import random
from datetime import UTC, datetime, timedelta

import pytest

from loopguard_db import LoopGuard, Reason, Verdict
from loopguard_db.core.times import from_ms, from_optional_ms
from tests.support.traffic import (
    admitted,
    at,
    bot,
    cases,
    one_by_one,
    paced,
    person,
    settings,
    together,
    trip,
)


@pytest.mark.parametrize("case", cases("decisions"), ids=lambda case: case["name"])
async def test_verdicts_match_those_recorded_from_openclaw(case, open_guard, clock):
    guard = await open_guard(settings(**case["policy"]))
    for step in case["events"]:
        clock.now = from_ms(step["at_ms"])
        ids = {key: step[key] for key in ("scope", "conversation", "sender", "receiver")}
        verdict = await guard.check(bot(step["event_id"], **ids))
        expected = step["suppressed"], from_optional_ms(step["cooldown_until_ms"])
        assert (verdict.suppressed, verdict.until) == expected, step


async def test_twenty_pass_the_next_trips_and_the_whole_budget_comes_back(guard, clock):
    verdicts = await one_by_one(guard, map(bot, range(22)))
    assert [verdict.remaining for verdict in verdicts] == [*range(19, -1, -1), None, None]
    refusal = {"allowed": False, "suppressed": True, "reason": Reason.PAIR_BUDGET, "until": at(60)}
    assert verdicts[20:] == [
        Verdict(**refusal, tripped=True, new_incident=True),
        Verdict(**refusal),
    ]
    clock.advance(60)
    assert admitted(await together(guard, [bot()] * 30)) == 20


@pytest.mark.parametrize(
    ("channel", "event", "allowed", "reason"),
    [
        ({"allowBots": False}, person(sender="heron"), True, "human"),
        ({}, bot(author="self"), False, "own_message"),
        ({"allowBots": False}, bot(sender="heron"), False, "own_message"),
        ({"allowBots": False}, bot(mentioned=True), False, "bots_not_allowed"),
        ({"allowBots": "mentions"}, bot(mentioned=False), False, "not_mentioned"),
        ({"allowBots": "mentions"}, bot(), False, "not_mentioned"),
        ({"botLoopProtection": {"enabled": False}}, bot(), True, "disabled"),
        ({}, bot(scope=""), True, "unidentified"),
        ({}, bot(conversation=None), True, "unidentified"),
        ({}, bot(sender=None, receiver=None), True, "unidentified"),
    ],
)
async def test_the_first_steps_need_no_database(tmp_path, channel, event, allowed, reason):
    guard = LoopGuard(tmp_path / "never.db", {"channels": {"discord": channel}})
    assert await guard.check(event) == Verdict(allowed=allowed, reason=Reason(reason))
    await guard.close()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("addressed", ["mentioned", "direct"])
async def test_mentions_only_admits_a_bot_that_addresses_us(open_guard, addressed):
    guard = await open_guard({"channels": {"discord": {"allowBots": "mentions"}}})
    assert await guard.check(bot(**{addressed: True}))


async def test_a_missing_id_is_warned_of_once_for_each_channel(guard, caplog):
    await one_by_one(guard, [bot(sender=""), bot(sender=""), bot(channel="slack", receiver=None)])
    assert [record.getMessage()[:35] for record in caplog.records] == [
        "An event on discord has no sender. ",
        "An event on slack has no receiver. ",
    ]


@pytest.mark.parametrize("check_all", [one_by_one, together])
async def test_a_redelivery_is_allowed_ten_times_in_all_and_counted_once(guard, check_all):
    first, *again = await check_all(guard, [bot("m")] * 12)
    assert (first.duplicate, first.remaining) == (False, 19)
    allowed = Verdict(allowed=True, reason=Reason.WITHIN_BUDGET, duplicate=True)
    refused = Verdict(allowed=False, reason=Reason.REPEAT, duplicate=True)
    assert again == [allowed] * 9 + [refused] * 2
    assert (await guard.check(bot("next"))).remaining == 18


async def test_an_edit_counts_as_its_message_only_if_that_was_never_judged(guard):
    verdicts = await one_by_one(guard, [bot("a"), bot("a", edit=True), *[bot("b", edit=True)] * 2])
    assert [(v.reason, v.remaining) for v in verdicts] == [
        ("within_budget", 19),
        ("repeat", None),
        ("within_budget", 18),
        ("repeat", None),
    ]


async def test_one_message_id_in_the_other_direction_is_another_message(guard):
    await guard.check(bot("1"))
    assert not (await guard.check(bot("1", sender="heron", receiver="otter"))).duplicate


async def test_a_dropped_message_is_dropped_once_and_never_admitted(guard, clock, database):
    await together(guard, map(bot, range(21)))
    for repeat in await one_by_one(guard, [bot(0), bot(20)]):
        assert (repeat.suppressed, repeat.duplicate, repeat.tripped) == (True, True, False)
    clock.advance(60)
    assert (await guard.check(bot(20))).reason == "repeat"
    assert database.value("SELECT dropped FROM loopguard_cooldown_history") == 1


@pytest.mark.parametrize("check_all", [one_by_one, together])
async def test_a_backlog_is_judged_at_the_pace_it_was_written(guard, check_all):
    backlog = [bot(n, sent_at=at(-n * 20 * 3600 / 62)) for n in range(62)]
    random.Random(1).shuffle(backlog)
    assert admitted(await check_all(guard, backlog)) == 62


async def test_a_late_event_trips_only_where_one_window_would_overflow(open_guard):
    guard = await open_guard(settings(maxEventsPerWindow=3, windowSeconds=10))
    assert all(await one_by_one(guard, [bot(sent_at=at(s)) for s in (-109, -108, -92, -91, -100)]))
    assert (await guard.check(bot(sent_at=at(-101)))).tripped


async def test_late_and_timely_events_count_each_other(guard):
    await one_by_one(guard, [bot(sent_at=at(seconds)) for seconds in (-30, -10, -20)])
    verdicts = await together(guard, [bot(sent_at=at(-25)), bot()])
    assert [verdict.remaining for verdict in verdicts] == [16, 15]


@pytest.mark.parametrize("check_all", [one_by_one, together])
async def test_each_event_sees_only_its_own_window(guard, check_all):
    await one_by_one(guard, [bot(sent_at=at(seconds)) for seconds in (-80, -50)])
    verdicts = await check_all(guard, [bot(sent_at=at(-30)), bot()])
    assert [verdict.remaining for verdict in verdicts] == [17, 17]


@pytest.mark.parametrize("check_all", [one_by_one, together])
async def test_accounts_that_share_a_budget_each_keep_their_window(open_guard, clock, check_all):
    brief = {"botLoopProtection": {"windowSeconds": 10}}
    guard = await open_guard({"channels": {"discord": {"accounts": {"brief": brief}}}})
    await together(guard, [bot(scope="s")] * 5)
    clock.advance(30)
    verdicts = await check_all(guard, [bot(scope="s"), bot(scope="s", account="brief")])
    assert [verdict.remaining for verdict in verdicts] == [14, 18]


async def test_events_from_before_a_trip_do_not_count_beside_those_after_it(open_guard, clock):
    guard = await open_guard(settings(cooldownSeconds=1))
    await trip(guard)
    clock.advance(1)
    assert [verdict.remaining for verdict in await one_by_one(guard, [bot()] * 3)] == [19, 18, 17]


@pytest.mark.parametrize(
    "sent_at",
    [at(-86400), at(86400), datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)],
)
async def test_no_timestamp_slips_past_a_cooldown_or_moves_it(guard, clock, database, sent_at):
    assert (await trip(guard, sent_at=sent_at)).until == at(60)
    clock.advance(59.999)
    assert (await guard.check(bot(sent_at=at(120)))).until == at(60)
    assert len(database.sql("SELECT * FROM loopguard_event_log")) == 22


async def test_a_running_cooldown_keeps_its_end_when_settings_change(guard, open_guard):
    await trip(guard)
    roomier = await open_guard(settings(maxEventsPerWindow=99, cooldownSeconds=1))
    assert (await roomier.check(bot())).until == at(60)


async def test_two_accounts_share_a_budget_only_through_a_scope(guard):
    events = [bot(account="a"), bot(account="b"), *(bot(account=a, scope="s") for a in "ab")]
    assert [verdict.remaining for verdict in await together(guard, events)] == [19, 19, 19, 18]


async def test_the_longest_ids_are_stored_whole(guard, database):
    rng = random.Random(2)
    names = ("channel", "scope", "conversation", "sender", "receiver", "message_id")
    ids = {
        name: "".join(chr(rng.randrange(0x20000, 0x2A000)) for _ in range(512)) for name in names
    }
    assert [v.duplicate for v in await one_by_one(guard, [bot(**ids)] * 2)] == [False, True]
    assert database.sql(f"SELECT {', '.join(names)} FROM loopguard_events") == [(*ids.values(),)]


@pytest.mark.parametrize(
    "id_", ["NULL", "null", '"a","b"', "{a}", "\\", "\\n\n\t\x01\x7f", "\\u0041'"]
)
async def test_an_id_is_stored_as_it_is_whatever_it_looks_like(guard, database, id_):
    events = [bot(conversation=id_), bot(id_, sender=id_), bot(id_, sender=id_)]
    assert [verdict.duplicate for verdict in await together(guard, events)] == [False, False, True]
    stored = "SELECT conversation, sender, message_id FROM loopguard_events ORDER BY id"
    assert database.sql(stored) == [(id_, "otter", None), ("room", id_, id_)]


async def test_a_large_budget_is_exact(open_guard, clock):
    guard = await open_guard(settings(maxEventsPerWindow=10_000))
    verdicts = await paced(guard, clock, ((n / 1000, bot(n)) for n in range(10_001)))
    assert [verdict.remaining for verdict in verdicts] == [*range(9999, -1, -1), None]


async def test_a_trip_is_one_warning_with_fields_and_a_drop_is_none(guard, caplog):
    caplog.set_level(logging.INFO, "loopguard_db")
    await together(guard, [bot(sender="otter\nCRITICAL forged %s\x1b[2J")] * 30)
    (record,) = caplog.records
    assert record.levelname == "WARNING"
    assert record.getMessage().isprintable()
    assert (record.suppression_id, record.reason, record.conversation) == (1, "pair_budget", "room")
    assert record.sender == r"otter\nCRITICAL forged %s\x1b[2J"


async def test_the_default_clock_is_the_present(open_guard):
    verdict = await trip(await open_guard(clock=None))
    assert abs(verdict.until - datetime.now(UTC) - timedelta(seconds=60)) < timedelta(seconds=10)
