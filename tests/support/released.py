"""A database as version 0.1.0 left it, and the verdicts that this version then went on to give.

They are kept in tests/cases/schema_0001.json. To record them again, run this file by its path with
a checkout of that version as PYTHONPATH, and the URL of a Postgres server and a seed as arguments.
It uses only names that both versions have.
"""

import json
import random
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from loopguard_db import BlockingLoopGuard, Event

RECORDING = Path(__file__).parents[1] / "cases/schema_0001.json"
TABLES = ("loopguard_events", "loopguard_cooldowns", "loopguard_people")

# In the future, since the view of what is suppressed now goes by the real clock.
START = datetime(2100, 1, 1, tzinfo=UTC)

_PAIR = {"maxEventsPerWindow": 3, "windowSeconds": 60, "cooldownSeconds": 90}
_UNATTENDED = [
    {"maxEventsPerWindow": 4, "windowSeconds": 200},
    {"maxEventsPerWindow": 6, "windowSeconds": 600},
]
CONFIG = {
    "channels": {
        "defaults": {"botLoopProtection": _PAIR | {"exemptSenders": ["monitor"]}},
        "slack": {"botLoopProtection": {"unattended": _UNATTENDED}},
    }
}
_ROOMS = [("discord", "1200"), ("Discord", "1300"), ("slack", "C1"), ("Slack", "C2")]


def play(url, seed, first, steps):
    """Take some steps of a seeded day, and give what came of each check."""
    rng, now, outcomes = random.Random(f"{seed} {first}"), None, []
    with BlockingLoopGuard(url, CONFIG, clock=lambda: now, timeout=20) as guard:
        for step in range(first, first + steps):
            now = START + timedelta(seconds=2 * step)
            (channel, room), chance = rng.choice(_ROOMS), rng.random()
            sender, receiver = rng.sample(["otter", "heron", "otter", "heron", "mink"], 2)
            late = timedelta(seconds=rng.choice([0, 0, 0, 5, 45, 130]))
            fields = {"channel": channel, "conversation": room, "sent_at": now - late}
            fields |= {"receiver": receiver, "author": "bot", "message_id": f"m{step}"}
            fields["sender"] = sender
            if chance < 0.015:
                pair = rng.choice([None, ("otter", "heron")])
                duration = rng.choice([None, timedelta(seconds=40), timedelta(seconds=40)])
                guard.hold(channel, room, pair=pair, duration=duration, by="ops", note="a hold")
                continue
            if chance < 0.05:
                guard.close()  # Which stores who spoke, since that may end a suppression.
                if running := guard.status():
                    guard.release(rng.choice(running).id, by="ops", note="fixed")
                continue
            if chance < 0.1:
                fields |= {"author": "human", "sender": "person"}
            elif chance < 0.15:
                fields["sender"] = "monitor"
            elif chance < 0.3:
                fields |= {"sender": "otter", "receiver": "heron", "message_id": f"r{step // 45}"}
            verdict = guard.check(Event(**fields))
            until = verdict.until and verdict.until.isoformat()
            flags = [verdict.allowed, verdict.tripped, verdict.duplicate]
            outcomes.append([step, verdict.reason.value, *flags, verdict.remaining, until])
    return outcomes


def prune_newest_ids(database):
    """Leave the two highest suppression ids given out, and their rows gone."""
    with BlockingLoopGuard(database.url, clock=lambda: START - timedelta(days=1)) as guard:
        guard.hold("irc", "#old", duration=timedelta(seconds=1), by="ops")
        guard.hold("irc", "#old", duration=timedelta(seconds=1), by="ops")
    with BlockingLoopGuard(database.url, clock=lambda: START) as guard:
        assert guard.prune(timedelta(0)).cooldowns == 2


def record(database, seed, before, after):
    from loopguard_db.store.tables import metadata

    play(database.migrate().url, seed, 0, before)
    prune_newest_ids(database)
    rows = {}
    for table in TABLES:
        rows[table] = [metadata.tables[table].c.keys()]
        rows[table] += map(list, database.sql(f"SELECT * FROM {table} ORDER BY 1"))
    later = play(database.url, seed, before, after)
    return {"seed": [seed, before, after], **rows, "later": later}


def restore(database, recording):
    """Put a recording's rows into an empty database of schema 0001."""
    for table in TABLES:
        columns, *rows = recording[table]
        values = ", ".join(f"({', '.join(map(_literal, row))})" for row in rows)
        if values:
            database.sql(f"INSERT INTO {table} ({', '.join(columns)}) VALUES {values}")
    last_event, last_suppression = recording[TABLES[0]][-1][0], recording[TABLES[1]][-1][0] + 2
    if database.kind == "sqlite":
        database.sql(f"UPDATE sqlite_sequence SET seq = {last_suppression}")
    else:
        database.sql(f"SELECT setval('loopguard_events_id_seq', {last_event})")
        database.sql(f"SELECT setval('loopguard_cooldowns_id_seq', {last_suppression})")


def _literal(value):
    return "NULL" if value is None else repr(value)


def main():
    sys.path.append(str(Path(__file__).parent))
    from databases import Postgres, SQLite

    with tempfile.TemporaryDirectory() as folder, Postgres(sys.argv[1]).new_database() as postgres:
        on_sqlite, on_postgres = (
            record(database, int(sys.argv[2]), 160, 140)
            for database in (SQLite(Path(folder, "old.db")), postgres)
        )
    assert on_sqlite == on_postgres
    parts = (
        f'"{name}": [\n' + ",\n".join(map(json.dumps, rows)) + "\n]"
        for name, rows in on_sqlite.items()
    )
    RECORDING.write_text("{\n" + ",\n".join(parts) + "\n}\n")


if __name__ == "__main__":
    main()
