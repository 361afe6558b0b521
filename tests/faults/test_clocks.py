import asyncio
import gc
import sys
from datetime import UTC, datetime, timedelta

import pytest

from loopguard_db.engine.queue import MAX_BATCH
from tests.support.processes import run_script
from tests.support.traffic import at, bot, paced, person, settings, together, trip, unattended

DAY, YEAR = 86400, 365 * 86400


def test_postgres_clients_with_wrong_clocks_agree(postgres):
    code = """
        import logging
        logging.disable()
        skew, real = int(ARGS[0]), time.time_ns
        time.time_ns = lambda: real() + skew * 10**9
        time.time = lambda: time.time_ns() / 10**9
        with BlockingLoopGuard(URL) as guard:
            verdicts = [guard.check(bot()) for _ in range(15)]
        say([admitted(verdicts), verdicts[-1].until])
    """
    slow, fast, slow_again = (run_script(code, postgres.url, s)[0] for s in (-600, 600, -600))
    assert (slow[0], fast[0], slow_again) == (15, 5, [0, fast[1]])
    assert abs(datetime.fromisoformat(fast[1]) - datetime.now(UTC)) < timedelta(minutes=2)


def test_time_zones_of_host_and_server_change_nothing(database):
    if database.kind == "postgres":
        database.sql(f"ALTER DATABASE {database.parts.database} SET timezone = 'Asia/Kathmandu'")
    code = """
        import logging
        logging.disable()
        os.environ["TZ"] = "XXX+9:30"
        time.tzset()
        with BlockingLoopGuard(URL) as guard:
            say([guard.check(bot()) for _ in range(21)][-1].until)
    """
    until = datetime.fromisoformat(*run_script(code, database.url))
    assert abs(until - datetime.now(UTC)) < timedelta(minutes=2)
    in_view = str(database.value("SELECT ends_at FROM loopguard_suppressed_pairs"))
    assert datetime.fromisoformat(in_view).replace(tzinfo=UTC) == until


async def test_a_step_back_neither_shortens_a_cooldown_nor_hides_it(guard, clock):
    await trip(guard)
    clock.advance(-3600)
    assert (await guard.check(bot())).until == at(60)
    assert [s.ends_at for s in await guard.status()] == [at(60)]


async def test_a_small_step_back_forgets_no_event(guard, clock):
    await together(guard, [bot()] * 15)
    clock.advance(-5)
    await trip(guard, 5)


@pytest.mark.parametrize("config", [settings(maxEventsPerWindow=3), unattended(3)])
async def test_what_was_counted_during_a_jump_silences_nobody_afterwards(open_guard, clock, config):
    guard = await open_guard(config)
    assert all(await paced(guard, clock, [(YEAR, person()), *[(YEAR, bot())] * 3]))
    clock.now = at(0)
    await guard.check(person())
    await trip(guard, 3)
    assert len(await guard.status()) == 1


async def test_a_person_lifts_a_suppression_that_began_during_a_jump(open_guard, clock):
    guard = await open_guard(unattended(3))
    await paced(guard, clock, [(YEAR, bot())] * 4)
    verdicts = await paced(guard, clock, [(0, bot()), (1, person()), (2, bot())])
    assert [verdict.allowed for verdict in verdicts] == [False, True, True]


async def test_a_week_over_100_000_pairs_levels_off(open_guard, clock, database):
    guard = await open_guard(retention=timedelta(days=1))
    daily, rows, blocks = 15_000, [], []
    for day in range(7):
        numbers = range(day * daily, (day + 1) * daily)
        assert all(
            await paced(guard, clock, ((n * DAY / daily, bot(n, conversation=n)) for n in numbers))
        )
        # The guard's threads refer to their last batch for a while, so make that a small one.
        await guard.check(bot(conversation="last"))
        await asyncio.sleep(0.2)
        gc.collect()
        rows.append(database.count("loopguard_events"))
        blocks.append(sys.getallocatedblocks())
    # Pruning goes by the clock of a batch's first check, so it can be that far behind.
    assert all(daily <= count <= daily + 2 * MAX_BATCH for count in rows), rows
    assert blocks[-1] - blocks[1] < daily / 3
