"""One batch's transaction: read the state, let the rule decide, write what it decided."""

import time
from collections import Counter
from collections.abc import Sequence

from ..core.events import Reason
from ..rules import decide
from . import statements
from .link import Link, Row
from .reading import read
from .requests import Check, Note

_NOWHERE = (None, None)


async def record_people(link: Link, notes: Sequence[Note]) -> None:
    """Restart the unattended budgets of these conversations, and lift their suppressions."""
    moment = time.monotonic()
    stored = await link.fetch(statements.last_spoke, [(note.key, note.now) for note in notes])
    rows, lifts = [], []
    for note, (now, before) in zip(notes, stored, strict=True):
        spoke = note.spoke(now, moment)
        # Old news changes nothing, unless what is stored lies ahead of a clock that stepped back.
        if before is None or spoke > before or before > now or spoke == before != note.sent:
            rows.append((note.key, spoke, now + note.keep_ms, *note.conversation))
            lifts.append((note.key, spoke, now))
    if rows:
        await link.fetch(statements.set_spoke, rows)
        await link.fetch(statements.lift_unattended, lifts)


async def judge(link: Link, checks: Sequence[Check], retention_ms: int) -> list[Check]:
    """Decide the checks in order, just as if each had a transaction to itself.

    Gives those that it decided: a caller who gave up during the wait must spend no budget.
    """
    await read(link, checks)
    checks = [check for check in checks if not check.waiter.done()]
    fresh = []
    deliveries: dict[Row, int] = {}
    redelivered: dict[Row, int] = {}
    for check in checks:
        event = check.event
        message = (check.pair_key, event.sender, event.message_id)
        if message in deliveries:
            check.deliveries = deliveries[message]
        check.decision = decision = decide(check)
        if check.deliveries is None:
            fresh.append(check)
            if event.message_id is not None:
                deliveries[message] = 0 if decision.dropped_by else 1
        elif decision.verdict.allowed:
            deliveries[message] = redelivered[message] = check.deliveries + 1

    if dropped := [check for check in fresh if check.decision.dropped_by]:
        await _write_cooldowns(link, dropped)
    if fresh:
        await link.fetch(statements.insert_events, [_event_row(c, retention_ms) for c in fresh])
    if redelivered:
        await link.fetch(statements.set_deliveries, [(*m, n) for m, n in redelivered.items()])
    return checks


async def _write_cooldowns(link: Link, checks: list[Check]) -> None:
    """Add to the counts of the stored cooldowns, then store the new ones and learn their ids."""
    dropped = Counter(check.decision.dropped_by for check in checks)
    if stored := [(by.id, n) for by, n in dropped.items() if by and by.id is not None]:
        await link.fetch(statements.add_dropped, stored)

    tripped, rows = {}, []
    for check in checks:
        cooldown, event = check.decision.dropped_by, check.event
        if not (check.decision.verdict.tripped and cooldown and cooldown.limit):
            continue
        pair = cooldown.reason is Reason.PAIR_BUDGET
        key = check.pair_key if pair else check.receiver_key
        tripped[key, check.now] = cooldown
        rows.append(
            (
                *(key, cooldown.round, None if pair else check.people_key),
                *(check.now, cooldown.ends_ms, dropped[cooldown]),
                *(cooldown.limit.max_events_per_window, cooldown.limit.window_seconds),
                *(cooldown.reason.value, event.channel, event.scope, event.conversation),
                *((*check.bots, None) if pair else (None, None, event.receiver)),
            )
        )
    if rows:
        for key, started_ms, id_ in await link.fetch(statements.insert_cooldowns, rows):
            tripped[key, started_ms].id = id_


def _event_row(check: Check, retention_ms: int) -> Row:
    event, decision = check.event, check.decision
    cooldown = decision.dropped_by
    pair_lane, pair_ordinal = decision.in_pair or _NOWHERE
    receiver_lane, receiver_ordinal = decision.in_receiver or _NOWHERE
    return (
        check.pair_key,
        check.now,
        check.written,
        check.now + max(retention_ms, check.policy.longest_window_ms),
        0 if cooldown else 1,
        cooldown.id if cooldown else None,
        pair_lane,
        pair_ordinal,
        check.receiver_key if receiver_lane else None,
        receiver_lane,
        receiver_ordinal,
        event.channel,
        event.scope,
        event.conversation,
        event.sender,
        event.receiver,
        event.message_id,
    )
