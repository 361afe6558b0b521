"""lark-oapi's FeishuChannel, fed through its own dispatcher."""

import asyncio
import json
import queue
from datetime import UTC, datetime

import pytest

from loopguard_db import ConfigError, LoopGuard
from tests.support.payloads import SAMPLES, changed
from tests.support.sdks import FeishuBot
from tests.support.servers import free_port
from tests.support.traffic import settings

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:pkg_resources")

US = SAMPLES["feishu_own_echo"]["me"]


@pytest.fixture
def channel():
    from lark_oapi.channel import FeishuChannel, PolicyConfig

    channel = FeishuChannel(
        app_id=US["app_id"],
        app_secret="made-up",
        verification_token="made-up",
        domain=f"http://127.0.0.1:{free_port()}",
        transport="webhook",
        policy=PolicyConfig(require_mention=False),
        name_lookup=lambda ids: {},
    )
    yield channel
    channel.stop()


async def send(channel, n, text, *, person=False):
    """Deliver a message, and wait until the channel has dropped it or queued it for a handler."""
    bot = FeishuBot()
    bot.dispatcher = channel.dispatcher
    content = {"event/message/content": json.dumps({"text": text}), "header/event_id": str(n)}
    await bot.deliver(changed(bot.message(n, datetime.now(UTC), person=person), content))
    assert bot.errors == []
    await asyncio.gather(*map(asyncio.wrap_future, list(channel._bg_tasks)))


async def test_a_refused_bot_is_not_joined_to_a_persons_message(channel, sqlite):
    from loopguard_db.integrations.lark_oapi import guard_channel

    texts = queue.Queue()

    async def handler(message):
        texts.put(message.content.text)

    async with LoopGuard(sqlite.url, settings(maxEventsPerWindow=1), timeout=20) as guard:
        channel.on("message", handler)
        guard_channel(channel, guard, **US)
        await send(channel, 1, "first")
        assert texts.get(timeout=30) == "first"
        await send(channel, 2, "refused")
        await send(channel, 3, "a person", person=True)
        await send(channel, 4, "refused")
        assert texts.get(timeout=30) == "a person"
        assert [(pair.admitted, pair.dropped) for pair in await guard.pairs()] == [(1, 2)]


async def test_the_decorator_on_a_channel_names_the_right_call_and_spares_people(channel):
    from loopguard_db.integrations.lark_oapi import guard_channel, guarded

    guard, seen = LoopGuard(":memory:"), queue.Queue()

    async def handler(message): ...

    with pytest.raises(ConfigError, match="call guard_channel"):
        guarded(guard, **US)(handler)
    with pytest.raises(ConfigError, match="takes a FeishuChannel first"):
        guard_channel(guard, channel, **US)

    channel.on("message", guarded(guard, **US)(lambda message: seen.put(message.content.text)))
    channel.on("error", seen.put)
    await send(channel, 1, "a bot")
    assert "call guard_channel" in str(seen.get(timeout=30))
    await send(channel, 2, "a person", person=True)
    assert seen.get(timeout=30) == "a person"
