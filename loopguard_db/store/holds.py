"""What an operator writes: a hold, and the release of any suppression."""

import sqlalchemy as sa

from ..arguments import Hold, Release
from ..core.events import Reason
from ..core.times import FOREVER, MILLISECOND
from ..errors import LoopGuardError
from ..records import Suppression
from .audit import suppression
from .link import Link
from .statements import running
from .tables import cooldowns, room_key


async def hold(link: Link, now: int, hold: Hold) -> Suppression:
    bot_a, bot_b = sorted(hold.pair) if hold.pair else (None, None)
    insert = cooldowns.insert().values(
        room_key=room_key(hold.channel, hold.conversation),
        started_ms=now,
        ends_ms=FOREVER if hold.duration is None else now + hold.duration // MILLISECOND,
        dropped=0,
        reason=Reason.HELD.value,
        channel=hold.channel,
        scope=hold.scope,
        conversation=hold.conversation,
        bot_a=bot_a,
        bot_b=bot_b,
        held_by=hold.by,
        hold_note=hold.note,
    )
    (row,) = await link.query(insert.returning(cooldowns))
    return suppression(row)


async def find(link: Link, id_: int) -> Suppression:
    rows = await link.query(sa.select(cooldowns).where(cooldowns.c.id == id_))
    if not rows:
        raise LoopGuardError(f"There is no suppression {id_}. `status` lists those that run.")
    return suppression(rows[0])


async def release(link: Link, now: int, release: Release) -> Suppression:
    c, id_ = cooldowns.c, release.id
    # A pair's budget restarted when it tripped; a receiver's restarts now.
    round_ = sa.case((c.reason == Reason.UNATTENDED_BUDGET.value, c.round + 1), else_=c.round)
    update = cooldowns.update().where(c.id == id_, running(now))
    update = update.values(
        released_ms=now, released_by=release.by, release_note=release.note, round=round_
    )
    if rows := await link.query(update.returning(cooldowns)):
        return suppression(rows[0])
    over = await find(link, id_)
    how = "was released" if over.released_at else "ended"
    when = over.released_at or over.ends_at
    raise LoopGuardError(f"Suppression {id_} {how} at {when:%Y-%m-%d %H:%M:%S} UTC.")
