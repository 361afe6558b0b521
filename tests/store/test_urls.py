import traceback
import uuid
from datetime import datetime, timedelta
from urllib.parse import quote

import pytest

from loopguard_db import BlockingLoopGuard, ConfigError, LoopGuard, StoreUnavailable
from tests.support.databases import Postgres
from tests.support.servers import free_port, postgres_cluster
from tests.support.traffic import bot


def shown(error):
    return "".join(traceback.format_exception(error))


@pytest.mark.parametrize("form", ["{}", "sqlite:///{}", "sqlite+aiosqlite:///{}"])
@pytest.mark.parametrize("absolute", [False, True])
def test_every_way_to_name_a_sqlite_file(tmp_path, monkeypatch, form, absolute):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "grüße #1 100%.db"
    with BlockingLoopGuard(form.format(path if absolute else path.name)) as guard:
        assert guard.check(bot())
    assert path.exists()


@pytest.mark.parametrize("url", [":memory:", "sqlite://", "sqlite:///:memory:"])
def test_a_memory_database_is_private_to_its_guard(url):
    with BlockingLoopGuard(url) as first, BlockingLoopGuard(url) as second:
        assert [guard.check(bot()).remaining for guard in (first, first, second)] == [19, 18, 19]


@pytest.mark.parametrize("scheme", ["postgres", "postgresql+asyncpg", "postgresql+psycopg2"])
async def test_postgres_urls_as_people_have_them(postgres, scheme):
    options = "sslmode=prefer&connect_timeout=5&application_name=gw&channel_binding=prefer"
    url = postgres.at(drivername=scheme, query={}) + f"?{options}&keepalives=1"
    async with LoopGuard(url) as guard:
        assert await guard.check(bot())
        assert postgres.count("pg_stat_activity WHERE application_name = 'gw'") >= 1


async def test_passwords_work_escaped_or_not_and_tls_demands_are_kept():
    password = f"p@ss/w#rd:{uuid.uuid4().hex}"
    with postgres_cluster() as cluster:
        admin = Postgres(cluster.url)
        admin.sql(f"CREATE ROLE gw LOGIN SUPERUSER PASSWORD '{password}'")
        rules = cluster.folder / "data/pg_hba.conf"
        rules.write_text(f"host all gw 127.0.0.1/32 md5\n{rules.read_text()}")
        admin.sql("SELECT pg_reload_conf()")
        url = f"postgres://gw:{{}}@127.0.0.1:{cluster.port}/postgres".format
        for written in (password, quote(password, safe="")):
            async with LoopGuard(url(written), migrate=True) as guard:
                assert await guard.check(bot())
                assert password[-32:] not in repr(guard) + repr(await guard.doctor())
        for bad, cause in [
            (url(f"x{password}"), "password authentication failed"),
            (url(password) + "?sslmode=require", "SSL"),
            (url(password) + "?ssl=true", "SSL"),
        ]:
            with pytest.raises(StoreUnavailable, match=cause) as caught:
                await LoopGuard(bad).check(bot())
            assert password[-32:] not in shown(caught.value)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("", "No database"),
        (None, "No database"),
        ("mysql://u:SECRET@localhost/db", "mysql:// databases are not supported"),
        ("postgres:/u:SECRET@localhost/db", "neither a URL nor a path"),
        ("host=localhost password=SECRET", "neither a URL nor a path"),
        ("postgres://u:SECRET/db", "bad host or port"),
        ("postgres://u:SECRET@localhost:99999/db", "bad host or port"),
        ("postgres://localhost/db?password=SECRET@x", "ambiguous"),
        ("postgres://u:SECRET@localhost/db?channel_binding=require", "demands channel_binding"),
        ("postgres://u:SECRET@localhost/db?connect_timeout=soon", "connect_timeout"),
        ("sqlite://file.db", "sqlite:///relative"),
    ],
)
def test_a_bad_url_is_refused_without_its_password(url, message):
    with pytest.raises(ConfigError, match=message) as caught:
        LoopGuard(url)
    assert "SECRET" not in shown(caught.value)


@pytest.mark.parametrize("form", ["u:{0}@127.0.0.1:{1}/db", "127.0.0.1:{1}/db?password={0}"])
async def test_an_unreachable_server_is_named_without_its_password(form, caplog):
    password, port = uuid.uuid4().hex, free_port()
    url = "postgresql://" + form.format(password, port)
    with pytest.raises(
        StoreUnavailable, match=f"127.0.0.1:{port}/db: .*Connect call failed"
    ) as caught:
        async with LoopGuard(url):
            pass
    async with LoopGuard(url, on_error="allow") as guard:
        await guard.check(bot())
    assert "Allowing bots' messages unchecked" in caplog.text
    assert password not in shown(caught.value) + caplog.text


async def test_a_database_that_cannot_hold_every_id_is_refused(server):
    with server.new_database("TEMPLATE template0 ENCODING LATIN1 LOCALE 'C'") as database:
        with pytest.raises(StoreUnavailable, match="Use a UTF8 database"):
            await LoopGuard(database.url, migrate=True).check(bot())


@pytest.mark.parametrize(
    "bad",
    [
        {"timeout": 0},
        {"on_error": "ignore"},
        {"retention": timedelta(-1)},
        {"retention": 7},
        {"clock": 5},
    ],
)
def test_a_bad_argument_is_named(tmp_path, bad):
    with pytest.raises(ConfigError, match=next(iter(bad))):
        LoopGuard(tmp_path / "guard.db", **bad)


async def test_a_naive_clock_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="aware datetime"):
        await LoopGuard(tmp_path / "guard.db", clock=datetime.now).check(bot())
