"""Events, cooldowns, people's turns, and the audit views."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
ROW_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
FOREVER = 253402300799999

# Name, table, columns, and the column that a row must have to be indexed.
INDEXES = [
    ("pair", "events", "pair_key pair_lane written_ms pair_ordinal", "pair_lane"),
    ("receiver", "events", "receiver_key receiver_lane seen_ms receiver_ordinal", "receiver_key"),
    ("message", "events", "message_id pair_key", "message_id"),
    ("expiry", "events", "expires_ms", None),
    ("budget", "cooldowns", "budget_key round id", "budget_key"),
    ("room", "cooldowns", "room_key ends_ms", "room_key"),
    ("expiry", "people", "expires_ms", None),
]


def upgrade() -> None:
    op.create_table(
        "loopguard_events",
        sa.Column("id", ROW_ID, sa.Identity(), primary_key=True),
        *_required(sa.BigInteger(), "pair_key seen_ms written_ms expires_ms deliveries"),
        *_optional(sa.BigInteger(), "cooldown_id pair_lane pair_ordinal"),
        *_optional(sa.BigInteger(), "receiver_key receiver_lane receiver_ordinal"),
        *_required(TEXT, "channel scope conversation sender receiver"),
        *_optional(TEXT, "message_id"),
    )
    op.create_table(
        "loopguard_cooldowns",
        sa.Column("id", ROW_ID, sa.Identity(), primary_key=True),
        *_optional(sa.BigInteger(), "budget_key round room_key"),
        *_required(sa.BigInteger(), "started_ms ends_ms"),
        *_optional(sa.BigInteger(), "released_ms"),
        *_required(sa.BigInteger(), "dropped"),
        *_optional(sa.BigInteger(), "max_events_per_window window_seconds"),
        *_required(TEXT, "reason channel"),
        *_optional(TEXT, "scope"),
        *_required(TEXT, "conversation"),
        *_optional(TEXT, "bot_a bot_b receiver held_by hold_note released_by release_note"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "loopguard_people",
        sa.Column("key", sa.BigInteger(), primary_key=True, autoincrement=False),
        *_required(sa.BigInteger(), "spoke_ms last_event_id expires_ms"),
        *_required(TEXT, "channel scope conversation"),
    )
    for name, table, columns, only_with in INDEXES:
        where = sa.text(f"{only_with} IS NOT NULL") if only_with else None
        op.create_index(
            f"loopguard_{table}_{name}",
            f"loopguard_{table}",
            columns.split(),
            sqlite_where=where,
            postgresql_where=where,
        )
    for name, query in _views().items():
        op.execute(f"CREATE VIEW {name} AS {query}")


def downgrade() -> None:
    for name in _views():
        op.execute(f"DROP VIEW {name}")
    for table in ("loopguard_people", "loopguard_cooldowns", "loopguard_events"):
        op.drop_table(table)


def _required(type_: sa.types.TypeEngine[Any], names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, type_, nullable=False) for name in names.split()]


def _optional(type_: sa.types.TypeEngine[Any], names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, type_) for name in names.split()]


def _views() -> dict[str, str]:
    if op.get_context().dialect.name == "sqlite":
        utc = "strftime('%Y-%m-%d %H:%M:%f', {} / 1000.0, 'unixepoch')".format
        now = "CAST(round((julianday('now') - 2440587.5) * 86400000) AS BIGINT)"
    else:
        utc = "(TIMESTAMP '1970-01-01' + {} * INTERVAL '1 millisecond')".format
        now = "CAST(floor(extract(epoch FROM statement_timestamp()) * 1000) AS BIGINT)"

    ends = f"NULLIF(ends_ms, {FOREVER})"
    suppression = f"""id, channel, scope, conversation, bot_a, bot_b, receiver, reason,
        {utc("started_ms")} AS started_at,
        {utc(ends)} AS ends_at,
        dropped"""
    bot_a = "CASE WHEN e.sender < e.receiver THEN e.sender ELSE e.receiver END"
    bot_b = "CASE WHEN e.sender < e.receiver THEN e.receiver ELSE e.sender END"
    return {
        "loopguard_suppressed_pairs": f"""
    SELECT {suppression}
    FROM loopguard_cooldowns
    WHERE ends_ms > {now} AND released_ms IS NULL""",
        "loopguard_cooldown_history": f"""
    SELECT {suppression}, max_events_per_window, window_seconds,
        ({ends} - started_ms) / 1000 AS cooldown_seconds,
        held_by, hold_note,
        {utc("released_ms")} AS released_at,
        released_by, COALESCE(release_note, hold_note) AS note
    FROM loopguard_cooldowns""",
        "loopguard_pair_activity": f"""
    SELECT channel, scope, conversation,
        {bot_a} AS bot_a,
        {bot_b} AS bot_b,
        count(*) - count(cooldown_id) AS admitted,
        count(cooldown_id) AS dropped,
        {utc("min(seen_ms)")} AS first_seen,
        {utc("max(seen_ms)")} AS last_seen
    FROM loopguard_events AS e
    GROUP BY 1, 2, 3, 4, 5""",
        "loopguard_event_log": f"""
    SELECT e.id, e.channel, e.scope, e.conversation,
        {bot_a} AS bot_a,
        {bot_b} AS bot_b,
        e.sender, e.receiver, e.message_id,
        {utc("e.seen_ms")} AS seen_at,
        {utc("e.written_ms")} AS written_at,
        CASE WHEN e.cooldown_id IS NOT NULL THEN 'dropped'
            WHEN e.pair_lane IS NULL THEN 'exempt' ELSE 'admitted' END AS outcome,
        e.cooldown_id AS suppression_id
    FROM loopguard_events AS e""",
    }
