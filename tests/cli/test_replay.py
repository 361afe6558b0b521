"""`replay`: the stored traffic, judged again."""

import asyncio
import csv
import json
import random
import sys
import tracemalloc
from collections import Counter
from datetime import timedelta

import pytest

from loopguard_db import BlockingLoopGuard, Config
from loopguard_db.arguments import Where
from loopguard_db.engine import replaying
from loopguard_db.store import schema, traffic
from loopguard_db.store.tables import metadata
from loopguard_db.store.urls import locate
from tests.support.processes import CLI, on_terminal
from tests.support.traffic import at, bot, paced, person, settings, unattended


@pytest.fixture
def replay(cli, database, write_config, monkeypatch):
    """Gives the rows of a replay. Its pages are small, so that it often forgets what expired."""
    monkeypatch.setattr(traffic, "PAGE", 7)

    def run(config, *options):
        path = write_config(config)
        return json.loads(
            cli("replay", "--config", path, "--json", *options, database=database).stdout
        )

    return run


def loop(count, seconds, start=0, **fields):
    return [(start + n * seconds, bot(**fields)) for n in range(count)]


def limit(events, seconds):
    return {"maxEventsPerWindow": events, "windowSeconds": seconds}


def random_config(rng, capped=True):
    ceiling = [limit(30, 400), {"maxCostPerWindow": 9.5, "windowSeconds": 300}]
    tight = limit(rng.randint(2, 5), rng.choice([20, 90])) | {"cooldownSeconds": 30}
    shared = {"maxStreak": 6, "streakGapSeconds": 100, "exemptSenders": ["monitor"]}
    return {
        "channels": {
            "defaults": {"botLoopProtection": tight | shared | {"observeOnly": rng.random() < 0.5}},
            "discord": {
                "botLoopProtection": {"ceiling": ceiling} if capped else {},
                "accounts": {"Second": {"botLoopProtection": limit(7, 200)}},
            },
            "slack": {
                "allowBots": "mentions",
                "botLoopProtection": {"unattended": [limit(7, 150), limit(16, 900)]},
                "channels": {"parent": {"botLoopProtection": limit(1, 20) | {"maxStreak": 3}}},
            },
        }
    }


async def random_traffic(rng, guard, clock):
    """Gives when each event was stored, the event, and its verdict."""
    stored, uncharged = [], []
    for n in range(700):
        if n % 25 == 0:
            channel, backlog = rng.choice(["discord", "slack"]), rng.choice([0, 0, 0, 1500])
        clock.advance(rng.choice([0, 0.001, 1, 2, 3, 8] * 15 + [120, 900]))
        room = rng.choice(["a", "a", "a", "b"])
        sender, receiver = rng.sample(["otter", "heron"], 2)
        late = backlog + rng.choice([0, 0, 0, 0, 3, 40, 400])
        fields = {
            "channel": channel,
            "conversation": room,
            "thread": rng.choice([None, None, "t"]),
            "sent_at": clock.now - timedelta(seconds=late),
            "aliases": ("parent",) if room == "b" else (),
        }
        fields |= rng.choice([{}] * 6 + [{"account": "Second", "scope": "default"}, {"scope": "x"}])
        if rng.random() < 0.08:
            await guard.check(person(**fields))
            continue
        sender = rng.choice([sender] * 6 + ["mink", "monitor"])
        message_id = n - rng.choice([0] * 9 + [1])
        event = bot(message_id, sender=sender, receiver=receiver, mentioned=n % 9 > 0, **fields)
        verdict = await guard.check(event)
        if not verdict.duplicate and verdict.reason != "not_mentioned":
            stored.append((clock.now, event, verdict))
            uncharged.append(event)
        while uncharged and rng.random() < 0.5:
            await guard.charge(uncharged.pop(0), rng.choice([0.1, 0.25, 2]))
    return stored


@pytest.mark.parametrize(("seed", "capped"), [(0, True), (1, True), (0, False)])
async def test_unchanged_settings_change_nothing_whatever_the_filters(
    seed, capped, open_guard, clock, replay
):
    rng = random.Random(seed)
    config = random_config(rng, capped)
    stored = await random_traffic(rng, await open_guard(config), clock)
    assert len({verdict.reason for _, _, verdict in stored}) == (6 if capped else 5)
    middle = stored[len(stored) // 2][0]
    for options, wanted in [
        ([], lambda seen, event: True),
        (["--since", middle.isoformat()], lambda seen, event: seen >= middle),
        (["--bot", "mink"], lambda seen, event: event.sender == "mink"),
        (["--conversation", "b"], lambda seen, event: event.conversation == "b"),
        (["--channel", "Slack"], lambda seen, event: event.channel == "slack"),
        (["--scope", "x"], lambda seen, event: event.scope == "x"),
    ]:
        expected = {}
        for seen, event, verdict in stored:
            if wanted(seen, event):
                passed = verdict.allowed and not verdict.observed
                place = event.channel, event.scope, event.conversation
                expected.setdefault(place, Counter()).update(
                    events=1, admitted=passed, would_admit=passed, would_trip=verdict.tripped
                )
        found = {
            (row["channel"], row["scope"], row["conversation"]): Counter(
                {name: row[name] for name in ("events", "admitted", "would_admit", "would_trip")}
            )
            for row in replay(config, *options)
        }
        assert found == expected, options


async def test_other_settings_give_what_a_guard_with_them_would_have(guard, clock, replay):
    await paced(guard, clock, loop(130, 10))
    assert replay(settings(maxStreak=200)) == [
        {
            "channel": "discord",
            "scope": "default",
            "conversation": "room",
            "events": 130,
            "admitted": 100,
            "would_admit": 130,
            "would_trip": 0,
            "longest_streak": 130,
        }
    ]
    for config, outcome in [
        (settings(maxStreak=30), (60, 2, 130)),
        (settings(maxStreak=30, observeOnly=True), (60, 2, 130)),
        (settings(maxStreak=False), (130, 0, 130)),
        (settings(streakGapSeconds=10), (130, 0, 1)),
        (unattended(12), (12, 1, 130)),
        (settings(exemptSenders=["otter"]), (130, 0, 0)),
        (settings(enabled=False), (130, 0, 0)),
        ({"channels": {"discord": {"allowBots": "mentions"}}}, (0, 0, 0)),
    ]:
        (row,) = replay(config)
        assert (row["would_admit"], row["would_trip"], row["longest_streak"]) == outcome, config


async def test_people_restart_a_budget_that_was_off_when_they_spoke(guard, clock, replay):
    await paced(guard, clock, [*loop(8, 10), (80, person()), *loop(9, 10, start=90)])
    (row,) = replay(unattended(5))
    assert (row["admitted"], row["would_admit"], row["longest_streak"]) == (17, 10, 9)


async def test_a_sender_newly_listed_as_a_person_is_admitted_and_ends_streaks(guard, clock, replay):
    await paced(guard, clock, [*loop(8, 10), (80, bot(sender="bridged")), *loop(8, 10, start=90)])
    (row,) = replay(settings(maxStreak=8, humanSenders=["bridged"]))
    assert (row["would_admit"], row["longest_streak"]) == (17, 8)


async def test_a_late_person_leaves_the_rest_of_a_long_streak_standing(open_guard, clock, replay):
    config = settings(maxStreak=30)
    timeline = [*loop(25, 100), (2450, person(sent_at=at(450))), *loop(20, 1, start=2460)]
    await paced(await open_guard(config), clock, timeline)
    (row,) = replay(config)
    assert row["would_admit"] == row["admitted"] == 35


async def test_a_backlog_is_judged_with_what_was_written_long_before(guard, clock, replay):
    meanwhile = loop(60, 100, start=100, conversation="other")
    await paced(guard, clock, [*loop(20, 1), *meanwhile, (7000, bot(sent_at=at(30)))])
    row, _ = replay({})
    assert (row["events"], row["admitted"], row["would_admit"]) == (21, 20, 20)


async def test_a_charge_counts_against_the_checks_in_its_own_commit(open_guard, replay):
    config = settings(ceiling=[{"maxCostPerWindow": 5, "windowSeconds": 60}])
    guard = await open_guard(config)
    await guard.check(bot(1))
    await asyncio.gather(guard.charge(bot(1), 5), *(guard.check(bot()) for _ in range(5)))
    (row,) = replay(config)
    assert row["would_admit"] == row["admitted"] == 1


async def test_it_changes_nothing(guard, clock, database, replay):
    await paced(guard, clock, loop(30, 1))
    before = [database.sql(f"SELECT * FROM {table}") for table in metadata.tables]
    assert replay(settings(maxEventsPerWindow=2))[0]["would_admit"] == 2
    assert [database.sql(f"SELECT * FROM {table}") for table in metadata.tables] == before


async def test_a_table_puts_changes_first_and_data_the_newest(
    guard, clock, database, cli, write_config
):
    assert cli("replay", database=database).stdout == "No events are stored.\n"
    quiet = [(100 + n, bot(conversation=f"=quiet{n}")) for n in range(55)]
    await paced(guard, clock, [*loop(5, 1), *quiet])
    command = "replay", "--config", write_config(settings(maxEventsPerWindow=2))
    lines = cli(*command, database=database).stdout.splitlines()
    assert [lines[2].split(), lines[3]] == [["discord/default", "5", "5", "2", "1", "5"], "room"]
    assert lines[-3:] == [
        "These settings would admit 57 of 60 events, against 60.",
        "That is a change in 1 of 56 conversations.",
        "The table has 50 of them. For more, use --limit or --csv.",
    ]
    rows = csv.DictReader(
        cli(*command, "--csv", "--limit=2", database=database).stdout.splitlines()
    )
    assert [row["conversation"] for row in rows] == ["'=quiet54", "'=quiet53"]
    assert "100%" in on_terminal([*CLI, "replay"], {"LOOPGUARD_DATABASE_URL": database.url})


def test_a_role_that_may_only_read_the_events_can_replay(postgres, cli):
    with BlockingLoopGuard(postgres.url, timeout=20) as guard:
        guard.check(bot())
    with postgres.new_role() as (role, auditor):
        postgres.sql(f"GRANT SELECT ON loopguard_events, loopguard_alembic_version TO {role}")
        postgres.sql(f"ALTER ROLE {role} SET default_transaction_read_only = on")
        assert "would admit 1 of 1 event" in cli("replay", database=auditor).stdout


def test_it_creates_no_database(cli, tmp_path):
    assert "There is no database" in cli("replay", fails=True).stderr
    assert not [*tmp_path.iterdir()]


def test_memory_does_not_grow_with_the_number_of_events(sqlite, monkeypatch):
    monkeypatch.setattr(traffic, "PAGE", 200)
    ceiling = [limit(999, 60), {"maxCostPerWindow": 999, "windowSeconds": 60}]
    config = Config.load(unattended(999, 60, maxStreak=100, streakGapSeconds=1, ceiling=ceiling))
    sqlite.sql("""
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 12000)
        INSERT INTO loopguard_events (pair_key, seen_ms, written_ms, expires_ms, deliveries, cost,
            channel, scope, conversation, sender, receiver)
        SELECT 0, i * 5000, i * 5000, 0, 1, 1, 'irc', 'default', '#ops', 'otter', 'heron' FROM n
    """)
    used = []

    def measure(done, total):
        used.append(tracemalloc.get_traced_memory()[0])

    with schema.connect_as_operator(locate(sqlite.url)) as connection:
        tracemalloc.start()
        try:
            (row,) = replaying.replay(connection, config, Where(), measure)
        finally:
            tracemalloc.stop()
    assert row.would_admit == 12000
    assert min(used[-20:]) - min(used[10:30]) < 150_000


def test_with_no_ceiling_only_one_conversation_is_remembered_at_a_time(sqlite):
    sqlite.sql("""
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 40000)
        INSERT INTO loopguard_events (pair_key, seen_ms, written_ms, expires_ms, deliveries,
            channel, scope, conversation, sender, receiver)
        SELECT 0, i, i, 0, 1, 'irc', 'default', i % 20000, 'otter', 'heron' FROM n
    """)
    blocks = {}

    def measure(done, total):
        blocks[done] = sys.getallocatedblocks()

    with schema.connect_as_operator(locate(sqlite.url)) as connection:
        rows = replaying.replay(connection, Config.load({}), Where(), measure)
    assert {(row.would_admit, row.longest_streak) for row in rows} == {(2, 2)}
    # Each conversation leaves only its row of the report, which is about six objects.
    assert (blocks[20_000] - blocks[10_000]) / 5000 < 10
