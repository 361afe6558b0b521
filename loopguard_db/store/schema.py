"""Connects to a database whose schema is up to date, and runs the Alembic history to make it so."""

import io
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import sqlalchemy as sa

from .. import runtime
from ..core.text import printable
from ..errors import SchemaError
from .connection import Connection, Database
from .tables import REVISIONS, VERSION_TABLE

if TYPE_CHECKING:
    from alembic.config import Config

LOCK_TIMEOUT = 60.0
"""Seconds that a migration waits for another process's."""

Progress = Callable[[int, int], object]
"""Is told how much of some long work is done, and how much there is."""


class SchemaBehind(SchemaError):
    """A migration would put it right."""


def connect(
    database: Database,
    *,
    migrate: bool,
    allowance: float,
    patience: float,
    migrating: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> Connection:
    """Connect to a schema that is up to date, migrating it first if that is allowed."""
    try:
        return _connect(database, allowance, patience)
    except SchemaBehind as behind:
        if not migrate:
            raise SchemaError(*behind.args) from None
    with migrating():
        upgrade(database)
        return _connect(database, allowance, patience)


def connect_as_operator(database: Database) -> Connection:
    """Connect for a command that can wait, and must never create or change a schema."""
    return connect(database, migrate=False, allowance=LOCK_TIMEOUT, patience=LOCK_TIMEOUT)


def _connect(database: Database, allowance: float, patience: float) -> Connection:
    remedy = "Run `loopguard-db migrate` on it, or `alembic upgrade head` in a clone."
    if not database.exists():
        raise SchemaBehind(f"There is no database at {database}. {remedy}")
    connection = database.connect(allowance, patience)
    try:
        revision = connection.revision()
        refuse_newer(database, revision)
        if revision != REVISIONS[-1]:
            state = "has no loopguard schema" if revision is None else "has an older schema"
            raise SchemaBehind(f"{database} {state}. {remedy}")
    except BaseException:
        connection.close()
        raise
    return connection


def refuse_newer(database: Database, revision: str | None) -> None:
    if revision is not None and revision not in REVISIONS:
        raise SchemaError(
            f"The schema of {database} is at revision {printable(revision)}, which is newer than "
            f"this version knows ({REVISIONS[-1]}). Upgrade loopguard-db."
        )


def run_locked(database: Database, migrate: Callable[[sa.Connection], None]) -> None:
    """Call `migrate` in one transaction that excludes other migrators. It blocks."""

    def checked(connection: sa.Connection) -> None:
        if sa.inspect(connection).has_table(VERSION_TABLE):
            found = connection.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}"))
            refuse_newer(database, found)
        migrate(connection)

    async def run() -> None:
        async with database.migrating(LOCK_TIMEOUT) as connection:
            await connection.run_sync(checked)

    with database.locked(LOCK_TIMEOUT), closing(runtime.Loop()) as loop:
        loop.run(run())


def upgrade(database: Database, progress: Progress | None = None, to: str = "head") -> None:
    """Bring the schema up to date. It blocks."""
    with runtime.migration_lock:
        run_locked(database, lambda connection: upgrade_within(connection, progress, to))


def upgrade_within(
    connection: sa.Connection, progress: Progress | None = None, to: str = "head"
) -> None:
    """The same, as part of a transaction of `run_locked`, under `runtime.migration_lock`."""
    from alembic import command

    command.upgrade(_config(connection=connection, progress=progress), to)


def upgrade_sql(database: Database) -> str:
    """The script that creates the schema in an empty database of this kind."""
    from alembic import command

    config = _config(database=database)
    config.output_buffer = script = io.StringIO()
    with runtime.migration_lock:
        command.upgrade(config, "head", sql=True)
    return script.getvalue()


def _config(**attributes: object) -> "Config":
    from alembic.config import Config

    package = Path(__file__).parent.parent
    packaged = package / "_migrations"
    folder = packaged if packaged.is_dir() else package.parent / "migrations"
    config = Config(attributes=attributes)
    config.set_main_option("script_location", str(folder).replace("%", "%%"))
    return config
