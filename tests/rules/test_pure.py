"""The rule itself, with no database."""

from copy import deepcopy
from decimal import Decimal

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import asdict

from loopguard_db import Policy, Reason
from loopguard_db.core.keys import Ids
from loopguard_db.core.policy import CostLimit, Limit
from loopguard_db.core.requests import Charge, Person, Release, new_check
from loopguard_db.core.rules import Trip, ask, decide
from loopguard_db.core.state import CountTimes, EventTimes, Message, MessageName, State, Stored
from loopguard_db.core.windows import fullest
from tests.support.traffic import bot

POLICY = Policy(
    max_events_per_window=4,
    max_streak=3,
    unattended=(Limit(6, 60),),
    ceiling=(Limit(9, 60), CostLimit(Decimal(5), 60)),
)
RETENTION = 3_600_000


@settings(max_examples=500)
@given(st.lists(st.integers(0, 40)).map(sorted), st.integers(0, 40), st.integers(1, 15))
def test_the_fullest_window_is_the_one_that_brute_force_finds(times, at, window):
    starts = range(at - window + 1, at + 1)
    expected = max(sum(start <= time < start + window for time in times) for start in starts)
    assert fullest(times, at, window) == expected


@st.composite
def requests(draw):
    event = bot(
        draw(st.sampled_from([None, None, "1", "2"])),
        sender=draw(st.sampled_from(["otter", "otter", "mink"])),
        thread=draw(st.sampled_from([None, None, "1"])),
        mentioned=draw(st.booleans()),
    )
    ids, sent = Ids.of(event), draw(st.sampled_from([None, 500]))
    check = new_check(event, POLICY, None, sent)
    others = (
        Person(ids, None, POLICY, sent, 0.0),
        Charge(ids, None, POLICY, event.message_id, 10**6),
    )
    return draw(st.sampled_from([check, check, check, check, *others]))


def found(kind, row, **more):
    columns = asdict(row) | more
    return kind(**{name: columns[name] for name in kind.__struct_fields__})


def stored(changes, now):
    """The state that a store would give once it had taken these changes."""
    state = State(now)
    for row in changes.states:
        state.states[row.key] = found(Stored, row)
    for id_, row in enumerate(changes.events):
        names = [row.message_id] if row.message_id else []
        if row.deliveries:
            names.append(None)
            pair = state.event_times.setdefault(row.pair_key, EventTimes(row.pair_key, [], []))
            pair.times.append(row.written_ms)
            pair.rounds.append(row.round)
        for name in names:
            state.messages[MessageName(row.pair_key, row.sender, name)] = found(
                Message, row, id=id_
            )
    for row in changes.counts:
        counted = state.count_times.setdefault(row.key, CountTimes(row.key, [], []))
        counted.times.append(row.at_ms)
        counted.events.append(row.events)
    return state


@given(st.lists(requests(), min_size=5), st.lists(requests(), min_size=10))
def test_deciding_changes_nothing_that_it_is_given_and_gives_the_same_again(earlier, batch):
    before = decide(earlier, State(1000), RETENTION)
    state = stored(before.changes, now=2000)
    for request, outcome in zip(earlier, before.outcomes, strict=True):
        if isinstance(outcome, Trip):
            release = Release(request.ids, None, outcome.key, outcome.verdict.reason, "me", None)
            batch = [*batch, release, request]
    given_ = repr(batch), deepcopy(state)

    first = decide(batch, state, RETENTION)
    assert (repr(batch), state) == given_
    assert decide(batch, state, RETENTION) == first


def test_each_request_of_a_batch_sees_what_those_before_it_did():
    check = new_check(bot(), POLICY, None, None)
    speaks = Person(check.ids, None, POLICY, None, 0.0)
    *admitted, tripped, dropped, _, after = decide(
        [check] * 5 + [speaks, check], State(1000), RETENTION
    ).outcomes
    assert [verdict.remaining for verdict in admitted] == [2, 1, 0]
    assert (tripped.verdict.reason, dropped.reason) == (Reason.STREAK, Reason.STREAK)
    assert after.allowed


def test_every_row_that_is_written_was_asked_for():
    """Or its version would be unknown, and the commit would lose every time."""
    check = new_check(bot(thread="1"), POLICY, None, None)
    written = {row.key for row in decide([check] * 4, State(1000), RETENTION).changes.states}
    assert written == ask([check]).states
