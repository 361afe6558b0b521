"""One batch's transaction: read the state, let the rule decide, write what it decided."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence

from ..budgets import Budget, Cooldown
from ..events import Reason
from ..rules import Case, Decision, decide
from ..times import to_ms
from . import statements
from .link import Link, Row
from .requests import Check, Note
from .statements import LATE, PAIR, RECEIVER, Series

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


async def judge(
    link: Link, checks: Sequence[Check], retention_ms: int
) -> list[tuple[Check, Decision]]:
    """Decide the checks in order, just as if each had a transaction to itself."""
    cases = await _read(link, checks)
    answers = []
    fresh: list[tuple[Check, Case, Decision]] = []
    deliveries: dict[Row, int] = {}
    redelivered: dict[Row, int] = {}
    for check, case in zip(checks, cases, strict=True):
        if check.waiter.done():
            continue  # Its caller gave up during the wait for locks, so it must spend no budget.
        message = (check.pair_key, case.event.sender, case.event.message_id)
        if message in deliveries:
            case.deliveries = deliveries[message]
        decision = decide(case)
        answers.append((check, decision))
        if case.deliveries is None:
            fresh.append((check, case, decision))
            if case.event.message_id is not None:
                deliveries[message] = int(decision.verdict.allowed)
        elif decision.verdict.allowed:
            deliveries[message] = redelivered[message] = case.deliveries + 1

    if fresh:
        await _write_cooldowns(link, fresh)
        await link.fetch(statements.insert_events, [_event_row(*f, retention_ms) for f in fresh])
    if redelivered:
        await link.fetch(statements.set_deliveries, [(*m, n) for m, n in redelivered.items()])
    return answers


async def _read(link: Link, checks: Sequence[Check]) -> list[Case]:
    probes = [
        (
            check.pair_key,
            check.room_key,
            check.policy.window_seconds * 1000,
            check.now,
            None if check.event.sent_at is None else to_ms(check.event.sent_at),
            check.event.message_id,
            check.event.sender,
        )
        for check in checks
    ]
    pairs = _Budgets(PAIR, Reason.PAIR_BUDGET)
    cases, held, unattended = [], [], []
    for check, row in zip(checks, await link.fetch(statements.probe_pairs, probes), strict=True):
        now, written, deliveries, has_holds = row[6:]
        pair = pairs.load(check.pair_key, row, written, (check.policy.window_seconds * 1000,))
        case = Case(check.event, check.policy, now, written, pair, deliveries)
        cases.append(case)
        if has_holds:
            held.append((check, case))
        if check.policy.unattended:
            unattended.append((check, case))

    await pairs.look_closer(link)
    if held:
        await _read_holds(link, held)
    if unattended:
        await _read_receivers(link, unattended)
    return cases


async def _read_holds(link: Link, held: list[tuple[Check, Case]]) -> None:
    rooms: dict[int, int] = {}
    for check, case in held:
        rooms[check.room_key] = min(case.now, rooms.get(check.room_key, case.now))
    holds: dict[int, list[tuple[str | None, Row, Cooldown]]] = {room: [] for room in rooms}
    for room, scope, a, b, id_, ends in await link.fetch(
        statements.running_holds, [*rooms.items()]
    ):
        if id_ is not None:
            holds[room].append((scope, (a, b), Cooldown(Reason.HELD, ends, id_)))
    for check, case in held:
        case.holds = [
            hold
            for scope, bots, hold in holds[check.room_key]
            if scope in (None, case.event.scope) and bots in (_NOWHERE, check.bots)
        ]


async def _read_receivers(link: Link, unattended: list[tuple[Check, Case]]) -> None:
    probes: list[tuple[int | None, ...]] = [
        (check.receiver_key, check.people_key, case.now, *case.policy.unattended_windows_ms)
        for check, case in unattended
    ]
    width = max(map(len, probes))
    if min(map(len, probes)) < width:
        probes = [probe + (None,) * (width - len(probe)) for probe in probes]
    rows = await link.fetch(statements.probe_receivers(width - 3), probes)
    receivers = _Budgets(RECEIVER, Reason.UNATTENDED_BUDGET)
    for (check, case), row in zip(unattended, rows, strict=True):
        windows = case.policy.unattended_windows_ms
        case.receiver = receivers.load(check.receiver_key, row, case.now, windows, check.people_key)
    await receivers.look_closer(link)


class _Budgets:
    """The budgets of one kind that a batch touches, built from the rows of a probe."""

    def __init__(self, series: Series, reason: Reason) -> None:
        self._series = series
        self._reason = reason
        self._budgets: dict[int, Budget] = {}
        self._latest: dict[int, int] = {}
        self._spans: dict[tuple[int, int | None], list[tuple[int, int]]] = {}

    def load(
        self, key: int, row: Row, at: int, windows: Sequence[int], people_key: int | None = None
    ) -> Budget:
        round_, cooldown_id, ends_ms, newest = row[:4]
        budget = self._budgets.get(key)
        if budget is None:
            cooldown = None if ends_ms is None else Cooldown(self._reason, ends_ms, cooldown_id)
            budget = self._budgets[key] = Budget(round_, cooldown)

        if newest == LATE:
            budget.in_order_from = max(budget.in_order_from, at + 1)
        elif newest:
            budget.newest_ordinal = newest
            column = 4
            for window in windows:
                oldest, late = row[column], row[column + 1]
                budget.stored_after[at - window] = newest - oldest + 1 + late if oldest else late
                column += 2

        # An event is also late if it comes before an earlier one of this batch.
        if newest != LATE and at >= self._latest.get(key, at):
            self._latest[key] = at
        else:
            reach = max(windows)
            self._spans.setdefault((key, people_key), []).append((at - reach, at + reach))
        return budget

    async def look_closer(self, link: Link) -> None:
        """Load the times of the stored events around each late one."""
        if not self._spans:
            return
        ranges = [
            (key, lane, after, before, people_key)
            for (key, people_key), spans in self._spans.items()
            for after, before in _disjoint(spans)
            for lane in (self._budgets[key].round, -self._budgets[key].round)
        ]
        for key, times in await link.fetch(statements.times_between(self._series), ranges):
            if times:
                self._budgets[key].stored_times += tuple(map(int, times.split(",")))


def _disjoint(spans: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    spans = sorted(spans)
    after, before = spans[0]
    for start, end in spans:
        if start >= before:
            yield after, before
            after = start
        before = max(before, end)
    yield after, before


async def _write_cooldowns(link: Link, fresh: list[tuple[Check, Case, Decision]]) -> None:
    """Add to the counts of the stored cooldowns, then store the new ones and learn their ids."""
    dropped = Counter(decision.dropped_by for _, _, decision in fresh if decision.dropped_by)
    if not dropped:
        return
    if stored := [(cooldown.id, n) for cooldown, n in dropped.items() if cooldown.id is not None]:
        await link.fetch(statements.add_dropped, stored)

    tripped, rows = {}, []
    for check, case, decision in fresh:
        cooldown, event = decision.dropped_by, case.event
        if not (decision.verdict.tripped and cooldown and cooldown.limit):
            continue
        pair = cooldown.reason is Reason.PAIR_BUDGET
        key = check.pair_key if pair else check.receiver_key
        tripped[key, case.now] = cooldown
        rows.append(
            (
                *(key, cooldown.round, None if pair else check.people_key),
                *(case.now, cooldown.ends_ms, dropped[cooldown]),
                *(cooldown.limit.max_events_per_window, cooldown.limit.window_seconds),
                *(cooldown.reason.value, event.channel, event.scope, event.conversation),
                *((*check.bots, None) if pair else (None, None, event.receiver)),
            )
        )
    if rows:
        for key, started_ms, id_ in await link.fetch(statements.insert_cooldowns, rows):
            tripped[key, started_ms].id = id_


def _event_row(check: Check, case: Case, decision: Decision, retention_ms: int) -> Row:
    event, cooldown = case.event, decision.dropped_by
    return (
        check.pair_key,
        case.now,
        case.written,
        case.now + max(retention_ms, case.policy.longest_window_ms),
        0 if cooldown else 1,
        cooldown.id if cooldown else None,
        *(decision.in_pair or _NOWHERE),
        check.receiver_key if decision.in_receiver else None,
        *(decision.in_receiver or _NOWHERE),
        event.channel,
        event.scope,
        event.conversation,
        event.sender,
        event.receiver,
        event.message_id,
    )
