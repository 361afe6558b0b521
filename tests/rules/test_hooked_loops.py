"""A slow loop through a real SDK, with no config."""

import pytest

from tests.support.payloads import changed
from tests.support.sdks import AsyncSlackBot, SlackBot


@pytest.mark.parametrize("sdk", [SlackBot, AsyncSlackBot])
async def test_a_slow_loop_stays_stopped_until_a_person_speaks_in_its_thread(sdk, guard, clock):
    async with sdk().running(guard) as bot:

        async def say(n, thread, **who):
            clock.advance(8)
            message, before = bot.message(n, clock.now, **who), len(bot.handled)
            await bot.deliver(changed(message, {"event/thread_ts": thread}))
            return len(bot.handled) > before

        assert [await say(n, "1.0") for n in range(102)] == [True] * 100 + [False] * 2
        assert await say(102, "2.0")
        assert await say(103, "2.0", person=True)
        assert not await say(104, "1.0")
        assert await say(105, "1.0", person=True)
        assert await say(106, "1.0")
    assert [(s.reason, s.thread) for s in await guard.history()] == [("streak", "1.0")]
