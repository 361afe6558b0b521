"""Ours against itself, under other traffic, settings and sizes."""

import asyncio
import os
import random
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import cycle
from statistics import median
from uuid import uuid4

from loopguard_db import LoopGuard
from tests.support.databases import Postgres
from tests.support.processes import race, run_script
from tests.support.servers import pgbouncer
from tests.support.traffic import settings

from .bench import (
    KINDS,
    SNOWFLAKE,
    event,
    guard_trial,
    interleave,
    ours,
    ours_blocking,
    rooms,
    target,
    with_tasks,
)
from .history import fill

WORK = rooms(24_000)


def flooded(bench, kind):
    async def trial(url):
        async with LoopGuard(url, settings(cooldownSeconds=3600), migrate=True) as guard:

            def check(room):
                return guard.check(event(room))

            await with_tasks(512, check, ["flooded"] * 100_020, allowed=20)
            return await with_tasks(64, check, ["flooded"] * len(WORK), allowed=0)

    def on_a_new_database():
        with bench.database(kind) as database:
            return asyncio.run(trial(database.url))

    return on_a_new_database


def while_pruning(bench, kind):
    def trial():
        with bench.database(kind) as database:
            fill(database, len(WORK) // 10, 10, days_ago=8)
            result = guard_trial(database, 64, WORK)
            assert database.count("loopguard_events") == 64 + len(WORK)
            return result

    return trial


def pooled(bench, callers, work):
    def trial():
        with bench.database("postgres") as database, pgbouncer(database.parts) as port:
            return guard_trial(Postgres(database.at(port=port)), callers, work)

    return trial


def out_of_order(room):
    return event(room, sent_at=datetime.now(UTC) - timedelta(seconds=random.uniform(0, 30)))


def vary(bench):
    roomy = settings(maxEventsPerWindow=10_000)
    for kind in KINDS:
        trial = partial(ours, bench, kind)
        trials = {
            "quiet pairs": trial(64, WORK),
            "unattended on": trial(64, WORK, config=settings(unattended=True)),
            "one pair flooded": flooded(bench, kind),
            "budget 10,000, filled": trial(64, rooms(40_000, talking=4, each=10_000), config=roomy),
            "random message ids": trial(64, WORK, make=lambda room: event(room, uuid4().hex)),
            "sent_at out of order": trial(64, WORK, make=out_of_order),
            "budget 10,000, out of order": trial(
                64, rooms(8000, talking=1, each=8000), config=roomy, make=out_of_order
            ),
            "one row pruned for each event": while_pruning(bench, kind),
            "32 tasks": trial(32, WORK),
            "32 threads": ours_blocking(bench, kind, 32, WORK),
            "1 thread": ours_blocking(bench, kind, 1, rooms(2000, talking=100)),
        }
        if kind == "postgres":
            trials["through PgBouncer"] = pooled(bench, 64, WORK)
            trials["through PgBouncer, 1 caller"] = pooled(bench, 1, rooms(2000, talking=100))
        rates = dict(
            zip(
                trials,
                interleave({f"{kind}, {n}": t for n, t in trials.items()}).values(),
                strict=True,
            )
        )
        for name, base, least in [
            ("unattended on", "quiet pairs", 0.7),
            ("one pair flooded", "quiet pairs", 0.8),
            ("32 threads", "32 tasks", 0.5),
        ]:
            target(f"{kind}, {name} / {base}", rates[name] / rates[base], least)


def processes(bench):
    code = """
        from tests.benchmarks.bench import event, rooms, with_tasks
        async def main():
            async with LoopGuard(URL) as guard:
                work = [f"{ARGS[-1]}-{room}" for room in rooms(24_000)]
                wait_for_start()
                started = time.monotonic()
                result = await with_tasks(64, lambda room: guard.check(event(room)), work)
                say([started, time.monotonic(), result.p50, result.p99])
        asyncio.run(main())
    """

    def trial(kind, count):
        with bench.database(kind) as database:
            starts, ends, p50, p99 = zip(*race(count, code, database.migrate().url), strict=True)
        return count * 24_000 / (max(ends) - min(starts)), median(p50), max(p99)

    shapes = [(kind, count) for kind in KINDS for count in (1, 2, 4)]
    interleave({f"{k}, {n} process(es) of 64 callers": partial(trial, k, n) for k, n in shapes})


def set_cache(path, *, warm):
    """Have the operating system hold all of a file in memory, or none."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        while warm and file.read(2**20):
            pass
        if not warm:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def growth(bench):
    """The pairs that talk are drawn at random from those stored."""
    standard, scattered = rooms(20_000), rooms(20_000, each=1)

    def shuffled(pairs):
        return cycle(random.sample(range(pairs), pairs))

    def trial(database, stored, load, warm):
        drawn = {room: str(SNOWFLAKE + next(stored)) for room in set(load)}
        if database.kind == "sqlite":
            set_cache(database.path, warm=warm)
        return guard_trial(database, 64, [drawn[room] for room in load])

    def on_a_small_one(kind, *how):
        with bench.database(kind) as small:
            fill(small, 10_000, 10)
            return trial(small, shuffled(10_000), *how)

    for kind in KINDS:
        loads = {"standard load": (standard, True), "one event a pair": (scattered, True)}
        if kind == "sqlite":
            loads["cold file"] = (scattered, False)
        with bench.database(kind) as large:
            fill(large, 1_000_000, 10)
            stored = shuffled(1_000_000)
            for name, how in loads.items():
                before, after = interleave(
                    {
                        f"{kind}, {name}, 100,000 stored": partial(on_a_small_one, kind, *how),
                        f"{kind}, {name}, 10,000,000 stored": partial(trial, large, stored, *how),
                    }
                ).values()
                target(f"{kind}, {name}, 10,000,000 stored / 100,000", after / before, 0.7)


def memory(bench):
    code = """
        async def main():
            async with LoopGuard(URL, migrate=True) as guard:
                for start in range(0, int(ARGS[0]), 250):
                    events = [bot(n, conversation=n) for n in range(start, start + 250)]
                    assert all(await together(guard, events))
            with open("/proc/self/status") as status:
                say(int(status.read().partition("VmHWM:")[2].split()[0]) / 1024)
        asyncio.run(main())
    """
    for kind in KINDS:
        peaks = []
        for pairs in (1000, 1_000_000):
            with bench.database(kind) as database:
                peaks += run_script(code, database.url, pairs)
        print(f"{kind}: {peaks[0]:.0f} MB after 1,000 pairs, {peaks[1]:.0f} MB after 1,000,000")
