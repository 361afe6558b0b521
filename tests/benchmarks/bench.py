"""Servers, workloads and timing."""

import asyncio
import gc
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from statistics import median
from typing import NamedTuple

from loopguard_db import BlockingLoopGuard, Event, LoopGuard
from tests.support.databases import Postgres, SQLite
from tests.support.servers import postgres_cluster
from tests.support.traffic import together

RUNS = 3
RATIO_RUNS = 7
KINDS = ("sqlite", "postgres")
SNOWFLAKE = 1551597206241284097
message_ids = count(SNOWFLAKE)


class Bench(NamedTuple):
    folder: Path
    server: Postgres

    @classmethod
    @contextmanager
    def start(cls):
        with tempfile.TemporaryDirectory() as folder, postgres_cluster() as cluster:
            yield cls(Path(folder), Postgres(cluster.url))

    @contextmanager
    def database(self, kind):
        if kind == "postgres":
            with self.server.new_database() as database:
                yield database
        else:
            with tempfile.TemporaryDirectory(dir=self.folder) as folder:
                yield SQLite(Path(folder, "bench.db"))


class Result(NamedTuple):
    rate: float
    p50: float
    p99: float


def rooms(events, *, talking=200, each=20):
    """The room of each event: so many pairs talk at a time, and each sends so many events."""
    return [str(SNOWFLAKE + n // (talking * each) * talking + n % talking) for n in range(events)]


def event(room, message_id=None, **fields):
    return Event(
        channel="discord",
        conversation=room,
        sender="1310000000000000202",
        receiver="1310000000000000101",
        author="bot",
        message_id=message_id or str(next(message_ids)),
        **fields,
    )


def _start():
    gc.collect()  # So that no side is timed while it collects what its set-up left.
    return time.perf_counter()


def _result(started, timings, expected):
    elapsed = time.perf_counter() - started
    allowed = sum(ok for _, ok in timings)
    assert allowed == expected, f"{allowed} were allowed, not {expected}"
    waits = sorted(wait for wait, _ in timings)
    return Result(len(waits) / elapsed, waits[len(waits) // 2], waits[len(waits) * 99 // 100])


async def with_tasks(callers, call, work, allowed=None):
    timings, remaining = [], iter(work)

    async def caller():
        for item in remaining:
            before = time.perf_counter()
            answer = await call(item)
            timings.append((time.perf_counter() - before, bool(answer)))

    started = _start()
    await asyncio.gather(*(caller() for _ in range(callers)))
    return _result(started, timings, len(work) if allowed is None else allowed)


def with_threads(callers, call, work):
    timings = []

    def caller(number):
        for item in work[number::callers]:
            before = time.perf_counter()
            answer = call(item)
            timings.append((time.perf_counter() - before, bool(answer)))

    started = _start()
    with ThreadPoolExecutor(callers) as threads:
        list(threads.map(caller, range(callers)))
    return _result(started, timings, len(work))


def guard_trial(database, callers, work, config=None, make=event, allowed=None, spent=False):
    async def trial():
        async with LoopGuard(database.url, config, migrate=True) as guard:
            await together(guard, (event(f"warm-up {n}") for n in range(callers)))
            result = await with_tasks(callers, lambda room: guard.check(make(room)), work, allowed)
            assert not (spent and await guard.check(make(work[-1]))), "a 21st event was allowed"
            return result

    return asyncio.run(trial())


def ours(bench, kind, callers, work, **options):
    """A trial of the async guard on a new database."""

    def trial():
        with bench.database(kind) as database:
            return guard_trial(database, callers, work, **options)

    return trial


def ours_blocking(bench, kind, callers, work):
    def trial():
        with bench.database(kind) as db, BlockingLoopGuard(db.url, migrate=True) as guard:
            return with_threads(callers, lambda room: guard.check(event(room)), work)

    return trial


def interleave(trials, times=RUNS):
    """Run each trial in turn, so many times over. Prints the medians, and gives the runs."""

    def settled(trial):
        os.sync()  # So that no trial pays for the writes of the one before.
        return trial()

    runs = [{name: settled(trial) for name, trial in trials.items()} for _ in range(times)]
    for name in trials:
        rate, p50, p99 = map(median, zip(*(run[name] for run in runs), strict=True))
        print(f"{name:<52}{rate:>9,.0f}/s  p50 {p50 * 1e3:6.2f} ms  p99 {p99 * 1e3:6.2f} ms")
    return runs


def ratio(runs, name, base):
    """Taken within each run, since the machine's speed drifts between them."""
    each = [run[name].rate / run[base].rate for run in runs]
    spread = f"{min(each):.2f} to {max(each):.2f}"
    print(f"  {median(each):5.2f} ({spread}) = {name} / {base}", flush=True)
