"""What the program around a guard may do: block its loop, log slowly, patch threads, and so on."""

import asyncio
import gc
import json
import logging
import select
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from loopguard_db import BlockingLoopGuard, LoopGuard
from tests.support.processes import CLI, ENVIRONMENT, run, script
from tests.support.traffic import FIELDS, bot, settings


def keep_the_gil(seconds):
    import ctypes

    ctypes.PyDLL(None).usleep(int(seconds * 1e6))


@pytest.mark.parametrize("block", [time.sleep, keep_the_gil])
async def test_a_host_that_blocks_its_own_loop_still_gets_its_verdict(open_guard, block):
    guard = await open_guard(settings(maxEventsPerWindow=1), timeout=0.5)
    for n, head_start in enumerate([0, 0.0005, 0.002]):
        await guard.check(bot(conversation=n))
        check = asyncio.create_task(guard.check(bot(conversation=n)))
        await asyncio.sleep(head_start)
        block(0.8)
        assert (await check).tripped


@contextmanager
def handling(emit):
    handler = logging.Handler()
    handler.handle = emit
    logging.getLogger("loopguard_db").addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger("loopguard_db").removeHandler(handler)


def test_a_stuck_log_handler_delays_only_its_own_caller(database):
    entered, resume = threading.Event(), threading.Event()
    config = settings(maxEventsPerWindow=1)
    with BlockingLoopGuard(database.url, config) as guard, ThreadPoolExecutor(1) as thread:
        guard.check(bot())
        with handling(lambda record: (entered.set(), resume.wait(20))):
            stuck = thread.submit(guard.check, bot())
            assert entered.wait(20)
            assert guard.check(bot(conversation="other"))
            assert not stuck.done()
            resume.set()
            assert stuck.result().tripped


def test_a_log_handler_may_call_the_guard(database):
    seen = []
    with BlockingLoopGuard(database.url, settings(maxEventsPerWindow=1)) as guard:
        with handling(lambda record: seen.append((guard.check(bot()).reason, len(guard.status())))):
            guard.check(bot())
            assert guard.check(bot()).tripped
    assert seen == [("pair_budget", 1)]


def connections(database):
    if database.kind == "postgres":
        return database.value(f"SELECT count(*) FROM {database.GUARDS}")
    opened = []
    for link in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):  # Another thread has just closed it.
            opened.append(link.readlink())
    return opened.count(database.path)


def eventually(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_many_short_lived_loops_share_one_connection(database):
    guard, loops = LoopGuard(database.url), [asyncio.new_event_loop() for _ in range(30)]
    for n, loop in enumerate(loops):
        assert loop.run_until_complete(guard.check(bot(conversation=n)))
        if n % 2:
            loop.close()
    assert connections(database) == 1
    asyncio.run(guard.close())
    for loop in loops:
        loop.close()


@pytest.mark.parametrize("on_error", ["raise", "fallback"])
def test_a_guard_that_is_dropped_unclosed_disconnects(database, on_error):
    before = set(threading.enumerate())
    guard = BlockingLoopGuard(database.url, on_error=on_error)
    assert guard.check(bot())
    assert connections(database) == 1
    del guard
    gc.collect()
    eventually(lambda: connections(database) == 0 and set(threading.enumerate()) <= before)


patches = pytest.mark.parametrize(
    "patch",
    ["import gevent.monkey; gevent.monkey.patch_all()", "import eventlet; eventlet.monkey_patch()"],
    ids=["gevent", "eventlet"],
)


def run_patched(patch, code, url):
    *_, program, url = script(code, url)
    done = run([sys.executable, "-W", "ignore", "-c", f"{patch}\n{program}", url])
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@patches
def test_guards_work_where_threads_are_patched(blank, patch):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        import logging
        logging.disable()
        guards = [BlockingLoopGuard(URL, migrate=True, timeout=20) for _ in range(2)]
        with ThreadPoolExecutor(8) as threads:
            verdicts = list(threads.map(lambda n: guards[n % 2].check(bot(n)), range(30)))
        async def also_async():
            async with LoopGuard(URL) as guard:
                return (await guard.check(bot())).reason
        say([admitted(verdicts), len(guards[0].status()), asyncio.run(also_async())])
    """
    assert run_patched(patch, code, blank.url) == [20, 1, "pair_budget"]


@patches
def test_a_blocking_guard_works_within_a_task_where_threads_are_patched(blank, patch):
    code = """
        async def host():
            task = asyncio.current_task()
            with BlockingLoopGuard(URL, migrate=True, timeout=20) as guard:
                say([guard.check(bot()).remaining, guard.status(), asyncio.current_task() is task])
        asyncio.run(host())
    """
    assert run_patched(patch, code, blank.url) == [19, [], True]


@patches
def test_a_host_s_tasks_go_on_while_a_guard_waits_to_migrate_and_threads_are_patched(
    tmp_path, patch
):
    code = """
        from pathlib import Path
        from loopguard_db.store.write_lock import WriteLock
        async def host():
            another_process = WriteLock(Path(URL))
            another_process.acquire(1)
            checking = asyncio.create_task(LoopGuard(URL, timeout=20).check(bot()))
            for _ in range(100):
                await asyncio.sleep(0.02)
            another_process.close()
            say((await checking).remaining)
        asyncio.run(host())
    """
    assert run_patched(patch, code, tmp_path / "new.db") == 19


@contextmanager
def checking(database, tmp_path, lines, **options):
    log = tmp_path / "log"
    events = (FIELDS | {"author": "bot", "conversation": n} for n in range(lines))
    log.write_text("".join(f"{json.dumps(event)}\n" for event in events))
    command = [*CLI, "check", log, "--database", database.url, "--timeout", "1"]
    with subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.PIPE, **options) as process:
        yield process


def test_check_waits_for_a_slow_reader(database, tmp_path):
    with checking(database, tmp_path, 3000, stdout=subprocess.PIPE) as process:
        select.select([process.stdout], [], [])
        time.sleep(2.5)
        answers, complaints = process.communicate()
    assert (answers.count(b'"allowed": true'), complaints, process.returncode) == (3000, b"", 0)


@pytest.mark.parametrize("stdout", ["hung up", "full"])
def test_check_gives_one_clean_error_when_it_cannot_write(sqlite, tmp_path, stdout):
    with Path("/dev/full").open("wb") as full:
        target = full if stdout == "full" else subprocess.PIPE
        with checking(sqlite, tmp_path, 3000, stdout=target) as process:
            if process.stdout:
                process.stdout.close()
            (complaint,) = process.stderr.read().splitlines()
    assert complaint.startswith(b"Error: Cannot write the answers: ")
    assert process.returncode == 1


def test_check_judges_nothing_if_it_has_no_output_at_all(sqlite):
    line = json.dumps(FIELDS | {"author": "bot"})
    done = run(["sh", "-c", '"$@" >&-', "sh", *CLI, "check", "--database", sqlite.url], input=line)
    assert done.stderr == "Error: Cannot write the answers: standard output is closed.\n"
    assert sqlite.count("loopguard_event_log") == 0
