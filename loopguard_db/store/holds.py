"""Placing a hold, and finding the suppressions that an operator names."""

import secrets
from collections.abc import Sequence

import sqlalchemy as sa

from ..arguments import Hold
from ..core.events import Reason
from ..core.holds import hold_key
from ..core.times import FOREVER, MILLISECOND
from ..records import Suppression
from .audit import suppression
from .connection import Connection, Row
from .sql import Dialect, Query
from .tables import cooldowns


def place(connection: Connection, now: int, hold: Hold) -> Suppression:
    bot_a, bot_b = sorted(hold.pair) if hold.pair else (hold.bot, None)
    insert = cooldowns.insert().values(
        key=secrets.randbits(63),
        hold_key=hold_key(hold.conversation, bot_a),
        started_ms=now,
        ends_ms=FOREVER if hold.duration is None else now + hold.duration // MILLISECOND,
        dropped=0,
        observed=0,
        reason=Reason.HELD.value,
        channel=hold.channel,
        scope=hold.scope,
        conversation=hold.conversation,
        bot_a=bot_a,
        bot_b=bot_b,
        held_by=hold.by,
        hold_note=hold.note,
    )
    (row,) = connection.query(insert.returning(cooldowns))
    return suppression(row)


def find(connection: Connection, ids: Sequence[int]) -> dict[int, Row]:
    """The rows of the suppressions with these ids, by id."""
    return {row["id"]: row for row in connection.run(_with_ids, ids=list(ids))} if ids else {}


def _with_ids(sql: Dialect) -> Query:
    return sa.select(cooldowns).where(sql.among(cooldowns.c.id, "ids"))
