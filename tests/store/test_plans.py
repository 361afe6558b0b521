"""Whatever a check runs reads its tables by index look-ups alone, however they have grown."""

import asyncio
import random
import re
from datetime import timedelta

import pytest

from loopguard_db.store import pruning
from loopguard_db.store.sqlite import ANALYZE_EVERY
from loopguard_db.store.sqlite_file import SQLiteFile
from tests.support.traffic import at, bot, one_by_one, person, settings, together

EVERYTHING = settings(
    maxEventsPerWindow=4,
    maxStreak=50,
    unattended=True,
    ceiling=[{"maxCostPerWindow": 10**6, "windowSeconds": 1}],
)
ROWS = 6000


async def do_everything(guard, clock, room):
    """Reaches every statement that a guard's own connection runs."""
    clock.advance(61)
    here, now = {"conversation": room, "thread": "t"}, clock.now
    await one_by_one(guard, [bot("a", **here), bot("a", **here), bot("b", **here)])
    await guard.charge(bot("a", **here), 1)
    await guard.charge(bot(**here), 1)
    await one_by_one(
        guard, [person(sent_at=now - timedelta(seconds=1), **here), *[bot(**here)] * 4]
    )
    await guard.check(bot(conversation="held"))


async def grow(database, guard, clock):
    columns = "hold_key, started_ms, dropped, observed, reason, channel, conversation"
    for n in range(1, 14):  # Doubles the old holds, half of them released and half ended.
        database.sql(
            f"INSERT INTO loopguard_cooldowns (key, ends_ms, released_ms, {columns}) "
            f"SELECT id + {n * 10**6}, {'ends_ms, 1' if n % 2 else '1, NULL'}, {columns} "
            "FROM loopguard_cooldowns WHERE reason = 'held'"
        )
    clock.now = at(100)
    for _ in range(5):
        await together(guard, (bot(conversation=n) for n in range(ROWS // 5)))
    await together(guard, (bot(n, conversation=n, receiver=n) for n in range(ROWS)))


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
@pytest.mark.parametrize("statistics", ["none", "of tiny tables", "fresh"])
async def test_postgres_reads_few_rows(database, open_guard, clock, statistics, monkeypatch):
    # Most of the rows read are in the slice that is pruned, and the slices differ in size.
    monkeypatch.setattr(pruning, "random", random.Random(1))
    for table in ("events", "cooldowns", "states", "counts"):
        database.sql(f"ALTER TABLE loopguard_{table} SET (autovacuum_enabled = off)")
    guard, other = await open_guard(EVERYTHING), await open_guard(EVERYTHING)
    await other.hold("discord", "held")
    await do_everything(other, clock, "first")
    if statistics != "none":
        database.sql("ANALYZE")
    for n in range(3):  # Its plans are made now, and kept.
        await do_everything(guard, clock, f"small {n}")
    await grow(database, other, clock)
    await other.close()
    if statistics == "fresh":
        database.sql("ANALYZE")

    async def rows_read():
        await asyncio.sleep(0.5)  # A connection reports its counters as it ends.
        return database.value(
            "SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables) "
            "+ (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes)"
        )

    before = await rows_read()
    await do_everything(guard, clock, "large")
    await guard.close()
    assert 0 < await rows_read() - before < ROWS / 4


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
@pytest.mark.parametrize("statistics", ["none", "of tiny tables"])
async def test_sqlite_scans_no_table(database, open_guard, clock, statistics, monkeypatch):
    statements, real_open = set(), SQLiteFile.open

    def traced_open(*args):
        connection = real_open(*args)
        connection.set_trace_callback(statements.add)
        return connection

    other = await open_guard(EVERYTHING)
    await other.hold("discord", "held")
    await do_everything(other, clock, "small")
    if statistics != "none":
        database.sql("ANALYZE")
    await grow(database, other, clock)
    await asyncio.sleep(ANALYZE_EVERY)
    monkeypatch.setattr(SQLiteFile, "open", traced_open)
    await do_everything(await open_guard(EVERYTHING), clock, "large")

    ours = [s for s in statements if re.match("WITH|SELECT|INSERT|UPDATE|DELETE", s)]
    plan = "\n".join(row[3] for s in ours for row in database.sql(f"EXPLAIN QUERY PLAN {s}"))
    assert re.findall(r"SCAN (?:loopguard_(?!alembic)|found|newest\b.*INDEX).*", plan) == []
    assert re.search(r"loopguard_events_pair \(pair_key=\? AND written_ms>\? AND written_ms<", plan)
    for index in ("events_message", "cooldowns_hold", "cooldowns_key", "counts_window"):
        assert f"loopguard_{index}" in plan
