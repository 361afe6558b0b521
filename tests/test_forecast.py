"""The figure that `explain` gives for a day, against the real rule."""

import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

from loopguard_db import Policy
from loopguard_db.core import rules
from loopguard_db.core.draft import Draft
from loopguard_db.core.forecast import admitted_in_a_day, most_in_a_day
from loopguard_db.core.policy import Limit
from loopguard_db.core.requests import new_check
from loopguard_db.core.state import State
from loopguard_db.core.times import DAY_MS, to_ms
from tests.support.traffic import START, bot


def by_the_rule(policy, pace):
    """Put the loop through the rule, one message at a time."""
    event, start = bot(), to_ms(START)
    draft, now, admitted = Draft(State(start), 7 * DAY_MS), start, 0
    while now < start + DAY_MS:
        outcome = rules.apply(draft, new_check(event, policy, now, None))
        if isinstance(outcome, rules.Trip):
            now = to_ms(outcome.verdict.until)
        else:
            assert outcome.allowed
            now, admitted = now + pace, admitted + 1
    return admitted


def limits(most):
    limit = st.builds(Limit, st.integers(1, 60), st.sampled_from([1800, 7000, 21600, 86400]))
    return st.lists(limit, max_size=most).map(tuple)


def policies(other_limits):
    return st.builds(
        Policy,
        max_events_per_window=st.integers(1, 12),
        window_seconds=st.sampled_from([900, 3600, 86400]),
        cooldown_seconds=st.sampled_from([500, 1000, 4000]),
        max_streak=st.sampled_from([False, 1, 5, 12, 30]),
        streak_gap_seconds=st.sampled_from([240, 600, 900, 3000]),
        unattended=limits(other_limits),
        ceiling=limits(other_limits),
    )


@examples(max_examples=150)
@given(policies(2), st.sampled_from([0, 1, 20_000, 75_000, 239_999, 240_000, 300_000, 900_000]))
def test_the_forecast_for_a_pace_is_what_the_rule_admits(policy, pace):
    assert admitted_in_a_day(policy, pace) == by_the_rule(policy, pace)


@examples(max_examples=100)
@given(policies(0))
def test_no_steady_pace_gets_more_past_the_pair_budget_and_the_streak(policy):
    paces = [int(100 * 1.15**n) for n in range(80)]
    assert max(admitted_in_a_day(policy, pace) for pace in paces) <= most_in_a_day(policy)


@pytest.mark.parametrize(
    ("changes", "worst_pace", "most"),
    [
        ({}, 0, 500),
        ({"max_events_per_window": 100, "window_seconds": 86400}, 0, 2500),
        # Just too slow for the pair budget.
        ({"max_streak": False, "max_events_per_window": 2, "cooldown_seconds": 600}, 30_000, 2880),
        # Each turn is a gap.
        ({"streak_gap_seconds": 60}, 0, 28_800),
        ({"max_streak": 10}, 240_000, 360),
        # Each cooldown is a gap, so there is never a streak.
        ({"cooldown_seconds": 300}, 0, 5760),
        # No cooldown is a gap, so the loop passes for a feed.
        ({"streak_gap_seconds": 900, "max_streak": 2, "max_events_per_window": 1}, 60_000, 960),
        ({"unattended": (Limit(50, 3600), Limit(120, 86400))}, 0, 120),
        # Just too slow for the ceiling.
        (
            {"max_streak": False, "max_events_per_window": 2, "ceiling": (Limit(9, 600),)},
            66_667,
            1296,
        ),
        # The pair budget's cooldowns make it just too slow for the ceiling.
        (
            {
                "max_streak": False,
                "max_events_per_window": 2,
                "window_seconds": 3600,
                "cooldown_seconds": 60,
                "ceiling": (Limit(50, 3600),),
            },
            42_000,
            1200,
        ),
    ],
)
def test_the_figure_is_reached_at_the_worst_pace(changes, worst_pace, most):
    policy = Policy(**changes)
    assert most_in_a_day(policy) == by_the_rule(policy, worst_pace) == most


def test_a_budget_far_too_large_to_play_out_still_gets_its_figure():
    policy = Policy(max_events_per_window=10**9, max_streak=False)
    assert most_in_a_day(policy) == 1440 * 10**9
