"""Holds as they are typed in a hurry, through the library and the command."""

from datetime import UTC, datetime, timedelta

import pytest

from loopguard_db import ConfigError
from tests.support.traffic import Clock, bot, person, settings, together

TRAFFIC = {
    "discord": bot(conversation="1200"),
    "thread": bot(conversation="1277", aliases=["1200"]),
    "work": bot(conversation="1300", scope="work", sender="mink"),
    "slack": bot(channel="slack", conversation="C09AB", thread="171.22", sender="B09OTTER"),
    "matrix": bot(channel="matrix", conversation="!aB:example.org", aliases=["#ops:example.org"]),
}
ON_DISCORD = {"discord", "thread", "work"}
IN_1200 = {"discord", "thread"}

TYPED = [
    ({"channel": "Discord", "conversation": "1200"}, IN_1200),
    ({"channel": " discord ", "conversation": " 1200"}, IN_1200),
    ({"channel": "discord", "conversation": "channel:1200"}, IN_1200),
    ({"channel": "discord", "conversation": "1200", "scope": "Default"}, IN_1200),
    ({"channel": "discord", "conversation": "1200", "scope": "*", "bot": "*"}, IN_1200),
    ({"channel": "discord", "conversation": "1277"}, {"thread"}),
    ({"channel": "discord", "conversation": "*"}, ON_DISCORD),
    ({"channel": "*", "conversation": "1200"}, IN_1200),
    ({"channel": "*", "conversation": "*"}, set(TRAFFIC)),
    ({"channel": "*", "conversation": "*", "bot": "mink "}, {"work"}),
    ({"channel": "discord", "conversation": "*", "bot": "heron"}, ON_DISCORD),
    ({"channel": "slack", "conversation": "c09ab"}, {"slack"}),
    ({"channel": "*", "conversation": "*", "bot": "b09Otter"}, {"slack"}),
    ({"channel": "matrix", "conversation": "#ops:example.org"}, {"matrix"}),
    ({"channel": "matrix", "conversation": "room:!aB:example.org"}, {"matrix"}),
    # Elsewhere than on Slack, case tells ids apart.
    ({"channel": "matrix", "conversation": "!ab:example.org"}, set()),
    ({"channel": "*", "conversation": "*", "bot": "Mink"}, set()),
]


@pytest.fixture
async def guard(open_guard):
    """A guard on the real clock that has seen one of each of the events."""
    guard = await open_guard(clock=None)
    await together(guard, TRAFFIC.values())
    return guard


async def held(guard):
    verdicts = await together(guard, TRAFFIC.values())
    assert await guard.check(person(conversation="1200"))
    return {name for name, v in zip(TRAFFIC, verdicts, strict=True) if v.reason == "held"}


async def test_a_hold_from_the_library_stops_what_was_meant(guard):
    for hold, stopped in TYPED:
        placed = await guard.hold(**hold)
        assert await held(guard) == stopped, hold
        await guard.release(placed.id)


@pytest.mark.parametrize(
    ("args", "stopped"),
    [
        *(([f"--{name}={id_}" for name, id_ in hold.items()], stopped) for hold, stopped in TYPED),
        (["--all"], set(TRAFFIC)),
        (["--all", "--channel=discord"], ON_DISCORD),
        (["--all", "--scope=work"], {"work"}),
        (["--bot=mink"], {"work"}),
        (["--pair", "heron", "b09otter"], {"slack"}),
    ],
)
async def test_the_command_stops_what_was_meant_and_counts_it(cli, database, guard, args, stopped):
    result = cli("hold", *args, database=database)
    assert (f"would have matched {len(stopped)} stored event" in result.stdout) == bool(stopped)
    assert ("No stored event matches" in result.stderr) == (not stopped)
    assert await held(guard) == stopped


async def test_a_hold_is_found_and_released_under_the_true_ids(guard):
    placed = await guard.hold("slack", "channel:c09ab", bot="b09otter", scope="DEFAULT")
    true = {"channel": "slack", "conversation": "C09AB", "bot": "B09OTTER", "scope": "default"}
    assert await guard.status(**true) == [placed]
    assert [s.id for s in await guard.release_all(**true)] == [placed.id]


@pytest.mark.parametrize(
    ("args", "hint"),
    [
        (
            "--channel discord --conversation 12000",
            "12000 matched nothing. The nearest seen: 1200,",
        ),
        ("--conversation #opz:example.org", "seen: #ops:example.org,"),
        ("--channel discrod --all", "channel discrod matched nothing. The nearest seen: discord,"),
        ("--channel slack --conversation 1200", "The nearest seen: discord\n"),
        ("--conversation 1300 --scope default", "The nearest seen: work\n"),
        ("--bot minx", "bot minx matched nothing. The nearest seen: mink,"),
        ("--conversation 1200 --pair heron zotter", "The nearest seen: otter,"),
        ("--channel slack --conversation 171.22", "hold --channel slack --conversation C09AB\n"),
        ("--conversation C09AB:thread:171.22", "hold --channel slack --conversation C09AB\n"),
    ],
)
async def test_a_hold_that_matches_nothing_holds_and_hints(cli, database, guard, args, hint):
    assert hint in cli("hold", *args.split(), database=database).stderr
    assert len(await guard.status()) == 1


async def test_only_the_last_day_is_counted(cli, database, open_guard):
    guard = await open_guard(clock=(clock := Clock(datetime.now(UTC) - timedelta(hours=25))))
    await together(guard, [bot()] * 3)
    assert "No stored event matches" in cli("hold", "--all", database=database).stderr
    clock.advance(2 * 3600)
    await together(guard, [bot()] * 2)
    assert "matched 2 stored events" in cli("hold", "--all", database=database).stdout


@pytest.mark.parametrize(
    ("args", "said"),
    [
        ([], "Say what to hold"),
        (["--channel=discord"], "Say what to hold"),
        (["--all", "--conversation=1200"], "--all means every conversation"),
        (["--conversation="], "conversation: "),
        (["--all", "--channel= "], "channel: "),
        (["--bot="], "bot: "),
        (["--pair", "otter", "*"], "use bot"),
    ],
)
def test_a_slip_never_becomes_a_hold_on_everything(cli, sqlite, args, said):
    assert said in cli("hold", *args, database=sqlite, fails=True).stderr
    assert sqlite.count("loopguard_cooldowns") == 0


async def test_a_wide_hold_is_refused_only_if_it_could_stop_nothing(open_guard):
    config = settings(enabled=False)
    with pytest.raises(ConfigError, match="enabled: false for every channel"):
        await (await open_guard(config)).hold("*", "*")
    on = {"botLoopProtection": {"enabled": True}}
    config["channels"]["slack"] = {"accounts": {"work": {"channels": {"C09AB": on}}}}
    guard = await open_guard(config)
    for place, scope in [(("discord", "*"), None), (("*", "1200"), None), (("*", "*"), "Default")]:
        with pytest.raises(ConfigError, match="enabled: false"):
            await guard.hold(*place, scope=scope)
    for place in [("*", "*"), ("slack", "*"), ("*", "c09ab"), ("slack", "channel:C09AB")]:
        placed = await guard.hold(*place)
        event = bot(channel="slack", conversation="C09AB", account="work")
        assert (await guard.check(event)).reason == "held"
        await guard.release(placed.id)
