"""`?schema=` in a Postgres URL: everything of ours lives there, and nothing in `public`."""

from urllib.parse import quote

import pytest

from loopguard_db import BlockingLoopGuard
from loopguard_db.store import schema
from loopguard_db.store.urls import locate
from tests.support.processes import alembic, run
from tests.support.programs import find
from tests.support.servers import pgbouncer
from tests.support.traffic import bot, person, unattended

NAMES = ["bots", "user", 'My "Bots"; 100%s :x $1 it\'s.[ü]']


class InSchema:
    def __init__(self, url, name):
        self.url = f"{url}?schema={quote(name, safe='')}"


@pytest.fixture
def empty(server):
    with server.new_database() as database:
        yield database


def use_everything(database, cli):
    with BlockingLoopGuard(database.url, unattended(2), timeout=20) as guard:
        assert [bool(guard.check(bot(n))) for n in range(3)] == [True, True, False]
        guard.check(person())
        assert guard.check(bot(3))
        assert guard.charge(bot(3), 5)
        guard.release(guard.hold("discord", "room").id)
        assert guard.doctor().warnings == []
    for report in ("history", "pairs", "replay"):
        assert "room" in cli(report, database=database).stdout
    assert "2 suppressions" in cli("prune", "--history-older-than=0s", database=database).stdout


def schemas(database):
    found = "SELECT DISTINCT table_schema FROM information_schema.tables"
    return [name for (name,) in database.sql(f"{found} WHERE table_name LIKE 'loopguard%'")]


@pytest.mark.parametrize("name", NAMES)
def test_every_command_works_in_the_schema(empty, cli, name):
    database = InSchema(empty.url, name)
    cli("migrate", database=database)
    use_everything(database, cli)
    assert schemas(empty) == [name]


def test_it_works_behind_pgbouncer_and_leaves_no_search_path_for_others(empty, cli):
    with pgbouncer(empty.parts) as port:
        pooled = type(empty)(empty.at(host="127.0.0.1", port=port))
        database = InSchema(pooled.url, NAMES[-1])
        cli("migrate", database=database)
        use_everything(database, cli)
        psql = [find("initdb").with_name("psql"), "-At", pooled.url]
        assert set(run(psql, input="SELECT current_schema();" * 6).stdout.split()) == {"public"}
    assert schemas(empty) == NAMES[-1:]


def test_alembic_works_in_the_schema_and_leaves_the_tables_in_public_alone(postgres):
    database, in_public = InSchema(postgres.url, NAMES[-1]), postgres.relations()
    schema.upgrade(locate(database.url), to="0001")
    assert alembic(database, "upgrade", "head").returncode == 0
    assert "No new upgrade operations detected" in alembic(database, "check").stdout
    assert BlockingLoopGuard(database.url).hold("irc", "#ops")
    assert postgres.count("loopguard_cooldowns") == 0
    assert alembic(database, "downgrade", "base").returncode == 0
    assert postgres.relations() == in_public


def test_the_printed_sql_makes_the_tables_in_the_schema(empty, cli):
    database = InSchema(empty.url, NAMES[-1])
    psql = [find("initdb").with_name("psql"), "-v", "ON_ERROR_STOP=1", empty.url]
    assert run(psql, input=cli("migrate", "--sql", database=database).stdout).returncode == 0
    assert schemas(empty) == NAMES[-1:]
    use_everything(database, cli)


def test_a_copy_can_move_the_tables_from_public_into_a_schema_and_on(postgres, cli, tmp_path):
    database = InSchema(postgres.url, NAMES[-1])
    BlockingLoopGuard(postgres.url).hold("irc", "#ops")
    cli("copy", "--to", database.url, database=postgres)
    assert BlockingLoopGuard(database.url).hold("irc", "#dev").id == 2
    assert "2 suppressions" in cli("copy", "--to", tmp_path / "a.db", database=database).stdout
    assert postgres.count("loopguard_cooldowns") == 1
