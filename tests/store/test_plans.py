"""Whatever a check runs reads its tables by index look-ups alone."""

import asyncio
import json
import re
import time
from dataclasses import replace

import pytest

from loopguard_db.store import probes, statements
from loopguard_db.store.link import REPLAN_AFTER, Link, compiled
from loopguard_db.store.urls import locate
from tests.support.traffic import at, bot, one_by_one, person, together, unattended


@pytest.fixture
def statements_run(monkeypatch):
    """Each statement that a guard runs, with the last rows that it ran on."""
    seen, fetch = {}, Link.fetch

    def recording(link, statement, rows=()):
        seen[statement] = rows
        return fetch(link, statement, rows)

    monkeypatch.setattr(Link, "fetch", recording)
    return seen


async def do_everything(guard, clock):
    await guard.hold("discord", "held")
    events = [person(), bot("a"), bot("a"), bot(sent_at=at(-1)), bot(conversation="held")]
    await one_by_one(guard, events)
    clock.advance(-1)
    await one_by_one(guard, [bot()] * 5)


async def explain(link, database, statement, rows):
    real = compiled(statement, link.dialect)
    if database.kind == "sqlite":
        # The comment keeps sqlite3 from reusing an earlier explanation.
        query = replace(real, sql=f"EXPLAIN QUERY PLAN {real.sql} -- {time.time()}", packed=False)
        return [step[3] for step in await link.execute(query, rows)]
    # Through EXECUTE, to see the plan that Postgres keeps from one check to the next.
    name = f"explained_{id(statement)}"
    known = "SELECT 1 FROM pg_prepared_statements WHERE name = $1"
    if not await link._connection.fetchval(known, name):
        await link._connection.execute(f"PREPARE {name} AS {real.sql}")
    nulls = f"({', '.join(['NULL'] * len(real.names))})" if real.names else ""
    plan = await link._connection.fetchval(f"EXPLAIN (FORMAT JSON) EXECUTE {name}{nulls}")
    return list(scans(json.loads(plan)[0]["Plan"]))


def scans(node):
    if "Scan" in node["Node Type"] and "Relation Name" in node:
        verb = "SEARCH" if "Index Cond" in node else "SCAN"
        yield f"{verb} {node['Relation Name']} {node.get('Index Name')} {node.get('Index Cond')}"
    for child in node.get("Plans", ()):
        yield from scans(child)


@pytest.mark.parametrize("fresh_statistics", [False, True])
async def test_a_check_scans_no_table_once_they_have_grown(
    database, open_guard, clock, statements_run, fresh_statistics
):
    guard = await open_guard(unattended(3))
    await do_everything(guard, clock)
    database.sql("ANALYZE")
    clock.advance(8 * 86400)
    await guard.check(bot())
    await (await open_guard()).check(bot())
    assert len(statements_run) == 16, "the traffic must reach every statement"

    async def explain_all(link):
        await link.revision()
        return {s: await explain(link, database, s, rows) for s, rows in statements_run.items()}

    link = await locate(database.url).connect(time.monotonic() + 10, 10)
    await link.transact(explain_all, (), time.monotonic() + 30)
    await together(guard, (person(conversation=n) for n in range(2000)))
    await together(guard, (bot(n, conversation=n % 2000) for n in range(10_000)))
    if fresh_statistics:
        database.sql("ANALYZE")
    await asyncio.sleep(REPLAN_AFTER)
    plans = await link.transact(explain_all, (), time.monotonic() + 30)
    await link.close()

    newest_id = r"SCAN loopguard_events loopguard_events_pkey"  # max(id) reads one entry.
    for statement, plan in plans.items():
        for step in plan:
            if not (statement is statements.set_spoke and re.match(newest_id, step)):
                assert not re.match("SCAN (loopguard_|latest)", step), (statement, plan)
                assert "AUTOMATIC" not in step, (statement, plan)
    for windows in (0, 1):
        probe = "\n".join(plans[probes.probe(windows)])
        assert re.search(r"loopguard_events_pair .*pair_key.*pair_lane.*written_ms ?>", probe)
        assert "loopguard_events_message" in probe
        assert "expiry" not in probe
