"""The tables, as the statements know them. docs/schema.md describes every column."""

from hashlib import blake2b

import sqlalchemy as sa

PREFIX = "loopguard_"
VERSION_TABLE = "loopguard_alembic_version"
REVISIONS = ("0001",)
"""Every migration, oldest first. Kept here so that opening a database need not import Alembic."""

metadata = sa.MetaData()

# The "C" collation compares by code point, as SQLite and Python do.
_Text = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_RowId = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

events = sa.Table(
    "loopguard_events",
    metadata,
    sa.Column("id", _RowId, sa.Identity(), primary_key=True),
    sa.Column("pair_key", sa.BigInteger, nullable=False),
    sa.Column("seen_ms", sa.BigInteger, nullable=False),
    sa.Column("written_ms", sa.BigInteger, nullable=False),
    sa.Column("expires_ms", sa.BigInteger, nullable=False),
    sa.Column("deliveries", sa.BigInteger, nullable=False),
    sa.Column("cooldown_id", sa.BigInteger),
    sa.Column("pair_lane", sa.BigInteger),
    sa.Column("pair_ordinal", sa.BigInteger),
    sa.Column("receiver_key", sa.BigInteger),
    sa.Column("receiver_lane", sa.BigInteger),
    sa.Column("receiver_ordinal", sa.BigInteger),
    sa.Column("channel", _Text, nullable=False),
    sa.Column("scope", _Text, nullable=False),
    sa.Column("conversation", _Text, nullable=False),
    sa.Column("sender", _Text, nullable=False),
    sa.Column("receiver", _Text, nullable=False),
    sa.Column("message_id", _Text),
)

cooldowns = sa.Table(
    "loopguard_cooldowns",
    metadata,
    sa.Column("id", _RowId, sa.Identity(), primary_key=True),
    sa.Column("budget_key", sa.BigInteger),
    sa.Column("round", sa.BigInteger),
    sa.Column("room_key", sa.BigInteger),
    sa.Column("started_ms", sa.BigInteger, nullable=False),
    sa.Column("ends_ms", sa.BigInteger, nullable=False),
    sa.Column("released_ms", sa.BigInteger),
    sa.Column("dropped", sa.BigInteger, nullable=False),
    sa.Column("max_events_per_window", sa.BigInteger),
    sa.Column("window_seconds", sa.BigInteger),
    sa.Column("reason", _Text, nullable=False),
    sa.Column("channel", _Text, nullable=False),
    sa.Column("scope", _Text),
    sa.Column("conversation", _Text, nullable=False),
    sa.Column("bot_a", _Text),
    sa.Column("bot_b", _Text),
    sa.Column("receiver", _Text),
    sa.Column("held_by", _Text),
    sa.Column("hold_note", _Text),
    sa.Column("released_by", _Text),
    sa.Column("release_note", _Text),
    # Operators type these ids, so one that was pruned must never come back as another's.
    sqlite_autoincrement=True,
)

people = sa.Table(
    "loopguard_people",
    metadata,
    sa.Column("key", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("spoke_ms", sa.BigInteger, nullable=False),
    sa.Column("last_event_id", sa.BigInteger, nullable=False),
    sa.Column("expires_ms", sa.BigInteger, nullable=False),
    sa.Column("channel", _Text, nullable=False),
    sa.Column("scope", _Text, nullable=False),
    sa.Column("conversation", _Text, nullable=False),
)


def _index(name: str, table: sa.Table, columns: str, only_with: str | None = None) -> None:
    where = sa.text(f"{only_with} IS NOT NULL") if only_with else None
    indexed = (table.c[column] for column in columns.split())
    sa.Index(f"{table.name}_{name}", *indexed, sqlite_where=where, postgresql_where=where)


# Each look-up of a check can use exactly one of these, so no statistics can mislead a planner.
_index("pair", events, "pair_key pair_lane written_ms pair_ordinal", "pair_lane")
_index("receiver", events, "receiver_key receiver_lane seen_ms receiver_ordinal", "receiver_key")
# The id itself and not a digest: most platforms' ids rise with time, so new entries share a page.
# One id always fits in a Postgres index entry, though two may not.
_index("message", events, "message_id pair_key", "message_id")
_index("expiry", events, "expires_ms")
_index("budget", cooldowns, "budget_key round id", "budget_key")
_index("room", cooldowns, "room_key ends_ms", "room_key")
_index("expiry", people, "expires_ms")


def digest(*ids: str) -> int:
    """The 64-bit key of some ids. No id holds a NUL, so joining them by NULs is unambiguous."""
    return int.from_bytes(blake2b("\0".join(ids).encode(), digest_size=8).digest(), signed=True)


def room_key(channel: str, conversation: str) -> int:
    """The key of a conversation in every scope. Whoever changes its state holds its lock."""
    return digest("room", channel, conversation)


def include_name(name: str | None, type_: str, parent_names: object = None) -> bool:
    """For a host's own `env.py`: keeps Alembic's autogenerate from dropping our tables."""
    return not (type_ == "table" and name is not None and name.startswith(PREFIX))
