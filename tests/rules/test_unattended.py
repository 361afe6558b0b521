"""The unattended budget: what one bot is given in a conversation while no person speaks."""

import asyncio
import json
import random
from bisect import bisect_right

import pytest

from tests.support.processes import gateway, race
from tests.support.traffic import (
    at,
    bot,
    one_by_one,
    paced,
    person,
    settings,
    together,
    trip,
    unattended,
)

HOUR, DAY = 3600, 86400
ON = settings(unattended=True)


@pytest.mark.parametrize("seed", range(3))
async def test_no_traffic_gets_past_fifty_an_hour_and_120_a_day(open_guard, clock, seed):
    rng = random.Random(seed)
    guards = [await open_guard(ON) for _ in range(3)]
    times, now = [], 0
    for burst in range(300):
        now += rng.choice([0, 1, 30, 600, 1800, HOUR])
        clock.now = at(now)
        if rng.random() < 0.05:
            await guards.pop(0).close()
            guards.append(await open_guard(ON))
        events = [
            bot(
                f"{burst - rng.randrange(2)}-{rng.randrange(30)}",
                sender=f"peer{rng.randrange(8)}",
                sent_at=rng.choice([None, at(0), at(now + rng.randint(-DAY, DAY))]),
            )
            for _ in range(rng.randint(1, 15))
        ]
        verdicts = await asyncio.gather(*(rng.choice(guards).check(event) for event in events))
        times += [now for verdict in verdicts if verdict and not verdict.duplicate]

    def most_in(window):
        return max(n + 1 - bisect_right(times, t - window) for n, t in enumerate(times))

    assert most_in(HOUR) <= 50
    assert most_in(DAY) == 120


def test_racing_processes_with_different_senders_trip_once(database):
    code = """
        async def main():
            async with LoopGuard(URL, settings(unattended=True), timeout=30) as guard:
                wait_for_start()
                storm = [bot(n, sender=f"peer{ARGS[-1]}-{n % 5}") for n in range(50)]
                verdicts = await together(guard, storm)
                say([admitted(verdicts), sum(v.tripped for v in verdicts)])
        asyncio.run(main())
    """
    assert [sum(n) for n in zip(*race(4, code, database.url), strict=True)] == [50, 1]
    assert database.sql(
        "SELECT reason, receiver, bot_a, bot_b, dropped FROM loopguard_suppressed_pairs"
    ) == [("unattended_budget", "heron", None, None, 150)]


async def test_a_person_speaking_to_one_guard_lifts_the_suppression_for_all(open_guard, clock):
    first, second = await open_guard(unattended(3)), await open_guard(unattended(3))
    await trip(first, 3)
    clock.advance(5)
    await second.check(person(sent_at=at(4)))
    await second.close()
    await trip(first, 3)
    _, lifted = await first.history()
    assert (lifted.released_at, lifted.released_by) == (at(4), "person")


@pytest.mark.parametrize("real_time", [False, True])
async def test_a_person_restarts_the_whole_budget_within_one_millisecond(open_guard, real_time):
    guard = await open_guard(unattended(3), **({"clock": None} if real_time else {}))
    for n in range(20):
        turn = [person(), *[bot(sender=f"peer{n}")] * 4]
        assert [v.allowed for v in await together(guard, turn)] == [True] * 4 + [False]


@pytest.mark.parametrize("seconds_later", [0, 10])
async def test_an_old_message_delivered_again_lifts_nothing(open_guard, clock, seconds_later):
    guard = await open_guard(unattended(3))
    await guard.check(person(sent_at=at(0)))
    clock.advance(seconds_later)
    await trip(guard, 3)
    await guard.check(person(sent_at=at(0)))
    assert (await guard.check(bot())).reason == "unattended_budget"


async def test_an_old_message_does_not_displace_a_new_one_that_waits(open_guard, clock):
    guard = await open_guard(unattended(3))
    await trip(guard, 3)
    clock.advance(5)
    assert all(await together(guard, [person(), person(sent_at=at(-60)), bot()]))


@pytest.mark.parametrize("elsewhere", ["channel", "scope", "conversation"])
async def test_a_person_elsewhere_lifts_nothing(open_guard, elsewhere):
    guard = await open_guard(unattended(3))
    await trip(guard, 3)
    await guard.check(person(**{elsewhere: "other"}))
    await guard.close()
    assert not await guard.check(bot())


async def test_a_person_lifts_neither_a_pair_cooldown_nor_a_hold(open_guard):
    guard = await open_guard(ON)
    await trip(guard)
    await guard.hold("discord", "room", pair=("mink", "heron"))
    verdicts = await one_by_one(guard, [person(), bot(), bot(sender="mink")])
    assert [verdict.reason for verdict in verdicts] == ["human", "pair_budget", "held"]


async def test_a_person_waits_for_no_lock_and_is_stored_once_it_is_gone(open_guard, database):
    guard = await open_guard(ON, timeout=0.2)
    async with database.locked():
        with pytest.raises(StopIteration) as done:  # It never even yields to the loop.
            guard.check(person()).send(None)
        assert done.value.value.allowed
        await asyncio.sleep(0.5)
    for _ in range(100):
        if database.count("loopguard_states"):
            break
        await asyncio.sleep(0.1)
    assert database.count("loopguard_states") == 1


def test_the_suppression_outlives_a_killed_gateway(database, write_config):
    options = ("--config", write_config(json.dumps(unattended(2))))
    with gateway(database, *options) as first:
        *_, tripped = [first.ask() for _ in range(3)]
    with gateway(database, *options) as second:
        after = second.ask(sender="mink")
    assert (after["reason"], after["until"]) == ("unattended_budget", tripped["until"])


async def test_the_longest_full_window_trips_and_ends_by_itself(open_guard, clock):
    windows = [{"maxEventsPerWindow": 2, "windowSeconds": seconds} for seconds in (10, 500, 20)]
    guard = await open_guard(settings(unattended=windows))
    assert (await trip(guard, 2)).until == at(500)
    verdicts = await paced(guard, clock, [(499.999, bot()), (500, bot())])
    assert [verdict.remaining for verdict in verdicts] == [None, 1]


async def test_it_neither_counts_nor_binds_where_it_is_off(open_guard, guard, database):
    await together(guard, [person(), *[bot()] * 10])
    await guard.close()
    assert database.count("loopguard_counts") == 0
    await trip(await open_guard(unattended(3)), 3)
    assert await guard.check(bot())


async def test_an_exempt_sender_counts_toward_no_budget_and_escapes_cooldowns(open_guard):
    guard = await open_guard(unattended(3, exemptSenders=["alerts"]))
    assert {v.reason for v in await together(guard, [bot(sender="alerts")] * 60)} == {"exempt"}
    await trip(guard, 3)
    assert await guard.check(bot(sender="alerts"))


def windows(*limits):
    return [{"maxEventsPerWindow": most, "windowSeconds": seconds} for most, seconds in limits]


async def test_rooms_with_unlike_budgets_share_a_commit(open_guard, clock):
    rooms = {"none": False, "one": windows((5, 600)), "two": windows((4, 60), (9, 600))}
    listed = {room: {"botLoopProtection": {"unattended": on}} for room, on in rooms.items()}
    guard = await open_guard({"channels": {"discord": {"channels": listed}}})
    remaining = []
    for seconds in (0, 100, 101):
        clock.now = at(seconds)
        verdicts = await together(guard, [bot(conversation=room) for room in rooms])
        remaining.append([verdict.remaining for verdict in verdicts])
    assert remaining == [[19, 4, 3], [19, 3, 3], [18, 2, 2]]


async def test_an_event_admitted_after_a_step_back_counts_until_a_person_speaks(open_guard, clock):
    guard = await open_guard(settings(unattended=windows((10, 5), (10, 600))))
    remaining = []
    for seconds, event in [(100, bot()), (50, bot()), (200, bot()), (60, person()), (70, bot())]:
        clock.now = at(seconds)
        remaining.append((await guard.check(event)).remaining)
    assert remaining == [9, 8, 7, None, 7]
