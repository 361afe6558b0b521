"""Alembic's entry point: for `alembic` in a clone, and for the library with its connection."""

import os

import sqlalchemy as sa
from alembic import context
from alembic.util import CommandError

from loopguard_db import LoopGuardError, include_name
from loopguard_db.store import schema
from loopguard_db.store.tables import VERSION_TABLE, metadata
from loopguard_db.store.urls import locate


def is_ours(name: str | None, type_: str, parent_names: object) -> bool:
    """Keep autogenerate away from the tables of a host that shares the database."""
    return type_ != "table" or not include_name(name, type_)


def migrate(connection: sa.Connection | None, dialect_name: str | None = None) -> None:
    context.configure(
        connection=connection,
        dialect_name=dialect_name,
        target_metadata=metadata,
        version_table=VERSION_TABLE,
        include_name=is_ours,
        transactional_ddl=True,
    )
    with context.begin_transaction():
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
            migrate(None, "sqlite" if database.embedded else "postgresql")
        else:
            schema.run_locked(database, migrate)
    except LoopGuardError as error:
        raise CommandError(str(error)) from None
