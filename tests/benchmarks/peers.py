"""Ours against the limiters that people use today, and against the floor of one flushed INSERT."""

import asyncio
import sqlite3
import tempfile
import threading
import time
from contextlib import closing, contextmanager

import asyncpg
import limits
import limits.aio.storage
import limits.aio.strategies
from psycopg_pool import ConnectionPool
from pyrate_limiter import PostgresBucket, Rate, RateItem, SQLiteBucket

from tests.support.programs import find
from tests.support.servers import free_port, listening

from .bench import KINDS, interleave, ours, rooms, target, with_tasks, with_threads

RATES = [Rate(20, 60_000)]
MANY, FEW = rooms(40_000), rooms(4000)


@contextmanager
def redis():
    port = free_port()
    options = f"--bind 127.0.0.1 --port {port} --appendonly yes --appendfsync always".split()
    with tempfile.TemporaryDirectory() as folder:
        with listening([find("redis-server"), *options, "--save", ""], port, cwd=folder):
            yield f"async+redis://127.0.0.1:{port}"


def limits_on_redis(client, callers, work):
    async def trial(url):
        storage = limits.aio.storage.RedisStorage(url, implementation=client)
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


def drive_buckets(buckets, threads):
    """Each thread has rooms of its own, since pyrate-limiter calls a lock conflict a refusal."""

    def put(room):
        return buckets[room].put(RateItem(room, time.time_ns() // 1_000_000))

    result = with_threads(threads, put, FEW)
    assert not put(FEW[-1])
    return result


def pyrate_on_sqlite(bench, threads, *, tuned):
    def trial():
        with bench.database("sqlite") as database:
            path = str(database.path)
            if tuned:
                database.sql("PRAGMA journal_mode = WAL")
            # Its tables, made as it makes them, then shared over one connection, which is faster.
            for room in set(FEW):
                SQLiteBucket.init_from_file(RATES, f"t{room}", path).conn.close()
            with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
                connection.execute("PRAGMA synchronous = FULL")
                lock = threading.RLock()
                buckets = {
                    room: SQLiteBucket(RATES, connection, f"t{room}", lock) for room in set(FEW)
                }
                return drive_buckets(buckets, threads)

    return trial


def pyrate_on_postgres(bench, threads):
    def trial():
        with bench.database("postgres") as db, ConnectionPool(db.url, min_size=threads) as pool:
            pool.wait()
            buckets = {room: PostgresBucket(pool, f"t{room}", RATES) for room in set(FEW)}
            return drive_buckets(buckets, threads)

    return trial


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


def compare(bench):
    trials = {}
    for kind in KINDS:
        trials[f"ours, {kind}, 64 callers"] = ours(bench, kind, 64, MANY, spent=True)
        trials[f"ours, {kind}, 1 caller"] = ours(bench, kind, 1, FEW, spent=True)
        trials[f"bare INSERT, {kind}"] = bare_insert(bench, kind)
    for client in ("coredis", "redispy"):
        trials[f"limits, Redis, 64 callers, {client}"] = limits_on_redis(client, 64, MANY)
    trials["limits, Redis, 1 caller, redispy"] = limits_on_redis("redispy", 1, FEW)
    trials["pyrate, sqlite, 1 thread, as shipped"] = pyrate_on_sqlite(bench, 1, tuned=False)
    for threads in (1, 8):
        trials[f"pyrate, sqlite WAL, {threads} thread(s)"] = pyrate_on_sqlite(
            bench, threads, tuned=True
        )
    for threads in (1, 2, 8):
        trials[f"pyrate, postgres, {threads} thread(s)"] = pyrate_on_postgres(bench, threads)
    rates = interleave(trials)

    def best(prefix):
        return max(rate for name, rate in rates.items() if name.startswith(prefix))

    for kind, tuned, factor in [("sqlite", "sqlite WAL", 5), ("postgres", "postgres", 20)]:
        many, one = best(f"ours, {kind}, 64"), best(f"ours, {kind}, 1 ")
        target(f"{kind}, 64 callers / limits on Redis", many / best("limits, Redis, 64"), 2)
        target(f"{kind}, 64 callers / pyrate at its best", many / best(f"pyrate, {tuned}"), factor)
        target(f"{kind}, 1 caller / pyrate as shipped", one / best(f"pyrate, {kind}, 1 "), 2)
        target(f"{kind}, 1 caller / a bare INSERT", one / best(f"bare INSERT, {kind}"), 0.3)
