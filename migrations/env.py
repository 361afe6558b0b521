"""Alembic's entry point: for `alembic` in a clone, and for the library with its connection."""

import os
from typing import Any

import sqlalchemy as sa
from alembic import context
from alembic.util import CommandError

from loopguard_db import LoopGuardError, include_name
from loopguard_db.cli import output
from loopguard_db.store import schema
from loopguard_db.store.connection import Database
from loopguard_db.store.indexes import metadata
from loopguard_db.store.tables import VERSION_TABLE
from loopguard_db.store.urls import locate


def is_ours(name: str | None, type_: str, parent_names: object) -> bool:
    """Keep autogenerate away from the tables of a host that shares the database."""
    return type_ != "table" or not include_name(name, type_)


def configure(**where: Any) -> None:
    context.configure(
        **where,
        target_metadata=metadata,
        version_table=VERSION_TABLE,
        include_name=is_ours,
        transactional_ddl=True,
    )


def migrate(connection: sa.Connection) -> None:
    configure(connection=connection)
    with context.begin_transaction():
        context.run_migrations()


def print_sql(database: Database) -> None:
    configure(dialect_name="sqlite" if database.embedded else "postgresql")
    with context.begin_transaction():
        if database.schema:
            quoted = '"{}"'.format(database.schema.replace('"', '""'))
            write = context.get_context().impl.static_output
            write(f"CREATE SCHEMA IF NOT EXISTS {quoted};")
            write(f"SET LOCAL search_path = {quoted};")
        context.run_migrations()


given = context.config.attributes
if "connection" in given:
    migrate(given["connection"])
else:
    try:
        database = given.get("database") or locate(
            os.environ.get("LOOPGUARD_DATABASE_URL") or "loopguard.db"
        )
        if context.is_offline_mode():
            print_sql(database)
        else:
            with output.progress("Migrating") as given["progress"]:
                schema.run_locked(database, migrate)
    except LoopGuardError as error:
        raise CommandError(str(error)) from None
