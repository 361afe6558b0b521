"""Turns a path, or a URL as people have them, into a `Database`. No error quotes a password."""

import os
import re
import shutil
import tempfile
import weakref
from pathlib import Path
from urllib.parse import unquote

from ..errors import ConfigError
from .connection import Database
from .postgres_address import PASSWORD, parse_address

_URL = re.compile(r"([A-Za-z][A-Za-z0-9]*)(?:\+\w+)?://(.*)", re.DOTALL)
_FORMS = "Use a file path, sqlite:///path or postgresql://user:password@host/database."

# A mistyped URL or another client's connection string must not become the name of a new file.
_NO_PATH = re.compile(
    r"""
      ://  |  ^\s*[\w+.-]{2,}:             # a URL, or the start of one
    | ^[^/\\]*:[^/\\].*@                   # user:password@host
    | ^[\w\s]+=[^;]*;                      # ADO.NET's and ODBC's Key=value;
    | (^|\s)(host|server|dbname|user)\s*=  # libpq's key=value
    """,
    re.IGNORECASE | re.VERBOSE,
)
# What is left of a URL with a password once pathlib has made its // into one.
_URL_AS_PATH = re.compile(r"\w\w:[/\\]+[^/\\]*:.*@")


def locate(database: str | os.PathLike[str]) -> Database:
    """Name a database without opening it. Raises `ConfigError` if the name is not understood."""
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
        from .postgres_server import PostgresServer

        return PostgresServer(parse_address(rest))
    if scheme != "sqlite":
        raise ConfigError(f"{scheme}:// databases are not supported. {_FORMS}")
    if rest[:1] not in ("", "/") or "?" in rest:
        raise ConfigError(
            "A SQLite URL is sqlite:///relative/path or sqlite:////absolute/path, with no options."
        )
    return _file(unquote(rest[1:]) or ":memory:")


def _file(path: str) -> Database:
    from .sqlite_file import SQLiteFile

    if PASSWORD.search(path) or _URL_AS_PATH.search(path):
        raise ConfigError(f"The database is neither a URL nor a path. {_FORMS}")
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
