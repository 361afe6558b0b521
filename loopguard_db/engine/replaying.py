"""Judges the stored traffic again under other settings: the real rule, on a `MemoryDraft`."""

import json
from collections.abc import Callable
from functools import lru_cache
from heapq import heappop, heappush
from operator import attrgetter

from msgspec import Struct

from ..arguments import Where
from ..config import Config
from ..core import people, rules, verdicts
from ..core.changes import EventRow
from ..core.events import Event, Verdict
from ..core.requests import Charge, Check, Person, new_check
from ..core.state import Entry
from ..store import traffic
from ..store.connection import Connection
from ..store.traffic import StoredEvent
from .memory import MemoryDraft
from .places import places

USUAL_DELAY_MS = 300_000
"""State is kept long enough for an event that comes this late, and longer where one comes later."""

_PAGES_PER_TIDY = 10
"""The fewest pages between two looks for what has expired."""

_RUN = "run:"
"""Starts the names of our own entries in a thread's state row, which measure whole streaks."""


class Replayed(Struct, gc=False):
    """What happened in one conversation, and what would have."""

    channel: str
    scope: str
    conversation: str
    events: int = 0
    admitted: int = 0
    would_admit: int = 0
    would_trip: int = 0
    longest_streak: int = 0
    """The most messages in one streak, admitted or not: the least `maxStreak` that passes all."""
    newest_id: int = 0


def replay(
    connection: Connection, config: Config, where: Where, progress: Callable[[int, int], object]
) -> list[Replayed]:
    """Give a row for each conversation, the most recently active first. It only reads.

    `progress` is told how many events are done, and how many there are.
    """
    # Only a ceiling spans conversations. Without one, each can be judged and then forgotten.
    apart = not any(place.policy.ceiling for place in places(config))
    with connection.transaction():
        done, total = 0, traffic.count(connection, where)
        judge = _Judge(config, traffic.delays(connection, where, USUAL_DELAY_MS), apart)
        for page in traffic.pages(connection, where, by_conversation=apart):
            judge.judge_all(page)
            done += len(page)
            progress(done, total)
    reported = (total for total in judge.totals.values() if total.events)
    return sorted(reported, key=attrgetter("newest_id"), reverse=True)


class _Source(Struct, gc=False):
    """What the events from one sender to one receiver in one thread have in common."""

    total: Replayed
    check: Check
    """Given each event's times in turn, which is quicker than making a new one."""
    screened: Verdict | None
    delay_ms: int
    """How late an event in this conversation can be."""


_source_columns = attrgetter(
    *("channel", "scope", "conversation", "thread", "sender", "receiver"),
    *("account", "aliases", "addressed"),
)
"""The arguments of `_Judge._new_source`."""


class _Judge:
    """Takes the stored events in order, and keeps the totals of those that are reported."""

    def __init__(
        self, config: Config, delays: dict[tuple[str, str, str], int], by_conversation: bool
    ) -> None:
        self.totals: dict[tuple[str, str, str], Replayed] = {}
        self._config, self._delays = config, delays
        self._by_conversation = by_conversation
        self._conversation: Replayed | None = None
        self._draft = MemoryDraft()
        self._source = lru_cache(maxsize=4096)(self._new_source)
        self._charges: list[tuple[int, int, Charge, EventRow]] = []
        """A heap, by the id of the event after which each was made."""
        self._reach_ms = 0
        """The longest window so far. Accounts that share a scope may each have their own."""
        self._until_tidy = 0

    def judge_all(self, page: list[StoredEvent]) -> None:
        # Tidying looks at all that is kept, so the more there is, the rarer it must be.
        if self._until_tidy <= 0:
            self._draft.forget_expired(min(row.seen_ms for row in page))
            self._until_tidy = max(_PAGES_PER_TIDY * len(page), 4 * len(self._draft.values))
        self._until_tidy -= len(page)
        for row in page:
            while self._charges and self._charges[0][0] < row.id:
                _, _, charge, self._draft.charged = heappop(self._charges)
                rules.apply(self._draft, charge)
            self._judge(row)

    def _judge(self, row: StoredEvent) -> None:
        source = self._source(*_source_columns(row))
        if self._by_conversation and source.total is not self._conversation:
            self._conversation, self._draft = source.total, MemoryDraft()
        self._draft.retention_ms = source.delay_ms + self._reach_ms
        if row.spoke_ms is not None or row.thread_spoke_ms is not None:
            self._hear_stored_people(source.check, row)

        check, verdict, streak = source.check, source.screened, 0
        if verdict is None:
            verdict = self._check(check, row)
            if verdict is not verdicts.EXEMPT:
                streak = self._lengthen_streak(check, row.written_ms)
        elif verdict is verdicts.HUMAN and check.policy.enabled:
            person = Person(check.ids, row.seen_ms, check.policy, row.written_ms, 0)
            rules.apply(self._draft, person)
            self._end_streaks(check)

        if row.reported:
            total = source.total
            total.newest_id = row.id
            total.events += 1
            total.admitted += row.cooldown_id is None
            total.would_admit += verdict.allowed and not verdict.observed
            total.would_trip += verdict.tripped
            if streak > total.longest_streak:
                total.longest_streak = streak

    def _check(self, check: Check, row: StoredEvent) -> Verdict:
        draft, ids, policy = self._draft, check.ids, check.policy
        check.clock, check.sent = row.seen_ms, row.written_ms
        outcome = rules.apply(draft, check)
        verdict = outcome.verdict if isinstance(outcome, rules.Trip) else outcome
        assert isinstance(verdict, Verdict)
        if verdict.remaining is not None:  # It was counted.
            draft.count_in_streak(ids, check.route.keys, row.written_ms)
        if row.cost and policy.ceiling:
            charge = Charge(ids, row.seen_ms, policy, None, int(row.cost))
            due = row.charged_after or row.id
            heappush(self._charges, (due, row.id, charge, draft.changes.events[-1]))
        return verdict

    def _hear_stored_people(self, check: Check, row: StoredEvent) -> None:
        """People's messages are not stored, but the first event after one says when it was."""
        draft = self._draft
        draft.now, draft.keep_until = row.seen_ms, row.seen_ms + draft.retention_ms
        if row.spoke_ms is not None:
            people.spoke_in_conversation(draft, check.ids, row.spoke_ms)
        if row.thread_spoke_ms is not None:
            # The rule counts the streak since then only if its events are kept for that long.
            draft.keep_until += max(0, row.seen_ms - row.thread_spoke_ms)
            people.spoke_in_thread(draft, check.ids, row.thread_spoke_ms)
            self._end_streaks(check)

    def _lengthen_streak(self, check: Check, written: int) -> int:
        """The rule's own count stops at `maxStreak`, and is not kept where that is off."""
        value, name = self._draft.values[check.route.keys.thread], _RUN + check.ids.receiver
        run = value.get(name) or value.setdefault(name, Entry())
        if run.newest is None or written - run.newest >= check.policy.streak_gap_seconds * 1000:
            run.count, run.newest = 0, written
        elif written > run.newest:
            run.newest = written
        run.count += 1
        return run.count

    def _end_streaks(self, check: Check) -> None:
        value = self._draft.values.get(check.route.keys.thread, {})
        for name in [name for name in value if name.startswith(_RUN)]:
            del value[name]

    def _new_source(
        self,
        channel: str,
        scope: str,
        conversation: str,
        thread: str | None,
        sender: str,
        receiver: str,
        account: str | None,
        aliases: str | None,
        addressed: int,
    ) -> _Source:
        # Every stored event was a new message, so it needs no message id to be judged as one.
        event = Event(
            channel=channel,
            scope=scope,
            conversation=conversation,
            thread=thread,
            sender=sender,
            receiver=receiver,
            author="bot",
            account=scope if account is None else account,
            aliases=json.loads(aliases) if aliases else (),
            mentioned=bool(addressed),
        )
        place = channel, scope, conversation
        policy = self._config.policy(channel, event.account, conversation, event.aliases)
        self._reach_ms = max(self._reach_ms, policy.longest_window_ms)
        delay = self._delays.get(place, USUAL_DELAY_MS)
        total = self.totals.setdefault(place, Replayed(*place))
        check = new_check(event, policy, clock=None, sent=None)
        return _Source(total, check, rules.screen(event, policy), delay)
