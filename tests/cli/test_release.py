import pytest

from tests.support.traffic import bot, settings, together, trip

CEILING = settings(ceiling=[{"maxEventsPerWindow": 30, "windowSeconds": 3600}])


@pytest.fixture
async def storm(open_guard):
    """A guard under suppressions of each width, with the ids 1 to 6."""
    guard = await open_guard(CEILING, clock=None)
    await trip(guard)
    await together(guard, [bot(conversation=n) for n in range(11)])  # Trips the ceiling.
    await guard.hold("discord", "channel:room")
    await guard.hold("*", "*", bot="otter")
    await guard.hold("discord", "*", scope="Default")
    await guard.hold("*", "*")
    assert [s.reason for s in await guard.status()][-2:] == ["ceiling", "pair_budget"]
    return guard


async def running(guard):
    return {s.id for s in await guard.status()}


@pytest.mark.parametrize(
    ("filters", "ended"),
    [
        ("", {1, 2, 3, 4, 5, 6}),
        ("--channel Discord", {1, 2, 3, 5}),
        ("--conversation room", {1, 3}),
        ("--conversation *", {4, 5, 6}),
        ("--scope default", {1, 2, 5}),
        ("--bot otter", {1, 4}),
        ("--channel discord --scope default --bot heron", {1, 2}),
        ("--since 1h --bot otter", {1, 4}),
        ("--since 2999-01-01", set()),
        ("--channel slack", set()),
    ],
)
async def test_release_all_ends_nothing_wider_than_its_filters(
    cli, database, storm, filters, ended
):
    said = cli("release", "--all", *filters.split(), database=database).stdout
    assert await running(storm) == {1, 2, 3, 4, 5, 6} - ended
    assert said.count("Released ") == len(ended)
    assert ("Nothing was released." in said) == (not ended)
    assert ("Still running: 6 (held): all bots in every channel." in said) == (6 not in ended)


async def test_releasing_a_ceiling_restarts_it(cli, database, open_guard):
    guard = await open_guard(CEILING, clock=None)
    await together(guard, [bot(conversation=n) for n in range(31)])
    filters = "--channel=discord", "--scope=default", "--bot=heron"
    said = cli("release", "--all", *filters, database=database).stdout
    assert said == "Released 1 (ceiling): all bots to heron in all of discord, scope default.\n"
    assert all(v.allowed for v in await together(guard, [bot(conversation=n) for n in range(30)]))


async def test_several_ids_are_released_together_or_not_at_all(cli, database, storm):
    assert "no suppression 9" in cli("release", 1, 9, database=database, fails=True).stderr
    assert len(await running(storm)) == 6
    said = cli("release", 1, 3, 3, database=database).stdout
    assert await running(storm) == {2, 4, 5, 6}
    assert (said.count("Released "), said.count("Still running")) == (2, 4)


async def test_release_all_survives_a_cooldown_that_runs_out_meanwhile(open_guard, clock):
    await trip(await open_guard())

    def racing():
        now = clock()
        clock.advance(61)
        return now

    guard = await open_guard(clock=racing)
    assert [s.id for s in await guard.release_all()] == [1]
    assert await guard.release_all() == []


@pytest.mark.parametrize("args", ["", "1 --all", "1 --bot otter", "--bot otter"])
def test_release_takes_either_ids_or_all(cli, args):
    assert "--all" in cli("release", *args.split(), fails=True).stderr
