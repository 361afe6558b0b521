"""Reads a Postgres URL, as providers and other clients write it, into what asyncpg needs.

asyncpg hands every option that it does not know to the server, which then refuses the
connection. That would look like an outage, so each option is accounted for here.
"""

import difflib
import re
from dataclasses import dataclass, field
from ssl import SSLContext
from urllib.parse import parse_qsl, quote, unquote, urlencode

from ..core.text import printable
from ..errors import ConfigError
from . import tls

PASSWORD = re.compile(r"(password|passwd|pwd)(\s*=|[\"']\s*:)", re.IGNORECASE)
"""Finds a password in text where none belongs, such as a name that would be shown."""

_HOST = re.compile(r"(\[[\w:.%]+\]|[^\s:\[\]]*)(?::(\d+))?")
_ALIASES = {"database": "dbname", "unix_sock": "host"}

_FOR_US = {"connect_timeout", "schema", *tls.OPTIONS}
_FOR_ASYNCPG = {
    *("host", "port", "dbname", "user", "password", "passfile", "service"),
    *("target_session_attrs", "krbsrvname", "gsslib"),
}
_FOR_THE_SERVER = {
    *("application_name", "options", "role", "search_path", "timezone", "TimeZone"),
    *("statement_timeout", "lock_timeout", "idle_in_transaction_session_timeout"),
}
# These tune another client's pool, cache or socket, or only label the URL.
_IGNORED = {
    # libpq
    *("keepalives", "keepalives_count", "keepalives_idle", "keepalives_interval"),
    *("client_encoding", "fallback_application_name", "gssdelegation", "load_balance_hosts"),
    *("sslcompression", "sslsni", "tcp_user_timeout"),
    # Prisma
    *("connection_limit", "max_connection_lifetime", "max_idle_connection_lifetime"),
    *("pgbouncer", "pool_timeout", "socket_timeout", "statement_cache_size"),
    # node-postgres, SQLAlchemy and Supabase
    *("uselibpqcompat", "prepared_statement_cache_size", "supa", "workaround"),
}
_KNOWN = _FOR_US | _FOR_ASYNCPG | _FOR_THE_SERVER | _IGNORED | set(_ALIASES)

_SESSION_KINDS = ("any", "primary", "standby", "prefer-standby", "read-write", "read-only")
_MAX_SCHEMA_BYTES = 63


@dataclass(frozen=True, slots=True)
class PostgresAddress:
    """Everything for `asyncpg.connect(address.dsn, ssl=address.ssl)`."""

    name: str
    """How errors and logs name the database. It has no password."""
    dsn: str = field(repr=False)
    ssl: SSLContext | None = field(default=None, repr=False)
    """None leaves TLS to the options in `dsn`."""
    schema: str | None = None
    """The schema that our tables live in, in its exact case and not quoted."""
    connect_timeout: float | None = None


def parse_address(rest: str) -> PostgresAddress:
    """Read what follows `postgresql://`. A `ConfigError` names a fault, and quotes no password."""
    # Split at the last @, since passwords are pasted with @, / and # unescaped.
    login, _, rest = rest.rpartition("@")
    if re.search(r"\?\w+=", login):
        raise ConfigError(
            "The database URL is ambiguous. Write ? as %3F in the password, and @ as %40 after it."
        )
    user, _, password = login.partition(":")
    location, _, query = rest.partition("?")
    hosts, _, dbname = location.partition("/")
    host, port = _split_hosts(hosts)
    parts = {"user": user, "password": password, "host": host, "port": port, "dbname": dbname}

    # As in libpq, an option outranks the same part of the URL. Cloud SQL's sockets rely on that.
    options = {"application_name": "loopguard-db"}
    options |= {key: unquote(value) for key, value in parts.items() if value}
    options |= _read_options(query)
    _check_values(options)

    name = _name(options)
    schema = options.pop("schema", None)
    connect_timeout = int(options.pop("connect_timeout", 0)) or None
    options, ssl = tls.resolve(options)
    dsn = f"postgresql://?{urlencode(options, quote_via=quote)}"
    return PostgresAddress(name, dsn, ssl, schema, connect_timeout)


def _split_hosts(hosts: str) -> tuple[str, str]:
    """Turn `a:1,b:2` into `a,b` and `1,2`."""
    names, ports = [], []
    for host in hosts.split(","):
        if not (match := _HOST.fullmatch(host)):
            raise _bad_host()
        names.append(match[1])
        ports.append(match[2])
    return ",".join(names), ",".join(port or "5432" for port in ports) if any(ports) else ""


def _read_options(query: str) -> dict[str, str]:
    options = {}
    for key, value in parse_qsl(query, keep_blank_values=True):
        if key not in _KNOWN:
            raise _unknown_option(key, value, query)
        if value and key not in _IGNORED:
            options[_ALIASES.get(key, key)] = value
    return options


def _unknown_option(key: str, value: str, query: str) -> ConfigError:
    # After an unescaped & in a password, the rest of the password looks like an option.
    if PASSWORD.search(query) and not (value and re.fullmatch("[a-z_]+", key)):
        return ConfigError(
            "The database URL has an unknown option, which may be part of its password. "
            "Write & as %26 in a password."
        )
    if likely := difflib.get_close_matches(key.lower(), _KNOWN, n=1, cutoff=0.75):
        advice = f"Did you mean {likely[0]}?"
    else:
        advice = "Remove it. A server setting goes in options=-c%20name%3Dvalue."
    return ConfigError(f"The database URL has an unknown option, {printable(key)}. {advice}")


def _check_values(options: dict[str, str]) -> None:
    if not all(options.get("host", "default").split(",")):
        raise _bad_host()
    for port in options.get("port", "5432").split(","):
        if not re.fullmatch("[0-9]{1,5}", port) or int(port) > 65535:
            raise _bad_host()
    if not re.fullmatch("[0-9]{1,9}", options.get("connect_timeout", "0")):
        raise ConfigError("connect_timeout in the database URL must be a whole number of seconds.")
    if options.get("target_session_attrs", "any") not in _SESSION_KINDS:
        raise ConfigError(
            f"target_session_attrs in the database URL must be one of {', '.join(_SESSION_KINDS)}."
        )
    # Postgres would cut a longer name short, and keeps names that start with pg_ for itself.
    schema = options.get("schema", "")
    fits = schema.isprintable() and len(schema.encode()) <= _MAX_SCHEMA_BYTES
    if not fits or schema.startswith("pg_"):
        raise ConfigError(
            f"schema in the database URL must be a name of at most {_MAX_SCHEMA_BYTES} bytes, "
            "with no control characters, that does not start with pg_."
        )


def _name(options: dict[str, str]) -> str:
    user = f"{options['user']}@" if "user" in options else ""
    port = f":{options['port']}" if "port" in options else ""
    schema = f"?schema={options['schema']}" if "schema" in options else ""
    name = f"postgresql://{user}{options.get('host', '')}{port}/{options.get('dbname', '')}{schema}"
    if PASSWORD.search(name):
        raise ConfigError(
            "The database URL has a password in the wrong place. "
            "Its options start with ? and are joined with &."
        )
    return printable(name)


def _bad_host() -> ConfigError:
    return ConfigError(
        "The database URL has a bad host or port. Use postgresql://user:password@host:port/name."
    )
