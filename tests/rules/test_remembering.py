"""What is kept, and for how long: all that a budget needs, and nothing about people elsewhere."""

from datetime import timedelta

import pytest

from tests.support.processes import run_script
from tests.support.traffic import at, bot, paced, person, settings, together, trip, unattended

HOUR, DAY = 3600, 86400
NO_RETENTION = {"retention": timedelta(0)}


def test_people_in_conversations_with_no_bot_store_nothing_and_leave_memory_flat(database):
    code = """
        import gc, threading
        guard = BlockingLoopGuard(URL, timeout=30)
        for start in range(0, 60_000, 15_000):
            for n in range(start, start + 15_000):
                guard.check(person(conversation=n, thread=n % 2 or None))
            guard.close()
            while threading.active_count() > 1:  # The last to end still refers to a batch.
                time.sleep(0.01)
            gc.collect()
            say(sys.getallocatedblocks())
    """
    _, warm, _, last = run_script(code, database.url)
    assert last - warm < 3000, "more than one object was kept for every ten people"
    tables = ("loopguard_states", "loopguard_events", "loopguard_counts")
    assert [database.count(table) for table in tables] == [0, 0, 0]


@pytest.mark.parametrize("retention", [NO_RETENTION, {}], ids=["none", "usual"])
async def test_a_short_retention_beside_a_long_window_forgets_nothing_early(
    open_guard, clock, retention
):
    long = await open_guard(unattended(5, 30 * DAY), **retention)
    short = await open_guard(**NO_RETENTION)
    await together(long, [bot()] * 3)
    clock.advance(1)
    spoke = person(sent_at=clock.now)
    await short.check(spoke)
    await short.close()
    await together(long, [bot()] * 2)

    clock.advance(29 * DAY)
    await short.prune()
    await long.check(spoke)
    assert (await long.check(bot())).remaining == 2


async def test_streaks_grown_cooldowns_and_incidents_outlive_their_events(open_guard, clock):
    guard = await open_guard(settings(maxStreak=3), **NO_RETENTION)

    async def wait(seconds):
        clock.advance(seconds)
        await guard.prune()

    await together(guard, [bot(thread="1")] * 2)
    await wait(239)
    await trip(guard, 1, thread="1")
    await wait(HOUR - 1)
    assert not (await trip(guard, 3, scope="other")).new_incident
    await wait(DAY - HOUR)
    assert (await trip(guard, 3, thread="1")).until == clock.now + timedelta(minutes=40)
    await wait(1800)
    await guard.check(person(thread="1"))
    assert await guard.check(bot(thread="1"))


async def test_a_person_delivered_after_the_events_are_pruned_shortens_no_streak(open_guard, clock):
    guard = await open_guard(settings(maxStreak=15), **NO_RETENTION)
    await paced(guard, clock, [(n * 30, bot()) for n in range(10)])
    await guard.prune()
    await guard.check(person(sent_at=at(-1)))
    assert (await guard.check(bot())).remaining == 4


async def test_a_cost_is_kept_for_as_long_as_its_window(open_guard, clock):
    monthly = [{"maxCostPerWindow": 10, "windowSeconds": 30 * DAY}]
    guard = await open_guard(settings(ceiling=monthly), **NO_RETENTION)
    await guard.check(bot())
    await guard.charge(bot(), 10)
    clock.advance(30 * DAY - 1)
    await (await open_guard(**NO_RETENTION)).prune()
    assert (await guard.check(bot())).reason == "ceiling"


async def test_nothing_but_the_history_is_left_in_the_end(open_guard, clock, database):
    window = [{"maxEventsPerWindow": 9, "windowSeconds": HOUR}]
    guard = await open_guard(settings(maxStreak=3, unattended=window, ceiling=window))
    await trip(guard, 3, thread="1")
    await guard.check(person())
    await guard.close()
    clock.advance(8 * DAY)
    await guard.prune()
    tables = ("states", "events", "counts", "cooldowns")
    assert [database.count(f"loopguard_{table}") for table in tables] == [0, 0, 0, 1]
