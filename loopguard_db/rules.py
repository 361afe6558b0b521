"""The decision. Nothing here does I/O, knows SQL or reads a clock."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from .budgets import Budget, Cooldown, Place
from .core.events import Event, Reason, Verdict
from .core.policy import Limit, Policy
from .core.times import from_optional_ms

MAX_DELIVERIES = 10

HUMAN = Verdict(allowed=True, reason=Reason.HUMAN)
DISABLED = Verdict(allowed=True, reason=Reason.DISABLED)
UNIDENTIFIED = Verdict(allowed=True, reason=Reason.UNIDENTIFIED)
EXEMPT = Verdict(allowed=True, reason=Reason.EXEMPT)
OWN_MESSAGE = Verdict(allowed=False, reason=Reason.OWN_MESSAGE)
BOTS_NOT_ALLOWED = Verdict(allowed=False, reason=Reason.BOTS_NOT_ALLOWED)
NOT_MENTIONED = Verdict(allowed=False, reason=Reason.NOT_MENTIONED)
REPEAT = Verdict(allowed=False, reason=Reason.REPEAT, duplicate=True)


def screen(event: Event, policy: Policy) -> Verdict | None:
    """Give the verdicts that need no state, or None where the event must go on to `decide`."""
    if event.author == "human":
        return HUMAN
    if event.author == "self" or (event.sender and event.sender == event.receiver):
        return OWN_MESSAGE
    if policy.allow_bots is False:
        return BOTS_NOT_ALLOWED
    if policy.allow_bots == "mentions" and not (event.mentioned or event.direct):
        return NOT_MENTIONED
    if not policy.enabled:
        return DISABLED
    if not (event.scope and event.conversation and event.sender and event.receiver):
        return UNIDENTIFIED
    return None


@dataclass(slots=True, eq=False)
class Case:
    """An event and the state that bears on it. Cases in one batch share their budgets."""

    event: Event
    policy: Policy
    now: int
    written: int
    """Its time in the pair's window: `sent_at`, or `now` where that is missing or later."""
    pair: Budget
    deliveries: int | None
    """How often this message was allowed before; None if it was never judged."""
    receiver: Budget | None
    """None where `unattended` is off."""
    numbered: Sequence[int]
    """The store's count for the pair's window, then for each unattended one, longest first."""
    holds: Sequence[Cooldown]


@dataclass(slots=True)
class Decision:
    """A verdict, and what the event's row must say: what dropped it, or where it is counted."""

    verdict: Verdict
    dropped_by: Cooldown | None = None
    in_pair: Place | None = None
    in_receiver: Place | None = None


def decide(case: Case) -> Decision:
    """Judge a screened event, and leave its budgets as the next event must find them."""
    policy, pair, receiver, now = case.policy, case.pair, case.receiver, case.now
    exempt = case.event.sender in policy.exempt_senders
    running = _running(case, exempt)

    if case.deliveries is not None:
        if running:
            return Decision(_suppressed(running.reason, running.ends_ms, duplicate=True))
        if case.event.edit or not 0 < case.deliveries < MAX_DELIVERIES:
            return Decision(REPEAT)
        reason = Reason.EXEMPT if exempt else Reason.WITHIN_BUDGET
        return Decision(Verdict(allowed=True, reason=reason, duplicate=True))
    if running:
        return Decision(_suppressed(running.reason, running.ends_ms), dropped_by=running)
    if exempt:
        return Decision(EXEMPT)

    used = pair.count(case.written, policy.window_seconds, case.numbered[0])
    room = policy.max_events_per_window - used
    if room <= 0:
        pair.restart()
        limit = Limit(policy.max_events_per_window, policy.window_seconds)
        return _trip(pair, Reason.PAIR_BUDGET, limit, now + policy.cooldown_seconds * 1000)
    if receiver is None:
        return Decision(_admitted(room - 1), None, pair.add(case.written))

    for n, limit in enumerate(policy.unattended_by_length, 1):
        seconds = limit.window_seconds
        left = limit.max_events_per_window - receiver.count(now, seconds, case.numbered[n])
        if left <= 0:
            return _trip(receiver, Reason.UNATTENDED_BUDGET, limit, now + seconds * 1000)
        if left < room:
            room = left
    return Decision(_admitted(room - 1), None, pair.add(case.written), receiver.add(now))


def _running(case: Case, exempt: bool) -> Cooldown | None:
    """Of the suppressions that bind this event now, the one that ends last."""
    cooldowns = () if exempt else (case.pair.cooldown, case.receiver and case.receiver.cooldown)
    last, ends = None, case.now
    for cooldown in (*case.holds, *cooldowns):
        if cooldown and cooldown.ends_ms > ends:
            last, ends = cooldown, cooldown.ends_ms
    return last


def _trip(budget: Budget, reason: Reason, limit: Limit, ends_ms: int) -> Decision:
    budget.cooldown = cooldown = Cooldown(reason, ends_ms, limit=limit, round=budget.round)
    return Decision(_suppressed(reason, ends_ms, tripped=True), dropped_by=cooldown)


# Verdicts are frozen, and most are alike, so they are shared.
@lru_cache(maxsize=1024)
def _suppressed(
    reason: Reason, ends_ms: int, *, tripped: bool = False, duplicate: bool = False
) -> Verdict:
    return Verdict(
        allowed=False,
        suppressed=True,
        reason=reason,
        until=from_optional_ms(ends_ms),
        tripped=tripped,
        duplicate=duplicate,
    )


@lru_cache(maxsize=1024)
def _admitted(remaining: int) -> Verdict:
    return Verdict(allowed=True, reason=Reason.WITHIN_BUDGET, remaining=remaining)
