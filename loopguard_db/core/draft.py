"""The loaded state, with a batch's changes so far laid over it.

The rule reads and writes through a draft, so each request sees what those before it did, and what
was loaded stays as it was.
"""

from bisect import bisect_right, insort
from copy import copy

from msgspec.json import encode

from .changes import (
    Changes,
    CooldownRow,
    CooldownUpdate,
    CountReset,
    CountRow,
    EventRow,
    EventUpdate,
    StateRow,
)
from .keys import digest
from .state import Message, MessageName, Since, State, Value, Window, decode_value

NO_VALUE: Value = {}
"""Stands for a state row that is not there. Never change it."""


class Draft:
    def __init__(self, state: State, retention_ms: int) -> None:
        self.state = state
        self.retention_ms = retention_ms
        self.changes = Changes()
        self.unanswered: set[Since] = set()
        """What turned out to be needed, but was not loaded. The draft is then of no use."""

        # Of the request in hand.
        self.group = 0
        self.clock: int | None = None
        self.now = state.now
        self.keep_until = state.now

        self.values = {key: decode_value(row.value) for key, row in state.states.items()}
        """What each state row holds. Call `edit` before changing one."""
        self._rows: dict[int, StateRow] = {}
        self._event_times: dict[tuple[int, int], list[int]] = {}
        self._count_times: dict[int, list[int]] = {}
        self._counts: dict[int, dict[int, CountRow]] = {}
        self._forgotten: set[int] = set()
        self._messages: dict[MessageName, EventRow] = {}
        self._copies: dict[int, Message] = {}
        self._cooldowns: dict[tuple[int, int], CooldownUpdate] = {}

    # State rows.

    def edit(self, key: int, keep_until: int = 0) -> Value:
        """A state row's value, to change. Nobody else may have written the row in the meantime."""
        row = self._rows.get(key)
        if row is None:
            if stored := self.state.states.get(key):
                read, version, expires = stored.version, stored.version + 1, stored.expires_ms
            else:
                # From the clock, so that a row that is pruned and made anew repeats no version.
                read, version, expires = 0, max(self.now, 1), 0
                self.values[key] = {}
            row = self._rows[key] = StateRow(
                self.group, key, read_version=read, version=version, expires_ms=expires, value=""
            )
        if keep_until > row.expires_ms:
            row.expires_ms = keep_until
        return self.values[key]

    def finish(self) -> Changes:
        """Give all that has changed."""
        for key, row in self._rows.items():
            row.value = encode(self.values[key]).decode()
        self.changes.states = list(self._rows.values())
        return self.changes

    # Events.

    def event_times(self, pair_key: int, round_: int) -> list[int]:
        """When a pair's counted events from this round on were written: sorted, and to add to."""
        times = self._event_times.get((pair_key, round_))
        if times is None:
            stored = self.state.event_times.get(pair_key)
            times = self._event_times[pair_key, round_] = stored.since(round_) if stored else []
        return times

    def add_event(self, row: EventRow, name: MessageName | None = None) -> None:
        self.changes.events.append(row)
        if name:
            self._messages[name] = row

    def message(self, name: MessageName) -> Message | EventRow | None:
        """The event of this name, stored or new, unless it has expired."""
        row: Message | EventRow | None = self._messages.get(name)
        if row is None and (stored := self.state.messages.get(name)):
            # One copy for both of its names, with and without the message id.
            row = self._copies.setdefault(stored.id, copy(stored))
        if name.message_id is None:
            for new in self.changes.events:
                theirs = new.pair_key == name.pair_key and new.sender == name.sender
                if theirs and new.deliveries and (row is None or new.written_ms >= row.written_ms):
                    row = new
        return row if row and row.expires_ms > self.now else None

    def update_event(
        self, row: Message | EventRow, *, deliveries: int = 0, addressed: int = 0, cost: int = 0
    ) -> None:
        """Add to an event's deliveries and cost, and mark it as addressing us."""
        row.deliveries += deliveries
        row.addressed |= addressed
        if isinstance(row, Message):
            update = EventUpdate(
                self.group, row.id, deliveries=deliveries, addressed=addressed, cost=float(cost)
            )
            self.changes.event_updates.append(update)
        elif cost:
            row.cost = (row.cost or 0.0) + cost

    def counted_since(self, since: Since) -> int:
        if since not in self.state.since:
            self.unanswered.add(since)
        return self.state.since.get(since, 0) + sum(
            Since(row.pair_key, row.sender, row.thread or "", since.after_ms) == since
            and row.written_ms > since.after_ms
            and row.round is not None
            and row.round >= 0
            for row in self.changes.events
        )

    # Counts.

    def count_times(self, key: int) -> list[int]:
        """The time of each event that is counted under a key, sorted."""
        times = self._count_times.get(key)
        if times is None:
            stored = self.state.count_times.get(key)
            counts = zip(stored.times, stored.events, strict=True) if stored else ()
            times = self._count_times[key] = sorted(at for at, n in counts for _ in range(n))
        return times

    def total(self, key: int, length_ms: int) -> tuple[int, float]:
        """The events and the cost that are counted under a key, within so long of now."""
        stored = self.state.totals.get(Window(key, self.clock, length_ms))
        events, cost = 0, 0.0
        if stored and key not in self._forgotten:
            events, cost = stored.events, stored.cost
        for at, row in self._counts.get(key, {}).items():
            if abs(at - self.now) < length_ms:
                events, cost = events + row.events, cost + row.cost
        return events, cost

    def add_count(self, key: int, at: int, *, events: int = 0, cost: int = 0) -> None:
        rows = self._counts.setdefault(key, {})
        if at not in rows:
            rows[at] = CountRow(
                self.group, key, at_ms=at, expires_ms=self.keep_until, events=0, cost=0.0
            )
            self.changes.counts.append(rows[at])
        rows[at].events += events
        rows[at].cost += cost
        if events and key in self._count_times:
            insort(self._count_times[key], at)

    def forget_counts(self, key: int, until: int) -> None:
        """Delete what is counted under a key, up to and including a time."""
        self.changes.count_resets.append(CountReset(self.group, key, until_ms=until))
        self._forgotten.add(key)
        times, rows = self.count_times(key), self._counts.get(key, {})
        del times[: bisect_right(times, until)]
        for at in [at for at in rows if at <= until]:
            self.changes.counts.remove(rows.pop(at))

    # Suppressions.

    def new_cooldown_key(self, state_key: int) -> int:
        """A key for a suppression that begins now, of a budget in this state row."""
        self.edit(state_key)
        # Only one commit ever writes this version of that row.
        unique = state_key, self._rows[state_key].version, len(self.changes.cooldowns)
        return digest("cooldown", *map(str, (*unique, self.now)))

    def add_cooldown(self, row: CooldownRow) -> None:
        self._cooldowns[row.group, row.key] = row
        self.changes.cooldowns.append(row)

    def count_drop(self, key: int) -> None:
        self._cooldown(key).dropped += 1

    def end_cooldown(self, key: int, at: int, by: str, note: str | None) -> None:
        row = self._cooldown(key)
        row.released_ms, row.released_by, row.release_note = at, by, note

    def _cooldown(self, key: int) -> CooldownUpdate:
        """The row of a new suppression, or of the changes to a stored one."""
        row = self._cooldowns.get((self.group, key))
        if row is None:
            row = self._cooldowns[self.group, key] = CooldownUpdate(self.group, key, dropped=0)
            self.changes.cooldown_updates.append(row)
        return row
