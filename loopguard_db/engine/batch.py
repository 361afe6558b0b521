"""One batch's way through the store: load, decide, commit."""

from collections.abc import Callable

from msgspec import Struct

from ..core import rules
from ..core.changes import Changes
from ..core.rules import Decision, Outcome, Trip
from ..core.state import State
from ..store.connection import Commit, Connection
from .waiters import Pending


class Result(Struct):
    stored: list[tuple[Pending, Outcome]] = []
    lost: list[tuple[Pending, float]] = []
    """Those that lost a race, each with the seconds until it should be tried again."""


class Batch:
    """Requests that share a commit. `seconds_until` says how far off a deadline is."""

    def __init__(
        self, pending: list[Pending], retention_ms: int, seconds_until: Callable[[float], float]
    ) -> None:
        self._pending = pending
        self._retention_ms = retention_ms
        self._seconds_until = seconds_until
        self._decision = Decision([], [], Changes(), set())

    def run(self, connection: Connection) -> Result:
        """Decide the requests and store the changes. Raises `StoreUnavailable`."""
        questions = rules.ask([pending.request for pending in self._pending])
        committed = connection.transact(questions, self._decide)
        while self._decision.unanswered:
            questions.since |= self._decision.unanswered
            committed = connection.transact(questions, self._decide)
        if committed.all_lost:
            return Result(lost=[(pending, 0) for pending in self._pending])

        result, groups, outcomes = Result(), self._decision.groups, self._decision.outcomes
        for pending, group, outcome in zip(self._pending, groups, outcomes, strict=True):
            if group in committed.lost:
                pending.losses += 1
                result.lost.append((pending, committed.lost[group]))
                continue
            if isinstance(outcome, Trip):
                outcome = outcome._replace(id=committed.cooldown_ids[outcome.key])
            result.stored.append((pending, outcome))
        return result

    def _decide(self, state: State) -> Commit:
        # A caller who gave up while the state was loading must spend no budget.
        self._pending = wanted = [
            p for p in self._pending if not (p.answered or (p.waiter and p.waiter.cancelled()))
        ]
        requests = [pending.request for pending in wanted]
        self._decision = decision = rules.decide(requests, state, self._retention_ms)
        if decision.unanswered or not wanted:
            return Commit(Changes(), 0)
        losses = {g: p.losses for p, g in zip(wanted, decision.groups, strict=True) if p.losses}
        return Commit(decision.changes, self._seconds_until(wanted[-1].deadline), losses)
