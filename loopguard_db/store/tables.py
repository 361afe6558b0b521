"""The tables, as the statements know them. docs/schema.md describes every column."""

import sqlalchemy as sa

PREFIX = "loopguard_"
VERSION_TABLE = "loopguard_alembic_version"
REVISIONS = ("0001", "0002")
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
    sa.Column("round", sa.BigInteger),
    sa.Column("channel", _Text, nullable=False),
    sa.Column("scope", _Text, nullable=False),
    sa.Column("conversation", _Text, nullable=False),
    sa.Column("sender", _Text, nullable=False),
    sa.Column("receiver", _Text, nullable=False),
    sa.Column("message_id", _Text),
    sa.Column("thread", _Text),
    sa.Column("account", _Text),
    sa.Column("aliases", _Text),
    sa.Column("addressed", sa.SmallInteger, nullable=False),
    sa.Column("exempt", sa.SmallInteger),
    # Whole millionths. A double holds them exactly up to 2**53, and no sum of them overflows.
    sa.Column("cost", sa.Double),
    sa.Column("charged_after", sa.BigInteger),
    sa.Column("spoke_ms", sa.BigInteger),
    sa.Column("thread_spoke_ms", sa.BigInteger),
)

cooldowns = sa.Table(
    "loopguard_cooldowns",
    metadata,
    sa.Column("id", _RowId, sa.Identity(), primary_key=True),
    sa.Column("started_ms", sa.BigInteger, nullable=False),
    sa.Column("ends_ms", sa.BigInteger, nullable=False),
    sa.Column("released_ms", sa.BigInteger),
    sa.Column("dropped", sa.BigInteger, nullable=False),
    sa.Column("max_events_per_window", sa.BigInteger),
    sa.Column("window_seconds", sa.BigInteger),
    sa.Column("reason", _Text, nullable=False),
    sa.Column("channel", _Text, nullable=False),
    sa.Column("scope", _Text),
    sa.Column("conversation", _Text),
    sa.Column("bot_a", _Text),
    sa.Column("bot_b", _Text),
    sa.Column("receiver", _Text),
    sa.Column("held_by", _Text),
    sa.Column("hold_note", _Text),
    sa.Column("released_by", _Text),
    sa.Column("release_note", _Text),
    sa.Column("key", sa.BigInteger, nullable=False),
    sa.Column("hold_key", sa.BigInteger),
    sa.Column("thread", _Text),
    sa.Column("observed", sa.SmallInteger, nullable=False),
    # Operators type these ids, so one that was pruned must never come back as another's.
    sqlite_autoincrement=True,
)

states = sa.Table(
    "loopguard_states",
    metadata,
    # Not SQLite's row id, which would scatter the rows by their random keys. In the order in which
    # they were made, busy conversations often share pages, and a commit flushes fewer.
    sa.Column("key", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("version", sa.BigInteger, nullable=False),
    sa.Column("expires_ms", sa.BigInteger, nullable=False),
    sa.Column("booked_until_ms", sa.Double),
    sa.Column("value", _Text, nullable=False),
)

counts = sa.Table(
    "loopguard_counts",
    metadata,
    sa.Column("id", _RowId, sa.Identity(), primary_key=True),
    sa.Column("key", sa.BigInteger, nullable=False),
    sa.Column("at_ms", sa.BigInteger, nullable=False),
    sa.Column("events", sa.BigInteger, nullable=False),
    sa.Column("cost", sa.Double, nullable=False),
    sa.Column("expires_ms", sa.BigInteger, nullable=False),
)

version = sa.Table(VERSION_TABLE, sa.MetaData(), sa.Column("version_num", sa.Text))


def include_name(name: str | None, type_: str, parent_names: object = None) -> bool:
    """For a host's own `env.py`: keeps Alembic's autogenerate from dropping our tables."""
    return not (type_ == "table" and name is not None and name.startswith(PREFIX))
