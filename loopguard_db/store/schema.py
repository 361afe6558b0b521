"""Runs the Alembic history, in a clone or from an installed wheel."""

import asyncio
import io
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import sqlalchemy as sa

from ..core.text import printable
from ..errors import SchemaError
from .link import Database
from .tables import REVISIONS, VERSION_TABLE

if TYPE_CHECKING:
    from alembic.config import Config

LOCK_TIMEOUT = 60.0
"""Seconds that a migration waits for another process's."""

# Alembic keeps its context in module globals, so even separate databases must take turns.
_alembic = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_alembic.acquire, after_in_parent=_alembic.release, after_in_child=_alembic.release
    )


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

    asyncio.run(run())


def upgrade(database: Database) -> None:
    """Bring the schema up to date. It blocks, and needs a thread with no event loop running."""
    with _alembic:
        from alembic import command

        run_locked(
            database, lambda connection: command.upgrade(_config(connection=connection), "head")
        )


def upgrade_sql(database: Database) -> str:
    """The script that creates the schema in an empty database of this kind."""
    from alembic import command

    config = _config(database=database)
    config.output_buffer = script = io.StringIO()
    with _alembic:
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
