"""Ours against the fastest durable peer, and against the floor of one flushed INSERT."""

import asyncio
import json
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager

import asyncpg
import limits
import limits.aio.storage
import limits.aio.strategies

from tests.support.processes import CLI
from tests.support.programs import find
from tests.support.servers import free_port, listening
from tests.support.traffic import FIELDS

from .bench import (
    KINDS,
    RATIO_RUNS,
    Result,
    interleave,
    message_ids,
    ours,
    ratio,
    rooms,
    with_tasks,
    with_threads,
)

MANY, FEW = rooms(40_000), rooms(4000)


@contextmanager
def redis():
    port = free_port()
    options = f"--bind 127.0.0.1 --port {port} --appendonly yes --appendfsync always".split()
    with tempfile.TemporaryDirectory() as folder:
        with listening([find("redis-server"), *options, "--save", ""], port, cwd=folder):
            yield f"async+redis://127.0.0.1:{port}"


def limits_on_redis(callers, work):
    async def trial(url):
        storage = limits.aio.storage.RedisStorage(url, implementation="redispy")
        limiter, limit = (
            limits.aio.strategies.MovingWindowRateLimiter(storage),
            limits.parse("20/minute"),
        )
        await asyncio.gather(*(limiter.hit(limit, f"warm-up {n}") for n in range(callers)))
        result = await with_tasks(callers, lambda room: limiter.hit(limit, room), work)
        assert not await limiter.hit(limit, work[-1])
        return result

    def on_a_new_server():
        with redis() as url:
            return asyncio.run(trial(url))

    return on_a_new_server


def bare_insert(bench, kind):
    async def on_postgres(url):
        connection = await asyncpg.connect(url)
        result = await with_tasks(
            1, lambda r: connection.execute("INSERT INTO t VALUES ($1)", r), FEW
        )
        await connection.close()
        return result

    def trial():
        with bench.database(kind) as database:
            database.sql("CREATE TABLE t (room text)")
            if kind == "postgres":
                return asyncio.run(on_postgres(database.url))
            database.sql("PRAGMA journal_mode = WAL")
            with closing(
                sqlite3.connect(database.path, isolation_level=None, check_same_thread=False)
            ) as c:
                c.execute("PRAGMA synchronous = FULL")
                return with_threads(
                    1, lambda room: c.execute("INSERT INTO t VALUES (?)", [room]), FEW
                )

    return trial


def file_through_check(bench, kind):
    """Start-up is included."""
    path, work = bench.folder / "standard.jsonl", rooms(120_000)
    lines = (
        FIELDS | {"author": "bot", "conversation": room, "message_id": str(next(message_ids))}
        for room in work
    )
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))

    def trial():
        with bench.database(kind) as database, tempfile.TemporaryFile() as answers:
            command = [*CLI, "check", path, "--database", database.migrate().url]
            started = time.perf_counter()
            subprocess.run(command, stdout=answers, check=True)
            elapsed = time.perf_counter() - started
            answers.seek(0)
            assert answers.read().count(b'"allowed": true') == len(work)
        return Result(len(work) / elapsed, 0, 0)

    return trial


def compare(bench):
    trials = {
        "limits, Redis, 64 callers": limits_on_redis(64, MANY),
        "limits, Redis, 1 caller": limits_on_redis(1, FEW),
    }
    for kind in KINDS:
        trials[f"{kind}, 64 callers"] = ours(bench, kind, 64, MANY, spent=True)
        trials[f"{kind}, 1 caller"] = ours(bench, kind, 1, FEW, spent=True)
        trials[f"{kind}, a file through check"] = file_through_check(bench, kind)
        trials[f"{kind}, a bare INSERT"] = bare_insert(bench, kind)
    runs = interleave(trials, RATIO_RUNS)
    for kind in KINDS:
        ratio(runs, f"{kind}, 64 callers", "limits, Redis, 64 callers")
        ratio(runs, f"{kind}, 1 caller", "limits, Redis, 1 caller")
        ratio(runs, f"{kind}, a file through check", "limits, Redis, 64 callers")
