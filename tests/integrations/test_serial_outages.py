"""nio and lark-oapi hand over one message at a time. People must not queue behind an outage."""

import asyncio
import socket

import pytest

from loopguard_db import LoopGuard, StoreUnavailable
from tests.support.payloads import sample
from tests.support.sdks import FeishuBot, FeishuSocketBot, MatrixBot
from tests.support.traffic import START

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:pkg_resources")

UNCHECKED = "store_unavailable"


@pytest.fixture
def silent():
    """The URL of a server that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"postgresql://127.0.0.1:{server.getsockname()[1]}/silent"


def three_bots_then_a_person(bot):
    return [bot.message(n, START, person=n == 3) for n in range(4)]


def reasons(bot):
    return [verdict.reason for verdict in bot.handled]


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


async def test_a_matrix_sync_outlives_an_outage_and_a_person_waits_for_one_check(silent, caplog):
    def skipped():
        return caplog.text.count("Skipping a bot's message")

    guard = LoopGuard(silent, timeout=1)
    async with MatrixBot().running(guard) as bot:
        await bot.deliver(*three_bots_then_a_person(bot))
        assert (reasons(bot), skipped()) == (["human"], 1)
        await until(lambda: skipped() == 3)
    await guard.close()


@pytest.mark.parametrize(
    ("sdk", "own"), [(MatrixBot, "matrix_own_echo"), (FeishuSocketBot, "feishu_own_echo")]
)
async def test_a_person_overtakes_the_bots_that_on_error_allows(sdk, own, silent):
    guard = LoopGuard(silent, timeout=1, on_error="allow")
    async with sdk().running(guard) as bot:
        *bots, person = three_bots_then_a_person(bot)
        await bot.deliver(*bots, sample(own), person)
        assert reasons(bot) == [UNCHECKED, "human"]
        await until(lambda: len(bot.handled) >= 4)
    await guard.close()
    assert (reasons(bot), bot.errors) == ([UNCHECKED, "human", UNCHECKED, UNCHECKED], [])


async def test_a_slow_handler_does_not_make_the_next_person_wait_again(silent):
    from loopguard_db.integrations.matrix_nio import guarded

    guard = LoopGuard(silent, timeout=1, on_error="allow")
    async with MatrixBot().running(guard) as bot:

        @guarded(guard, bots=["@otter:example.net"])
        async def slow(room, event, verdict):
            bot.handled.append(verdict)
            await asyncio.sleep(1.5 if len(bot.handled) == 1 else 0)

        bot.client.event_callbacks.clear()
        bot.client.add_event_callback(slow, None)
        await bot.deliver(*three_bots_then_a_person(bot))
        assert reasons(bot) == [UNCHECKED, "human"]
        await until(lambda: len(bot.handled) == 4)
    await guard.close()


async def test_a_matrix_message_that_stepped_aside_is_handled_once_the_store_is_back(sqlite):
    async with LoopGuard(sqlite.url, timeout=2) as guard, MatrixBot().running(guard) as bot:
        first, second, _, person = three_bots_then_a_person(bot)
        async with sqlite.locked():
            await bot.deliver(first)
        await bot.deliver(second, person)
        await until(lambda: len(bot.handled) == 2)
    assert reasons(bot) == ["human", "within_budget"]


@pytest.mark.parametrize("sdk", [FeishuBot, FeishuSocketBot])
async def test_feishu_is_asked_at_once_to_send_the_next_bots_message_again(sdk, sqlite):
    async with LoopGuard(sqlite.url, timeout=1) as guard, sdk().running(guard) as bot:
        first, second, _, person = three_bots_then_a_person(bot)
        async with sqlite.locked():
            await bot.deliver(first)
        # The store is back, so only a check that was not even tried can fail.
        await bot.deliver(second)
        await bot.deliver(person)
        assert (reasons(bot), bot.errors) == (["human"], [StoreUnavailable] * 2)
        while len(bot.handled) < 2:
            await asyncio.sleep(0.2)
            await bot.deliver(second)
    assert reasons(bot) == ["human", "within_budget"]
