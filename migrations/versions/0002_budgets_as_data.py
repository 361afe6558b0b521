"""State rows and counts in place of each budget's own columns; threads, costs and wider holds.

Channel names are put in lower case, and the keys that are made from them are made again. A gateway
of the older version fails from here on, since the columns that it reads are gone.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from hashlib import blake2b
from itertools import islice
from typing import Any

import sqlalchemy as sa
from alembic import context, op
from alembic.util import CommandError

revision = "0002"
down_revision = "0001"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
ROW_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
FOREVER = 253402300799999
HOUR, DAY = 3_600_000, 86_400_000
STEP = 50_000

EVENTS, COOLDOWNS, PEOPLE = "loopguard_events", "loopguard_cooldowns", "loopguard_people"
STATES, COUNTS, NEW_KEYS = "loopguard_states", "loopguard_counts", "loopguard_new_keys"

# Table, name, columns, and the rows that are indexed.
INDEXES = [
    (EVENTS, "pair", "pair_key written_ms round", "round IS NOT NULL"),
    (EVENTS, "message", "message_id pair_key", "message_id IS NOT NULL"),
    (EVENTS, "expiry", "expires_ms", None),
    (COOLDOWNS, "key", "key", None),
    (COOLDOWNS, "hold", "hold_key ends_ms", "hold_key IS NOT NULL AND released_ms IS NULL"),
    (COUNTS, "window", "key at_ms events cost", None),
    (COUNTS, "expiry", "expires_ms", None),
]

# Gateways and queries take their locks in no one order, so a deadlock may pick us to give way.
LOCK = """
DO $$ BEGIN LOOP
    BEGIN LOCK TABLE {}; EXIT;
    EXCEPTION WHEN deadlock_detected THEN NULL; END;
END LOOP; END $$"""

# Whoever owns or may use the events does the same with the new tables, whoever runs this.
COPY_RIGHTS = f"""
DO $$ DECLARE g record; owned_by regrole; BEGIN
    SELECT relowner INTO owned_by FROM pg_class WHERE oid = '{EVENTS}'::regclass;
    EXECUTE 'ALTER TABLE {STATES} OWNER TO ' || owned_by;
    EXECUTE 'ALTER TABLE {COUNTS} OWNER TO ' || owned_by;
    EXECUTE 'ALTER FUNCTION loopguard_run_prepared OWNER TO ' || owned_by;
    FOR g IN SELECT a.* FROM pg_class, aclexplode(relacl) AS a WHERE oid = '{EVENTS}'::regclass LOOP
        EXECUTE 'GRANT ' || g.privilege_type || ' ON {STATES}, {COUNTS} TO '
            || CASE g.grantee WHEN 0 THEN 'PUBLIC' ELSE CAST(g.grantee::regrole AS text) END
            || CASE WHEN g.is_grantable THEN ' WITH GRANT OPTION' ELSE '' END;
    END LOOP;
END $$"""

# Behind a pooler, a client cannot keep a statement prepared, and planning one of a check's takes
# longer than running it. This prepares it on whichever server connection the call has reached, and
# gives its one row. It has the caller's rights, so it can do nothing that the caller could not.
RUN_PREPARED = "loopguard_run_prepared(statement_name text, body text, arguments text[])"
CREATE_RUN_PREPARED = f"""
CREATE FUNCTION {RUN_PREPARED} RETURNS json LANGUAGE plpgsql SECURITY INVOKER
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_hashjoin = off SET enable_mergejoin = off
AS $$ DECLARE argument text; quoted text[]; answer record; BEGIN
    IF NOT EXISTS (SELECT FROM pg_prepared_statements WHERE name = statement_name) THEN
        EXECUTE 'PREPARE ' || quote_ident(statement_name) || ' AS ' || body;
    END IF;
    FOREACH argument IN ARRAY arguments LOOP
        quoted := quoted || quote_nullable(argument);
    END LOOP;
    EXECUTE 'EXECUTE ' || quote_ident(statement_name) || '(' || array_to_string(quoted, ',') || ')'
        INTO answer;
    RETURN to_json(answer);
END $$"""

Step = Callable[[], object]


def upgrade() -> None:
    if context.is_offline_mode() and context.get_starting_revision_argument():
        raise CommandError("Revision 0002 converts data, so it cannot be printed as SQL. Run it.")
    if not _sqlite():
        op.execute(LOCK.format(", ".join([*_views(), PEOPLE, COOLDOWNS, EVENTS])))
    steps = list(_steps())
    progress = context.config.attributes.get("progress") or (lambda done, total: None)
    for done, step in enumerate(steps, 1):
        step()
        progress(done, len(steps))


def _steps() -> Iterator[Step]:
    """The work, in pieces that take about as long as each other where there are many events."""
    yield _add_tables_and_columns
    # Before any column is dropped: SQLite then checks every view, the host's own included.
    yield _replace_views
    yield _make_conversation_optional
    if not context.is_offline_mode():
        connection = op.get_bind()
        yield partial(_convert_budgets, connection)
        least, most = connection.execute(sa.text(f"SELECT min(id), max(id) FROM {EVENTS}")).one()
        for first in range(least or 0, (most or 0) + 1, STEP):
            yield partial(_convert_events, connection, first)
        yield partial(_fold_channels, connection, EVENTS)
        yield partial(op.drop_table, NEW_KEYS)
    yield _drop_what_was_converted
    for name in ("pair_ordinal", "receiver_key", "receiver_lane", "receiver_ordinal"):
        yield partial(op.drop_column, EVENTS, name)
    for index in INDEXES:
        yield partial(_create_index, *index)


def downgrade() -> None:
    """The older tables cannot hold what the newer ones do, so this only goes back to empty ones."""
    if context.get_revision_argument() is not None:  # It is None on the way to `base`.
        if context.is_offline_mode():
            raise CommandError("Going back to revision 0001 cannot be printed as SQL. Run it.")
        for table in (EVENTS, COOLDOWNS):
            if op.get_bind().scalar(sa.text(f"SELECT 1 FROM {table} LIMIT 1")):
                raise CommandError("Going back to revision 0001 would lose data. Restore a backup.")
    for name in _views():
        op.execute(f"DROP VIEW {name}")
    if not _sqlite():
        op.execute(f"DROP FUNCTION {RUN_PREPARED}")
    for table in (COUNTS, STATES, COOLDOWNS, EVENTS):
        op.drop_table(table)
    context.script.get_revision(down_revision).module.upgrade()


def _sqlite() -> bool:
    return op.get_context().dialect.name == "sqlite"


def _add_tables_and_columns() -> None:
    for name in ("pair", "receiver", "message", "expiry"):
        op.drop_index(f"{EVENTS}_{name}")
    op.create_table(
        STATES,
        sa.Column("key", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.Column("expires_ms", sa.BigInteger, nullable=False),
        sa.Column("booked_until_ms", sa.Double),
        sa.Column("value", TEXT, nullable=False),
    )
    op.create_table(
        COUNTS,
        sa.Column("id", ROW_ID, sa.Identity(), primary_key=True),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("key", "at_ms", "events")),
        sa.Column("cost", sa.Double, nullable=False),
        sa.Column("expires_ms", sa.BigInteger, nullable=False),
    )
    op.execute(f"ALTER TABLE {EVENTS} RENAME COLUMN pair_lane TO round")
    added: list[tuple[str, sa.Column[Any]]] = [
        *((EVENTS, sa.Column(name, TEXT)) for name in ("thread", "account", "aliases")),
        # Nobody knows whether the older events addressed us, so no edit of one is let through.
        (EVENTS, sa.Column("addressed", sa.SmallInteger, nullable=False, server_default="1")),
        (EVENTS, sa.Column("exempt", sa.SmallInteger)),
        (EVENTS, sa.Column("cost", sa.Double)),
        (EVENTS, sa.Column("charged_after", sa.BigInteger)),
        (EVENTS, sa.Column("spoke_ms", sa.BigInteger)),
        (EVENTS, sa.Column("thread_spoke_ms", sa.BigInteger)),
        (COOLDOWNS, sa.Column("key", sa.BigInteger, nullable=False, server_default="0")),
        (COOLDOWNS, sa.Column("hold_key", sa.BigInteger)),
        (COOLDOWNS, sa.Column("thread", TEXT)),
        (COOLDOWNS, sa.Column("observed", sa.SmallInteger, nullable=False, server_default="0")),
    ]
    for table, column in added:
        op.add_column(table, column)
    if not _sqlite():
        op.execute(f"ALTER TABLE {STATES} SET (fillfactor = 50)")  # Its rows are rewritten often.
        op.execute(CREATE_RUN_PREPARED)
        op.execute(f"GRANT EXECUTE ON FUNCTION {RUN_PREPARED} TO PUBLIC")
        op.execute(COPY_RIGHTS)


def _replace_views() -> None:
    for name, query in _views().items():
        if _sqlite():
            op.execute(f"DROP VIEW {name}")
            op.execute(f"CREATE VIEW {name} AS {query}")
        else:  # This keeps its grants, and the views that others have built on it.
            op.execute(f"CREATE OR REPLACE VIEW {name} AS {query}")


def _make_conversation_optional() -> None:
    """A ceiling's suppression has none."""
    if not _sqlite():
        op.alter_column(COOLDOWNS, "conversation", nullable=True)
        return
    # SQLite cannot drop a NOT NULL, and a new table would start its ids again. The renaming
    # reaches into our views, whose AS keeps the column's name for the views built on them.
    op.execute(f"ALTER TABLE {COOLDOWNS} RENAME COLUMN conversation TO old_conversation")
    op.add_column(COOLDOWNS, sa.Column("conversation", TEXT))
    op.execute(f"UPDATE {COOLDOWNS} SET conversation = old_conversation")
    _replace_views()
    op.drop_column(COOLDOWNS, "old_conversation")


def _drop_what_was_converted() -> None:
    op.drop_table(PEOPLE)
    for name in ("budget", "room"):
        op.drop_index(f"{COOLDOWNS}_{name}")
    for name in ("budget_key", "round", "room_key"):
        op.drop_column(COOLDOWNS, name)


def _create_index(table: str, name: str, columns: str, only: str | None) -> None:
    where = sa.text(only) if only else None
    op.create_index(
        f"{table}_{name}", table, columns.split(), sqlite_where=where, postgresql_where=where
    )


# The data. Keys and state values are spelled out here, since the library's may change later.


def _digest(*ids: str) -> int:
    return int.from_bytes(blake2b("\0".join(ids).encode(), digest_size=8).digest(), signed=True)


def _folded(name: str) -> str:
    return name.strip().lower()


def _pair_key(row: sa.Row[Any], a: str, b: str) -> int:
    return _digest("pair", _folded(row.channel), row.scope, row.conversation, *sorted((a, b)))


def _round(key: str) -> str:
    """The round in which a budget's events still count."""
    return f"COALESCE((SELECT max(c.round) FROM {COOLDOWNS} AS c WHERE c.budget_key = {key}), 1)"


def _new(key: str) -> str:
    return f"COALESCE((SELECT new_key FROM {NEW_KEYS} WHERE old_key = {key}), {key})"


class _States:
    """The state rows, as they are put together."""

    def __init__(self) -> None:
        self.values: dict[int, dict[str, Any]] = defaultdict(dict)
        self.expiries: dict[int, int] = defaultdict(int)

    def entry(self, key: int, name: str, expires: int) -> dict[str, Any]:
        self.expiries[key] = max(self.expiries[key], expires)
        entry: dict[str, Any] = self.values[key].setdefault(name, {})
        return entry

    def in_conversation(self, row: sa.Row[Any], name: str, expires: int) -> dict[str, Any]:
        key = _digest("conversation", _folded(row.channel), row.scope, row.conversation)
        return self.entry(key, name, expires)


def _convert_budgets(connection: sa.Connection) -> None:
    op.create_table(
        NEW_KEYS,
        sa.Column("old_key", ROW_ID, primary_key=True, autoincrement=False),
        sa.Column("new_key", sa.BigInteger),
    )
    states = _States()
    _convert_people(connection, states)
    _convert_suppressions(connection, states)
    _rename_channels(connection)
    _convert_unattended(connection, states)
    _insert(
        connection,
        f"INSERT INTO {STATES} (key, version, expires_ms, value) "
        "VALUES (:key, 1, :expires, :value)",
        (
            {"key": key, "expires": states.expiries[key], "value": json.dumps(value)}
            for key, value in states.values.items()
        ),
    )


def _insert(connection: sa.Connection, statement: str, rows: Iterable[dict[str, Any]]) -> None:
    rows = iter(rows)
    while some := list(islice(rows, STEP)):
        connection.execute(sa.text(statement), some)


def _convert_people(connection: sa.Connection, states: _States) -> None:
    for row in connection.execute(sa.text(f"SELECT * FROM {PEOPLE} ORDER BY spoke_ms")):
        states.in_conversation(row, "person", row.expires_ms)["at"] = row.spoke_ms


def _convert_suppressions(connection: sa.Connection, states: _States) -> None:
    holds = []
    for row in connection.execute(sa.text(f"SELECT * FROM {COOLDOWNS} ORDER BY ends_ms, id")):
        if row.reason == "held":
            room = re.sub(r"(?i)^(channel|room):\s*", "", row.conversation.strip()).lower()
            bot = row.bot_a.lower() if row.bot_a and room == "*" else ""
            holds.append({"id": row.id, "hold_key": _digest("hold", room, bot)})
            continue
        incident = _digest("incident", _folded(row.channel), row.conversation)
        trip = states.entry(incident, "trip", row.started_ms + HOUR)
        trip["at"] = max(trip.get("at", row.started_ms), row.started_ms)
        if row.released_ms is None:
            whose = row.receiver or _pair_key(row, row.bot_a, row.bot_b)
            entry = states.in_conversation(row, f"{row.reason}:{whose}", row.ends_ms + DAY)
            entry["cooldown"] = {"key": row.id, "started": row.started_ms, "ends": row.ends_ms}
            if not row.receiver:
                entry["expires"] = row.ends_ms
    connection.execute(sa.text(f"UPDATE {COOLDOWNS} SET key = id"))
    _insert(connection, f"UPDATE {COOLDOWNS} SET hold_key = :hold_key WHERE id = :id", holds)


def _rename_channels(connection: sa.Connection) -> None:
    """Note the new key of each budget whose channel's name changes, and rename the cooldowns'."""
    for name in _misspelled(connection, EVENTS):
        pairs = sa.text(
            "SELECT DISTINCT pair_key, receiver_key, channel, scope, conversation, sender, "
            f"receiver FROM {EVENTS} WHERE channel = :name"
        )
        keys = {}
        for row in connection.execute(pairs, {"name": name}):
            keys[row.pair_key] = _pair_key(row, row.sender, row.receiver)
            if row.receiver_key is not None:
                ids = _folded(name), row.scope, row.conversation, row.receiver
                keys[row.receiver_key] = _digest("receiver", *ids)
        rows = ({"old": old, "new": new} for old, new in keys.items())
        _insert(connection, f"INSERT INTO {NEW_KEYS} VALUES (:old, :new)", rows)
    _fold_channels(connection, COOLDOWNS)


def _misspelled(connection: sa.Connection, table: str) -> list[str]:
    names = connection.scalars(sa.text(f"SELECT DISTINCT channel FROM {table}"))
    return [name for name in names if name != _folded(name)]


def _fold_channels(connection: sa.Connection, table: str) -> None:
    names = ({"old": name, "new": _folded(name)} for name in _misspelled(connection, table))
    _insert(connection, f"UPDATE {table} SET channel = :new WHERE channel = :old", names)


def _convert_unattended(connection: sa.Connection, states: _States) -> None:
    """Make a count of each event that an unattended budget still counts."""
    counted = f"""
        FROM {EVENTS} AS e LEFT JOIN {PEOPLE} AS p
            ON (p.channel, p.scope, p.conversation) = (e.channel, e.scope, e.conversation)
        WHERE e.receiver_key IS NOT NULL AND abs(e.receiver_lane) = {_round("e.receiver_key")}
            AND (p.key IS NULL OR e.seen_ms > p.spoke_ms OR e.id > p.last_event_id)"""
    connection.execute(
        sa.text(
            f"INSERT INTO {COUNTS} (key, at_ms, events, cost, expires_ms) "
            f"SELECT {_new('e.receiver_key')}, e.seen_ms, 1, 0, e.expires_ms {counted}"
        )
    )
    budgets = (
        f"SELECT channel, scope, conversation, receiver, max(expires_ms) AS expires FROM {EVENTS} "
        "WHERE receiver_key IS NOT NULL GROUP BY 1, 2, 3, 4"
    )
    for row in connection.execute(sa.text(budgets)):
        states.in_conversation(row, f"unattended_budget:{row.receiver}", row.expires)


def _convert_events(connection: sa.Connection, first: int) -> None:
    """An event that still counts is in round 0, and any other admitted one in round -1."""
    update = sa.text(f"""
        UPDATE {EVENTS} SET
            pair_key = {_new("pair_key")},
            exempt = CASE WHEN round IS NULL AND cooldown_id IS NULL THEN 1 END,
            round = CASE WHEN cooldown_id IS NOT NULL THEN NULL
                WHEN abs(round) = {_round("pair_key")} THEN 0 ELSE -1 END
        WHERE id >= :first AND id < :end""")
    connection.execute(update, {"first": first, "end": first + STEP})


def _views() -> dict[str, str]:
    if _sqlite():
        utc = "strftime('%Y-%m-%d %H:%M:%f', {} / 1000.0, 'unixepoch')".format
        now = "CAST(round((julianday('now') - 2440587.5) * 86400000) AS BIGINT)"
    else:
        utc = "(TIMESTAMP '1970-01-01' + {} * INTERVAL '1 millisecond')".format
        now = "CAST(floor(extract(epoch FROM statement_timestamp()) * 1000) AS BIGINT)"

    ends = f"NULLIF(ends_ms, {FOREVER})"
    suppression = f"""id, channel, scope, conversation AS conversation,
        bot_a, bot_b, receiver, reason,
        {utc("started_ms")} AS started_at,
        {utc(ends)} AS ends_at,
        dropped"""
    bot_a = "CASE WHEN e.sender < e.receiver THEN e.sender ELSE e.receiver END"
    bot_b = "CASE WHEN e.sender < e.receiver THEN e.receiver ELSE e.sender END"
    return {
        "loopguard_suppressed_pairs": f"""
    SELECT {suppression}, thread, observed <> 0 AS observed
    FROM loopguard_cooldowns
    WHERE ends_ms > {now} AND released_ms IS NULL""",
        "loopguard_cooldown_history": f"""
    SELECT {suppression}, max_events_per_window, window_seconds,
        ({ends} - started_ms) / 1000 AS cooldown_seconds,
        held_by, hold_note,
        {utc("released_ms")} AS released_at,
        released_by, COALESCE(release_note, hold_note) AS note,
        thread, observed <> 0 AS observed
    FROM loopguard_cooldowns""",
        "loopguard_pair_activity": f"""
    SELECT channel, scope, conversation,
        {bot_a} AS bot_a,
        {bot_b} AS bot_b,
        count(*) - count(cooldown_id) AS admitted,
        count(cooldown_id) AS dropped,
        {utc("min(seen_ms)")} AS first_seen,
        {utc("max(seen_ms)")} AS last_seen,
        COALESCE(sum(cost), 0) / 1000000.0 AS cost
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
            WHEN e.exempt = 1 THEN 'exempt' ELSE 'admitted' END AS outcome,
        e.cooldown_id AS suppression_id,
        e.thread,
        COALESCE(e.cost, 0) / 1000000.0 AS cost
    FROM loopguard_events AS e""",
    }
