import csv
import io
import json
import re
from collections import Counter
from datetime import UTC, datetime

import pytest

from tests.support import day
from tests.support.processes import CLI, gateway, run
from tests.support.traffic import bot, settings, trip, unattended


def rows(cli, database, *args):
    return json.loads(cli(*args, "--json", database=database).stdout)


def as_json(value):
    """A value from a view, as the commands print it."""
    if isinstance(value, datetime) or re.match(r"\d{4}-\d\d-\d\d ", str(value)):
        moment = datetime.fromisoformat(str(value)).replace(tzinfo=UTC)
        return moment.isoformat(timespec="milliseconds")
    return value


def view(database, name, columns):
    found = database.sql(f"SELECT {', '.join(columns)} FROM loopguard_{name}")
    return Counter(tuple(map(as_json, row)) for row in found)


async def test_verdicts_views_and_commands_agree_on_a_day(cli, database, open_guard, clock):
    played = await day.play(await open_guard(day.CONFIG), clock)
    judged = [(e, v) for e, v in played if e.author == "bot" and not v.duplicate]

    reports = {}
    for command, name in [
        ("status", "suppressed_pairs"),
        ("history", "cooldown_history"),
        ("pairs", "pair_activity"),
    ]:
        reports[command] = found = rows(cli, database, command)
        columns = list(found[0])[:11]
        if command == "history":
            columns = list(found[0])
        assert Counter(tuple(row[c] for c in columns) for row in found) == view(
            database, name, columns
        )
        assert len(
            list(csv.DictReader(io.StringIO(cli(command, "--csv", database=database).stdout)))
        ) == len(found)

    for column, allowed in [("admitted", True), ("dropped", False)]:
        got = Counter(
            (e.conversation, *sorted([e.sender, e.receiver]))
            for e, v in judged
            if v.allowed == allowed
        )
        assert {
            (p["conversation"], p["bot_a"], p["bot_b"]): p[column]
            for p in reports["pairs"]
            if p[column]
        } == got
    refusals = Counter((v.reason, as_json(v.until)) for _, v in judged if v.suppressed)
    assert {(s["reason"], s["ends_at"]): s["dropped"] for s in reports["history"]} == refusals
    assert [s["reason"] for s in reports["status"]] == ["held"]

    assert f"Deleted {len(judged):,} expired events and 0" in cli("prune", database=database).stdout
    assert rows(cli, database, "pairs") == []
    assert rows(cli, database, "history") == reports["history"]
    assert "and 6 suppressions" in cli("prune", "--history-older-than=1d", database=database).stdout


async def test_tables_fit_80_columns_keep_ids_whole_and_draw_activity(cli, database, open_guard):
    ids = {"conversation": "1200000000000000022", "sender": "1310000000000000202"}
    await trip(await open_guard(clock=None), receiver="1310000000000000101", **ids)
    for command in ("status", "history", "pairs"):
        text = cli(command, "--since=2h", database=database).stdout
        assert max(map(len, text.splitlines())) <= 80
        assert all(id_ in text for id_ in ids.values())
        assert ("█" in text) == (command != "status")


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (["status"], "Nothing is suppressed now."),
        (["history", "--bot=x"], "No suppression that matches is on record."),
        (["pairs", "--since=2026-01-01"], "No pair that matches has stored events."),
        (["status", "--json"], "[]"),
    ],
)
def test_an_empty_result_says_so(cli, database, command, said):
    assert cli(*command, database=database).stdout == f"{said}\n"


async def test_a_long_table_says_that_there_is_more(cli, database, guard):
    for n in range(3):
        await trip(guard, conversation=n)
    for command in ("history", "pairs"):
        assert "These are the newest 2." in cli(command, "--limit=2", database=database).stdout
        assert len(rows(cli, database, command, "--limit=2")) == 2


async def test_ids_stay_text(cli, database, open_guard):
    guard = await open_guard(clock=None)
    ids = {
        "conversation": "\x1b[2J\n\u202e",
        "sender": "=cmd()",
        "receiver": "[red]:x:[/]",
        "channel": " @a",
    }
    await trip(guard, **ids)
    await guard.check(bot(channel="\x1b]0;x\x07"))
    shown = [cli(command, database=database).stdout for command in ("status", "history", "pairs")]
    assert all("[red]:x:[/]" in text for text in shown)
    (row,) = csv.DictReader(io.StringIO(cli("status", "--csv", database=database).stdout))
    assert (row["bot_a"], row["channel"], row["conversation"]) == (
        "'=cmd()",
        "'@a",
        r"\x1b[2J\n\u202e",
    )
    assert rows(cli, database, "status")[0]["conversation"] == ids["conversation"]
    shown += [cli(*command, database=database).stdout for command in (["doctor"], ["release", 1])]
    assert all(text.replace("\n", "").isprintable() for text in shown)


@pytest.mark.parametrize("config", [settings(maxEventsPerWindow=2), unattended(2)])
def test_a_release_reaches_a_running_gateway(cli, database, write_config, config):
    with gateway(database, "--config", write_config(config)) as running:
        assert [running.ask()["allowed"] for _ in range(3)] == [True, True, False]
        cli("release", 1, "--by=on-call", "--note=wanted", database=database)
        assert running.ask()["remaining"] == 1
    assert database.sql("SELECT released_by, note FROM loopguard_cooldown_history") == [
        ("on-call", "wanted")
    ]


def test_a_hold_stops_even_an_exempt_sender_at_a_running_gateway(cli, database, write_config):
    hold = ["hold", "--channel=discord", "--conversation=room"]
    with gateway(database, "--config", write_config(settings(exemptSenders=["otter"]))) as running:
        assert running.ask()["reason"] == "exempt"
        cli(*hold, "--pair", "otter", "heron", "--for=1h30m", database=database)
        assert running.ask()["reason"] == "held"
        assert running.ask(sender="mink")["allowed"]
    assert rows(cli, database, "status")[0]["cooldown_seconds"] == 5400
    off = write_config(settings(enabled=False))
    assert "enabled: false" in cli(*hold, "--config", off, database=database, fails=True).stderr
    assert "such as 90s" in cli(*hold, "--for=90", database=database, fails=True).stderr


@pytest.mark.parametrize(
    "command",
    [
        "status",
        "history",
        "pairs",
        "doctor",
        "prune",
        "release 1",
        "hold --channel c --conversation x",
    ],
)
def test_an_operators_command_creates_no_database(cli, tmp_path, command):
    assert "There is no database at" in cli(*command.split(), fails=True).stderr
    assert list(tmp_path.iterdir()) == []


def test_help_imports_no_heavy_library():
    imports = run([CLI[0], "-X", "importtime", *CLI[1:], "--help"]).stderr
    assert " click" in imports
    assert not re.search(" (sqlalchemy|pydantic|rich|pytimeparse)", imports)
