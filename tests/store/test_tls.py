"""TLS, against a real Postgres. SSL_CERT_FILE stands for the system's root certificates."""

import shutil

import pytest

from loopguard_db import ConfigError, LoopGuard, StoreUnavailable
from tests.support.certificates import Authority, postgres_with_tls
from tests.support.databases import Postgres
from tests.support.servers import postgres_cluster
from tests.support.traffic import bot

NEON = "sslmode=require&channel_binding=require"
VERIFYING = [
    "sslrootcert=system",
    "sslrootcert=system&sslmode=verify-full",
    "sslrootcert=system&sslmode=require",
    "sslmode=verify-full",
    "channel_binding=require",
    "sslaccept=strict",
    NEON,
]


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def stranger(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("stranger"))


@pytest.fixture(scope="module")
def cluster(authority):
    with postgres_with_tls(authority) as cluster:
        Postgres(cluster.url).migrate().sql("CREATE ROLE gw LOGIN SUPERUSER")
        yield cluster


@pytest.fixture(autouse=True)
def trust(monkeypatch, tmp_path, authority):
    """Makes the system trust one authority: at first, the server's."""

    def trust(authority):
        monkeypatch.setenv("SSL_CERT_FILE", str(authority.root))

    monkeypatch.setenv("HOME", str(tmp_path))
    trust(authority)
    return trust


async def is_encrypted(cluster, options, login="postgres@127.0.0.1"):
    async with LoopGuard(f"postgresql://{login}:{cluster.port}/postgres?{options}") as guard:
        await guard.check(bot())
        return Postgres(cluster.url).value(
            "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) "
            "WHERE application_name = 'loopguard-db'"
        )


@pytest.mark.parametrize("options", VERIFYING)
async def test_the_server_is_verified_in_full_against_the_systems_roots(
    cluster, options, trust, stranger
):
    assert await is_encrypted(cluster, options)
    with pytest.raises(StoreUnavailable, match="Hostname mismatch"):
        await is_encrypted(cluster, options, "postgres@localhost")
    trust(stranger)
    with pytest.raises(StoreUnavailable, match="certificate verify failed"):
        await is_encrypted(cluster, options)


async def test_a_demand_for_tls_never_falls_back_to_plain_text():
    with postgres_cluster() as plain:
        for options in [*VERIFYING, "sslmode=no-verify"]:
            with pytest.raises(StoreUnavailable, match="rejected SSL"):
                await is_encrypted(plain, options)


async def test_given_roots_replace_the_systems(cluster, authority, stranger, trust, tmp_path):
    with pytest.raises(StoreUnavailable, match="certificate verify failed"):
        await is_encrypted(cluster, f"{NEON}&sslrootcert={stranger.root}")
    (tmp_path / ".postgresql").mkdir()
    shutil.copy(stranger.root, tmp_path / ".postgresql/root.crt")
    with pytest.raises(StoreUnavailable, match="certificate verify failed"):
        await is_encrypted(cluster, NEON)
    assert await is_encrypted(cluster, "sslrootcert=system")

    trust(stranger)
    given = f"{NEON}&sslrootcert={authority.root}"
    assert await is_encrypted(cluster, given)
    with pytest.raises(StoreUnavailable, match="Hostname mismatch"):
        await is_encrypted(cluster, given, "postgres@localhost")


@pytest.mark.parametrize("options", ["sslmode=no-verify", "ssl=no-verify", "sslmode=require"])
async def test_encryption_alone_accepts_any_certificate(cluster, options, trust, stranger):
    trust(stranger)
    assert await is_encrypted(cluster, options)


@pytest.mark.parametrize(
    ("variable", "value"), [("PGSSLROOTCERT", "system"), ("PGCHANNELBINDING", "require")]
)
async def test_a_demand_in_the_environment_is_kept(
    cluster, trust, stranger, monkeypatch, variable, value
):
    monkeypatch.setenv(variable, value)
    assert await is_encrypted(cluster, "")
    trust(stranger)
    with pytest.raises(StoreUnavailable, match="certificate verify failed"):
        await is_encrypted(cluster, "")
    with pytest.raises(ConfigError, match=variable):
        await is_encrypted(cluster, "sslmode=disable")


async def test_a_demand_in_a_service_file_is_kept(cluster, trust, stranger, tmp_path):
    (tmp_path / ".pg_service.conf").write_text("[bots]\nsslrootcert=system\n")
    assert await is_encrypted(cluster, "service=bots")
    trust(stranger)
    with pytest.raises(StoreUnavailable, match="certificate verify failed"):
        await is_encrypted(cluster, "service=bots")


async def test_the_other_tls_options_hold_beside_the_systems_roots(cluster, authority):
    certificate, key = authority.issue("gw")
    assert await is_encrypted(cluster, f"{NEON}&sslcert={certificate}&sslkey={key}", "gw@127.0.0.1")
    with pytest.raises(StoreUnavailable, match="client certificate"):
        await is_encrypted(cluster, NEON, "gw@127.0.0.1")
    with pytest.raises(StoreUnavailable):
        await is_encrypted(cluster, f"{NEON}&ssl_min_protocol_version=TLSv1.3")
    # A file that holds no revocation list cannot vouch for the server.
    with pytest.raises(StoreUnavailable, match="CRL"):
        await is_encrypted(cluster, f"{NEON}&sslcrl={authority.root}")
