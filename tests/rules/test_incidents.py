"""`new_incident`: one alert, however many budgets trip in a conversation."""

import pytest

from tests.support.traffic import settings, trip


async def test_only_a_conversations_first_trip_is_one_in_any_scope_or_thread(open_guard):
    guard = await open_guard(settings(maxStreak=3))
    places = [{}, {"scope": "b"}, {"thread": "1"}, {"conversation": "b"}, {"channel": "slack"}]
    verdicts = [await trip(guard, 3, **place) for place in places]
    assert [verdict.new_incident for verdict in verdicts] == [True, False, False, True, True]


@pytest.mark.parametrize(("quiet", "expected"), [(3599.999, False), (3600, True)])
async def test_the_next_comes_after_an_hour_with_no_trip_at_all(guard, clock, quiet, expected):
    await trip(guard)
    clock.advance(3000)
    assert not (await trip(guard)).new_incident
    clock.advance(quiet)
    assert (await trip(guard)).new_incident == expected


async def test_a_ceilings_trip_is_always_one_and_belongs_to_no_conversation(guard, open_guard):
    capped = await open_guard(settings(ceiling=[{"maxEventsPerWindow": 3, "windowSeconds": 9}]))
    verdicts = [
        await trip(capped, 3, scope="a"),
        await trip(guard),
        await trip(capped, 3, scope="b"),
    ]
    assert all(verdict.new_incident for verdict in verdicts)
