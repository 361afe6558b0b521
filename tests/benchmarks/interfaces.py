"""Every other way in: single calls, adapters, hooks, config and commands."""

import asyncio
import json
import subprocess
import sys
import time
from datetime import UTC, datetime
from functools import partial
from statistics import median
from timeit import repeat

from loopguard_db import BlockingLoopGuard, Config, Event, LoopGuard
from tests.support.payloads import ADAPTERS, SAMPLES
from tests.support.processes import CLI, gateway
from tests.support.sdks import BOTS
from tests.support.traffic import FIELDS, at, settings

from .bench import KINDS, RUNS, SNOWFLAKE, event, rooms
from .history import fill


def show(name, seconds):
    unit, scale = ("µs", 1e6) if seconds < 1e-3 else ("ms", 1e3) if seconds < 1 else ("s", 1)
    print(f"{name:<60}{seconds * scale:8.1f} {unit}", flush=True)


def each_call(function, number=5000):
    return median(repeat(function, number=number, repeat=RUNS)) / number


def calls(bench):
    async def people(config):
        async with LoopGuard(":memory:", config) as guard:
            times = []
            for _ in range(RUNS):
                started = time.perf_counter()
                for _ in range(20_000):
                    assert await guard.check(Event(author="human", **FIELDS))
                times.append((time.perf_counter() - started) / 20_000)
            return median(times)

    for on in (False, True):
        show(f"a person's message, unattended {on}", asyncio.run(people(settings(unattended=on))))
    with BlockingLoopGuard(":memory:") as guard:
        show(
            "a person's message, blocking",
            each_call(lambda: guard.check(Event(author="human", **FIELDS))),
        )

    for kind in KINDS:
        with bench.database(kind) as database, BlockingLoopGuard(database.migrate().url) as guard:
            guard.check(charged := event("room"))
            show(f"{kind}: a charge", each_call(partial(guard.charge, charged, 1200), 300))

    for channel, kind in ADAPTERS.items():
        times = [
            each_call(
                partial(
                    kind(**case["me"]).event, case["payload"], *filter(None, [case.get("room_id")])
                )
            )
            for case in SAMPLES.values()
            if case["channel"] == channel
        ]
        show(f"{channel} adapter, its slowest sample", max(times))

    async def through(sdk, *, person):
        async with (
            LoopGuard(":memory:", settings(maxEventsPerWindow=10**6)) as guard,
            sdk().running(guard) as bot,
        ):
            now, times = datetime.now(UTC), []
            for payload in [bot.message(n, now, person=person) for n in range(1000)]:
                started = time.perf_counter()
                await bot.deliver(payload)
                times.append(time.perf_counter() - started)
            assert len(bot.handled) == 1000
            return median(times)

    for sdk in BOTS:
        for who in ("person", "bot"):
            show(
                f"{sdk.__name__}: a {who}'s message, SDK included",
                asyncio.run(through(sdk, person=who == "person")),
            )

    for size in (5, 5000):
        listed = {
            f"C{n}": {"requireMention": True, "botLoopProtection": {"maxEventsPerWindow": n + 1}}
            for n in range(size)
        }
        path = bench.folder / "openclaw.json"
        path.write_text(json.dumps({"channels": {"slack": {"channels": listed}}}, indent=2))
        show(f"loading a config of {size:,} rooms", each_call(partial(Config.load, path), 1))
        show(
            "looking one up", each_call(partial(Config.load(path).policy, "slack", "default", "C3"))
        )


def command(*args, runs=RUNS, program=CLI):
    run = partial(subprocess.run, [*program, *map(str, args)], check=True, capture_output=True)
    return median(repeat(run, number=1, repeat=runs))


def commands(bench):
    for code in ("import loopguard_db", "from loopguard_db import LoopGuard"):
        show(code, command("-c", code, program=[sys.executable]))
    show("--help", command("--help"))

    log = bench.folder / "log.jsonl"
    with log.open("w") as file:
        for n, room in enumerate(rooms(100_000, each=22)):
            fields = {"conversation": room, "messageId": SNOWFLAKE + n, "sentAt": str(at(n / 100))}
            print(json.dumps(FIELDS | fields | {"author": "bot"}), file=file)
    show("check --replay, 100,000 lines in camelCase", command("check", "--replay", log, runs=1))
    config = bench.folder / "loopguard.json5"
    config.write_text("{}")
    show("explain", command("explain", "discord"))

    def first_verdict(database):
        with gateway(database) as child:
            assert child.ask()["allowed"]

    for kind in KINDS:
        with bench.database(kind) as database:
            database.migrate()
            show(f"{kind}: check, first verdict", each_call(partial(first_verdict, database), 1))
            with gateway(database) as child:
                work = iter(rooms(4000))
                one = each_call(lambda c=child, w=work: c.ask(conversation=next(w)), 800)
                show(f"{kind}: check, one line at a time over a pipe", one)

        with bench.database(kind) as database:
            fill(database, 2000, 500, days_ago=21)
            seconds = command("replay", "--config", config, "--database", database.url, runs=1)
            show(f"{kind}: replay, 1,000,000 events of 2,000 pairs", seconds)

        for pairs in (10, 100_000):
            with bench.database(kind) as database, bench.database(KINDS[kind == "sqlite"]) as other:
                fill(database, pairs, 10, days_ago=8)
                for report in [
                    ["status"],
                    ["history"],
                    ["pairs", f"--conversation={SNOWFLAKE}"],
                    ["pairs"],
                    ["doctor"],
                    ["replay", f"--config={config}"],
                    ["copy", f"--to={other.url}"],
                    ["hold", "--all"],
                    ["prune"],
                ]:
                    seconds = command(*report, "--database", database.url, runs=1)
                    name = " ".join(report).partition("=")[0]
                    show(f"{kind}: {name}, {pairs * 10:,} events", seconds)
