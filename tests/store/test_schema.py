import asyncio
import sys
from dataclasses import fields

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from loopguard_db import LoopGuard, SchemaError, Suppression, include_name
from loopguard_db.records import PairActivity
from loopguard_db.store import schema
from loopguard_db.store.tables import REVISIONS, VERSION_TABLE
from loopguard_db.store.urls import locate
from tests.support.databases import SQLite
from tests.support.processes import alembic, run, script
from tests.support.programs import find
from tests.support.traffic import ROOT, bot, trip


def test_the_code_knows_every_revision():
    history = ScriptDirectory.from_config(Config(ROOT / "alembic.ini")).walk_revisions()
    assert tuple(script.revision for script in history)[::-1] == REVISIONS


async def test_alembic_goes_up_down_and_up_beside_a_host_and_agrees_with_the_tables(blank):
    blank.sql("CREATE TABLE hosts_own (id integer)")
    assert alembic(blank, "upgrade", "head").returncode == 0
    assert alembic(blank, "downgrade", "base").returncode == 0
    assert blank.relations() == {"hosts_own", VERSION_TABLE}
    assert alembic(blank, "upgrade", "head").returncode == 0
    assert "No new upgrade operations detected" in alembic(blank, "check").stdout
    assert all(name.startswith("loopguard_") for name in blank.relations() - {"hosts_own"})
    async with LoopGuard(blank.url, migrate=False) as guard:
        await trip(guard)


def test_alembic_defaults_to_a_file_in_the_working_folder(tmp_path):
    run(
        [sys.executable, "-m", "alembic", "-c", ROOT / "alembic.ini", "upgrade", "head"],
        cwd=tmp_path,
    )
    assert SQLite(tmp_path / "loopguard.db").value("PRAGMA journal_mode") == "wal"


def test_include_name_keeps_a_hosts_autogenerate_off_our_tables(database):
    found = []

    def compare(connection):
        for options in ({}, {"include_name": include_name}):
            context = MigrationContext.configure(connection, opts=options)
            found.append(bool(compare_metadata(context, sa.MetaData())))

    schema.run_locked(locate(database.url), compare)
    assert found == [True, False]


async def test_the_printed_sql_makes_the_same_schema(blank, cli):
    sql = (await asyncio.to_thread(cli, "migrate", "--sql", database=blank)).stdout
    if blank.kind == "sqlite":
        assert not blank.path.exists()
        blank.script(sql)
    else:
        psql = [find("initdb").with_name("psql"), "-v", "ON_ERROR_STOP=1", blank.url]
        assert run(psql, input=sql).returncode == 0
    async with LoopGuard(blank.url, migrate=False) as guard:
        await trip(guard)


def test_the_views_have_the_columns_of_the_records(database):
    def check(connection):
        for view, record in [("cooldown_history", Suppression), ("pair_activity", PairActivity)]:
            columns = sa.inspect(connection).get_columns(f"loopguard_{view}")
            assert [column["name"] for column in columns] == [f.name for f in fields(record)]

    schema.run_locked(locate(database.url), check)


@pytest.mark.parametrize("on_error", ["raise", "allow"])
async def test_a_missing_schema_names_the_command_whatever_on_error_says(blank, on_error):
    migrate = False if blank.kind == "sqlite" else None
    guard = LoopGuard(blank.url, migrate=migrate, on_error=on_error)
    for call in (guard.__aenter__, lambda: guard.check(bot()), guard.status):
        with pytest.raises(SchemaError, match="loopguard-db migrate"):
            await call()
    assert not blank.path.exists() if blank.kind == "sqlite" else not blank.relations()
    blank.migrate()
    assert await guard.check(bot())
    await guard.close()


async def test_a_newer_schema_is_refused_and_left_alone(database):
    database.sql(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(SchemaError, match=r"revision 9999.*Upgrade loopguard-db"):
        await LoopGuard(database.url, migrate=True).check(bot())
    with pytest.raises(SchemaError, match="revision 9999"):
        database.migrate()
    assert "Upgrade loopguard-db" in alembic(database, "upgrade", "head").stdout


async def test_migrating_is_not_held_to_the_timeout_of_a_check(tmp_path):
    host = SQLite(tmp_path / "host.db")
    host.sql("CREATE TABLE hosts_own (id integer)")
    guard = LoopGuard(host.url, timeout=0.5)
    async with host.locked():
        first = asyncio.create_task(guard.check(bot()))
        await asyncio.sleep(1.5)
    assert await first
    assert host.value("PRAGMA journal_mode") == "delete"
    assert "not in WAL mode" in (await guard.doctor()).warnings[0]
    await guard.close()


def test_a_migration_killed_halfway_leaves_nothing_and_can_be_run_again(blank):
    code = """
        import sqlalchemy as sa
        @sa.event.listens_for(sa.Engine, "before_cursor_execute")
        def die(connection, cursor, statement, *rest):
            if "CREATE VIEW" in statement:
                os.kill(os.getpid(), signal.SIGKILL)
        BlockingLoopGuard(URL, migrate=True).check(bot())
    """
    assert run(script(code, blank.url)).returncode == -9
    assert blank.relations() == set()
    assert blank.migrate().count("loopguard_event_log") == 0


async def test_guards_in_one_process_migrate_separate_databases_at_once(tmp_path):
    guards = [LoopGuard(tmp_path / f"{n % 3}.db") for n in range(6)]
    verdicts = await asyncio.gather(*(guard.check(bot()) for guard in guards))
    assert sorted(verdict.remaining for verdict in verdicts) == [18] * 3 + [19] * 3
    await asyncio.gather(*(guard.close() for guard in guards))
