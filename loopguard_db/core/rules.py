"""The decision. `screen` settles what needs no state; for the rest, `ask` and then `decide`."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from msgspec import Struct

from . import people, verdicts
from .budgets import KINDS, UNLIMITED, Budget, Ceiling, Spent
from .changes import Changes, CooldownRow, EventRow
from .draft import Draft
from .events import Event, Reason, Verdict
from .keys import keys_of
from .policy import Policy
from .requests import Charge, Check, Person, Release, Request
from .state import NOTHING, Cooldown, Entry, Message, MessageName, Questions, Since, State
from .times import DAY_MS, HOUR_MS

MAX_DELIVERIES = 10
REDELIVERY_MS = 600_000
INCIDENT_MS = HOUR_MS
UNCOUNTED = -1
"""The round of an admitted event that counts in no window."""


def screen(event: Event, policy: Policy) -> Verdict | None:
    """Give the verdicts that need no state, or None where the event must go on to `decide`."""
    from_us = event.sender and event.sender == event.receiver
    author = event.author if from_us else policy.author(event.author, event.sender)
    if author == "human":
        return verdicts.HUMAN
    if author == "self" or from_us:
        return verdicts.OWN_MESSAGE
    if policy.allow_bots is False:
        return verdicts.BOTS_NOT_ALLOWED
    if policy.allow_bots == "mentions" and not _addresses_us(event):
        return verdicts.NOT_MENTIONED
    if not policy.enabled:
        return verdicts.DISABLED
    if not (event.scope and event.conversation and event.sender and event.receiver):
        return verdicts.UNIDENTIFIED
    return None


def _addresses_us(event: Event) -> int:
    """1 or 0, as it is stored."""
    return 1 if event.mentioned or event.direct else 0


class Trip(NamedTuple):
    """The outcome of a check that started a cooldown."""

    verdict: Verdict
    key: int
    """Names the cooldown's row, which has no id until it is stored."""
    id: int | None = None


Outcome = Verdict | Trip | bool | None
"""A check gives a verdict or a trip, a charge whether it found its event, and the rest None."""


class Decision(Struct):
    outcomes: list[Outcome]
    groups: list[int]
    """For each request, the group whose changes must be stored for its outcome to stand."""
    changes: Changes
    unanswered: set[Since]
    """If there are any, nothing else here stands. Ask these too, and decide again."""


def ask(requests: Sequence[Request]) -> Questions:
    """What `decide` needs to know about these requests."""
    clocks = [request.clock for request in requests if request.clock is not None]
    questions = Questions(min(clocks, default=None), max(clocks, default=None))
    for request in requests:
        if isinstance(request, Check):
            route = request.route
            questions.states.update(route.states)
            questions.holds.update(route.holds)
            if request.message:
                questions.messages.add(request.message)
            for budget in route.budgets:
                budget.ask(questions, request.policy, request.clock, request.sent)
            continue
        ids, keys = request.ids, keys_of(request.ids)
        questions.states.update((keys.conversation, keys.thread))
        if isinstance(request, Charge | Release):
            questions.states.add(Ceiling(ids, keys).row)
        if isinstance(request, Charge):
            names = questions.messages if request.message_id else questions.newest
            names.add(MessageName(keys.pair, ids.sender, request.message_id))
    return questions


def decide(requests: Sequence[Request], state: State, retention_ms: int) -> Decision:
    """Decide the requests in order, just as if each had a transaction to itself.

    It changes nothing that it is given, so it can be run again after a lost race.
    """
    draft, groups = Draft(state, retention_ms), _groups(requests)
    outcomes: list[Outcome] = []
    for request, group in zip(requests, groups, strict=True):
        draft.group = group
        outcomes.append(apply(draft, request))
    return Decision(outcomes, groups, draft.finish(), draft.unanswered)


def apply(draft: Draft, request: Request) -> Outcome:
    """Decide one request, and leave the draft as the next one must find it."""
    draft.clock = clock = request.clock
    draft.now = draft.keep_until = draft.state.now if clock is None else clock
    if isinstance(request, (Check, Person, Charge)):
        draft.keep_until += max(draft.retention_ms, request.policy.longest_window_ms)
    if isinstance(request, Check):
        outcome = _check(draft, request)
        return _observed(outcome) if request.policy.observe_only else outcome
    if isinstance(request, Charge):
        return _charge(draft, request)
    if isinstance(request, Person):
        people.hear(draft, request)
    elif isinstance(request, Release):
        _release(draft, request)
    else:
        draft.edit(keys_of(request.ids).conversation)
    return None


def _groups(requests: Sequence[Request]) -> list[int]:
    """Number the requests so that those which may bear on each other are stored together.

    That is those of one conversation or, since a ceiling spans conversations, of one channel.
    """
    wide = any(map(_spans_conversations, requests))
    numbers: dict[tuple[str, str], int] = {}
    return [
        numbers.setdefault((r.ids.channel, "" if wide else r.ids.conversation), len(numbers))
        for r in requests
    ]


def _spans_conversations(request: Request) -> bool:
    if isinstance(request, (Check, Charge)):
        return bool(request.policy.ceiling)
    return isinstance(request, Release)


class _Running(NamedTuple):
    """A cooldown or a hold that binds a message."""

    reason: Reason
    key: int
    ends: int


def _check(draft: Draft, check: Check) -> Verdict | Trip:
    policy, budgets = check.policy, check.route.budgets
    running = _running(draft, check)

    if check.message and (first := draft.message(check.message)):
        if running:
            return verdicts.suppressed(running.reason, running.ends, True)
        return _repeat(draft, check, first)

    row = _add_event(draft, check)
    written = row.written_ms
    for budget in budgets:
        budget.hear(draft, policy, written)
    if running:
        _drop(draft, row, running.key)
        return verdicts.suppressed(running.reason, running.ends)

    least = UNLIMITED
    for budget in budgets:
        room = budget.room(draft, policy, written)
        if isinstance(room, Spent):
            trip = _trip(draft, check, budget, room)
            _drop(draft, row, trip.key)
            return trip
        if room < least:
            least = room

    row.deliveries = 1
    if not budgets:
        row.exempt, row.round = 1, UNCOUNTED
        return verdicts.EXEMPT
    for budget in budgets:
        budget.count(draft, row)
    return verdicts.admitted(least - 1)


def _observed(outcome: Verdict | Trip) -> Verdict | Trip:
    if isinstance(outcome, Trip):
        return outcome._replace(verdict=verdicts.observed(outcome.verdict))
    return verdicts.observed(outcome)


def _running(draft: Draft, check: Check) -> _Running | None:
    """Of the suppressions that bind this message now, the one that ends last."""
    last, ends = None, draft.now
    if holds := draft.state.holds:
        for key in check.route.holds:
            for hold in holds.get(key, ()):
                if hold.ends_ms > ends and hold.covers(check.ids, check.event.aliases):
                    last, ends = _Running(Reason.HELD, hold.key, hold.ends_ms), hold.ends_ms
        if last and check.policy.observe_only:  # A cooldown would let it pass.
            return last
    for budget in check.route.budgets:
        cooldown = budget.entry(draft).cooldown
        if cooldown and cooldown.ends > ends:
            last, ends = _Running(budget.reason, cooldown.key, cooldown.ends), cooldown.ends
    return last


def _repeat(draft: Draft, check: Check, first: Message | EventRow) -> Verdict:
    """Platforms retry, and a streaming bot may mention us only in an edit. Both pass, uncounted."""
    addressed = _addresses_us(check.event)
    wanted = not check.event.edit or (addressed and not first.addressed)
    timely = draft.now - first.seen_ms <= REDELIVERY_MS
    if not (wanted and timely and 0 < first.deliveries < MAX_DELIVERIES):
        return verdicts.REPEAT
    draft.edit(check.route.keys.conversation)
    draft.update_event(first, deliveries=1, addressed=addressed)
    reason = Reason.WITHIN_BUDGET if check.route.budgets else Reason.EXEMPT
    return Verdict(allowed=True, reason=reason, duplicate=True)


def _add_event(draft: Draft, check: Check) -> EventRow:
    """Store a new message, so far as neither admitted nor dropped."""
    ids, event, now, keys = check.ids, check.event, draft.now, check.route.keys
    # Every stored event writes its conversation's row, so that no two can race unnoticed.
    keep_until = draft.keep_until + check.policy.streak_gap_seconds * 1000
    conversation = thread = draft.edit(keys.conversation, keep_until)
    row = EventRow(
        draft.group,
        pair_key=keys.pair,
        seen_ms=now,
        written_ms=now if check.sent is None or check.sent > now else check.sent,
        expires_ms=draft.keep_until,
        deliveries=0,
        addressed=_addresses_us(event),
        channel=ids.channel,
        scope=ids.scope,
        conversation=ids.conversation,
        sender=ids.sender,
        receiver=ids.receiver,
        message_id=event.message_id,
    )
    if ids.thread:
        row.thread = ids.thread
        thread = draft.edit(keys.thread, keep_until)
    if event.account != ids.scope:
        row.account = event.account
    if event.aliases:
        row.aliases = json.dumps(event.aliases)
    people.log_on_event(conversation, thread, row)
    draft.add_event(row, check.message)
    return row


def _drop(draft: Draft, row: EventRow, key: int) -> None:
    row.cooldown_key = key
    draft.count_drop(key)


def _trip(draft: Draft, check: Check, budget: Budget, spent: Spent) -> Trip:
    now, ends = draft.now, draft.now + spent.cooldown_ms
    key = draft.new_cooldown_key(budget.row)
    row = CooldownRow(
        draft.group,
        key,
        dropped=0,
        reason=budget.reason.value,
        started_ms=now,
        ends_ms=ends,
        max_events_per_window=spent.max_events,
        window_seconds=spent.window_seconds,
        observed=int(check.policy.observe_only),
        channel=check.ids.channel,
        scope=check.ids.scope,
    )
    budget.cover(row)
    draft.add_cooldown(row)
    # A day more, since a streak's next cooldown depends on this one for so long.
    value = draft.edit(budget.row, ends + DAY_MS)
    draft.edit(check.route.keys.conversation, ends + DAY_MS)
    for name in [name for name, other in value.items() if other.expires <= now]:
        del value[name]
    budget.trip(draft, Cooldown(key=key, started=now, ends=ends))

    new_incident = True
    if budget.reason is not Reason.CEILING:
        incident = draft.edit(check.route.keys.incident, now + INCIDENT_MS)
        last = incident.get("trip", NOTHING).at
        new_incident = last is None or abs(now - last) >= INCIDENT_MS
        incident["trip"] = Entry(at=now)
    verdict = verdicts.suppressed(budget.reason, ends)
    return Trip(replace(verdict, tripped=True, new_incident=new_incident), key)


def _charge(draft: Draft, charge: Charge) -> bool:
    ids, keys = charge.ids, keys_of(charge.ids)
    row = draft.message(MessageName(keys.pair, ids.sender, charge.message_id))
    if row is None or not row.deliveries:
        return False
    draft.update_event(row, cost=charge.millionths)
    if charge.policy.ceiling and not row.exempt:
        Ceiling(ids, keys).charge(draft, row.seen_ms, charge.millionths)
    return True


def _release(draft: Draft, release: Release) -> None:
    draft.end_cooldown(release.key, draft.now, release.by, release.note)
    if kind := KINDS.get(release.reason):
        budget = kind(release.ids, keys_of(release.ids))
        cooldown = budget.entry(draft).cooldown
        if cooldown and cooldown.key == release.key:
            budget.release(draft)
