"""Fills a database with a past, far faster than checks could."""

import asyncio
import sqlite3
import time
from contextlib import closing

import asyncpg
from loopguard_db.store.requests import Check

from loopguard_db.core.policy import Policy
from loopguard_db.store.tables import events

from .bench import SNOWFLAKE, event

DAY_MS = 86_400_000
COLUMNS = events.c.keys()[1:]


def _first_events(pairs, start):
    for n in range(pairs):
        e = event(str(SNOWFLAKE + n), str(SNOWFLAKE // 2 + n))
        key, at = Check(e, Policy(), None, None, 0).pair_key, start + n * 3_600_000 // pairs
        counted = (key, at, at, at + 7 * DAY_MS, 1, None, 1, 1, None, None, None)
        yield *counted, e.channel, e.scope, e.conversation, e.sender, e.receiver, e.message_id


def fill(database, pairs, each, *, days_ago=1):
    """So many events for each pair, an hour apart, and a past cooldown for one pair in ten."""
    database.migrate()
    rows = _first_events(pairs, time.time_ns() // 1_000_000 - days_ago * DAY_MS)
    names = ", ".join(COLUMNS)
    statements = []
    for n in range(1, each):
        changed = {name: f"{name} + {n * 3_600_000}" for name in COLUMNS if name.endswith("_ms")}
        changed["pair_ordinal"] = str(n + 1)
        changed["message_id"] = f"CAST(CAST(message_id AS bigint) + {n * pairs} AS text)"
        values = ", ".join(changed.get(name, name) for name in COLUMNS)
        statements.append(
            f"INSERT INTO loopguard_events ({names}) "
            f"SELECT {values} FROM loopguard_events WHERE id <= {pairs} ORDER BY id"
        )
    statements.append(
        "INSERT INTO loopguard_cooldowns (budget_key, round, started_ms, ends_ms, dropped, reason, "
        "max_events_per_window, window_seconds, channel, scope, conversation, bot_a, bot_b) "
        "SELECT pair_key, 2, seen_ms, seen_ms + 60000, 1, 'pair_budget', 20, 60, channel, scope, "
        f"conversation, receiver, sender FROM loopguard_events WHERE id <= {pairs} AND id % 10 = 1"
    )

    async def on_postgres():
        connection = await asyncpg.connect(database.url)
        await connection.copy_records_to_table(events.name, records=rows, columns=COLUMNS)
        for statement in (*statements, "VACUUM ANALYZE", "CHECKPOINT"):
            await connection.execute(statement)
        await connection.close()

    if database.kind == "postgres":
        asyncio.run(on_postgres())
        return
    with closing(sqlite3.connect(database.path)) as connection:
        connection.execute("PRAGMA cache_size = -2000000")
        marks = ", ".join("?" * len(COLUMNS))
        connection.executemany(f"INSERT INTO loopguard_events ({names}) VALUES ({marks})", rows)
        for statement in statements:
            connection.execute(statement)
            connection.commit()
