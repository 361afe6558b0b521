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

from .bench import KINDS, RUNS, SNOWFLAKE, rooms
from .history import fill


def show(name, seconds, limit=None):
    unit, scale = ("µs", 1e6) if seconds < 1e-3 else ("ms", 1e3) if seconds < 1 else ("s", 1)
    verdict = (
        ""
        if limit is None
        else f"  target {limit * scale:g} {unit}  {'met' if seconds < limit else 'MISSED'}"
    )
    print(f"{name:<60}{seconds * scale:8.1f} {unit}{verdict}", flush=True)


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
        show(
            f"a person's message, unattended {on}",
            asyncio.run(people(settings(unattended=on))),
            10e-6,
        )
    with BlockingLoopGuard(":memory:") as guard:
        show(
            "a person's message, blocking",
            each_call(lambda: guard.check(Event(author="human", **FIELDS))),
            10e-6,
        )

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
        show(f"{channel} adapter, its slowest sample", max(times), 30e-6)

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

    logs = {size: bench.folder / f"{size}.jsonl" for size in (100, 1_000_000)}
    for size, path in logs.items():
        with path.open("w") as file:
            for n, room in enumerate(rooms(size, each=22)):
                fields = {
                    "conversation": room,
                    "message_id": SNOWFLAKE + n,
                    "sent_at": str(at(n / 100)),
                }
                print(json.dumps(FIELDS | fields | {"author": "bot"}), file=file)
        show(f"check --replay, {size:,} lines", command("check", "--replay", path, runs=1))

    for kind in KINDS:
        for size, path in logs.items():
            with bench.database(kind) as database:
                seconds = command("check", path, "--database", database.migrate().url, runs=1)
                assert database.count("loopguard_events") == size
                show(f"{kind}: check, {size:,} lines", seconds)
        with bench.database(kind) as database, gateway(database.migrate()) as child:
            work = iter(rooms(4000))
            show(
                f"{kind}: check, one line at a time over a pipe",
                each_call(lambda c=child, w=work: c.ask(conversation=next(w)), 800),
            )

        for pairs in (10, 100_000):
            with bench.database(kind) as database:
                fill(database, pairs, 10, days_ago=8)
                one = f"--conversation={SNOWFLAKE}"
                for report, limit in [
                    (["status"], 1),
                    (["history", one], 1),
                    (["history"], None),
                    (["pairs", one], None),
                    (["pairs"], None),
                    (["doctor"], None),
                    (["prune"], None),
                ]:
                    seconds = command(
                        *report, "--database", database.url, runs=1 if report == ["prune"] else RUNS
                    )
                    name = " ".join(report).partition("=")[0]
                    show(f"{kind}: {name}, {pairs * 10:,} events", seconds, limit)
