"""Adds the indexes to the tables' metadata, for Alembic to compare with the database.

They are apart from tables.py because declaring them imports both of SQLAlchemy's dialects, which
would slow the start of every gateway.
"""

import sqlalchemy as sa

from .tables import cooldowns, counts, events, metadata

__all__ = ["metadata"]


def _index(name: str, table: sa.Table, columns: str, only: str | None = None) -> None:
    where = sa.text(only) if only else None
    indexed = (table.c[column] for column in columns.split())
    sa.Index(f"{table.name}_{name}", *indexed, sqlite_where=where, postgresql_where=where)


# Each look-up of a check can use exactly one of these, so no statistics can mislead a planner.
_index("pair", events, "pair_key written_ms round", "round IS NOT NULL")
# The id itself and not a digest: most platforms' ids rise with time, so new entries share a page.
# One id always fits in a Postgres index entry, though two may not.
_index("message", events, "message_id pair_key", "message_id IS NOT NULL")
_index("expiry", events, "expires_ms")
_index("key", cooldowns, "key")
_index("hold", cooldowns, "hold_key ends_ms", "hold_key IS NOT NULL AND released_ms IS NULL")
_index("window", counts, "key at_ms events cost")
_index("expiry", counts, "expires_ms")
