"""`on_error="fallback"`: an outage neither mutes the bots nor lets them loose."""

import asyncio
import time

import pytest

from loopguard_db import BlockingLoopGuard, LoopGuard, SchemaError
from tests.support.servers import free_port
from tests.support.traffic import admitted, bot, one_by_one, person, settings, trip


def nowhere():
    return f"postgresql://127.0.0.1:{free_port()}/down"


async def test_it_judges_by_the_same_rules_meanwhile_and_returns_by_itself(
    open_guard, database, caplog
):
    guard = await open_guard(timeout=1, on_error="fallback")
    await guard.hold("discord", "held")
    async with database.locked():
        assert await guard.check(bot())
        started = time.monotonic()
        verdicts = await one_by_one(guard, [bot()] * 30)
        assert time.monotonic() - started < 15, "each check waited out the timeout"
        assert (admitted(verdicts), sum(v.tripped for v in verdicts)) == (19, 1)
        assert await guard.check(bot(conversation="held"))
    outage, tripped = (record.getMessage() for record in caplog.records)
    assert outage.startswith("Judging bots' messages on a scratch database")
    assert tripped.startswith("In this process alone: otter tripped")

    async with asyncio.timeout(20):
        while (await guard.check(bot(conversation="held"))).reason != "held":
            await asyncio.sleep(0.1)
    assert (await guard.check(bot())).remaining == 19


def test_people_and_costs_count_during_an_outage():
    ceiling = [{"maxCostPerWindow": 10, "windowSeconds": 600}]
    with BlockingLoopGuard(
        nowhere(), settings(maxStreak=2, ceiling=ceiling), on_error="fallback"
    ) as guard:
        events = [bot(), bot(), bot(), person(), bot("costly")]
        assert [guard.check(event).allowed for event in events] == [True, True, False, True, True]
        assert guard.charge(bot("costly"), 10)
        assert guard.check(bot()).reason == "ceiling"


async def test_a_closed_guard_remembers_what_it_counted_in_the_outage():
    guard = LoopGuard(nowhere(), on_error="fallback")
    await trip(guard)
    await guard.close()
    assert (await guard.check(bot())).reason == "pair_budget"
    await guard.close()


async def test_a_missing_schema_is_no_outage(tmp_path):
    guard = LoopGuard(tmp_path / "guard.db", migrate=False, on_error="fallback")
    with pytest.raises(SchemaError):
        await guard.check(bot())
