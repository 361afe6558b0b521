import pytest
from slack_bolt import Assistant
from slack_bolt.async_app import AsyncAssistant

from loopguard_db import ConfigError
from loopguard_db.integrations.slack_bolt import guard_app
from tests.support.payloads import GONE, changed, sample
from tests.support.sdks import AsyncSlackBot, SlackBot
from tests.support.traffic import START

each_app = pytest.mark.parametrize("sdk", [SlackBot, AsyncSlackBot])


@pytest.mark.parametrize(
    "ids",
    [
        {"bot_token": "xoxb-0"},
        # An authorize that hands back the id that Bolt gave it, which is the sender's.
        {"bot_token": "xoxb-0", "user_id": "U05HM7C2QWE"},
        {"user_token": "xoxp-0", "user_id": "U05HM7C2QWE"},
    ],
)
@pytest.mark.parametrize("envelope", [{}, {"authorizations": GONE, "api_app_id": GONE}])
@each_app
async def test_people_pass_and_loops_stop_where_authorize_gives_no_bot_ids(
    sdk, guard, ids, envelope
):
    async with sdk().running(guard, ids=ids) as bot:
        for n in range(22):
            await bot.deliver(changed(bot.message(n, START, person=n == 21), envelope))
    assert [verdict.reason for verdict in bot.handled] == ["within_budget"] * 20 + ["human"]


@each_app
async def test_our_own_message_is_known_by_the_envelope_alone(sdk, guard):
    async with sdk().running(guard, ids={"bot_token": "xoxb-0"}) as bot:
        await bot.deliver(sample("slack_own_echo_in_thread"))
    assert bot.handled == bot.errors == []


@each_app
async def test_a_persons_edit_with_no_inner_ts_reaches_the_listener(sdk, guard):
    edit = {"event/message": {"type": "message", "user": "U05HM7C2QWE", "text": "fixed"}}
    async with sdk().running(guard) as bot:
        await bot.deliver(sample("slack_message_changed", edit))
    assert (bot.handled, bot.errors) == ([None], [])


@pytest.mark.parametrize("assistant_first", [True, False])
@each_app
async def test_an_assistant_is_guarded_in_either_order(sdk, guard, assistant_first):
    def wire(app, listener):
        assistant = AsyncAssistant() if sdk.asynchronous else Assistant()
        assistant.bot_message(listener)
        steps = [lambda: guard_app(app, guard), lambda: app.use(assistant)]
        for step in reversed(steps) if assistant_first else steps:
            step()

    in_its_thread = {"event/channel_type": "im", "event/thread_ts": "1.0"}
    async with sdk().running(guard, wire=wire) as bot:
        for n in range(23):
            await bot.deliver(changed(bot.message(n, START), in_its_thread))
        with pytest.raises(ConfigError, match="takes a Bolt app first"):
            guard_app(guard, bot.app)
    assert [verdict.remaining for verdict in bot.handled] == list(reversed(range(20)))


async def test_a_lazy_listener_that_is_started_by_a_second_request_is_not_judged_again(guard):
    """So Bolt does on AWS Lambda, which only the synchronous App supports."""

    def wire(app, listener):
        guard_app(app, guard)
        app.event("message")(ack=listener, lazy=[listener])

    lazy = {"x-slack-bolt-lazy-only": "1", "x-slack-bolt-lazy-function-name": "listener"}
    async with SlackBot().running(guard, wire=wire) as bot:
        # A second judgement would refuse it.
        await guard.hold("slack", bot.room)
        await bot.deliver(bot.message(1, START), lazy)
        await bot.deliver(bot.message(2, START))
    assert [(verdict.allowed, verdict.duplicate) for verdict in bot.handled] == [(True, True)]
    assert [(pair.admitted, pair.dropped) for pair in await guard.pairs()] == [(0, 1)]
