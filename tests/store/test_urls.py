import traceback
import uuid
from datetime import datetime, timedelta
from pathlib import Path
from urllib.parse import quote

import pytest

from loopguard_db import BlockingLoopGuard, ConfigError, LoopGuard, StoreUnavailable
from loopguard_db.store.postgres_address import parse_address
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
        ("postgres://u:SECRET@localhost:99999,localhost/db", "bad host or port"),
        ("postgres://u:SECRET@localhost/db?port=x", "bad host or port"),
        ("postgres://localhost/db;password=SECRET", "password in the wrong place"),
        ("postgres://localhost/db?user=u;password=SECRET", "password in the wrong place"),
        ("postgres://localhost/db?password=a&SECRET", "may be part of its password"),
        ("postgres://localhost/db?password=a&SECRET=b", "may be part of its password"),
        ("postgres://localhost/db?password=SECRET&colour=red", "unknown option, colour. Remove"),
        ("postgres://u:SECRET@localhost/db?sslMode=require", "sslMode. Did you mean sslmode"),
        ("postgres://u:SECRET@localhost/db?sslmode=on", "sslmode .* must be one of"),
        ("postgres://u:SECRET@localhost/db?channel_binding=yes", "channel_binding .* one of"),
        ("postgres://u:SECRET@localhost/db?target_session_attrs=rw", "target_session_attrs"),
        ("postgres://u:SECRET@localhost/db?ssl=0&sslmode=require", "both ssl and sslmode"),
        ("postgres://u:SECRET@localhost/db?gssencmode=require", "gssencmode .* demands"),
        ("postgres://u:SECRET@localhost/db?require_auth=scram-sha-256", "require_auth .* demands"),
        ("postgres://u:SECRET@localhost/db?sslrootcert=system&ssl=false", "needs TLS"),
        ("postgres://u:SECRET@localhost/db?channel_binding=require&sslmode=disable", "needs TLS"),
        ("postgres://u:SECRET@localhost/db?sslrootcert=system&sslcert=none.pem", "sslcert"),
        ("postgres://u:SECRET@localhost/db?schema=pg_temp", "schema"),
        ("postgres://u:SECRET@localhost/db?schema=a%00b", "schema"),
        (f"postgres://u:SECRET@localhost/db?schema={'ü' * 32}", "at most 63 bytes"),
        ("postgres://u:SECRET@localhost/db?connect_timeout=soon", "connect_timeout"),
        ("sqlite://file.db", "sqlite:///relative"),
    ],
)
def test_a_bad_url_is_refused_without_its_password(url, message):
    with pytest.raises(ConfigError, match=message) as caught:
        LoopGuard(url)
    assert "SECRET" not in shown(caught.value)


@pytest.mark.parametrize(
    "written",
    [
        "Server=db;User Id=gw;Password=SECRET;",
        "Host=db;Pwd=SECRET",
        "Data Source=db; Token=SECRET",
        '"Server=db;PASSWORD = SECRET"',
        "Driver={PostgreSQL};Server=db;Uid=gw;Pwd=SECRET;",
        "sslmode=require password=SECRET",
        '{"host": "db", "password": "SECRET"}',
        "u:SECRET@db/name",
        "gw@server:SECRET@db",
        " postgres:SECRET",
        "jdbc:postgresql://db/name?password=SECRET",
        "sqlite:///Server=db;Password=SECRET",
        Path("Server=db;Password=SECRET"),
        Path("postgresql://u:SECRET@db/name"),
    ],
)
def test_a_connection_string_never_becomes_a_file(written, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match="neither a URL nor a path") as caught:
        BlockingLoopGuard(written).check(bot())
    assert "SECRET" not in shown(caught.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["env=prod.db", "bot@home.db", "passwords.db", "./a=b;c.db"])
def test_an_odd_file_name_is_still_a_file(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with BlockingLoopGuard(name) as guard:
        assert guard.check(bot())
    assert (tmp_path / name).exists()


@pytest.mark.parametrize(
    "options",
    [
        "pgbouncer=true&connection_limit=1&pool_timeout=0&socket_timeout=5",
        "supa=base-pooler.x&sslsni=1&uselibpqcompat=true",
        "gssencmode=disable&sslaccept=accept_invalid_certs&client_encoding=latin1&sslmode=",
        "options=-c%20work_mem%3D8MB&statement_timeout=9000&target_session_attrs=read-write",
    ],
)
async def test_the_options_of_other_clients_do_not_cause_an_outage(postgres, options):
    async with LoopGuard(f"{postgres.at(query={})}?{options}") as guard:
        assert (await guard.check(bot(sender="机器人"))).remaining == 19


async def test_an_option_outranks_the_same_part_of_the_url():
    with postgres_cluster() as cluster:
        cluster.crash()
        sockets = cluster.folder / "project:region:instance"
        sockets.mkdir()
        sockets.chmod(0o777)
        # This server has a socket and no TCP port.
        flags = f"-p {cluster.port} -c listen_addresses='' -k {sockets}"
        cluster._run("pg_ctl", "start", "-w", "-l", "log", "-o", flags)
        port, unused = cluster.port, free_port()
        for count, url in enumerate(
            [
                f"postgres@/postgres?unix_sock={sockets}/.s.PGSQL.{port}",
                f"postgres@127.0.0.1:{port}/postgres?host={sockets}",
                f"x@127.0.0.1:{unused}/x?host={sockets}&port={port}&user=postgres&dbname=postgres",
                f"postgres@{quote(str(sockets), safe='')}:{port}/postgres",
                f"postgres@127.0.0.1:{unused},{quote(str(sockets), safe='')}:{port}/postgres",
            ]
        ):
            async with LoopGuard(f"postgresql://{url}", migrate=True) as guard:
                assert (await guard.check(bot())).remaining == 19 - count
                assert str(sockets) in repr(guard)


def test_an_address_has_its_schema_and_hides_its_passwords():
    address = parse_address("u:SECRET@db/name?schema=My%20Bots&sslpassword=SECRET")
    assert (address.schema, address.name) == ("My Bots", "postgresql://u@db/name?schema=My Bots")
    assert "schema" not in address.dsn
    assert "SECRET" not in repr(address)
    assert parse_address("db/name").schema is None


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
