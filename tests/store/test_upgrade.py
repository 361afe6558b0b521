"""A database that version 0.1.0 wrote is whole after an upgrade."""

import asyncio
import json
from datetime import UTC, datetime

import asyncpg
import pytest

from loopguard_db import BlockingLoopGuard
from loopguard_db.store import schema
from loopguard_db.store.tables import VERSION_TABLE
from loopguard_db.store.urls import locate
from tests.support import released
from tests.support.processes import alembic, alembic_command, on_terminal, run, script
from tests.support.traffic import bot, person

RECORDING = json.loads(released.RECORDING.read_text())
VIEWS = ("suppressed_pairs", "cooldown_history", "pair_activity", "event_log")


def fill(database):
    schema.upgrade(locate(database.url), to="0001")
    released.restore(database, RECORDING)
    return database


@pytest.fixture
def old(blank):
    return fill(blank)


@pytest.fixture
def old_postgres(server):
    with server.new_database() as database:
        yield fill(database)


def revision(database):
    return database.value(f"SELECT version_num FROM {VERSION_TABLE}")


def goes_on_as_the_old_version_did(database):
    return released.play(database.url, *RECORDING["seed"]) == RECORDING["later"]


def test_the_views_keep_their_rows_with_channels_in_lower_case(old):
    before = {view: old.sql(f"SELECT * FROM loopguard_{view}") for view in VIEWS}
    old.migrate()
    for view, rows in before.items():
        lower = {"Slack": "slack", "Discord": "discord"}
        expected = [tuple(lower.get(value, value) for value in row) for row in rows]
        assert expected != rows
        after = [row[: len(rows[0])] for row in old.sql(f"SELECT * FROM loopguard_{view}")]
        assert sorted(after, key=repr) == sorted(expected, key=repr)


def test_later_verdicts_are_those_that_the_old_version_gave(old):
    assert released.play(old.migrate().url, *RECORDING["seed"]) == RECORDING["later"]


def test_a_pruned_suppression_id_is_not_given_out_again(old):
    highest = old.value("SELECT max(id) FROM loopguard_cooldowns")
    assert BlockingLoopGuard(old.migrate().url).hold("irc", "#ops").id == highest + 3


def test_a_hold_that_was_typed_loosely_comes_to_bind(old):
    for conversation, bots in [("channel:c9", "NULL, NULL"), ("*", "'U1', 'U2'")]:
        old.sql(
            "INSERT INTO loopguard_cooldowns (started_ms, ends_ms, dropped, reason, channel, "
            f"conversation, bot_a, bot_b) VALUES (1, {10**14}, 0, 'held', 'Slack', "
            f"'{conversation}', {bots})"
        )
    events = [bot(channel="slack", conversation=room) for room in ("C8", "C9")]
    events.append(bot(channel="slack", sender="U2", receiver="U1"))
    with BlockingLoopGuard(old.migrate().url, timeout=20) as guard:
        assert [guard.check(event).reason for event in events] == ["within_budget", "held", "held"]


@pytest.fixture
def part_spent(blank):
    """A guard, and the ids of a pair that had one event under each of two spellings of Slack."""
    schema.upgrade(locate(blank.url), to="0001")
    columns, *rows = RECORDING["loopguard_events"]
    first = next(e for e in (dict(zip(columns, r, strict=True)) for r in rows) if e["receiver_key"])
    first["written_ms"] = first["seen_ms"]
    spelled = [
        first | {"id": 1, "channel": "Slack", "pair_key": 1, "receiver_key": 2},
        first | {"id": 2, "channel": " SLACK", "pair_key": 3, "receiver_key": 4},
    ]
    released.restore(
        blank, RECORDING | {"loopguard_events": [columns, *([*e.values()] for e in spelled)]}
    )
    blank.sql("DELETE FROM loopguard_cooldowns")
    blank.sql("DELETE FROM loopguard_people")
    now = datetime.fromtimestamp(first["seen_ms"] / 1000, UTC)
    ids = {name: first[name] for name in ("conversation", "sender", "receiver")}
    options = {"clock": lambda: now, "timeout": 20}
    with BlockingLoopGuard(blank.migrate().url, released.CONFIG, **options) as guard:
        yield guard, ids | {"channel": "slack"}


def test_two_spellings_of_a_channel_come_to_share_one_budget(part_spent):
    guard, ids = part_spent
    assert guard.check(bot(**ids)).remaining == 0
    others = [guard.check(bot(**ids | {"sender": "stoat"})) for _ in range(2)]
    assert [verdict.reason for verdict in others] == ["within_budget", "unattended_budget"]


def test_a_person_restarts_an_unattended_budget_that_the_old_version_had_begun(part_spent):
    guard, ids = part_spent
    guard.check(person(**ids | {"sender": "person"}))
    assert all(guard.check(bot(**ids | {"sender": str(n)})) for n in range(4))


@pytest.mark.parametrize("statement", ["UPDATE loopguard_events", "loopguard_counts_expiry"])
def test_an_upgrade_that_is_killed_changes_nothing_and_can_be_run_again(old, statement):
    code = """
        import sqlalchemy as sa
        @sa.event.listens_for(sa.Engine, "after_cursor_execute")
        def die(connection, cursor, statement, *rest):
            if ARGS[0] in statement:
                os.kill(os.getpid(), signal.SIGKILL)
        BlockingLoopGuard(URL, migrate=True).check(bot())
    """
    assert run(script(code, old.url, statement)).returncode == -9
    assert revision(old) == "0001"
    for table in released.TABLES:
        assert [*map(list, old.sql(f"SELECT * FROM {table} ORDER BY 1"))] == RECORDING[table][1:]
    assert goes_on_as_the_old_version_did(old.migrate())


def test_progress_rises_to_the_end(old):
    told = []
    schema.upgrade(locate(old.url), lambda done, total: told.append(done / total))
    assert told == sorted(set(told))
    assert told[0] < 0.2
    assert told[-1] == 1


def test_alembic_shows_a_progress_bar_too(old):
    command = alembic_command("upgrade", "head")
    assert "100%" in on_terminal(command, {"LOOPGUARD_DATABASE_URL": old.url})


def test_a_view_that_a_user_built_on_ours_survives(old):
    old.sql(
        "CREATE VIEW mine AS SELECT e.id, h.conversation FROM loopguard_event_log AS e "
        "JOIN loopguard_cooldown_history AS h ON h.id = e.suppression_id"
    )
    before = old.sql("SELECT * FROM mine ORDER BY id")
    assert before
    assert old.migrate().sql("SELECT * FROM mine ORDER BY id") == before


def test_the_old_grants_are_still_enough(old_postgres):
    with old_postgres.new_role() as (role, gateway), old_postgres.new_role() as (reader, auditor):
        for grant in (
            f"SELECT ON {VERSION_TABLE} TO {role}",
            f"SELECT, INSERT, UPDATE ON loopguard_cooldowns TO {role}",
            f"SELECT, INSERT, UPDATE, DELETE ON loopguard_events, loopguard_people TO {role}",
            f"SELECT ON loopguard_event_log, loopguard_events TO {reader}",
        ):
            old_postgres.sql(f"GRANT {grant}")
        old_postgres.migrate()
        assert goes_on_as_the_old_version_did(gateway)
        assert auditor.count("loopguard_event_log")
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            auditor.sql("DELETE FROM loopguard_states")


def test_the_owner_of_the_old_tables_owns_the_new_ones_whoever_upgrades(server):
    with server.new_database() as database, database.new_role() as (role, owner):
        database.sql(f"GRANT CREATE ON SCHEMA public TO {role}")
        fill(owner)
        database.migrate()
        assert goes_on_as_the_old_version_did(owner)
        owners = "SELECT DISTINCT tableowner FROM pg_tables WHERE schemaname = 'public'"
        assert database.value(owners) == role


async def until_someone_waits(database, how_many=1):
    while database.value("SELECT count(*) FROM pg_locks WHERE NOT granted") < how_many:
        await asyncio.sleep(0.02)


@pytest.mark.parametrize("order", [("events", "people"), ("people", "events")])
async def test_an_old_gateway_in_mid_check_does_not_deadlock_the_upgrade(old_postgres, order):
    first, second = (f"SELECT count(*) FROM loopguard_{table}" for table in order)
    gateway = await asyncpg.connect(old_postgres.url)
    await gateway.execute(f"BEGIN; SET deadlock_timeout = '30s'; {first}")
    upgrade = asyncio.create_task(asyncio.to_thread(old_postgres.migrate))
    await until_someone_waits(old_postgres)
    await gateway.execute(f"{second}; COMMIT")
    await gateway.close()
    await upgrade
    assert revision(old_postgres) == "0002"


async def test_a_query_on_a_view_waits_for_the_upgrade_and_does_not_deadlock_it(old_postgres):
    loop, reads = asyncio.get_running_loop(), []

    async def start_reading():
        reading = asyncio.to_thread(old_postgres.count, "loopguard_event_log")
        reads.append(asyncio.create_task(reading))
        await until_someone_waits(old_postgres)

    def progress(done, total):
        if not reads:
            asyncio.run_coroutine_threadsafe(start_reading(), loop).result()

    await asyncio.to_thread(schema.upgrade, locate(old_postgres.url), progress)
    assert await reads[0] == len(RECORDING["loopguard_events"]) - 1


@pytest.mark.parametrize("target", ["0001", "-1"])
def test_going_back_one_revision_is_refused_unless_there_is_nothing_to_lose(old, target):
    assert "would lose data" in alembic(old.migrate(), "downgrade", target).stdout
    assert goes_on_as_the_old_version_did(old)
    for table in ("events", "cooldowns"):
        old.sql(f"DELETE FROM loopguard_{table}")
    assert alembic(old, "downgrade", target).returncode == 0
    assert (revision(old), old.count("loopguard_people")) == ("0001", 0)


@pytest.mark.parametrize("command", [("upgrade", "0001:head"), ("downgrade", "head:0001")])
def test_no_script_is_printed_that_would_lose_data(blank, command):
    done = alembic(blank, *command, "--sql")
    assert done.returncode
    assert "cannot be printed as SQL" in done.stdout
    assert "DROP" not in done.stdout
