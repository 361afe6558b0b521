import json
import os
from contextlib import AsyncExitStack

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from loopguard_db import LoopGuard
from loopguard_db.cli import main
from tests.support.databases import Postgres, SQLite
from tests.support.servers import postgres_cluster
from tests.support.traffic import Clock

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch):
    monkeypatch.delenv("LOOPGUARD_DATABASE_URL", raising=False)
    monkeypatch.delenv("LOOPGUARD_CONFIG", raising=False)


@pytest.fixture(scope="session")
def server():
    if url := os.environ.get("LOOPGUARD_TEST_POSTGRES_URL"):
        yield Postgres(url)
    else:
        with postgres_cluster() as cluster:
            yield Postgres(cluster.url)


@pytest.fixture(scope="session")
def template(server):
    with server.new_database() as database:
        yield database.migrate().parts.database


@pytest.fixture
def postgres(server, template):
    with server.new_database(f"TEMPLATE {template}") as database:
        yield database


@pytest.fixture
def sqlite(tmp_path):
    return SQLite(tmp_path / "guard.db").migrate()


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    """Each real database in turn, with its schema."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["sqlite", "postgres"])
def blank(request, tmp_path):
    """Each real database in turn, before any migration."""
    if request.param == "sqlite":
        yield SQLite(tmp_path / "guard.db")
    else:
        with request.getfixturevalue("server").new_database() as database:
            yield database


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def open_guard(database, clock):
    """Opens guards on the test's database and clock, and closes them afterwards."""
    async with AsyncExitStack() as stack:

        def open_(config=None, **options):
            options = {"clock": clock, "timeout": 20} | options
            return stack.enter_async_context(LoopGuard(database.url, config, **options))

        yield open_


@pytest.fixture
async def guard(open_guard):
    return await open_guard()


@pytest.fixture
def write_config(tmp_path):
    def write(content, name="openclaw.json"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    return write


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command in this process, in an empty folder and an 80-column terminal."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")

    def invoke(*args, database=None, input=None, fails=False):
        env = {"LOOPGUARD_DATABASE_URL": database and database.url}
        result = CliRunner().invoke(main, list(map(str, args)), input, env, catch_exceptions=False)
        assert bool(result.exit_code) == fails, result.output
        return result

    return invoke
