"""The loaded state, with a batch's changes so far laid over it.

The rule reads and writes through a draft, so each request sees what those before it did, and what
was loaded stays as it was.
"""

from bisect import bisect_right, insort

from pydantic_core import from_json, to_json

from .keys import digest
from .state import Changes, Entry, EventRow, MessageName, Row, Since, State, Stored, Value, Window

NOTHING: Entry = {}
"""Stands for an entry that is not there. Never change it."""

_NO_VALUE: Value = {}
_ABSENT = Stored(version=0, value="{}", expires_ms=0)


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

        self.values: dict[int, Value] = {k: from_json(s.value) for k, s in state.states.items()}
        self._rows: dict[int, Row] = {}
        self._event_times: dict[tuple[int, int], list[int]] = {}
        self._count_times: dict[int, list[int]] = {}
        self._counts: dict[int, dict[int, Row]] = {}
        self._forgotten: set[int] = set()
        self._messages: dict[MessageName, EventRow] = {}
        self._copies: dict[int, EventRow] = {}
        self._cooldowns: dict[tuple[int, int], Row] = {}

    # State rows.

    def exists(self, key: int) -> bool:
        return key in self.values

    def read(self, key: int) -> Value:
        return self.values.get(key, _NO_VALUE)

    def edit(self, key: int, keep_until: int = 0) -> Value:
        """A state row's value, to change. Nobody else may have written the row in the meantime."""
        row = self._rows.get(key)
        if row is None:
            stored = self.state.states.get(key, _ABSENT)
            row = self._rows[key] = {
                "group": self.group,
                "key": key,
                "read_version": stored.version,
                # From the clock, so that a row that is pruned and made anew repeats no version.
                "version": stored.version + 1 if stored.version else max(self.now, 1),
                "expires_ms": stored.expires_ms,
            }
        if keep_until > row["expires_ms"]:
            row["expires_ms"] = keep_until
        return self.values.setdefault(key, {})

    def finish(self) -> Changes:
        """Give all that has changed."""
        for key, row in self._rows.items():
            row["value"] = to_json(self.values[key]).decode()
        self.changes.states = list(self._rows.values())
        return self.changes

    # Events.

    def event_times(self, pair_key: int, round_: int) -> list[int]:
        """When a pair's counted events from this round on were written: sorted, and to add to."""
        times = self._event_times.get((pair_key, round_))
        if times is None:
            stored, rounds = self.state.event_times.get(pair_key, ((), ()))
            if round_:
                stored = [time for time, its in zip(stored, rounds, strict=True) if its >= round_]
            times = self._event_times[pair_key, round_] = sorted(stored)
        return times

    def add_event(self, row: EventRow, name: MessageName | None = None) -> None:
        self.changes.events.append(row)
        if name:
            self._messages[name] = row

    def message(self, name: MessageName) -> EventRow | None:
        """The event of this name, unless it has expired."""
        row = self._messages.get(name)
        if row is None and (stored := self.state.messages.get(name)):
            # One copy for both of its names, with and without the message id.
            row = self._copies.setdefault(stored["id"], stored.copy())
        if name.message_id is None:
            for new in self.changes.events:
                admitted = new["deliveries"] and (new["pair_key"], new["sender"]) == name[:2]
                if admitted and (row is None or new["written_ms"] >= row["written_ms"]):
                    row = new
        return row if row and row["expires_ms"] > self.now else None

    def update_event(
        self, row: EventRow, *, deliveries: int = 0, addressed: int = 0, cost: int = 0
    ) -> None:
        """Add to an event's deliveries and cost, and mark it as addressing us."""
        row["deliveries"] += deliveries
        row["addressed"] |= addressed
        if cost:
            row["cost"] = (row.get("cost") or 0.0) + cost
        if "id" in row:
            update = {"deliveries": deliveries, "addressed": addressed, "cost": float(cost)}
            self.changes.event_updates.append({"group": self.group, "id": row["id"], **update})

    def counted_since(self, since: Since) -> int:
        if since not in self.state.since:
            self.unanswered.add(since)
        return self.state.since.get(since, 0) + sum(
            (row["pair_key"], row["sender"], row.get("thread", "")) == since[:3]
            and row["written_ms"] > since.after_ms
            and row.get("round", -1) >= 0
            for row in self.changes.events
        )

    # Counts.

    def count_times(self, key: int) -> list[int]:
        """The time of each event that is counted under a key, sorted."""
        times = self._count_times.get(key)
        if times is None:
            stored = zip(*self.state.count_times.get(key, ((), ())), strict=True)
            times = sorted(time for time, events in stored for _ in range(events))
            self._count_times[key] = times
        return times

    def total(self, key: int, length_ms: int) -> tuple[int, float]:
        """The events and the cost that are counted under a key, within so long of now."""
        events, cost = 0, 0.0
        if key not in self._forgotten:
            events, cost = self.state.totals.get(Window(key, self.clock, length_ms), (0, 0.0))
        for at, row in self._counts.get(key, {}).items():
            if abs(at - self.now) < length_ms:
                events, cost = events + row["events"], cost + row["cost"]
        return events, cost

    def add_count(self, key: int, at: int, *, events: int = 0, cost: int = 0) -> None:
        rows = self._counts.setdefault(key, {})
        if at not in rows:
            rows[at] = {"group": self.group, "key": key, "at_ms": at, "events": 0, "cost": 0.0}
            rows[at]["expires_ms"] = self.keep_until
            self.changes.counts.append(rows[at])
        rows[at]["events"] += events
        rows[at]["cost"] += cost
        if events and key in self._count_times:
            insort(self._count_times[key], at)

    def forget_counts(self, key: int, until: int) -> None:
        """Delete what is counted under a key, up to and including a time."""
        self.changes.count_resets.append({"group": self.group, "key": key, "until_ms": until})
        self._forgotten.add(key)
        times, rows = self.count_times(key), self._counts.get(key, {})
        del times[: bisect_right(times, until)]
        for at in [at for at in rows if at <= until]:
            self.changes.counts.remove(rows.pop(at))

    # Suppressions.

    def add_cooldown(self, state_key: int, row: Row) -> int:
        """Store a suppression that begins now, and give its key."""
        self.edit(state_key)
        # Only one commit ever writes this version of that row.
        unique = state_key, self._rows[state_key]["version"], len(self.changes.cooldowns)
        key = digest("cooldown", *map(str, (*unique, self.now)))
        row = row | {"group": self.group, "key": key, "started_ms": self.now, "dropped": 0}
        self._cooldowns[self.group, key] = row
        self.changes.cooldowns.append(row)
        return key

    def count_drop(self, key: int) -> None:
        self._cooldown(key)["dropped"] += 1

    def end_cooldown(self, key: int, at: int, by: str, note: str | None) -> None:
        self._cooldown(key).update(released_ms=at, released_by=by, release_note=note)

    def _cooldown(self, key: int) -> Row:
        """The row of a new suppression, or of the changes to a stored one."""
        row = self._cooldowns.get((self.group, key))
        if row is None:
            row = self._cooldowns[self.group, key] = {"group": self.group, "key": key, "dropped": 0}
            self.changes.cooldown_updates.append(row)
        return row
