"""Forks, other event loops, cancellation, overload, and ends with or without `close`."""

import asyncio
import gc
from collections import Counter
from textwrap import dedent

import pytest

from loopguard_db import StoreUnavailable, Verdict
from loopguard_db.engine.queue import MAX_BATCH, MAX_WAITING
from tests.support.processes import run_script
from tests.support.traffic import bot, together

CHECKERS = {
    "blocking": "guard = BlockingLoopGuard(URL, CONFIG); check = guard.check",
    "a loop for each call": """
guard = LoopGuard(URL, CONFIG)
def check(event):
    return asyncio.run(guard.check(event))
""",
    "a loop left open": """
guard, loops = LoopGuard(URL, CONFIG), {}
def check(event):
    if os.getpid() not in loops:
        loops[os.getpid()] = loop = asyncio.new_event_loop()
        type(loop).__del__ = lambda loop: None  # Or asyncio itself would warn of it.
    return loops[os.getpid()].run_until_complete(guard.check(event))
""",
}


def using(checker, code):
    return f"CONFIG = settings(unattended=True)\n{CHECKERS[checker]}\n{dedent(code)}"


@pytest.mark.parametrize("checker", CHECKERS)
def test_a_guard_works_on_both_sides_of_a_fork_and_exits_quietly_unclosed(database, checker):
    code = """
        say(check(bot()).remaining)
        for _ in range(3):
            if (pid := os.fork()) == 0:
                say(check(bot()).remaining)
                sys.exit()
            assert os.waitpid(pid, 0)[1] == 0
            say(check(bot()).remaining)
    """
    assert run_script(using(checker, code), database.url) == [19, 18, 17, 16, 15, 14, 13]


def test_forking_while_threads_check_keeps_the_budget_exact(database):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        guard = BlockingLoopGuard(URL, settings(maxEventsPerWindow=10**6), timeout=30)
        guard.check(bot())
        with ThreadPoolExecutor(4) as threads:
            verdicts = threads.map(guard.check, [bot()] * 2000)
            for _ in range(10):
                if (pid := os.fork()) == 0:
                    os._exit(not all(guard.check(bot()) for _ in range(10)))
                assert os.waitpid(pid, 0)[1] == 0
            assert all(verdicts)
        say(10**6 - guard.check(bot()).remaining)
    """
    assert run_script(code, database.url) == [2102]


@pytest.mark.parametrize("checker", ["blocking", "a loop for each call"])
def test_a_persons_turn_is_stored_on_an_exit_without_close(database, checker):
    assert run_script(using(checker, "say(check(person()).allowed)"), database.url) == [True]
    assert database.count("loopguard_states") == 1


def test_a_guard_dropped_with_calls_in_flight_exits_quietly(database):
    code = """
        async def main():
            guard = LoopGuard(URL)
            say((await guard.check(bot())).remaining)
            tasks = [asyncio.create_task(guard.check(bot(conversation=n))) for n in range(900)]
            await asyncio.sleep(0.001)
        asyncio.run(main())
        import gc
        gc.collect()
    """
    assert run_script(code, database.url) == [19]


async def test_loops_in_several_threads_share_one_guard(guard):
    def elsewhere():
        return asyncio.run(together(guard, [bot()] * 10))

    batches = await asyncio.gather(
        together(guard, [bot()] * 10), *(asyncio.to_thread(elsewhere) for _ in range(3))
    )
    assert sorted(v.remaining for batch in batches for v in batch if v) == list(range(20))


async def test_cancelled_callers_spend_nothing_and_harm_nobody(guard, database):
    async with database.locked():
        tasks = [asyncio.create_task(guard.check(bot(n))) for n in range(10)]
        await asyncio.sleep(0)
        for task in tasks[::2]:
            task.cancel()
    assert [v.remaining for v in await asyncio.gather(*tasks[1::2])] == [19, 18, 17, 16, 15]


async def test_close_answers_the_calls_in_flight_and_does_not_wait_for_later_ones(guard, database):
    tasks = [asyncio.create_task(guard.check(bot(conversation=n))) for n in range(1000)]

    async def endless():
        while True:
            await guard.check(bot(conversation="endless"))

    busy = asyncio.create_task(endless())
    await asyncio.sleep(0)
    await guard.close()
    assert all(task.result() for task in tasks)
    busy.cancel()
    assert database.count("loopguard_events") >= 1000


async def test_past_the_limit_on_waiting_checks_new_ones_fail_at_once(open_guard, database):
    guard = await open_guard(timeout=60)
    async with database.locked():
        tasks = [
            asyncio.create_task(guard.check(bot())) for _ in range(MAX_WAITING + 2 * MAX_BATCH)
        ]
        with pytest.raises(StoreUnavailable, match="already waiting"):
            await tasks[-1]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    await guard.close()
    assert (await guard.check(bot())).remaining == 19


async def test_under_overload_callers_time_out_and_the_rest_are_served(open_guard, database):
    guard = await open_guard(timeout=0.5)
    assert await guard.check(bot())
    checks = (guard.check(bot(conversation=n)) for n in range(40_000))
    gc.disable()  # Searching so many tasks would use up the timeout, and leave the guard no turn.
    try:
        outcomes = Counter(map(type, await asyncio.gather(*checks, return_exceptions=True)))
    finally:
        gc.enable()
    assert set(outcomes) <= {Verdict, StoreUnavailable}
    assert outcomes[Verdict] > 256
    # Only a batch that was committing as it timed out can be stored without being answered.
    unanswered = database.count("loopguard_events") - 1 - outcomes[Verdict]
    assert 0 <= unanswered <= 2560
    assert await guard.check(bot())
