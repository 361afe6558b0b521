"""The requests that wait for a batch, and which of them go into the next one.

Nothing here is safe across threads: the worker's lock guards it.
"""

import time
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Sequence

from ..core.requests import Charge, Check, Person, Request
from .waiters import Pending

MAX_BATCH = 1024
MAX_WAITING = 50_000
MAX_PEOPLE = 10_000
_MOST_PASSED_OVER = 2 * MAX_BATCH

Subject = tuple[str | None, ...]
"""Something that requests share, and so must reach in order: a conversation or a ceiling."""


def batch_size(timeout: float) -> int:
    """A batch must take a small part of the timeout, or under overload each would overrun it."""
    return min(max(int(512 * timeout), 64), MAX_BATCH)


class Queue:
    """First in, first out, except that nobody waits behind a request that has lost a race.

    People's messages wait apart, since a flood of them must not hold up a check. Only the newest
    in each thread is kept. They go in front of the next request in their conversation, or into a
    batch that has room to spare.
    """

    def __init__(self, timeout: float) -> None:
        self._batch_size = batch_size(timeout)
        self.waiting: deque[Pending] = deque()
        self._people: OrderedDict[Subject, dict[str, Person]] = OrderedDict()
        self._people_count = 0
        self._turns: dict[Subject, float] = {}

    @property
    def has_people(self) -> bool:
        return bool(self._people)

    def add(self, pending: Pending) -> None:
        if self._people and (conversation := pending.request.ids[:3]) in self._people:
            self.waiting += self._pop_people(conversation)
        self.waiting.append(pending)

    def add_person(self, person: Person) -> None:
        threads = self._people.setdefault(person.ids[:3], {})
        if other := threads.get(person.ids.thread):
            now, moment = time.time_ns() // 1_000_000, time.monotonic()
            if other.spoke(now, moment) > person.spoke(now, moment):
                return
        else:
            self._people_count += 1
        threads[person.ids.thread] = person
        if self._people_count > MAX_PEOPLE:
            # Losing one errs on the safe side: its budgets are not restarted.
            self._pop_people(next(iter(self._people)))

    def retry(self, losers: Sequence[tuple[Pending, float]]) -> None:
        """Put requests back in front, each to go in so many seconds."""
        now = time.monotonic()
        for pending, seconds in reversed(losers):
            self.waiting.appendleft(pending)
            self._turns.update(dict.fromkeys(_subjects(pending.request), now + seconds))

    def keep_people(self, failed: Iterable[Pending]) -> None:
        """Keep the people's messages of a failed batch, still ahead of the checks after them."""
        if people := [p.request for p in failed if isinstance(p.request, Person)]:
            checked = {pending.request.ids[:3] for pending in self.waiting}
            for person in reversed(people):
                if person.ids[:3] in checked:
                    self.waiting.appendleft(Pending(person))
                else:
                    self.add_person(person)

    def next_turn(self) -> float | None:
        """The seconds until a request that lost a race may go again, if there is one."""
        return max(0, min(self._turns.values()) - time.monotonic()) if self._turns else None

    def take(self, *, with_people: bool) -> list[Pending]:
        if self._turns:
            now = time.monotonic()
            self._turns = {subject: at for subject, at in self._turns.items() if at > now}
        blocked = set(self._turns)
        batch: list[Pending] = []
        passed_over: list[Pending] = []
        size = self._batch_size
        while self.waiting and len(batch) < size and len(passed_over) < _MOST_PASSED_OVER:
            pending = self.waiting.popleft()
            if blocked and not blocked.isdisjoint(_subjects(pending.request)):
                blocked.update(_subjects(pending.request))
                passed_over.append(pending)
            elif not pending.answered:
                batch.append(pending)
        if with_people and self._people and not self.waiting:
            for conversation in list(self._idle_people(blocked, size - len(batch))):
                batch += self._pop_people(conversation)
        self.waiting.extendleft(reversed(passed_over))
        return batch

    def _idle_people(self, blocked: set[Subject], room: int) -> Iterator[Subject]:
        for conversation, threads in self._people.items():
            if room <= 0:
                return
            if conversation not in blocked:
                room -= len(threads)
                yield conversation

    def _pop_people(self, conversation: Subject) -> list[Pending]:
        people = self._people.pop(conversation).values()
        self._people_count -= len(people)
        return [Pending(person) for person in people]


def _subjects(request: Request) -> list[Subject]:
    ids = request.ids
    if isinstance(request, Check | Charge) and request.policy.ceiling:
        return [ids[:3], (ids.channel, ids.scope, None, ids.receiver)]
    return [ids[:3]]
