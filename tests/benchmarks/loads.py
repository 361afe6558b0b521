"""Ours against itself, under other traffic, settings and sizes."""

import asyncio
import random
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import cycle
from uuid import uuid4

from loopguard_db import LoopGuard
from tests.support.databases import Postgres
from tests.support.processes import run_script
from tests.support.proxy import relayed
from tests.support.servers import pgbouncer
from tests.support.traffic import settings

from .bench import (
    KINDS,
    RATIO_RUNS,
    SNOWFLAKE,
    event,
    guard_trial,
    interleave,
    ours,
    ours_blocking,
    ratio,
    rooms,
    with_tasks,
)
from .history import fill

WORK, LONE = rooms(24_000), rooms(2000, talking=100)
CAPPED = settings(ceiling=[{"maxEventsPerWindow": 10**6, "windowSeconds": 86400}])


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
            "standard": trial(64, WORK),
            "unattended": trial(64, WORK, config=settings(unattended=True)),
            "in threads": trial(64, WORK, make=lambda room: event(room, thread="1")),
            "one pair flooded": flooded(bench, kind),
            "budget 10,000, filled": trial(64, rooms(20_000, talking=2, each=10_000), config=roomy),
            "budget 500, filled by 64 pairs": trial(
                64, rooms(32_000, talking=64, each=500), config=settings(maxEventsPerWindow=500)
            ),
            "each event in a new conversation": trial(64, rooms(24_000, talking=24_000, each=1)),
            "random message ids": trial(64, WORK, make=lambda room: event(room, uuid4().hex)),
            "sent_at out of order": trial(64, WORK, make=out_of_order),
            "one row pruned for each event": while_pruning(bench, kind),
            "32 threads": ours_blocking(bench, kind, 32, WORK),
            "1 thread": ours_blocking(bench, kind, 1, LONE),
        }
        if kind == "postgres":
            trials["through PgBouncer"] = pooled(bench, 64, WORK)
        print(kind)
        interleave(trials)


def costs(bench):
    """What streaks, a ceiling and a pooler each cost, in short trials that follow each other."""
    for kind in KINDS:
        trial = partial(ours, bench, kind, 64, rooms(12_000))
        trials = {
            f"{kind}, standard": trial(),
            f"{kind}, maxStreak off": trial(config=settings(maxStreak=False)),
            f"{kind}, a ceiling": trial(config=CAPPED),
        }
        runs, (standard, no_streaks, capped) = interleave(trials, 2 * RATIO_RUNS), trials
        ratio(runs, standard, no_streaks)
        ratio(runs, capped, no_streaks)
    lone = {"through PgBouncer": pooled(bench, 1, LONE), "direct": ours(bench, "postgres", 1, LONE)}
    ratio(interleave(lone, RATIO_RUNS), *lone)


def distance(bench):
    """Postgres behind a relay that delays each round trip. Each gateway is a guard of its own."""
    roomy = settings(maxEventsPerWindow=10**6, windowSeconds=1)

    async def run(url, gateways, callers, work, config):
        async with AsyncExitStack() as stack:
            guards = [LoopGuard(url, config) for _ in range(gateways)]
            await asyncio.gather(*map(stack.enter_async_context, guards))
            await asyncio.gather(*(g.check(event(f"warm-up {n}")) for n, g in enumerate(guards)))
            idle = guards * callers

            async def check(room):
                guard = idle.pop()
                verdict = await guard.check(event(room))
                idle.append(guard)
                return verdict

            return await with_tasks(gateways * callers, check, work)

    def trial(milliseconds, *load):
        with bench.database("postgres") as db, relayed(db.migrate(), milliseconds / 1000) as relay:
            return asyncio.run(run(relay.url, *load))

    for ms, size in [(1, 200), (10, 50), (50, 16)]:
        loads = {
            "1 caller": (1, 1, rooms(size), None),
            "64 callers": (1, 64, rooms(size * 32), None),
            "12 gateways in one conversation": (12, 1, ["one"] * size * 3, roomy),
            "4 replicas of 16 callers, one ceiling": (4, 16, rooms(size * 16), CAPPED),
        }
        interleave({f"{ms} ms, {name}": partial(trial, ms, *load) for name, load in loads.items()})


def growth(bench):
    """The pairs that talk are drawn at random from those stored."""
    load = rooms(20_000)

    def shuffled(pairs):
        return cycle(random.sample(range(pairs), pairs))

    def trial(database, stored):
        drawn = {room: str(SNOWFLAKE + next(stored)) for room in set(load)}
        return guard_trial(database, 64, [drawn[room] for room in load])

    def on_a_small_one(kind):
        with bench.database(kind) as small:
            fill(small, 10_000, 10)
            return trial(small, shuffled(10_000))

    for kind in KINDS:
        with bench.database(kind) as large:
            fill(large, 1_000_000, 10)
            runs = interleave(
                {
                    f"{kind}, 100,000 stored": partial(on_a_small_one, kind),
                    f"{kind}, 10,000,000 stored": partial(trial, large, shuffled(1_000_000)),
                }
            )
            ratio(runs, *reversed(runs[0]))


def footprint(bench):
    code = """
        async def main():
            async with LoopGuard(URL) as guard:
                for start in range(0, int(ARGS[0]), 250):
                    events = [bot(n, conversation=n) for n in range(start, start + 250)]
                    assert all(await together(guard, events))
            with open("/proc/self/status") as status:
                say(int(status.read().partition("VmHWM:")[2].split()[0]) / 1024)
        asyncio.run(main())
    """
    for kind in KINDS:
        peaks = []
        for pairs in (1000, 300_000):
            with bench.database(kind) as database:
                peaks += run_script(code, database.migrate().url, pairs)
        print(f"{kind}: {peaks[0]:.0f} MB after 1,000 pairs, {peaks[1]:.0f} MB after 300,000")
        with bench.database(kind) as database:
            guard_trial(database, 64, rooms(200_000))
            print(f"{kind}: {size_of(database) / 200_000:.0f} bytes stored for each event")


def size_of(database):
    if database.kind == "sqlite":
        return database.path.stat().st_size
    return database.value("SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables")
