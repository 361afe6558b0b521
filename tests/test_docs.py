"""The examples in the README and the docs run, and do what the text says."""

import json
import os
import re
import sys
import uuid
from dataclasses import fields
from datetime import datetime
from pathlib import Path
from urllib.request import Request, urlopen

import pyjson5
import pytest

import loopguard_db
from loopguard_db import Config, Event, LoopGuard, StoreUnavailable, Verdict
from loopguard_db.store.tables import metadata
from tests.support import day
from tests.support.databases import Postgres, SQLite
from tests.support.payloads import SAMPLES, sample
from tests.support.processes import run
from tests.support.programs import find
from tests.support.servers import free_port, listening
from tests.support.traffic import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PATH = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def files(page, language):
    """The blocks that are whole files, which a comment on their first line names."""
    named = ((re.match(r"(?:#|//) (\w+\.\w+)\n", block), block) for block in blocks(page, language))
    return {name[1]: block for name, block in named if name}


def every(language):
    found = [
        pytest.param(block, id=page.stem)
        for page in PAGES
        for block in blocks(page, language)
        if block not in files(page, language).values()
    ]
    return pytest.mark.parametrize("block", found)


@every("python")
def test_python_examples(block, tmp_path, write_config):
    write_config("{}")
    # Under another name than __main__, so that a bot is wired up but dials no platform.
    runner = (
        "import ast, asyncio, sys\n"
        "code = compile(sys.stdin.read(), 'example', 'exec', ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)\n"
        "if waiting := eval(code, {'__name__': 'example'}): asyncio.run(waiting)"
    )
    secrets = dict.fromkeys(re.findall(r'environ\["(\w+)"\]', block), "made-up")
    done = run([sys.executable, "-c", runner], input=block, cwd=tmp_path, env=secrets)
    assert done.returncode == 0, done.stderr


def test_the_tests_of_a_guarded_bot_pass(tmp_path):
    for name, code in files(ROOT / "docs/testing.md", "python").items():
        (tmp_path / name).write_text(code)
    done = run([sys.executable, "-m", "pytest"], cwd=tmp_path)
    assert " 5 passed" in done.stdout, done.stdout


@pytest.fixture
def node(tmp_path):
    """Runs a file beside the TypeScript page's."""
    (tmp_path / "package.json").write_text('{"type": "module"}')
    for name, code in files(ROOT / "docs/typescript.md", "ts").items():
        (tmp_path / name).write_text(code)
    return lambda name, env=PATH: run([find("node"), name], cwd=tmp_path, env=env)


def test_the_typescript_bot_stops_a_loop_and_records_its_cost(node, tmp_path):
    done = node("bot.ts")
    assert done.returncode == 0, done.stderr
    assert done.stdout == "Answering otter\n" * 20 + "Answering on-call\n"
    pairs = "SELECT admitted, dropped, cost FROM loopguard_pair_activity"
    assert SQLite(tmp_path / "loopguard.db").sql(pairs) == [(20, 5, 24_000)]


def test_the_typescript_bot_answers_only_people_if_the_command_is_missing(node, tmp_path):
    done = node("bot.ts", {"PATH": str(tmp_path)})
    assert (done.returncode, done.stdout) == (0, "Answering on-call\n")
    assert "spawn loopguard-db ENOENT" in done.stderr


def test_the_typescript_client_takes_overlapping_calls_and_outlives_its_child(node, tmp_path):
    (tmp_path / "trial.js").write_text("""
        import { subscribe } from "node:diagnostics_channel";
        import { once } from "node:events";

        let child;
        subscribe("child_process", (started) => { child = started.process; });
        const { ask, close } = await import("./loopguard.ts");
        const event = { channel: "irc", conversation: "a", sender: "b", receiver: "c" };
        const left = (author) =>
          ask({ ...event, author, sentAt: new Date() }).then((v) => v.remaining, (e) => e.message);

        const answers = await Promise.all(["bot", "robot", "bot"].map(left));
        child.kill("SIGKILL");
        await once(child, "exit");
        console.log(JSON.stringify([...answers, await left("bot"), await left("bot")]));
        close();
    """)
    first, bad, second, lost, third = json.loads(node("trial.js").stdout)
    assert (first, second, third) == (19, 18, 17)
    assert bad.startswith("author: ")
    assert lost == "loopguard-db check has exited"


def keys(value):
    if isinstance(value, dict):
        for key, child in value.items():
            yield key
            yield from keys(child)


@every("json5")
def test_config_examples_load_and_set_something(block, write_config):
    write_config("{}")
    config = Config.load(write_config(block, "loopguard.json5"))
    written = pyjson5.loads(block)
    # Any key may be the name of an account or a room, so look everything up under each.
    names = set(keys(written))
    explained = {
        setting.path
        for channel in written["channels"]
        for account in names
        for room in names
        for setting in config.explain(channel, account, room)
    }
    assert explained > {None}


@every("console")
def test_console_examples(block, tmp_path, cli):
    cli("migrate")
    for step in block.split("$ ")[1:]:
        command, _, shown = step.partition("\n")
        done = run(["sh", "-c", command], cwd=tmp_path, env=PATH)
        assert done.returncode == 0, done.stderr
        assert done.stdout.startswith(shown)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / target if target else page).read_text()
        titles = re.findall("^#+ (.*)", text, re.MULTILINE)
        assert anchor in [
            "",
            *(re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles),
        ]


def test_every_column_and_public_name_is_documented():
    schema = (ROOT / "docs/schema.md").read_text()
    for table in metadata.tables.values():
        section = schema.partition(f"**`{table.name}`**")[2].partition("\n**")[0]
        assert [name for name in table.c.keys() if f"`{name}`" not in section] == []  # noqa: SIM118
    everything = "".join(page.read_text() for page in PAGES)
    assert [name for name in loopguard_db.__all__ if name not in everything] == []


def test_the_api_page_has_every_method_and_field():
    page = (ROOT / "docs/api.md").read_text()
    names = [name for name in dir(LoopGuard) if not name.startswith("_")]
    names += [field.name for kind in (Event, Verdict) for field in fields(kind)]
    assert [name for name in names if not re.search(rf"`(guard\.)?{name}[`(]", page)] == []


def plain(value):
    if isinstance(value, datetime):
        return str(value)
    return value if value is None else str(value).removesuffix(".000")


def expect_cookbook_answers(database):
    found = [database.sql(query) for query in blocks(ROOT / "docs/auditing.md", "sql")]
    minutes = [f"2026-01-01 03:{n}0" for n in range(3)]
    today, note = "2026-01-01", "until the prompt is fixed"
    expected = [
        [(7, "discord", "1400", None, None, None, None, "held", None, 4)],
        [(n, "pair_budget", f"{m}:20", f"{m[:-1]}1:20", None, 5) for n, m in enumerate(minutes, 1)],
        [(m, "otter", *count) for m in minutes for count in [("admitted", 20), ("dropped", 5)]],
        [("7", "heron", 200, 50.0, f"{today} 05:00:00", f"{today} 06:13:12")],
        [
            (today, "discord", "default", "heron", 368, 74.0),
            (today, "slack", "default", "heron", 51, 0.0),
        ],
        [
            (today, "discord", "1500", "heron", 96, 0, 8, 24.0),
            (today, "discord", "1300", "heron", 200, 2, 2, 50.0),
            (today, "slack", "C1", "heron", 51, 10, 1, 0.0),
            (today, "discord", "1200", "heron", 60, 15, 1, 0.0),
        ],
        [("discord", "1200", "pair_budget", 3, 15), ("discord", "1300", "streak", 2, 2)],
        [(today, "discord", 21), (today, "slack", 10)],
        [("1400", "dropped", 7, "held", f"{today} 12:00:00", "on-call", note)],
    ]
    for rows, wanted in zip(found, expected, strict=True):
        assert [[*map(plain, row)] for row in rows] == [[*map(plain, row)] for row in wanted]


async def test_the_cookbook(database, open_guard, clock):
    await day.play(await open_guard(day.CONFIG), clock)
    expect_cookbook_answers(database)


async def test_the_grants_are_enough_for_each_role_and_the_auditor_cannot_write(
    postgres, clock, cli
):
    roles = {}
    for name, grants in zip(
        ["gateway", "auditor"], blocks(ROOT / "docs/schema.md", "sql"), strict=True
    ):
        role = f"{name}_{uuid.uuid4().hex}"
        postgres.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{role}'")
        for grant in grants.replace(f"TO {name}", f"TO {role}").split(";")[:-1]:
            postgres.sql(grant)
        roles[role] = Postgres(postgres.at(username=role, password=role))
    gateway, auditor = roles.values()
    try:
        async with LoopGuard(gateway.url, day.CONFIG, clock=clock, timeout=20) as guard:
            await day.play(guard, clock)
        expect_cookbook_answers(auditor)
        for report in ("status", "history", "pairs", "doctor"):
            assert "discord" in cli(report, database=auditor).stdout
        with pytest.raises(StoreUnavailable, match="permission denied"):
            await LoopGuard(auditor.url).release(7)
        cli("release", 7, database=gateway)
        cli("prune", database=gateway)
    finally:
        for role in roles:
            postgres.sql(f"DROP OWNED BY {role}")
            postgres.sql(f"DROP ROLE {role}")


def test_the_google_chat_webhook_stops_a_loop_across_a_restart(tmp_path):
    port, name = free_port(), "googlechat_classic_bot_mentions_us"
    example = [
        sys.executable,
        ROOT / "docs/examples/google_chat.py",
        SAMPLES[name]["me"]["user_id"],
        str(port),
    ]

    def answered(n, kind="BOT"):
        payload = sample(
            name, {"message/name": f"spaces/A/messages/{n}", "message/sender/type": kind}
        )
        with urlopen(Request(f"http://127.0.0.1:{port}", json.dumps(payload).encode())) as reply:
            return "text" in json.load(reply)

    with listening(example, port, cwd=tmp_path):
        assert [answered(n) for n in range(21)] == [True] * 20 + [False]
    with listening(example, port, cwd=tmp_path):
        assert [answered(21), answered(22, "HUMAN")] == [False, True]
