"""How each kind of suppression, and cost, is shown."""

import csv
import io
import json

import pytest

from tests.support.traffic import bot, settings, together, trip


@pytest.fixture
async def one_of_each(open_guard):
    await trip(await open_guard(settings(maxStreak=3), clock=None), 3, thread="171.22")
    events = {"maxEventsPerWindow": 2, "windowSeconds": 3600}
    await trip(await open_guard(settings(ceiling=[events]), clock=None), 2, receiver="crane")
    cost = {"maxCostPerWindow": 1000, "windowSeconds": 600}
    guard = await open_guard(settings(ceiling=[cost], observeOnly=True), clock=None)
    await guard.check(bot(1, receiver="egret"))
    await guard.charge(bot(1, receiver="egret"), 1200.000001)
    await together(guard, [bot(2, receiver="egret")])
    await guard.hold("*", "*", bot="mink", by="on-call")


@pytest.mark.parametrize("command", ["status", "history"])
@pytest.mark.usefixtures("one_of_each")
def test_a_table_says_what_each_suppression_covers_and_why(cli, database, command):
    text = cli(command, database=database).stdout
    hold, cost, events, streak = (set(block.split("  ")) for block in _blocks(text)[:4])
    assert hold >= {"*/*", "to or from", "mink", "held by on-call"}
    assert cost >= {"*", "egret", "ceiling", "cost limit in 600 s", "only observed"}
    assert events >= {"*", "crane", "ceiling", "over 2 in 3600 s"}
    assert streak >= {"room", "in thread", "171.22", "heron", "streak", "over 3 in a row"}
    assert text.count("only observed") == 1
    assert "None" not in text


def _blocks(text):
    return [
        "  ".join(cell.strip() for line in block.splitlines() for cell in line.split("  "))
        for block in text.split("\n\n")
    ]


@pytest.mark.usefixtures("one_of_each")
def test_json_and_csv_leave_empty_what_does_not_apply(cli, database):
    names = "conversation thread bot_a bot_b max_events_per_window window_seconds observed".split()  # noqa: SIM905
    rows = json.loads(cli("status", "--json", database=database).stdout)
    assert [[row[name] for name in names] for row in rows] == [
        ["*", None, "mink", None, None, None, False],
        [None, None, None, None, None, 600, True],
        [None, None, None, None, 2, 3600, False],
        ["room", "171.22", None, None, 3, None, False],
    ]
    rows = csv.DictReader(io.StringIO(cli("status", "--csv", database=database).stdout))
    assert [",".join(row[name] for name in names) for row in rows] == [
        "*,,mink,,,,false",
        ",,,,,600,true",
        ",,,,2,3600,false",
        "room,171.22,,,3,,false",
    ]


@pytest.mark.usefixtures("one_of_each")
def test_pairs_shows_cost_where_there_is_any(cli, database):
    assert "1,200.000001" in cli("pairs", database=database).stdout
    assert "Cost" not in cli("pairs", "--bot=crane", database=database).stdout
    rows = json.loads(cli("pairs", "--json", database=database).stdout)
    assert [row["cost"] for row in rows] == [1200.000001, 0, 0]
    assert ",1200.000001\n" in cli("pairs", "--csv", database=database).stdout
