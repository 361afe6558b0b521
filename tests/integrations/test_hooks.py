import random

import pytest

from loopguard_db import BlockingLoopGuard, ConfigError, LoopGuard, StoreUnavailable
from tests.support.payloads import GONE, changed, sample
from tests.support.sdks import BOTS, DiscordBot, FeishuBot, MatrixBot, SlackBot, TelegramBot
from tests.support.servers import free_port
from tests.support.traffic import START, at, settings

# The SDKs' own deprecations, and the loop that lark-oapi makes as it is imported.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:pkg_resources")

each_sdk = pytest.mark.parametrize("sdk", BOTS)


async def flood(bot, count=21):
    for n in range(count):
        await bot.deliver(bot.message(n, START))


def reasons(bot):
    assert bot.errors == []
    return [verdict and verdict.reason for verdict in bot.handled]


@each_sdk
async def test_a_loop_is_stopped_a_person_is_not_and_a_restart_changes_nothing(
    sdk, database, clock
):
    trips = []
    async with (
        LoopGuard(database.url, clock=clock) as guard,
        sdk().running(guard, on_trip=lambda *trip: trips.append(trip)) as bot,
    ):
        await flood(bot, 23)
        await bot.deliver(bot.message(23, START, person=True))
        await bot.deliver(bot.other())
    assert reasons(bot) == ["within_budget"] * 20 + ["human", None]
    assert [(e.conversation, v.until) for e, v in trips] == [(bot.room, at(60))]

    with BlockingLoopGuard(database.url, clock=clock) as guard:
        async with sdk().running(guard) as bot:
            await bot.deliver(bot.message(24, START))
            assert reasons(bot) == []
            clock.advance(60)
            await bot.deliver(bot.message(25, at(60)))
            assert reasons(bot) == ["within_budget"]


@pytest.mark.parametrize("sdk", [sdk for sdk in BOTS if sdk.edits])
async def test_a_reply_streamed_as_fifty_edits_is_one_event_handled_once(sdk, guard):
    async with sdk().running(guard) as bot:
        for n in range(51):
            await bot.deliver(bot.message(1, START, edit=n > 0))
    assert reasons(bot) == ["within_budget"]
    assert [(pair.admitted, pair.dropped) for pair in await guard.pairs()] == [(1, 0)]


@each_sdk
async def test_a_backlog_delivered_at_once_is_all_handled(sdk, guard):
    async with sdk().running(guard) as bot:
        for n in random.Random(3).sample(range(62), 62):
            await bot.deliver(bot.message(n, at(-n * 20 * 3600 // 62)))
    assert reasons(bot) == ["within_budget"] * 62


@each_sdk
async def test_mentions_only_works_from_the_sdks_own_ids(sdk, open_guard):
    guard = await open_guard({"channels": {sdk.channel: {"allowBots": "mentions"}}})
    async with sdk().running(guard) as bot:
        await flood(bot, 1)
    assert reasons(bot) == ["within_budget"]


@each_sdk
async def test_an_async_alert_runs_and_its_failure_changes_no_verdict(sdk, guard, caplog):
    async def alert(event, verdict):
        raise RuntimeError("the pager is down")

    async with sdk().running(guard, on_trip=alert) as bot:
        await flood(bot)
    assert reasons(bot) == ["within_budget"] * 20
    assert "the pager is down" in caplog.text


@pytest.mark.parametrize("sdk", [sdk for sdk in BOTS if sdk is not MatrixBot])
async def test_an_outage_goes_to_the_sdks_error_handling_and_spares_people(sdk):
    guard = LoopGuard(f"postgresql://127.0.0.1:{free_port()}/down")
    async with sdk().running(guard) as bot:
        await flood(bot, 1)
        await bot.deliver(bot.message(1, START, person=True))
    await guard.close()
    assert bot.errors == [StoreUnavailable]
    assert [verdict.reason for verdict in bot.handled] == ["human"]


@pytest.mark.parametrize(
    ("sdk", "damage"),
    [
        (SlackBot, {"event/ts": GONE}),
        (SlackBot, {"event/ts": "soon"}),
        (SlackBot, {"event/channel": "C" * 600}),
        (MatrixBot, {"event_id": "$\0"}),
        (FeishuBot, {"event/message/create_time": "soon"}),
        (FeishuBot, {"event/message/chat_id": GONE}),
        (TelegramBot, {"message/business_connection_id": "b" * 600}),
    ],
)
async def test_an_unreadable_payload_is_logged_and_passes_unless_it_is_a_bots(
    sdk, damage, guard, caplog
):
    async with sdk().running(guard) as bot:
        for person in (True, False):
            await bot.deliver(changed(bot.message(1, START, person=person), damage))
    assert reasons(bot) == ["unidentified"]
    assert bot.handled[0].allowed
    assert "Passing a message that cannot be read" in caplog.text
    assert "Refusing a bot's message that cannot be read" in caplog.text


async def test_the_sender_lists_hold_for_an_unreadable_payload(open_guard):
    for options, config in [
        ({"humans": ["U09OTTER*"]}, None),
        ({}, settings(humanSenders=["B09OTTER*"])),
    ]:
        async with SlackBot().running(await open_guard(config), **options) as bot:
            await bot.deliver(changed(bot.message(1, START), {"event/ts": GONE}))
        assert reasons(bot) == ["unidentified"]


@pytest.mark.parametrize(
    ("sdk", "path"), [(FeishuBot, "event/message/content"), (TelegramBot, "message/text")]
)
async def test_half_an_emoji_hides_no_message(sdk, path, guard):
    async with sdk().running(guard) as bot:
        for n, person in enumerate([True, False]):
            await bot.deliver(changed(bot.message(n, START, person=person), {path: "cut \ud83d"}))
    assert reasons(bot) == ["human", "within_budget"]


async def test_an_edit_by_a_person_in_the_configs_list_is_not_that_person_speaking(open_guard):
    guard = await open_guard(settings(humanSenders=["@otter:*"]))
    async with MatrixBot().running(guard) as bot:
        await bot.deliver(bot.message(1, START, edit=True))
    assert reasons(bot) == [None]


async def test_an_edit_by_a_bot_that_only_the_config_lists_is_judged(open_guard):
    guard = await open_guard(settings(botSenders=["@otter:*"]))
    async with MatrixBot().running(guard, bots=[]) as bot:
        await bot.deliver(bot.message(1, START, edit=True))
    assert [verdict is not None for verdict in bot.handled] == [True]


async def test_a_list_of_senders_may_be_a_generator(guard):
    async with MatrixBot().running(guard, bots=iter(["@otter:*"])) as bot:
        await flood(bot, 1)
    assert reasons(bot) == ["within_budget"]


async def test_a_mention_of_our_own_discord_role_is_a_mention_of_us(open_guard):
    guard = await open_guard({"channels": {"discord": {"allowBots": "mentions"}}})
    async with DiscordBot().running(guard) as bot:
        tags = {"1": {}, "2": {"bot_id": "5"}, "3": {"bot_id": str(bot.client.user.id)}}
        roles = [{"id": n, "name": n, "tags": tag} for n, tag in tags.items()]
        server = {"id": bot.message(0, START)["d"]["guild_id"], "roles": roles}
        bot.client._connection._add_guild_from_data(server)
        for role, handled in [("1", []), ("2", []), ("3", ["within_budget"])]:
            mention = {"d/mentions": [], "d/mention_roles": [role]}
            await bot.deliver(changed(bot.message(int(role), START), mention))
            assert reasons(bot) == handled


async def test_discords_raw_edits_are_guarded(guard):
    from loopguard_db.integrations.discord_py import guarded

    async with DiscordBot().running(guard) as bot:

        @bot.client.event
        @guarded(guard)
        async def on_raw_message_edit(raw, verdict):
            bot.handled.append(verdict)

        for _ in range(3):
            await bot.deliver(bot.message(1, START, edit=True))
        await bot.deliver(bot.message(2, START, edit=True, person=True))
        assert reasons(bot) == ["within_budget", None]
        with pytest.raises(ConfigError, match="called with no message"):
            await on_raw_message_edit(bot.client.user)


def room_budget(channel, room):
    return {"channels": {channel: {room: {"botLoopProtection": {"maxEventsPerWindow": 3}}}}}


async def test_a_discord_thread_takes_its_parents_settings(open_guard):
    thread = sample("discord_bot_in_thread")
    metadata = {
        "archived": False,
        "auto_archive_duration": 60,
        "archive_timestamp": START.isoformat(),
    }
    cached = {
        "id": thread["d"]["channel_id"],
        "parent_id": "77",
        "owner_id": "1",
        "name": "t",
        "type": 11,
    }
    cached |= {"message_count": 0, "member_count": 0, "thread_metadata": metadata}
    async with DiscordBot().running(await open_guard(room_budget("discord", "77"))) as bot:
        bot.client._connection._add_guild_from_data(
            {"id": thread["d"]["guild_id"], "threads": [cached]}
        )
        await bot.deliver(thread)
    assert [verdict.remaining for verdict in bot.handled] == [2]


async def test_a_matrix_room_takes_the_settings_of_its_alias(open_guard):
    alias = {"type": "m.room.canonical_alias", "state_key": "", "content": {"alias": "#ops:x.org"}}
    async with MatrixBot().running(await open_guard(room_budget("matrix", "#ops:x.org"))) as bot:
        await bot.deliver(bot.message(1, START), state=[bot.message(2, START) | alias])
    assert [verdict.remaining for verdict in bot.handled] == [2]


def test_wiring_that_could_not_work_is_refused():
    from loopguard_db.integrations import discord_py, lark_oapi

    async def handler(data): ...

    with pytest.raises(ConfigError, match="never awaits"):
        lark_oapi.guarded(LoopGuard(":memory:"), open_id="ou_1")(handler)
    with pytest.raises(ConfigError, match="list of sender ids"):
        discord_py.guarded(LoopGuard(":memory:"), bots="123")
    with pytest.raises(ConfigError, match="takes a guard"):
        discord_py.guarded(handler)
