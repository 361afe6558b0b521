"""One batch's way through the store: load, decide, commit."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ..core import rules
from ..core.changes import Changes
from ..core.requests import Request
from ..core.rules import Decision, Outcome, Trip
from ..core.state import State
from ..store.connection import Commit, Connection
from .waiters import Pending


@dataclass(slots=True)
class Result:
    stored: list[tuple[Pending, Outcome]] = field(default_factory=list)
    lost: list[tuple[Pending, float]] = field(default_factory=list)
    """Those that lost a race, each with the seconds until it should be tried again."""


def run(
    connection: Connection,
    batch: list[Pending],
    retention_ms: int,
    seconds_left: Callable[[list[Pending]], float],
) -> Result:
    """Decide the requests and store the changes. Raises `StoreUnavailable`."""
    questions = rules.ask(_requests(batch))
    decision = Decision([], [], Changes(), set())

    def decide(state: State) -> Commit:
        nonlocal batch, decision
        # A caller who gave up while the state was loading must spend no budget.
        batch = [pending for pending in batch if pending.wanted()]
        decision = rules.decide(_requests(batch), state, retention_ms)
        if decision.unanswered or not batch:
            return Commit(Changes(), 0)
        losses = {
            group: p.losses for p, group in zip(batch, decision.groups, strict=True) if p.losses
        }
        return Commit(
            decision.changes, seconds_left(batch), losses, max(losses.values(), default=0)
        )

    committed = connection.transact(questions, decide)
    while decision.unanswered:
        questions.since |= decision.unanswered
        committed = connection.transact(questions, decide)

    result = Result()
    for pending, group, outcome in zip(batch, decision.groups, decision.outcomes, strict=True):
        if committed.all_lost:
            result.lost.append((pending, 0))
        elif group in committed.lost:
            pending.losses += 1
            result.lost.append((pending, committed.lost[group]))
        elif isinstance(outcome, Trip):
            result.stored.append(
                (pending, outcome._replace(id=committed.cooldown_ids[outcome.key]))
            )
        else:
            result.stored.append((pending, outcome))
    return result


def _requests(batch: list[Pending]) -> list[Request]:
    return [pending.request for pending in batch]
