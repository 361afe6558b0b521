"""Fills a database with a past, far faster than checks could."""

import asyncio
import json
import sqlite3
import time
from contextlib import closing

import asyncpg

from loopguard_db.core.keys import Ids, keys_of

from .bench import SNOWFLAKE, event

DAY_MS = 86_400_000
_IDS = Ids.of(event(""))


def _first_event(ids, at):
    times = {"seen_ms": at, "written_ms": at, "expires_ms": at + 7 * DAY_MS}
    names = ids._asdict() | {"thread": None, "message_id": str(int(ids.conversation) - 10**17)}
    counted = {"pair_key": keys_of(ids).pair, "deliveries": 1, "round": 0, "addressed": 0}
    return names | times | counted


def _state(ids, at):
    streak = {f"streak:{ids.receiver}": {"newest": at, "count": 1, "senders": [ids.sender]}}
    row = {"key": keys_of(ids).conversation, "version": 1, "expires_ms": at + 7 * DAY_MS}
    return row | {"value": json.dumps(streak)}


def fill(database, pairs, each, *, days_ago=1):
    """So many events for each pair, an hour apart, and a past cooldown for one pair in ten."""
    database.migrate()
    start = time.time_ns() // 1_000_000 - days_ago * DAY_MS
    makers = {"loopguard_events": _first_event, "loopguard_states": _state}
    columns = {
        table: list(make(_IDS._replace(conversation="0"), 0)) for table, make in makers.items()
    }

    def rows(table):
        for n in range(pairs):
            ids = _IDS._replace(conversation=str(SNOWFLAKE + n))
            yield tuple(makers[table](ids, start + n * 3_600_000 // pairs).values())

    names, statements = columns["loopguard_events"], []
    for n in range(1, each):
        changed = {name: f"{name} + {n * 3_600_000}" for name in names if name.endswith("_ms")}
        changed["message_id"] = f"CAST(CAST(message_id AS bigint) + {n * pairs} AS text)"
        values = ", ".join(changed.get(name, name) for name in names)
        statements.append(
            f"INSERT INTO loopguard_events ({', '.join(names)}) "
            f"SELECT {values} FROM loopguard_events WHERE id <= {pairs} ORDER BY id"
        )
    statements.append(
        "INSERT INTO loopguard_cooldowns (key, observed, started_ms, ends_ms, dropped, reason, "
        "max_events_per_window, window_seconds, channel, scope, conversation, bot_a, bot_b) "
        "SELECT id, 0, seen_ms, seen_ms + 60000, 1, 'pair_budget', 20, 60, channel, scope, "
        f"conversation, receiver, sender FROM loopguard_events WHERE id <= {pairs} AND id % 10 = 1"
    )

    async def on_postgres():
        connection = await asyncpg.connect(database.url)
        for table in makers:
            await connection.copy_records_to_table(
                table, records=rows(table), columns=columns[table]
            )
        for statement in (*statements, "VACUUM ANALYZE", "CHECKPOINT"):
            await connection.execute(statement)
        await connection.close()

    if database.kind == "postgres":
        asyncio.run(on_postgres())
        return
    with closing(sqlite3.connect(database.path)) as connection:
        connection.execute("PRAGMA cache_size = -2000000")
        for table, listed in columns.items():
            marks = ", ".join("?" * len(listed))
            insert = f"INSERT INTO {table} ({', '.join(listed)}) VALUES ({marks})"
            connection.executemany(insert, rows(table))
        for statement in statements:
            connection.execute(statement)
            connection.commit()
