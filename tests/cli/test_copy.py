"""`copy`, in all four directions."""

import asyncio
from datetime import timedelta

import asyncpg
import pytest

from loopguard_db import BlockingLoopGuard
from loopguard_db.store import copying, schema
from loopguard_db.store.tables import VERSION_TABLE, metadata
from loopguard_db.store.urls import locate
from tests.support import released
from tests.support.databases import SQLite
from tests.support.processes import CLI, on_terminal, run, script
from tests.support.traffic import bot


@pytest.fixture(params=["to sqlite", "to postgres"])
def target(request, tmp_path):
    if request.param == "to sqlite":
        yield SQLite(tmp_path / "target.db")
    else:
        with request.getfixturevalue("server").new_database() as database:
            yield database


@pytest.fixture
def source(database):
    released.play(database.url, 1, 0, 100)
    return database


def contents(database):
    return [
        database.sql(f"SELECT {', '.join(table.c.keys())} FROM {table} ORDER BY 1")
        for table in metadata.tables.values()
    ]


def test_every_row_arrives_and_budgets_holds_and_ids_carry_on(source, target, cli, monkeypatch):
    monkeypatch.setattr(copying, "PAGE", 3)
    with BlockingLoopGuard(source.url, clock=lambda: released.START) as guard:
        odd = bot("it's \\ \t\n 🦦", thread='"t"', aliases=("a",))
        assert guard.check(odd)
        assert guard.charge(odd, 123456789.000001)
    released.prune_newest_ids(source)
    events = source.count("loopguard_events")
    assert f"Copied {events} events" in cli("copy", "--to", target.url, database=source).stdout
    assert all(contents(source))
    assert contents(target) == contents(source)

    assert released.play(target.url, 1, 100, 60) == released.play(source.url, 1, 100, 60)
    for ids in ("SELECT id FROM loopguard_cooldowns", "SELECT id FROM loopguard_events"):
        assert sorted(target.sql(ids)) == sorted(source.sql(ids))


def test_ids_carry_on_when_all_the_history_was_pruned(database, target, cli):
    released.prune_newest_ids(database)
    cli("copy", "--to", target.migrate().url, database=database)
    assert BlockingLoopGuard(target.url).hold("irc", "#ops", duration=timedelta(1)).id == 3


def test_a_target_with_data_is_refused_and_not_even_upgraded(sqlite, target, cli):
    schema.upgrade(locate(target.url), to="0001")
    target.sql(
        "INSERT INTO loopguard_cooldowns (started_ms, ends_ms, dropped, reason, channel, "
        "conversation) VALUES (1, 2, 0, 'held', 'irc', '#ops')"
    )
    refusal = cli("copy", "--to", target.url, database=sqlite, fails=True).stderr
    assert "already has data, in loopguard_cooldowns" in refusal
    assert target.value(f"SELECT version_num FROM {VERSION_TABLE}") == "0001"


def test_the_source_is_refused_as_the_target_under_any_name(source, cli, tmp_path):
    before = contents(source)
    assert "to copy from" in cli("copy", "--to", source.url, database=source, fails=True).stderr
    if source.kind == "sqlite":
        (alias := tmp_path / "link.db").symlink_to(source.path)
    else:
        alias = source.at(host="localhost")
    assert "Give --to" in cli("copy", "--to", alias, database=source, fails=True).stderr
    assert contents(source) == before


def test_a_missing_source_creates_no_target(cli, tmp_path):
    assert "There is no database" in cli("copy", "--to", "new.db", fails=True).stderr
    assert not [*tmp_path.iterdir()]


def test_what_is_stored_meanwhile_is_left_out_whole(source, target, monkeypatch):
    monkeypatch.setattr(copying, "PAGE", 20)
    before = contents(source)
    with BlockingLoopGuard(source.url, timeout=20) as guard:
        copying.copy(locate(source.url), locate(target.url), lambda *_: guard.check(bot()))
    assert contents(target) == before != contents(source)


def test_a_copy_that_is_killed_leaves_nothing_and_can_be_run_again(source, target, cli):
    code = """
        from loopguard_db.store import copying, urls
        def die(done, total):
            if done == total:
                os.kill(os.getpid(), signal.SIGKILL)
        copying.copy(urls.locate(URL), urls.locate(ARGS[0]), die)
    """
    assert run(script(code, source.url, target.url)).returncode == -9
    assert target.relations() == set()
    command = [*CLI, "copy", "--to", target.url]
    assert "100%" in on_terminal(command, {"LOOPGUARD_DATABASE_URL": source.url})
    assert contents(target) == contents(source)


async def test_a_gateway_that_writes_to_the_target_first_is_noticed(sqlite, postgres, cli):
    gateway = await asyncpg.connect(postgres.url)
    await gateway.execute("BEGIN; INSERT INTO loopguard_states VALUES (1, 1, 1, NULL, '{}')")
    copy = asyncio.create_task(
        asyncio.to_thread(cli, "copy", "--to", postgres.url, database=sqlite, fails=True)
    )
    while not (copy.done() or postgres.value("SELECT count(*) FROM pg_locks WHERE NOT granted")):
        await asyncio.sleep(0.02)
    await gateway.execute("COMMIT")
    await gateway.close()
    assert "already has data" in (await copy).stderr


def test_a_source_role_that_cannot_learn_the_last_ids_is_told_so(postgres, cli):
    with postgres.new_role() as (role, reader):
        postgres.sql(f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}")
        refusal = cli("copy", "--to", "copy.db", database=reader, fails=True).stderr
        assert "permission denied for sequence" in refusal
        postgres.sql(f"GRANT SELECT ON ALL SEQUENCES IN SCHEMA public TO {role}")
        cli("copy", "--to", "copy.db", database=reader)


def test_no_password_is_shown(sqlite, postgres, cli):
    password = postgres.parts.password or "SECRET"
    url = postgres.at(password=password)
    shown = cli("copy", "--to", url, database=sqlite).output
    assert postgres.parts.database in shown
    for other in (url, postgres.at(password=password, database="absent")):
        shown += cli("copy", "--database", url, "--to", other, fails=True).output
    assert f":{password}" not in shown
    assert "SECRET" not in shown
