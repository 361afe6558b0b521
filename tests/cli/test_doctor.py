import json
import uuid
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.support.databases import Postgres, SQLite
from tests.support.processes import run_script
from tests.support.traffic import bot, person, settings, together

UNATTENDED = {"botLoopProtection": {"unattended": True}}
UNCALLED = "no person has been heard either. Does the gateway call check()?"
ALL_PEOPLE = "though the gateway calls check(): every sender has passed for a person"
EITHER = "the gateway does not call check(), or every sender passes for a person"


@pytest.mark.parametrize(
    ("channels", "spoke", "said"),
    [
        ({"matrix": UNATTENDED}, False, UNCALLED),
        ({"matrix": UNATTENDED}, True, ALL_PEOPLE),
        ({"defaults": UNATTENDED}, False, UNCALLED),
        ({"defaults": UNATTENDED}, True, ALL_PEOPLE),
        ({"defaults": UNATTENDED, "matrix": {"rooms": {"room": UNATTENDED}}}, True, ALL_PEOPLE),
        ({"defaults": UNATTENDED, "slack": {}}, True, EITHER),
        ({"matrix": {}}, True, EITHER),
        ({}, False, EITHER),
        ({"matrix": {"allowBots": "mentions"}}, False, "no bot has mentioned yours"),
        ({"matrix": {"allowBots": False}}, True, "allowBots: false"),
    ],
)
async def test_doctor_says_what_it_can_know_of_a_silent_channel(open_guard, channels, spoke, said):
    guard = await open_guard({"channels": channels})
    if spoke:
        await guard.check(person(channel="matrix"))
        await guard.close()
    warning, *others = (await guard.doctor()).warnings
    assert others == []
    assert said in warning


async def test_doctor_finds_the_longest_streaks_that_are_still_running(open_guard, clock):
    config = settings(maxEventsPerWindow=50)
    config["channels"]["slack"] = {"botLoopProtection": {"streakGapSeconds": 900}}
    guard = await open_guard(config)
    await together(guard, [bot(channel="slack", conversation="patient")] * 9)
    await together(guard, [bot(conversation="over")] * 40)
    clock.advance(240)
    await together(guard, [bot(conversation="attended")] * 30 + [person(conversation="attended")])
    await together(guard, [bot(thread="t"), bot(thread="t", sender="mink")] * 10)
    await together(guard, [bot(conversation=n) for n in range(1, 8) for _ in range(n)])
    clock.advance(239)
    streaks = (await guard.doctor()).streaks
    assert [(s.conversation, s.thread, s.length, s.limit) for s in streaks] == [
        ("room", "t", 20, 250),
        ("patient", None, 9, 250),
        *((str(n), None, n, 250) for n in (7, 6, 5)),
    ]


async def test_doctor_prints_every_finding_as_text_and_as_json(
    cli, database, open_guard, write_config
):
    await together(await open_guard(clock=None), [bot(thread="171.22")] * 7)
    daily = {"botLoopProtection": {"maxEventsPerWindow": 100, "windowSeconds": 86400}}
    path = write_config({"channels": {"slack": {"channels": {"C1": daily}}}})
    text = cli("doctor", "--config", path.name, database=database).stdout
    assert f"ok       config: {path}\n" in text
    assert "ok       discord: last event at " in text
    assert "streak: 7 of 100 to heron in discord/default room, thread 171.22\n" in text
    assert "warning  No events are stored for slack" in text
    assert "warning  slack, conversation c1: 100 in 86,400 s is not a cap" in text

    rows = json.loads(cli("doctor", "--json", "--config", path, database=database).stdout)
    assert all(row["detail"] in text for row in rows)
    assert [(row["status"], row["check"], row["channel"], row["length"]) for row in rows] == [
        ("ok", "config", None, None),
        ("ok", "connection", None, None),
        ("ok", "schema", None, None),
        ("ok", "events", "discord", None),
        ("note", "events", "slack", None),
        ("note", "streak", "discord", 7),
        *[("warning", None, None, None)] * 2,
    ]
    assert "config: the built-in defaults" in cli("doctor", database=database).stdout
    assert cli("doctor", "--csv", database=database).stdout.startswith("channel,last_event,status")


@contextmanager
def role(postgres, tables):
    name = f"auditor_{uuid.uuid4().hex}"
    postgres.sql(f"CREATE ROLE {name} LOGIN PASSWORD '{name}'")
    try:
        postgres.sql(f"GRANT SELECT ON {tables} TO {name}")
        yield Postgres(postgres.at(username=name, password=name))
    finally:
        postgres.sql(f"DROP OWNED BY {name}")
        postgres.sql(f"DROP ROLE {name}")


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
@pytest.mark.parametrize(
    ("tables", "said"),
    [
        ("ALL TABLES IN SCHEMA public", "streak: 1 of 100"),
        ("loopguard_events, loopguard_alembic_version", "Running streaks cannot be shown"),
    ],
)
async def test_an_auditor_can_run_doctor_and_learns_that_checks_would_fail(
    cli, database, open_guard, tables, said
):
    await (await open_guard(clock=None)).check(bot())
    assert "Checks will fail" not in cli("doctor", database=database).stdout
    with role(database, tables) as auditor:
        text = cli("doctor", database=auditor).stdout
    assert "Checks will fail under this role, which lacks INSERT on loopguard_events" in text
    assert said in text


def test_doctor_says_that_checks_will_fail_on_a_read_only_server(cli, postgres):
    postgres.sql(f"ALTER DATABASE {postgres.parts.database} SET default_transaction_read_only = on")
    assert "Checks will fail: the server" in cli("doctor", database=postgres).stdout


def test_doctor_says_that_checks_will_fail_on_a_read_only_file():
    # Root may write to anything, so the script gives that up, once it has made its imports.
    doctor = """
        guard = BlockingLoopGuard(URL, migrate=False)
        say(guard.doctor().warnings[0])
        os.chmod(ARGS[0], 0o444)
        if os.geteuid() == 0:
            os.seteuid(65534)
        say(guard.doctor().warnings[0])
    """
    with TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        database = SQLite(Path(folder, "guard.db")).migrate()
        before, after = run_script(doctor, database.url, database.path)
    assert "Checks will fail" not in before
    assert after == f"Checks will fail: this user cannot write to {database.path}."
