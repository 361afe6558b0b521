"""The examples in the README and the docs run, and do what the text says."""

import json
import os
import re
import sys
import uuid
from datetime import datetime
from pathlib import Path
from urllib.request import Request, urlopen

import pyjson5
import pytest

import loopguard_db
from loopguard_db import Config, LoopGuard, StoreUnavailable
from loopguard_db.store.tables import metadata
from tests.support import day
from tests.support.databases import Postgres
from tests.support.payloads import SAMPLES, sample
from tests.support.processes import run
from tests.support.servers import free_port, listening
from tests.support.traffic import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def every(language):
    found = [(page, block) for page in PAGES for block in blocks(page, language)]
    return pytest.mark.parametrize("block", [b for _, b in found], ids=[p.stem for p, _ in found])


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
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for step in block.split("$ ")[1:]:
        command, _, shown = step.partition("\n")
        done = run(["sh", "-c", command], cwd=tmp_path, env=path)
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


def plain(value):
    if isinstance(value, datetime):
        return str(value)
    return value if value is None else str(value).removesuffix(".000")


def expect_cookbook_answers(database):
    found = [database.sql(query) for query in blocks(ROOT / "docs/auditing.md", "sql")]
    minutes = [f"2026-01-01 03:{n}0" for n in range(3)]
    expected = [
        [(5, "discord", "1400", None, None, None, "held", None, 4)],
        [(n, "pair_budget", f"{m}:20", f"{m[:-1]}1:20", None, 5) for n, m in enumerate(minutes, 1)],
        [(m, "otter", *count) for m in minutes for count in [("admitted", 20), ("dropped", 5)]],
        [("discord", "heron", "otter", 3, 15)],
        [("2026-01-01", "discord", 19), ("2026-01-01", "slack", 10)],
        [("discord", "1300", "heron", "mink", 3, 2700)],
        [
            (
                "1400",
                "dropped",
                5,
                "held",
                "2026-01-01 12:00:00",
                "on-call",
                "until the prompt is fixed",
            )
        ],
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
            await LoopGuard(auditor.url).release(5)
        cli("release", 5, database=gateway)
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
