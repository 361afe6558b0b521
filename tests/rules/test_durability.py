"""Budgets are exact across tasks, threads, processes and crashes."""

import json

import pytest

from tests.support.processes import child, gateway, race, script
from tests.support.traffic import at, settings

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


def test_a_streak_and_its_growing_cooldown_outlive_killed_gateways(database):
    code = """
        clock = Clock(at(int(ARGS[0])))
        guard = BlockingLoopGuard(URL, settings(maxStreak=3), clock=clock, timeout=30)
        say([guard.check(bot(thread="1")).until for _ in range(int(ARGS[1]))])
        input()
    """

    def killed_after(messages, seconds):
        with child(script(code, database.url, seconds, messages)) as process:
            return process.hear()

    assert killed_after(2, 0) == [None, None]
    assert killed_after(2, 100) == [None, str(at(700))]
    assert killed_after(4, 700) == [None, None, None, str(at(700 + 2400))]


def test_a_cost_outlives_a_killed_gateway(database, write_config):
    config = write_config(settings(ceiling=[{"maxCostPerWindow": 2000, "windowSeconds": 3600}]))
    for n in range(2):
        with gateway(database, "--config", config) as process:
            assert process.ask(conversation=n)["allowed"]
            assert process.ask(conversation=n, charge=1200) == {"charged": True}
    with gateway(database, "--config", config) as process:
        assert process.ask()["reason"] == "ceiling"


def totals_of_a_race(database, config, fields):
    """Four processes each check 60 events with these fields, of the `n`th event of process `me`."""
    code = f"""
        async def main(me):
            async with LoopGuard(URL, json.loads(ARGS[0]), timeout=30) as guard:
                wait_for_start()
                events, verdicts = [bot(n, {fields}) for n in range(60)], []
                for start in range(0, 60, 4):
                    verdicts += await together(guard, events[start : start + 4])
                fields = ("allowed", "tripped", "new_incident")
                say([sum(getattr(verdict, name) for verdict in verdicts) for name in fields])
        asyncio.run(main(ARGS[-1]))
    """
    return [sum(n) for n in zip(*race(4, code, database.url, json.dumps(config)), strict=True)]


def test_racing_processes_admit_exactly_a_streak(database):
    assert totals_of_a_race(database, None, "sender=f'{me}-{n % 5}', thread='1'") == [100, 1, 1]


def test_racing_processes_admit_exactly_a_ceiling_over_many_conversations(database):
    config = settings(ceiling=[{"maxEventsPerWindow": 150, "windowSeconds": 3600}])
    assert totals_of_a_race(database, config, "conversation=f'{me}-{n}'") == [150, 1, 1]
    assert database.sql("SELECT conversation, dropped FROM loopguard_suppressed_pairs") == [
        (None, 90)
    ]


def test_racing_processes_in_scopes_of_their_own_raise_one_incident_a_conversation(database):
    config = settings(maxStreak=3)
    assert totals_of_a_race(database, config, "scope=me, conversation=n // 4") == [180, 60, 15]


def test_charges_from_racing_processes_all_add_up(database):
    code = """
        config = settings(ceiling=[{"maxCostPerWindow": 10, "windowSeconds": 3600}])
        with BlockingLoopGuard(URL, config, timeout=30) as guard:
            guard.check(bot("m"))
            wait_for_start()
            charged = [guard.charge(bot("m"), 0.1) for _ in range(25)]
            say([all(charged), guard.check(bot()).reason])
    """
    charged, reasons = zip(*race(4, code, database.url), strict=True)
    assert all(charged)
    assert "ceiling" in reasons
    assert database.value("SELECT cost FROM loopguard_pair_activity") == 10
