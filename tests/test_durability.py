"""Budgets are exact across tasks, threads, processes and crashes."""

import pytest

from tests.support.processes import gateway, race

TASKS = """
    async def main():
        guard = LoopGuard(URL, migrate=True, timeout=30)
        wait_for_start()
        async with guard:
            verdicts = await together(guard, [bot(f"{ARGS[-1]}-{n}") for n in range(50)])
        say([admitted(verdicts), sum(v.tripped for v in verdicts)])
    asyncio.run(main())
"""
THREADS = """
    from concurrent.futures import ThreadPoolExecutor
    guard = BlockingLoopGuard(URL, migrate=True, timeout=30)
    wait_for_start()
    with ThreadPoolExecutor(50) as threads:
        verdicts = list(threads.map(guard.check, [bot(f"{ARGS[-1]}-{n}") for n in range(50)]))
    say([admitted(verdicts), sum(v.tripped for v in verdicts)])
"""


def test_a_cooldown_outlives_a_killed_gateway(database):
    with gateway(database) as first:
        *_, tripped = [first.ask(message_id=n) for n in range(21)]
    with gateway(database) as second:
        after = second.ask(message_id=21)
    assert tripped["tripped"]
    assert after == tripped | {"tripped": False, "new_incident": False}


def test_a_gateway_killed_after_fifteen_events_admits_five_more(database):
    with gateway(database) as first:
        assert all(first.ask()["allowed"] for _ in range(15))
    with gateway(database) as second:
        assert [second.ask()["allowed"] for _ in range(7)] == [True] * 5 + [False] * 2


@pytest.mark.parametrize("callers", [TASKS, THREADS], ids=["tasks", "threads"])
def test_four_processes_admit_exactly_the_budget(database, callers):
    assert [sum(n) for n in zip(*race(4, callers, database.url), strict=True)] == [20, 1]
    assert database.sql("SELECT admitted, dropped FROM loopguard_pair_activity") == [(20, 180)]


@pytest.mark.parametrize("callers", [TASKS, THREADS], ids=["tasks", "threads"])
def test_eight_processes_that_all_create_the_schema_admit_exactly_the_budget(blank, callers):
    assert [sum(n) for n in zip(*race(8, callers, blank.url), strict=True)] == [20, 1]
