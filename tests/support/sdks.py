"""Each real SDK's own dispatcher, driven offline, with our hook in front of a handler."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager
from functools import wraps
from uuid import uuid4

from loopguard_db import StoreUnavailable

from .payloads import GONE, SAMPLES, sample


class Bot:
    """`handled` gets the verdict of each call of the handler, and `errors` what the SDK caught."""

    edits = True

    def __init__(self):
        self.handled, self.errors = [], []


class DiscordBot(Bot):
    channel, room = "discord", "1200000000000000022"

    def message(self, n, when, *, person=False, edit=False):
        snowflake = (int(when.timestamp() * 1000) - 1420070400000 << 22) + n
        changes = {
            "d/id": str(snowflake),
            "d/timestamp": when.isoformat(),
            "d/author/bot": not person,
        }
        return sample(
            "discord_streaming_edit" if edit else "discord_frame_bot_mentions_us", changes
        )

    def other(self):
        return sample("discord_frame_bot_mentions_us", {"d/type": 6})

    @asynccontextmanager
    async def running(self, guard, **options):
        import discord

        from loopguard_db.integrations.discord_py import guarded

        outer = self

        class Client(discord.Client):
            @guarded(guard, **options)
            async def on_message(self, message, verdict):
                outer.handled.append(verdict)

            @guarded(guard, **options)
            async def on_message_edit(self, before, after):
                outer.handled.append("edit")

            async def on_error(self, *args):
                outer.errors.append(type(sys.exception()))

        async with Client(intents=discord.Intents.default()) as self.client:
            state = self.client._connection
            state.user = discord.ClientUser(
                state=state, data=sample("discord_own_echo")["d"]["author"]
            )
            yield self

    async def deliver(self, frame):
        self.client._connection.parsers[frame["t"]](frame["d"])
        await asyncio.gather(*(t for t in asyncio.all_tasks() if "discord.py" in t.get_name()))


class SlackBot(Bot):
    channel, room, asynchronous = "slack", "C08RW5N1PLD", False
    IDS = (("bot_id", "B09HERON1BB"), ("bot_user_id", "U09HERON1AA"), ("bot_token", "xoxb-0"))

    def message(self, n, when, *, person=False, edit=False):
        ts = f"{int(when.timestamp())}.{n:06}"
        if edit:
            return sample("slack_message_changed", {"event/message/ts": ts})
        payload = sample("slack_events_api_bot_no_subtype", {"event/ts": ts})
        if person:
            payload["event"] = sample("slack_bare_human_dm", {"ts": ts, "channel": self.room})
        return payload

    def other(self):
        return sample("slack_events_api_bot_no_subtype", {"event/subtype": "channel_join"})

    @asynccontextmanager
    async def running(self, guard, ids=IDS, wire=None, **options):
        """`wire(app, listener)` takes the place of the usual middleware and listener."""
        from slack_bolt import App
        from slack_bolt.async_app import AsyncApp
        from slack_bolt.authorization import AuthorizeResult

        from loopguard_db.integrations.slack_bolt import GuardMiddleware

        def authorize():
            return AuthorizeResult(enterprise_id=None, team_id="T07KQ2M4ZXA", **dict(ids))

        def listener(verdict):
            self.handled.append(verdict)

        def on_error(error):
            self.errors.append(type(error))

        def fit(function):
            @wraps(function)
            async def coroutine(**kwargs):
                return function(**kwargs)

            return coroutine if self.asynchronous else function

        kind = AsyncApp if self.asynchronous else App
        self.app = kind(signing_secret="0", authorize=fit(authorize), process_before_response=True)
        if wire:
            wire(self.app, fit(listener))
        else:
            self.app.use(GuardMiddleware(guard, **options))
            self.app.event("message")(fit(listener))
        self.app.error(fit(on_error))
        yield self

    async def deliver(self, body, headers=None):
        from slack_bolt import BoltRequest
        from slack_bolt.async_app import AsyncBoltRequest

        errors = len(self.errors)
        if self.asynchronous:
            response = await self.app.async_dispatch(
                AsyncBoltRequest(body=body, headers=headers, mode="socket_mode")
            )
        else:
            response = self.app.dispatch(
                BoltRequest(body=body, headers=headers, mode="socket_mode")
            )
        assert response.status == (500 if len(self.errors) > errors else 200)


class AsyncSlackBot(SlackBot):
    asynchronous = True


class MatrixBot(Bot):
    channel, room = "matrix", "!qTzRbLkWvNpXeHdA:example.org"

    def message(self, n, when, *, person=False, edit=False):
        changes = {"event_id": f"${n}", "origin_server_ts": int(when.timestamp() * 1000)}
        if edit:
            changes |= {"event_id": f"${uuid4()}", "content/m.relates_to/event_id": f"${n}"}
        if person:
            changes["sender"] = "@person:example.org"
        return sample(
            "matrix_replace_edit" if edit else "matrix_sync_known_bot_mentions_us", changes
        )

    def other(self):
        return sample("matrix_reaction")

    @asynccontextmanager
    async def running(self, guard, **options):
        import nio

        from loopguard_db.integrations.matrix_nio import guarded

        @guarded(guard, **{"bots": ["@otter:example.net"]} | options)
        def callback(room, event, verdict):
            self.handled.append(verdict)

        self.client = nio.AsyncClient("http://127.0.0.1")
        self.client.restore_login("@heron:example.org", "DEVICE", "made-up")
        self.client.add_event_callback(callback, nio.Event)
        yield self
        await self.client.close()

    async def deliver(self, *events, state=()):
        import nio

        room = {"timeline": {"events": list(events)}, "state": {"events": list(state)}}
        sync = {"next_batch": str(uuid4()), "rooms": {"join": {self.room: room}}}
        await self.client.receive_response(nio.SyncResponse.from_dict(sync))


class FeishuBot(Bot):
    channel, room, edits = "feishu", "oc_ad936fcbed631fa67e05c3ea03953905", False

    def message(self, n, when, *, person=False):
        changes = {
            "event/message/message_id": f"om_{n}",
            "event/message/create_time": str(int(when.timestamp() * 1000)),
            "event/sender/sender_type": "user" if person else "bot",
        }
        return sample("feishu_v2_bot_mentions_us", changes)

    def other(self):
        return sample("feishu_v2_bot_mentions_us", {"event/message/message_type": "system"})

    @asynccontextmanager
    async def running(self, guard, **options):
        import lark_oapi

        from loopguard_db.integrations.lark_oapi import guarded

        @guarded(guard, **SAMPLES["feishu_own_echo"]["me"], **options)
        def handler(data, verdict):
            self.handled.append(verdict)

        builder = lark_oapi.EventDispatcherHandler.builder("", "made-up")
        self.dispatcher = builder.register_p2_im_message_receive_v1(handler).build()
        yield self

    async def deliver(self, payload):
        import lark_oapi

        request = lark_oapi.RawRequest()
        request.body = json.dumps(payload).encode()
        response = self.dispatcher.do(request)
        if response.status_code != 200:
            self.errors.append(StoreUnavailable if b"Cannot use" in response.content else response)


class FeishuSocketBot(FeishuBot):
    """The same handler behind the SDK's WebSocket client. This object stands for the socket."""

    async def deliver(self, *payloads):
        import lark_oapi
        from lark_oapi.ws.pb.pbbp2_pb2 import Frame

        client = lark_oapi.ws.Client("cli_0", "made-up", event_handler=self.dispatcher)
        client._conn = self
        headers = {"type": "event", "message_id": "0", "trace_id": "0", "sum": "1", "seq": "0"}
        for payload in payloads:
            frame = Frame(
                SeqID=0, LogID=0, service=0, method=1, payload=json.dumps(payload).encode()
            )
            for key, value in headers.items():
                frame.headers.add(key=key, value=value)
            await client._handle_message(frame.SerializeToString())

    async def send(self, frame):
        if b'"code": 500' in frame:
            self.errors.append(StoreUnavailable)


class TelegramBot(Bot):
    channel, room = "telegram", "-1002900000011"

    def message(self, n, when, *, person=False, edit=False):
        changes = {"message/message_id": n + 1, "message/date": int(when.timestamp())}
        changes |= {"message/from/is_bot": not person, "message/link_preview_options": {"url": "x"}}
        message = sample("telegram_update_bot_commands_us", changes)["message"]
        return {"update_id": n, "edited_message" if edit else "message": message}

    def other(self):
        message = sample("telegram_update_bot_commands_us", {"message/text": GONE})["message"]
        return {"update_id": 1, "message": message | {"new_chat_title": "x"}}

    @asynccontextmanager
    async def running(self, guard, **options):
        import aiogram

        from loopguard_db.integrations.aiogram import GuardMiddleware

        self.dispatcher, self.bot = aiogram.Dispatcher(), aiogram.Bot("7700000101:made-up")
        self.dispatcher.update.outer_middleware(GuardMiddleware(guard, **options))
        # As start_polling leaves it.
        self.bot._me = aiogram.types.User(
            id=7700000101, is_bot=True, first_name="H", username="HeronDeskBot"
        )

        @self.dispatcher.message()
        @self.dispatcher.edited_message()
        async def handler(message, verdict):
            self.handled.append(verdict)

        @self.dispatcher.error()
        async def on_error(event):
            self.errors.append(type(event.exception))

        yield self

    async def deliver(self, update):
        await self.dispatcher.feed_raw_update(self.bot, update)


BOTS = [DiscordBot, SlackBot, AsyncSlackBot, MatrixBot, FeishuBot, TelegramBot]
