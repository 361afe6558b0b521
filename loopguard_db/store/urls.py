"""Turns a path, or a URL as people have them, into a `Database`. No error quotes a password."""

import os
import re
import shutil
import tempfile
import weakref
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlencode

from ..core.text import printable
from ..errors import ConfigError
from .link import Database

_URL = re.compile(r"([A-Za-z][A-Za-z0-9]*)(?:\+\w+)?://(.*)", re.DOTALL)
# A mistyped URL or a libpq keyword string must not become the name of a new file.
_NO_PATH = re.compile(r"://|^[\w+.-]{2,}:|(^|\s)(host|dbname|user|password)\s*=")
_HOSTS = re.compile(r"((\[[0-9A-Fa-f:.%]+\]|[^\s:,\[\]]*)(:\d{1,5})?(,|$))+")
_FORMS = "Use a file path, sqlite:///path or postgresql://user:password@host/database."

# Options of other clients that change nothing for us.
_IGNORED = re.compile("keepalives.*|tcp_user_timeout|pgbouncer|(prepared_)?statement_cache_size")
# Protections that asyncpg lacks. It is safe to go without them only if they were not demanded.
_UNSUPPORTED = ("channel_binding", "gssencmode")
_SSL_SWITCH = {"true": "require", "1": "require", "false": "disable", "0": "disable"}


def locate(database: str | os.PathLike[str]) -> Database:
    if isinstance(database, os.PathLike):
        return _file(os.fspath(database))
    if not isinstance(database, str) or not database.strip():
        raise ConfigError(f"No database was given. {_FORMS}")
    url = _URL.fullmatch(database.strip())
    if url is None:
        if _NO_PATH.search(database):
            raise ConfigError(f"The database is neither a URL nor a path. {_FORMS}")
        return _file(database)
    scheme, rest = url[1].lower(), url[2]
    if scheme in ("postgres", "postgresql"):
        return _server(rest)
    if scheme != "sqlite":
        raise ConfigError(f"{scheme}:// databases are not supported. {_FORMS}")
    if rest[:1] not in ("", "/") or "?" in rest:
        raise ConfigError(
            "A SQLite URL is sqlite:///relative/path or sqlite:////absolute/path, with no options."
        )
    return _file(unquote(rest[1:]) or ":memory:")


def _file(path: str) -> Database:
    from .sqlite import SQLiteFile

    if "\0" in path:
        raise ConfigError("The path of the database has a NUL in it.")
    if path != ":memory:":
        return SQLiteFile(Path(path).expanduser().resolve())
    # A true in-memory database would be lost with its connection, and shared with no other.
    folder = tempfile.mkdtemp(prefix="loopguard-")
    scratch = SQLiteFile(Path(folder, "scratch.db").resolve())
    weakref.finalize(scratch, _remove, folder, os.getpid())
    return scratch


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _server(rest: str) -> Database:
    from .postgres import PostgresServer

    # Split at the last @, since passwords are pasted with @, / and # unescaped.
    credentials, _, address = rest.rpartition("@")
    if re.search(r"\?\w+=", credentials):
        raise ConfigError(
            "The database URL is ambiguous. Write ? as %3F in the password, and @ as %40 after it."
        )
    user, _, password = (unquote(part) for part in credentials.partition(":"))
    address, _, query = address.partition("?")
    hosts = address.partition("/")[0]
    if not _HOSTS.fullmatch(hosts) or any(int(p) > 65535 for p in re.findall(r":(\d+)$", hosts)):
        raise ConfigError(f"The database URL has a bad host or port. {_FORMS}")

    options = {key: value for key, value in parse_qsl(query) if not _IGNORED.fullmatch(key)}
    for key in _UNSUPPORTED:
        if options.pop(key, "prefer") not in ("prefer", "disable"):
            raise ConfigError(
                f"The database URL demands {key}, which asyncpg cannot provide. "
                "Remove it, and use sslmode=verify-full to authenticate the server."
            )
    if (ssl := options.pop("ssl", None)) is not None:
        mode = _SSL_SWITCH.get(ssl.lower(), ssl)
        if options.setdefault("sslmode", mode) != mode:
            raise ConfigError("The database URL has both ssl and sslmode. Keep sslmode alone.")
    connect_timeout = options.pop("connect_timeout", "0")
    if not connect_timeout.isdecimal():
        raise ConfigError("connect_timeout in the database URL must be a whole number of seconds.")
    options.setdefault("application_name", "loopguard-db")

    login = f"{quote(user, safe='')}:{quote(password, safe='')}@"
    return PostgresServer(
        name=printable(f"postgresql://{user}@{address}" if user else f"postgresql://{address}"),
        dsn=f"postgresql://{login}{address}?{urlencode(options)}",
        connect_timeout=int(connect_timeout) or None,
    )
