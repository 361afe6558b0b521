"""The bots in docs/channels.md are safe to copy."""

import re
from unittest.mock import AsyncMock
from uuid import uuid4

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

import loopguard_db
from tests.support.payloads import sample
from tests.support.sdks import AsyncSlackBot, MatrixBot
from tests.support.traffic import ROOT, START


@pytest.fixture
def example(monkeypatch, guard):
    """Runs the example that imports a hook, on the test's guard, and gives its names."""
    monkeypatch.setattr(loopguard_db, "LoopGuard", lambda *_: guard)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/channels.md").read_text(), re.DOTALL)

    def run(hook, user="heron"):
        (code,) = (block for block in blocks if f"integrations.{hook} " in block)
        for variable in re.findall(r'environ\["(\w+)"\]', code):
            monkeypatch.setenv(variable, "made-up")
        exec(code.replace("@heron:", f"@{user}:"), names := {"__name__": "example"})
        return names

    return run


async def test_the_slack_example_answers_messages_and_not_changes_to_them(example):
    calls = []

    async def api(request):
        calls.append(request.match_info["method"])
        return web.json_response({"ok": True, "user_id": "U09HERON1AA", "bot_id": "B09HERON1BB"})

    slack = web.Application()
    slack.router.add_post("/{method}", api)
    async with Server(slack, host="127.0.0.1") as server:
        bot = AsyncSlackBot()
        bot.app = example("slack_bolt")["app"]
        bot.app.client.base_url = str(server.make_url("/"))
        bot.app.listener_runner.process_before_response = True
        await bot.deliver(bot.message(1, START, person=True))
        changed = {"event/message": sample("slack_bare_human_dm")}
        await bot.deliver(sample("slack_message_changed", changed))
    assert calls.count("chat.postMessage") == 1


async def test_two_copies_of_the_matrix_example_hear_each_other_and_are_stopped(example):
    bots, unread = [], [("@person:example.org", {"msgtype": "m.text", "body": "Hello"})]
    for user in ("heron", "mink"):
        names, bot = example("matrix_nio", user), MatrixBot()
        bot.client = client = names["client"]
        client.restore_login(client.user, "DEVICE", "made-up")
        client.login = client.sync = client.sync_forever = AsyncMock()
        client.room_send = AsyncMock(
            side_effect=lambda _room, _type, content, me=client.user: unread.append((me, content))
        )
        await names["main"]()
        bots.append(bot)

    for _ in range(100):
        if unread:
            sender, content = unread.pop(0)
            event = {"sender": sender, "content": content, "event_id": f"${uuid4()}"}
            for bot in bots:
                await bot.deliver(bot.message(0, START) | event)
    # Both answer the person, and then each other until the pair's budget is spent.
    assert unread == []
    assert sum(bot.client.room_send.call_count for bot in bots) == 2 + 20
