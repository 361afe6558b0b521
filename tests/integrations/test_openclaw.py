"""The OpenClaw plugin's own logic, with its real child. tests/gateways runs it in OpenClaw."""

import json
import os
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager

import pytest

from loopguard_db import Config
from tests.support.openclaw import PLUGIN, message, openclaw_host, unflagged, write_command
from tests.support.processes import run
from tests.support.programs import find
from tests.support.traffic import ROOT, settings

ONE_MESSAGE = {"maxEventsPerWindow": 1, "windowSeconds": 3600, "cooldownSeconds": 3600}


@pytest.fixture
def start(tmp_path):
    write_command(tmp_path)
    with ExitStack() as stack:
        yield lambda **env: stack.enter_context(openclaw_host(tmp_path, env))


@pytest.fixture
def configure(write_config):
    return lambda **block: write_config(settings(**block), "loopguard.json5")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def wait_for_sender(host, entry):
    listed = host.home / "loopguard.senders.json"
    wait_until(lambda: listed.exists() and entry in listed.read_text())


def is_running(process_id):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(process_id)], capture_output=True).stdout
    return state[:1] not in (b"", b"Z")


@contextmanager
def frozen_child(host):
    """Whatever waits for the child in here gets it killed and replaced, which fails the test."""
    os.kill(process_id := host.child_id, signal.SIGSTOP)
    yield
    assert host.child_id == process_id
    os.kill(process_id, signal.SIGCONT)


def test_the_command_prints_a_folder_that_needs_nothing_from_npm(cli):
    assert cli("plugin", "openclaw").stdout == f"{PLUGIN}\n"
    assert "dependencies" not in json.loads((PLUGIN / "package.json").read_text())


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            {"Timestamp": 1500, "WasMentioned": True, "ChatType": "direct", "AccountId": "night"},
            {
                "sent_at": "1970-01-01T00:00:01.500Z",
                "mentioned": True,
                "direct": True,
                "account": "night",
                "receiver": "night",
            },
        ),
        ({"MessageSid": "9", "MessageThreadId": 5}, {"message_id": "9", "thread": "5"}),
        ({"MessageSid": "1.5", "MessageThreadId": "1.5"}, {"thread": None}),
        (
            {"ChatId": "7", "MessageThreadId": "7", "ThreadParentId": "room"},
            {"conversation": "7", "thread": None, "aliases": ["room"]},
        ),
        (
            {"OriginatingChannel": "googlechat", "MessageSid": "m/X.Y", "ReplyToId": "t/X"},
            {"thread": "t/X"},
        ),
        (
            {"OriginatingChannel": "googlechat", "MessageSid": "m/X.X", "ReplyToId": "t/X"},
            {"thread": None},
        ),
        ({"SenderId": None, "SenderIsBot": None}, {"sender": "unknown", "author": "human"}),
    ],
)
def test_messages_become_events(fields, expected):
    script = (
        "const { toEvent } = await import(process.argv[1]);"
        "console.log(JSON.stringify(toEvent(JSON.parse(process.argv[2]))));"
    )
    arguments = [(PLUGIN / "events.js").as_uri(), json.dumps(message(Body="secret", **fields))]
    printed = run([find("node"), "--input-type=module", "--eval", script, *arguments]).stdout
    assert {name: json.loads(printed).get(name) for name in expected} == expected
    assert "secret" not in printed


def test_a_loop_is_stopped_by_openclaws_own_config_with_one_warning(start, write_config):
    write_config(settings(**ONE_MESSAGE), "openclaw.json")
    host = start()
    senders = ["otter", "otter", "otter", "mink", "mink"]
    passed = [host.passes(message(SenderId=sender)) for sender in senders]
    assert passed == [True, False, False, True, False]
    wait_until(lambda: sum("mink" in line for line in host.logged("info")) == 1)
    (warning,) = host.logged("warn")
    assert "loopguard-db release --all" in warning


def test_the_variables_outrank_the_home_folder(start, configure, write_config, tmp_path):
    configure(maxEventsPerWindow=5)
    host = start(
        LOOPGUARD_CONFIG=str(write_config(settings(**ONE_MESSAGE), "other.json5")),
        LOOPGUARD_DATABASE_URL=str(tmp_path / "other.db"),
    )
    assert [host.passes(message()) for _ in range(2)] == [True, False]
    assert [path.name for path in tmp_path.glob("*.db")] == ["other.db"]


def test_a_persons_message_does_not_wait_for_the_child_and_still_ends_a_streak(start, configure):
    configure(maxStreak=1, botSenders=["@*-bot:*.org"])
    host = start()
    assert host.passes(message())
    with frozen_child(host):
        assert all(host.passes(unflagged(name)) for name in ["@a:b.org", "@a-bot:b.com", "a-bot:"])
    assert [host.passes(message()) for _ in range(2)] == [True, False]


def test_bot_senders_apply_where_they_are_set_as_the_file_changes(start, write_config):
    host = start()
    assert host.passes(message())
    block = ONE_MESSAGE | {"botSenders": ["@*-bot:*.org"]}
    night = {"rooms": {"!pond": {"botLoopProtection": block}}}
    write_config({"channels": {"matrix": {"accounts": {"night": night}}}}, "loopguard.json5")
    wait_for_sender(host, "-bot")

    def passes(room):
        fields = {"OriginatingChannel": "matrix", "AccountId": "night", "ChatId": room}
        return host.passes(unflagged("@otter-bot:example.org", **fields))

    assert [passes("!pond"), passes("!pond"), passes("!other")] == [True, False, True]
    with frozen_child(host):
        assert passes("!other")


def test_bot_senders_bind_from_the_first_message_after_a_restart(start, configure):
    configure(botSenders=["otter"], **ONE_MESSAGE)
    host = start()
    wait_for_sender(host, "otter")
    assert host.passes(unflagged("otter"))
    host.process.kill()
    assert not start().passes(unflagged("otter"))


def test_tokens_go_to_the_message_that_the_turn_answers(start):
    host = start()
    bots, persons = (
        {"runId": sender, "sessionKey": "session", "senderId": sender}
        for sender in ("otter", "person")
    )
    assert host.passes(message(MessageSid="first"))
    host.call("llm_input", {}, bots)
    assert host.passes(message(MessageSid="during"))
    assert host.passes(unflagged())
    host.call("llm_output", {"usage": {"total": 100}}, bots)
    host.call("llm_output", {"usage": {"input": 15, "output": 5}}, bots)
    host.call("llm_input", {}, persons)
    host.call("llm_output", {"usage": {"total": 999}}, persons)
    assert host.passes(message())  # Answers come in order, so the charges are stored by now.
    costs = host.database.sql("SELECT message_id, cost FROM loopguard_event_log WHERE cost > 0")
    assert dict(costs) == {"first": 120}


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "hangs"])
def test_a_child_that_fails_is_replaced_and_no_verdict_is_lost(start, configure, fate):
    configure(**ONE_MESSAGE | {"maxEventsPerWindow": 2})
    host = start()
    assert host.passes(message())
    os.kill(first := host.child_id, fate)
    assert [host.passes(message()) for _ in range(2)] == [True, False]
    assert not is_running(first)
    assert "Starting it again" in host.logged("warn")[0]


@pytest.mark.parametrize("end", ["killed", "stopped"])
def test_the_child_ends_with_the_gateway(start, end):
    host = start()
    assert host.passes(message())
    assert is_running(host.child_id)
    if end == "killed":
        host.process.kill()
    else:
        host.call("stop")
    wait_until(lambda: not is_running(host.child_id))


def test_without_the_program_only_bots_are_refused_until_it_appears(start, configure, tmp_path):
    configure(humanSenders=["flagged-person"])
    wait_for_sender(earlier := start(), "flagged-person")
    earlier.process.kill()
    (tmp_path / "loopguard-db").unlink()

    host = start()
    assert not host.passes(message())
    assert host.passes(unflagged())
    assert host.passes(message(SenderId="flagged-person"))
    write_command(tmp_path)
    wait_until(lambda: host.passes(message()))
    (error,) = host.logged("error")
    assert "plugins.entries.loopguard.config.command" in error


def test_a_broken_config_is_reported_once_and_taken_up_when_mended(start, configure):
    configure(maxEvents=1)
    host = start()
    assert host.passes(message())
    configure(botSenders=["mink"], **ONE_MESSAGE)
    wait_for_sender(host, "mink")
    assert [host.passes(unflagged("mink")) for _ in range(2)] == [True, False]
    assert "Did you mean maxEventsPerWindow?" in host.logged("error")[0]


def test_an_event_that_the_child_rejects_is_refused_only_if_it_is_a_bots(start):
    host = start()
    assert host.passes(unflagged(ChatId="x" * 1000))
    assert not host.passes(message(ChatId="x" * 1000))
    assert host.passes(message())
    assert len(host.logged("error")) == 2


@pytest.mark.parametrize("page", ["hermes", "openclaw"])
def test_the_config_on_each_gateways_page_sets_what_it_says(page, write_config):
    write_config("{}", "openclaw.json")
    block = (ROOT / f"docs/{page}.md").read_text().partition("```js\n")[2].partition("```")[0]
    policy = Config.load(write_config(block, "loopguard.json5")).policy("matrix")
    assert policy.ceiling
    assert policy.author("human", "@otter-bot:example.org") == "bot"
