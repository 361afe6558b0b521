"""Gives each check of a batch the stored state that bears on it."""

from collections.abc import Iterable, Iterator, Sequence

from pydantic_core import from_json

from ..budgets import Budget, Cooldown
from ..core.events import Reason
from ..core.times import to_ms
from . import probes
from .link import Link, Row
from .probes import LATE, PAIR, RECEIVER, Series
from .requests import Check

Span = tuple[int, int]


async def read(link: Link, checks: Sequence[Check]) -> None:
    windows = max([len(check.policy.unattended) for check in checks])
    rows = await link.fetch(probes.probe(windows), _questions(checks, windows))
    pairs, receivers = _Budgets(PAIR, first_column=4), _Budgets(RECEIVER, first_column=9)
    held = []
    for check, row in zip(checks, rows, strict=True):
        check.now, check.written, check.deliveries, has_holds = row[:4]
        check.holds, check.numbered = (), row[-1 - windows :]
        if has_holds:
            held.append(check)
        check.pair = pairs.load(check.pair_key, row, check.written)
        if check.policy.unattended:
            check.receiver = receivers.load(check.receiver_key, row, check.now)

    if pairs.lanes:
        await pairs.look_closer(
            link, ((c.pair_key, 0, c.written, c.policy.window_seconds * 1000) for c in checks)
        )
    if receivers.lanes:
        await receivers.look_closer(
            link,
            (
                (c.receiver_key, c.people_key, c.now, c.policy.unattended_windows_ms[0])
                for c in checks
                if c.receiver
            ),
        )
    if held:
        await _read_holds(link, held)


def _questions(checks: Sequence[Check], windows: int) -> Sequence[Row]:
    """The rows that `probes.probe` takes."""
    pairs = [
        (
            check.pair_key,
            check.room_key,
            check.policy.window_seconds * 1000,
            check.clock,
            None if check.event.sent_at is None else to_ms(check.event.sent_at),
            check.event.message_id,
            check.event.sender,
        )
        for check in checks
    ]
    if not windows:
        return pairs
    padding, width = (None,) * windows, len(pairs[0]) + 2 + windows
    return [
        (*pair, c.receiver_key, c.people_key, *c.policy.unattended_windows_ms, *padding)[:width]
        for pair, c in zip(pairs, checks, strict=True)
    ]


class _Budgets:
    """The budgets of one kind that a batch touches, built from some columns of the probe."""

    def __init__(self, series: Series, first_column: int) -> None:
        self._series = series
        self._columns = slice(first_column, first_column + 5)
        self._budgets: dict[int, Budget] = {}
        self._latest: dict[int, int] = {}
        self.lanes: dict[int, tuple[int, ...]] = {}
        """For each budget that late events bear on, the lanes that ordinals cannot count."""

    def load(self, key: int, row: Row, at: int) -> Budget:
        round_, cooldown_id, ends_ms, newest, late_ones = row[self._columns]
        budget = self._budgets.get(key)
        if budget is None:
            budget = self._budgets[key] = Budget(round_)
            if ends_ms is not None:
                budget.cooldown = Cooldown(self._series.reason, ends_ms, cooldown_id)

        if newest == LATE:
            budget.in_order_from = max(budget.in_order_from, at + 1)
        elif newest:
            budget.newest_ordinal = newest

        # An event is also late if it comes before an earlier one of this batch.
        if newest == LATE or at < self._latest.get(key, at):
            self.lanes[key] = (round_, -round_)
        else:
            self._latest[key] = at
            if late_ones:
                self.lanes.setdefault(key, (-round_,))
        return budget

    async def look_closer(self, link: Link, events: Iterable[tuple[int, int, int, int]]) -> None:
        """Load those lanes' times near the events: each a key, a people key, a time and a reach."""
        spans: dict[tuple[int, int], list[Span]] = {}
        for key, people_key, at, reach in events:
            if key in self.lanes:
                spans.setdefault((key, people_key), []).append((at - reach, at + reach))
        ranges = [
            (key, lane, after, before, people_key)
            for (key, people_key), near in spans.items()
            for after, before in _disjoint(near)
            for lane in self.lanes[key]
        ]
        for key, times in await link.fetch(probes.times_between(self._series), ranges):
            if times:
                self._budgets[key].times += from_json(f"[{times}]")
        for key, lanes in self.lanes.items():
            budget = self._budgets[key]
            budget.times.sort()
            budget.times_only = budget.round in lanes


def _disjoint(spans: list[Span]) -> Iterator[Span]:
    spans = sorted(spans)
    after, before = spans[0]
    for start, end in spans:
        if start >= before:
            yield after, before
            after = start
        before = max(before, end)
    yield after, before


async def _read_holds(link: Link, held: list[Check]) -> None:
    rooms: dict[int, int] = {}
    for check in held:
        rooms[check.room_key] = min(check.now, rooms.get(check.room_key, check.now))
    holds: dict[int, list[tuple[str | None, Row, Cooldown]]] = {room: [] for room in rooms}
    for room, scope, a, b, id_, ends in await link.fetch(probes.running_holds, [*rooms.items()]):
        if id_ is not None:
            holds[room].append((scope, (a, b), Cooldown(Reason.HELD, ends, id_)))
    for check in held:
        check.holds = [
            hold
            for scope, bots, hold in holds[check.room_key]
            if scope in (None, check.event.scope) and bots in ((None, None), check.bots)
        ]
